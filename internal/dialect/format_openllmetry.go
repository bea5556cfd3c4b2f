package dialect

import (
	"cmp"
	"strings"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// openLLMetryFormat reads Traceloop's entities, and the flattened prompts of its older releases,
// which LiteLLM and others copy.
var openLLMetryFormat = format{
	namespaces: []string{"traceloop", "llm", "gen_ai", "db"},
	structure:  `traceloop\.(?:span\.kind|(?:entity|workflow)\.name|prompt\.(?:key|version|version_name))|llm\.(?:user|request\.type|response\.(?:finish|stop)_reason)`,
	read:       readOpenLLMetry,
	marks:      []string{"traceloop.", "@traceloop/"},
	remedies: map[string]string{
		gapContent:   "Set TRACELOOP_TRACE_CONTENT=true.",
		gapToolSpans: "Wrap each tool with withTool (JavaScript) or @tool (Python).",
		gapUsage:     "Set TRACELOOP_ENRICH_TOKENS=true, which estimates the tokens of streamed calls.",
	},
}

func readOpenLLMetry(n *node) {
	a := n.attrs
	switch a.text("llm.request.type") {
	case "chat", "completion", "acompletion":
		fill(&n.kind, trajectory.KindModelCall)
	case "embedding", "aembedding", "rerank":
		fill(&n.kind, kindPlumbing)
	}
	fill(&n.kind, commonKind(a.text("traceloop.span.kind")))
	fill(&n.name, a.text("traceloop.entity.name"))
	fill(&n.promptName, a.text("traceloop.prompt.key"))
	fill(&n.promptVersion, a.text("traceloop.prompt.version_name", "traceloop.prompt.version"))
	fill(&n.finishReason, a.text("llm.response.finish_reason", "llm.response.stop_reason"))
	fill(&n.run.userID, a.text("llm.user"))
	fill(&n.usage.Reasoning, a.integer("llm.usage.reasoning_tokens"))

	offer(&n.input, a.text("traceloop.entity.input"), rebuild(a.under("gen_ai.prompt.").items(""), openLLMetryMessage("user")))
	offer(&n.output, a.text("traceloop.entity.output"), rebuild(a.under("gen_ai.completion.").items(""), openLLMetryMessage("assistant")))
	offer(&n.tools, rebuild(a.under("llm.request.functions.").items(""), func(item flat) map[string]any {
		return map[string]any{"name": item["name"], "description": item["description"], "parameters": wholeJSON(cmp.Or(item["parameters"], item["input_schema"]))}
	}))

	for _, e := range n.events {
		if e.name == "db.query.result" || e.name == "db.search.result" {
			result := e.attrs.under(e.name + ".")
			fill(&n.kind, trajectory.KindRetrieval)
			n.retrieval.Documents = append(n.retrieval.Documents, trajectory.Document{
				ID: result["id"], Content: cmp.Or(result["document"], result["entity"], result["metadata"]), Score: message.ParseFloat(result["score"]),
			})
		}
	}
}

func openLLMetryMessage(role string) func(flat) chatMessage {
	return func(item flat) chatMessage {
		m := chatMessage{
			Role: cmp.Or(item["role"], role), ToolCallID: item["tool_call_id"],
			Reasoning: item["reasoning"], Refusal: item["refusal"], FinishReason: item["finish_reason"],
		}
		if text := item.optional("content"); text != nil && *text != "null" {
			m.Content = *text
			// A list of parts is written as its JSON.
			if parts := wholeJSON(*text); strings.HasPrefix(*text, `[{"type"`) && parts != nil {
				m.Content = parts
			}
		}
		if m.Role == "thinking" {
			m.Role, m.Reasoning, m.Content = role, item["content"], nil
		}
		for _, call := range item.items("tool_calls.") {
			m.ToolCalls = append(m.ToolCalls, chatCall{call["id"], cmp.Or(call["name"], call["function.name"]), call.optional("arguments", "function.arguments")})
		}
		if name := item["function_call.name"]; name != "" && m.ToolCalls == nil {
			m.ToolCalls = []chatCall{{Name: name, Arguments: item.optional("function_call.arguments")}}
		}
		return m
	}
}
