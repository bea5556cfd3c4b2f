package dialect

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// openInferenceFormat reads the conventions of Arize Phoenix, which many frameworks are traced in.
var openInferenceFormat = format{
	namespaces: []string{"openinference", "input", "output", "llm"},
	structure: `openinference\.span\.kind|agent\.name|graph\.node\.(?:id|name)|tool\.(?:name|id)|tool_call\.id|prompt\.id|guardrail\.triggered` +
		`|llm\.(?:provider|system|finish_reason|(?:request\.|response\.)?model_name|prompt_template\.version)`,
	read:  readOpenInference,
	marks: []string{"openinference."},
	remedies: map[string]string{
		gapContent:   "Unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the other OPENINFERENCE_HIDE_ variables.",
		gapToolSpans: "Wrap each tool with traceTool (@arizeai/openinference-core) or @tracer.tool (Python).",
		gapModels:    "Add the OpenInference instrumentor of the model's client, such as openinference-instrumentation-openai.",
		gapDropped:   "Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000. OpenInference writes several attributes for each message, and the default is 128.",
	},
}

// methodCall matches the span names that instrumentors make of an object and its method.
var methodCall = regexp.MustCompile(`\.(?:__call__|a?call|a?run|a?forward|_use|_execute_core|on_messages(?:_stream)?)$`)

func readOpenInference(n *node) {
	a := n.attrs
	fill(&n.kind, commonKind(a.text("openinference.span.kind")))
	fill(&n.reportedCost, a.float("llm.cost.total"))
	message.FillUsage(&n.usage, message.WithCacheByTotal(trajectory.Usage{
		Input:      a.integer("llm.token_count.prompt"),
		Output:     a.integer("llm.token_count.completion"),
		CacheRead:  a.integer("llm.token_count.prompt_details.cache_read"),
		CacheWrite: a.integer("llm.token_count.prompt_details.cache_write"),
		Reasoning:  a.integer("llm.token_count.completion_details.reasoning"),
	}, a.integer("llm.token_count.total")))
	switch n.kind {
	case kindAgent:
		fill(&n.agent, cmp.Or(a.text("agent.name", "graph.node.name", "graph.node.id"), n.name, methodCall.ReplaceAllString(n.Name(), "")))
	case trajectory.KindToolCall:
		fill(&n.name, cmp.Or(a.text("tool.name"), methodCall.ReplaceAllString(n.Name(), "")))
		fill(&n.callID, a.text("tool.id", "tool_call.id"))
	case trajectory.KindRetrieval:
		fill(&n.retrieval.Query, a.text("reranker.query"))
		for _, prefix := range []string{"retrieval.documents.", "reranker.output_documents."} {
			for _, item := range a.under(prefix).items("") {
				n.retrieval.Documents = append(n.retrieval.Documents, trajectory.Document{
					ID: item["document.id"], Content: item["document.content"], Score: message.ParseFloat(item["document.score"]),
				})
			}
		}
	case trajectory.KindCritique:
		fill(&n.name, a.text("tool.name"))
		offer(&n.output, rebuild(a.under("evaluations.").items(""), func(item flat) flat {
			return flat{"label": item["evaluation.label"], "score": item["evaluation.score"], "explanation": item["evaluation.explanation"]}
		}))
	case trajectory.KindModelCall:
		readOpenInferenceModelCall(n)
		return
	default:
	}
	offer(&n.input, a.text("input.value"))
	offer(&n.output, a.text("output.value"))
}

func readOpenInferenceModelCall(n *node) {
	a, llm := n.attrs, n.attrs.under("llm.")
	parameters := llm["invocation_parameters"]
	fill(&n.provider, cmp.Or(llm["provider"], llm["system"]))
	fill(&n.model, cmp.Or(llm["request.model_name"], message.Parse(parameters).Text("model"), llm["model_name"]))
	fill(&n.responseModel, cmp.Or(llm["response.model_name"], llm["model_name"]))
	fillSettings(&n.settings, message.ReadSettings(message.Parse(parameters)))
	fill(&n.finishReason, llm["finish_reason"])
	fill(&n.promptName, a.text("prompt.id"))
	fill(&n.promptVersion, llm["prompt_template.version"])

	offer(&n.input,
		rebuild(llm.items("input_messages."), openInferenceMessage), a.text("input.value"), llm["prompts"],
		rebuild(llm.items("prompts."), func(item flat) string { return item["prompt.text"] }))
	offer(&n.output,
		rebuild(llm.items("output_messages."), openInferenceMessage), a.text("output.value"),
		rebuild(llm.items("choices."), func(item flat) string { return item["completion.text"] }))
	offer(&n.tools, message.Parse(parameters).Text("tools"), rebuild(llm.items("tools."), func(item flat) any {
		schema := item["tool.json_schema"]
		if item["tool.name"] == "" || message.Parse(schema).Has("name", "function") {
			return wholeJSON(schema)
		}
		return map[string]any{"name": item["tool.name"], "description": item["tool.description"], "parameters": wholeJSON(schema)}
	}))
}

func openInferenceMessage(item flat) chatMessage {
	m := chatMessage{Role: cmp.Or(item["message.role"], "assistant"), Name: item["message.name"], ToolCallID: item["message.tool_call_id"]}
	var parts []any
	for _, content := range item.items("message.contents.") {
		if text, present := content["message_content.text"]; present {
			parts = append(parts, flat{"type": cmp.Or(strings.TrimPrefix(content["message_content.type"], "input_"), "text"), "text": text})
		} else if url := content["message_content.image.image.url"]; url != "" {
			parts = append(parts, flat{"type": "image_url", "image_url": url})
		}
	}
	if text := item.optional("message.content"); parts != nil {
		m.Content = parts
	} else if text != nil {
		m.Content = *text
	}
	for _, call := range item.items("message.tool_calls.") {
		m.ToolCalls = append(m.ToolCalls, chatCall{call["tool_call.id"], call["tool_call.function.name"], call.optional("tool_call.function.arguments")})
	}
	if name := item["message.function_call_name"]; name != "" && m.ToolCalls == nil {
		m.ToolCalls = []chatCall{{Name: name, Arguments: item.optional("message.function_call_arguments_json")}}
	}
	return m
}
