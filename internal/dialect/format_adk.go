package dialect

import (
	"strings"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

const adkScope = "gcp.vertex.agent"

// adkFormat reads Google's Agent Development Kit.
var adkFormat = format{
	structure: `gcp\.vertex\.agent\.session_id`,
	read:      readADK,
	marks:     []string{adkScope},
	remedies:  map[string]string{gapContent: "Set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true."},
}

func readADK(n *node) {
	a := n.attrs
	toolName, isTool := strings.CutPrefix(n.Name(), "execute_tool ")
	if !a.has(adkScope+".llm_request", adkScope+".tool_call_args") {
		// A span is described only after its work has succeeded.
		if isTool && n.Scope.Name() == adkScope && !a.has("gen_ai.tool.name") {
			n.kind, n.name, n.failed = trajectory.KindToolCall, toolName, true
		}
		return
	}
	fill(&n.run.conversationID, a.text(adkScope+".session_id"))
	switch {
	case a.text("gen_ai.tool.name") == "(merged tools)":
		n.kind = kindPlumbing
	case isTool || a.has(adkScope+".tool_call_args"):
		fill(&n.kind, trajectory.KindToolCall)
		// With content off, both are {}.
		if arguments, result := a.optional(adkScope+".tool_call_args"), a.text(adkScope+".tool_response"); result != "{}" || arguments != nil && *arguments != "{}" {
			fill(&n.arguments, arguments)
			fill(&n.result, a.optional(adkScope+".tool_response"))
		}
	default:
		fill(&n.kind, trajectory.KindModelCall)
		offer(&n.input, a.text(adkScope+".llm_request"))
		offer(&n.output, a.text(adkScope+".llm_response"))
		// The span's own output count leaves out thinking.
		message.FillUsage(&n.usage, message.ReadUsage(a.object(adkScope+".llm_response").Object("usageMetadata", "usage_metadata")))
	}
}
