package dialect

import (
	"strings"
	"time"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// claudeCodeFormat reads Claude Code, which the Claude Agent SDK runs.
var claudeCodeFormat = format{
	structure: `model|stop_reason|success|tool_name|tool_use_id|tool_call_id|request_id|subagent_type|decision`,
	read:      readClaudeCode,
	relate:    gatherClaudeCodeLogs,
	marks:     []string{"com.anthropic.claude_code"},
	remedies: map[string]string{
		gapContent: claudeCodeContent,
		gapSchemas: claudeCodeContent,
	},
}

const claudeCodeContent = "Set OTEL_LOGS_EXPORTER=otlp, and OTEL_LOG_USER_PROMPTS, OTEL_LOG_TOOL_DETAILS, OTEL_LOG_TOOL_CONTENT and OTEL_LOG_RAW_API_BODIES to 1."

func readClaudeCode(n *node) {
	kind, ours := strings.CutPrefix(n.Name(), "claude_code.")
	if !ours {
		return
	}
	a := n.attrs
	if success := a.boolean("success"); success != nil && !*success {
		n.failed, n.errorMessage = true, a.text("error")
	}
	n.kind = kindPlumbing
	switch kind {
	case "interaction":
		n.kind, n.agent = kindAgent, "claude-code"
		offer(&n.input, a.text("user_prompt"))
	case "llm_request":
		n.kind, n.model, n.finishReason = trajectory.KindModelCall, a.text("model"), a.text("stop_reason")
		n.timeToFirstToken = duration(a.float("ttft_ms"), time.Millisecond)
		n.usage = message.WithCache(trajectory.Usage{
			Input: a.integer("input_tokens"), Output: a.integer("output_tokens"),
			CacheRead: a.integer("cache_read_tokens"), CacheWrite: a.integer("cache_creation_tokens"),
		})
	case "tool":
		n.kind, n.name, n.callID = trajectory.KindToolCall, a.text("tool_name"), a.text("tool_use_id")
		n.delegate = a.text("subagent_type")
		for _, e := range n.events {
			if e.name == "tool.output" {
				fill(&n.result, e.attrs.optional("content", "output", "diff"))
			}
		}
	case "tool.execution":
		if n.failed && n.parent != nil {
			n.parent.failed, n.parent.errorMessage = true, n.errorMessage
		}
	case "tool.blocked_on_user":
		// Most calls are let through by a rule, which is nobody's answer.
		if source := a.text("source"); n.parent != nil && a.has("decision") && (a.text("decision") == "reject" || strings.HasPrefix(source, "user")) {
			n.kind, n.name = trajectory.KindApproval, "permission"
			n.approval = trajectory.Approval{Granted: new(a.text("decision") == "accept"), By: source, Tool: n.parent.name}
			if !*n.approval.Granted {
				n.parent.outcome = trajectory.OutcomeNotExecuted
			}
		}
	}
}

// gatherClaudeCodeLogs gives calls their content, which comes as log records of other spans.
func gatherClaudeCodeLogs(nodes []*node) {
	byID := map[string]*node{}
	for _, n := range nodes {
		if n.isStep() && strings.HasPrefix(n.Name(), "claude_code.") {
			byID[n.attrs.text("tool_use_id", "request_id")] = n
		}
	}
	delete(byID, "")
	if len(byID) == 0 {
		return
	}
	for _, n := range nodes {
		// A request's record has no id, and goes with the reply that follows it.
		var request string
		for _, e := range n.events {
			name, call := strings.TrimPrefix(e.name, "claude_code."), byID[e.attrs.text("tool_use_id", "request_id")]
			switch {
			case name == "api_request_body":
				request = e.attrs.text("body")
			case call == nil:
			case name == "api_response_body":
				offer(&call.input, request)
				offer(&call.output, e.attrs.text("body"))
				request = ""
			case name == "api_request":
				fill(&call.reportedCost, e.attrs.float("cost_usd"))
			case name == "tool_result":
				fill(&call.arguments, e.attrs.optional("tool_input"))
			}
		}
	}
}
