package e2e

import (
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// trace builds the spans of one run. Span n starts n milliseconds in.
type trace struct {
	ptrace.Traces
	id    pcommon.TraceID
	spans ptrace.SpanSlice
	start time.Time
}

func newTrace(number int) *trace {
	t := &trace{Traces: ptrace.NewTraces(), start: time.Now().Add(-time.Minute)}
	binary.BigEndian.PutUint64(t.id[8:], uint64(number))
	resource := t.ResourceSpans().AppendEmpty()
	resource.Resource().Attributes().PutStr("service.name", "shop")
	t.spans = resource.ScopeSpans().AppendEmpty().Spans()
	return t
}

func spanID(n int) (id pcommon.SpanID) {
	binary.BigEndian.PutUint64(id[:], uint64(n))
	return id
}

// add appends span n under span parent, which is 0 for the root. attributes are keys and values in turn.
func (t *trace) add(n, parent int, name string, attributes ...string) ptrace.Span {
	span := t.spans.AppendEmpty()
	span.SetTraceID(t.id)
	span.SetSpanID(spanID(n))
	span.SetParentSpanID(spanID(parent))
	span.SetName(name)
	span.SetStartTimestamp(pcommon.NewTimestampFromTime(t.start.Add(time.Duration(n) * time.Millisecond)))
	span.SetEndTimestamp(span.StartTimestamp() + 900_000)
	for i := 0; i < len(attributes); i += 2 {
		span.Attributes().PutStr(attributes[i], attributes[i+1])
	}
	return span
}

func (t *trace) json(tb testing.TB) string {
	data, err := new(ptrace.JSONMarshaler).MarshalTraces(t.Traces)
	must(tb, err)
	return string(data)
}

const (
	lookupTools = `[{"type":"function","name":"lookup","parameters":{"type":"object","properties":{"id":{"type":"integer","maximum":9007199254740993}},"required":["id"]}}]`
	question    = `{"role":"system","parts":[{"type":"text","content":"Be brief."}]},{"role":"user","parts":[{"type":"text","content":"Where is order 7?"}]}`
	lookupCall  = `{"role":"assistant","parts":[{"type":"tool_call","id":"c1","name":"lookup","arguments":{"id":7}}]}`
)

// addLookup adds the steps of a run, under a root with the number 1, that looks an order up and answers.
func (t *trace) addLookup(result, answer string) *trace {
	t.add(2, 1, "chat", "gen_ai.operation.name", "chat", "gen_ai.request.model", "small", "gen_ai.request.temperature", "0.5",
		"gen_ai.tool.definitions", lookupTools, "gen_ai.usage.input_tokens", "10",
		"gen_ai.input.messages", "["+question+"]", "gen_ai.output.messages", "["+lookupCall+"]")
	t.add(3, 1, "execute_tool lookup", "gen_ai.operation.name", "execute_tool", "gen_ai.tool.call.id", "c1", "gen_ai.tool.call.result", result)
	t.add(4, 1, "chat", "gen_ai.operation.name", "chat", "gen_ai.request.model", "small", "gen_ai.request.temperature", "0.5",
		"gen_ai.tool.definitions", lookupTools, "gen_ai.usage.input_tokens", "20",
		"gen_ai.input.messages", fmt.Sprintf(`[%s,%s,{"role":"tool","parts":[{"type":"tool_call_response","id":"c1","response":%q}]}]`, question, lookupCall, result),
		"gen_ai.output.messages", fmt.Sprintf(`[{"role":"assistant","parts":[{"type":"text","content":%q}]}]`, answer))
	return t
}

func (t *trace) addRoot() *trace {
	t.add(1, 0, "invoke_agent support", "gen_ai.operation.name", "invoke_agent")
	return t
}
