package dialect

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// genAIEventsFormat reads the content that the GenAI conventions, old and new, put in span events
// and log records.
var genAIEventsFormat = format{read: func(n *node) {
	var input, output []string
	for _, e := range n.events {
		switch e.name {
		case "gen_ai.client.inference.operation.details":
			// A streamed reply comes as one event for each item.
			offer(&input, e.attrs.text("gen_ai.input.messages"))
			offer(&output, e.attrs.text("gen_ai.output.messages"))
			spanInput, spanOutput := n.input, n.output
			readGenAI(n, e.attrs)
			n.input, n.output = spanInput, spanOutput
		case "gen_ai.content.prompt":
			offer(&n.input, e.attrs.text("gen_ai.prompt"))
		case "gen_ai.content.completion":
			offer(&n.output, e.attrs.text("gen_ai.completion"))
		case "gen_ai.system.message", "gen_ai.user.message", "gen_ai.assistant.message", "gen_ai.tool.message":
			role := strings.TrimSuffix(strings.TrimPrefix(e.name, "gen_ai."), ".message")
			fields := e.fields()
			if _, named := fields["role"]; !named {
				fields["role"] = role
			}
			if n.kind == trajectory.KindToolCall {
				fill(&n.arguments, e.attrs.optional("content"))
			}
			offer(&input, canon.Marshal(fields))
		case evaluationEvent:
			if !e.isLabel {
				n.implied = append(n.implied, evaluation(n, e))
			}
		case "ai.stream.firstChunk", "llm.content.completion.chunk", "mlflow.chunk.item.0", "new_token", "First Token Stream Event":
			fill(&n.timeToFirstToken, duration(new(float64(e.time.AsTime().Sub(n.StartTimestamp().AsTime()))), time.Nanosecond))
		case "gen_ai.choice":
			if n.kind == trajectory.KindToolCall {
				fill(&n.result, e.attrs.optional("message"))
			}
			if fields := e.fields(); holdsContent(fields) {
				offer(&output, choice(fields))
			} else if reason, stated := fields["finish_reason"].(string); stated {
				fill(&n.finishReason, reason)
			}
		}
	}
	offer(&n.input, joinLists(input))
	offer(&n.output, joinLists(output))
}}

// evaluation is the critique that an event makes of its span.
func evaluation(n *node, e event) *trajectory.Step {
	_, end := n.times()
	return &trajectory.Step{
		Kind: trajectory.KindCritique, Name: cmp.Or(e.attrs.text("gen_ai.evaluation.name"), "evaluation"),
		Start: end, End: end, Output: e.attrs.text("gen_ai.evaluation.score.label"),
		Critique: &trajectory.Critique{
			Passed: passes(e.attrs.text("gen_ai.evaluation.score.label")),
			Score:  e.attrs.float("gen_ai.evaluation.score.value"), Feedback: e.attrs.text("gen_ai.evaluation.explanation"),
		},
	}
}

// fields returns a message event's body, or failing that its attributes. Content that is the JSON
// of a list of parts stands as that list.
func (e event) fields() map[string]any {
	if e.body.Type() == pcommon.ValueTypeMap {
		return e.body.Map().AsRaw()
	}
	if body := cmp.Or(e.body.Str(), e.attrs.text("gen_ai.event.content")); body != "" {
		parsed, _ := canon.Parse(body)
		if fields, isObject := parsed.(map[string]any); isObject {
			return fields
		}
		return map[string]any{"content": body}
	}
	fields := e.attrs.AsRaw()
	for _, key := range []string{"content", "message", "tool_calls"} {
		if text, ok := fields[key].(string); ok && strings.HasPrefix(text, "[{") && json.Valid([]byte(text)) {
			fields[key] = json.RawMessage(text)
		}
	}
	return fields
}

// holdsContent tells a message from an event that only describes one.
func holdsContent(fields map[string]any) bool {
	return slices.ContainsFunc([]string{"message", "content", "parts", "tool_calls", "text"}, func(key string) bool { return fields[key] != nil })
}

// choice returns a gen_ai.choice event as JSON, and nothing for a choice after the first.
func choice(fields map[string]any) string {
	text := canon.Marshal(fields)
	if gjson.Get(text, "index").Int() > 0 {
		return ""
	}
	if _, wrapped := fields["message"]; !wrapped {
		return text
	}
	if gjson.Get(text, "message").IsObject() {
		return canon.Marshal(map[string]any{"index": 0, "finish_reason": fields["finish_reason"], "message": fields["message"]})
	}
	return canon.Marshal(map[string]any{"role": "assistant", "finish_reason": fields["finish_reason"], "content": fields["message"]})
}

// joinLists makes one JSON list of messages and lists of messages.
func joinLists(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return "[" + strings.Join(values, ",") + "]"
}
