package dialect

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// beeAIFormat reads OpenInference's spans of BeeAI for JavaScript, of which each is one event of a
// call: its start, its success or error, and its finish. The success or the error is the step.
var beeAIFormat = format{
	namespaces: []string{"target", "beeai"},
	structure:  `beeai\.version|target|source`,
	read:       readBeeAI,
	relate:     joinBeeAIEvents,
}

// beeAIEvent splits a target such as backend.openai.chat.start.
func beeAIEvent(n *node) (emitter, event string) {
	target := n.attrs.text("target")
	if dot := strings.LastIndexByte(target, '.'); dot >= 0 && strings.HasSuffix(n.Scope.Name(), "instrumentation-beeai") {
		return target[:dot], target[dot+1:]
	}
	return "", ""
}

// unavailableTool matches the error that takes the place of a reply which calls an unknown tool.
var unavailableTool = regexp.MustCompile(`^Model tried to call unavailable tool '([^']+)'`)

func readBeeAI(n *node) {
	a, kind := n.attrs, commonKind(n.attrs.text("openinference.span.kind"))
	emitter, event := beeAIEvent(n)
	switch {
	case a.has("beeai.version"):
		fill(&n.agent, a.text("source"))
		offer(&n.output, a.object("output.value").Text("text"))
		return
	case event == "":
		return
	case kind == kindAgent, event != "start" && event != "success" && event != "error":
		fill(&n.kind, kindPlumbing)
		return
	case kind == trajectory.KindToolCall:
		call := a.object("metadata").Object("toolCallMsg")
		fill(&n.name, cmp.Or(call.Text("toolName"), a.text("tool.name"), emitter[strings.LastIndexByte(emitter, '.')+1:]))
		fill(&n.callID, call.Text("toolCallId"))
		fill(&n.arguments, a.optional("tool.parameters"))
		offer(&n.output, a.object("output.value").Text("result"))
	case kind == trajectory.KindModelCall:
		n.answerTools = []string{"final_answer"}
		if named := unavailableTool.FindStringSubmatch(a.text("exception.message")); named != nil {
			offer(&n.output, canon.Marshal(chatMessage{Role: "assistant", ToolCalls: []chatCall{{Name: named[1]}}}))
			n.tellOfRejection(&trajectory.ToolCall{Name: named[1]}, a.text("exception.message"))
			return
		}
	}
	if event == "error" {
		n.failed = true
		fill(&n.errorType, a.text("exception.type"))
		fill(&n.errorMessage, a.text("exception.message"))
	}
}

// joinBeeAIEvents pairs starts with ends in order. Their clocks are too coarse to put a start first.
func joinBeeAIEvents(nodes []*node) {
	type call struct {
		parent      *node
		emitter, id string
	}
	starts := map[call][]*node{}
	for _, n := range nodes {
		if emitter, event := beeAIEvent(n); event == "start" && n.isStep() {
			key := call{n.parent, emitter, n.callID}
			starts[key], n.kind = append(starts[key], n), ""
		}
	}
	for _, n := range nodes {
		emitter, _ := beeAIEvent(n)
		if key := (call{n.parent, emitter, n.callID}); n.isStep() && len(starts[key]) > 0 {
			n.begun, starts[key] = starts[key][0], starts[key][1:]
			n.absorb(n.begun)
		}
	}
}
