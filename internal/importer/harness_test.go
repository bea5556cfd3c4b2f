package importer

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

// result is what a file gave, decoded as the server would.
type result struct {
	traces        []*dialect.Trace
	faults, notes []string
	// bodies are the requests, end to end.
	bodies []byte
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readWithin(t testing.TB, file string, l limits) result {
	t.Helper()
	var r result
	byID := map[pcommon.TraceID]*dialect.Trace{}
	trace := func(id pcommon.TraceID) *dialect.Trace {
		if byID[id] == nil {
			byID[id] = &dialect.Trace{ID: id}
			r.traces = append(r.traces, byID[id])
		}
		return byID[id]
	}
	for record := range read(strings.NewReader(file), l) {
		switch request := record.Request; {
		case record.Err != nil:
			r.faults = append(r.faults, fmt.Sprint(record.Line, ": ", record.Err))
		case record.Note != "":
			r.notes = append(r.notes, record.Note)
		case request.Logs:
			logs, err := new(plog.ProtoUnmarshaler).UnmarshalLogs(request.Body)
			must(t, err)
			expect(t, "the count of log records", request.Records, logs.LogRecordCount())
			r.bodies = append(r.bodies, request.Body...)
			for _, resource := range logs.ResourceLogs().All() {
				for _, scope := range resource.ScopeLogs().All() {
					for _, log := range scope.LogRecords().All() {
						owner := trace(log.TraceID())
						owner.Logs = append(owner.Logs, dialect.Log{LogRecord: log, Resource: resource.Resource(), Scope: scope.Scope(), Position: uint32(len(owner.Logs))})
					}
				}
			}
		default:
			traces, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(request.Body)
			must(t, err)
			expect(t, "the count of spans", request.Records, traces.SpanCount())
			r.bodies = append(r.bodies, request.Body...)
			for _, resource := range traces.ResourceSpans().All() {
				for _, scope := range resource.ScopeSpans().All() {
					for _, span := range scope.Spans().All() {
						owner := trace(span.TraceID())
						owner.Spans = append(owner.Spans, dialect.Span{Span: span, Resource: resource.Resource(), Scope: scope.Scope()})
					}
				}
			}
		}
	}
	return r
}

func readText(t testing.TB, file string) result {
	t.Helper()
	return readWithin(t, file, defaultLimits)
}

// readClean reads a file that must give some traces and no fault.
func readClean(t testing.TB, file string, traces int) result {
	t.Helper()
	r := readText(t, file)
	if len(r.faults) > 0 || len(r.traces) != traces {
		t.Fatalf("got %d traces and the faults %q, want %d traces from %.300q", len(r.traces), r.faults, traces, file)
	}
	return r
}

func (r result) run() *trajectory.Run {
	return dialect.Assemble(r.traces[0], dialect.Options{Idle: true})
}

func (r result) attribute(span int, key string) string {
	value, _ := r.traces[0].Spans[span].Attributes().Get(key)
	if value == (pcommon.Value{}) {
		return ""
	}
	return value.AsString()
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

func expectSameRequests(t testing.TB, what, file, clean string) {
	t.Helper()
	got, want := readText(t, file), readText(t, clean)
	if len(want.bodies) == 0 || len(got.faults) > 0 || !bytes.Equal(got.bodies, want.bodies) {
		t.Errorf("%s: got %d bytes and the faults %q, want the %d bytes of the clean file", what, len(got.bodies), got.faults, len(want.bodies))
	}
}

func or[T any](value *T) any {
	if value == nil {
		return "nil"
	}
	return *value
}

// outline gives a line for each step, with all that a grader reads of it but its id.
func outline(run *trajectory.Run) []string {
	var lines []string
	for _, step := range run.Steps {
		var detail []any
		switch {
		case step.ModelCall != nil:
			detail = []any{len(step.ModelCall.Input), len(step.ModelCall.Tools), step.ModelCall.Output.Text(), step.ModelCall.FinishReason}
		case step.ToolCall != nil:
			detail = []any{step.ToolCall.Name, or(step.ToolCall.Arguments), step.ToolCall.Outcome, or(step.ToolCall.Result)}
		case step.Plan != nil:
			detail = []any{step.Plan.Text, step.Plan.Steps}
		case step.Critique != nil:
			detail = []any{or(step.Critique.Passed), or(step.Critique.Score), step.Critique.Feedback, step.Output}
		case step.Routing != nil:
			detail = []any{step.Routing.Decision, step.Routing.Reason, step.Output}
		case step.Stop != nil:
			detail = []any{step.Stop.Reason, step.Error, step.Output}
		default:
			detail = []any{step.Input}
		}
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprintln(append([]any{step.Kind}, detail...)...)), " "))
	}
	return lines
}

func expectSteps(t testing.TB, run *trajectory.Run, want ...string) {
	t.Helper()
	if got := outline(run); !slices.Equal(got, want) {
		t.Errorf("the steps are\n  %s\nwant\n  %s", strings.Join(got, "\n  "), strings.Join(want, "\n  "))
	}
}

const (
	openAIRecord = `{"id":"a","source":"shop","model":"gpt-4o","task_id":"7","trial":2,"label":{"ok":true},` +
		`"tools":[{"type":"function","function":{"name":"find","parameters":{"type":"object"}}}],"messages":[` +
		`{"role":"system","content":"Be brief."},{"role":"user","content":"Où est 7?"},` +
		`{"role":"assistant","content":null,"latency":1.5,"tool_calls":[{"id":"c","type":"function","function":{"name":"find","arguments":"{\"id\": 7}"}}]},` +
		`{"role":"tool","tool_call_id":"c","content":"shipped","cached":true},{"role":"assistant","content":"Shipped."}]}`

	stepList = `[{"kind":"plan","content":{"goal":"count","steps":["look","answer"]}},` +
		`{"kind":"routing","content":{"decision":"small","reason":"easy","tier":1}},` +
		`{"kind":"tool_call","content":{"tool":"schema","result":{"tables":["t"]},"ms":12},"attempt":1},` +
		`{"kind":"tool_call","content":{"tool":"sample","arguments":{"table":"u"},"result":"Error: no table u"}},` +
		`{"kind":"execute","content":{"rows":[[3]],"error":null}},` +
		`{"kind":"memo","content":"remember t"},` +
		`{"kind":"critique","content":{"passed":true,"feedback":"fine"}},` +
		`{"kind":"final","content":{"status":"success","answer":"3"}},` +
		`{"kind":"judge","content":{"accuracy":4,"overall":0.9}}]`
	stepRecord = `{"task":"How many?","model_used":"small-1","cost_estimate":0.002,"steps":` + stepList + `}`

	traceHex = "0000000000000001000000000000000a"

	otlpSpans = `{"resourceSpans":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"shop"}}]},` +
		`"scopeSpans":[{"scope":{"name":"lib"},"spans":[` +
		`{"traceId":"` + traceHex + `","spanId":"0000000000000002","parentSpanId":"0000000000000001","name":"find","kind":3,` +
		`"startTimeUnixNano":"1700000000000001000","endTimeUnixNano":"1700000000000003000","status":{"code":2,"message":"no"},` +
		`"attributes":[{"key":"n","value":{"intValue":"7"}},{"key":"ratio","value":{"doubleValue":0.5}}],` +
		`"links":[{"traceId":"` + traceHex + `","spanId":"0000000000000009"}],` +
		`"events":[{"name":"retry","timeUnixNano":"1700000000000002000","attributes":[{"key":"late","value":{"boolValue":true}}]}]}]}]}]}`
	otlpLogs = `{"resourceLogs":[{"scopeLogs":[{"logRecords":[` +
		`{"traceId":"` + traceHex + `","spanId":"0000000000000002","body":{"stringValue":"yes"}},` +
		`{"traceId":"` + traceHex + `","spanId":"0000000000000002","body":{"stringValue":"yes"}}]}]}]}`

	// These are the span of otlpSpans in other forms.
	jaegerTrace = `{"traceID":"1000000000000000a","processes":{"p1":{"serviceName":"shop"}},"spans":[` +
		`{"traceID":"1000000000000000a","spanID":"2","operationName":"find","processID":"p1","startTime":1700000000000001,"duration":2,` +
		`"references":[{"refType":"FOLLOWS_FROM","traceID":"1000000000000000a","spanID":"9"},{"refType":"CHILD_OF","traceID":"1000000000000000a","spanID":"1"}],` +
		`"tags":[{"key":"ratio","type":"float64","value":0.5},{"key":"n","type":"int64","value":7},{"key":"span.kind","value":"client"},` +
		`{"key":"otel.scope.name","value":"lib"},{"key":"error","type":"bool","value":true},{"key":"otel.status_description","value":"no"}],` +
		`"logs":[{"timestamp":1700000000000002,"fields":[{"key":"event","value":"retry"},{"key":"late","value":true}]}]}]}`
	flatSpan = `{"trace_id":"` + traceHex + `","span_id":"0000000000000002","parent_span_id":"0000000000000001","name":"find","kind":"CLIENT",` +
		`"start_time":1700000000000001000,"end_time":1700000000000003000,"attributes":{"ratio":0.5,"n":7},"scope":{"name":"lib"},` +
		`"resource":{"service.name":"shop"},"status":{"code":"ERROR","message":"no"},"links":[{"trace_id":"` + traceHex + `","span_id":"9"}],` +
		`"span_events":[{"event_name":"retry","timestamp":1700000000000002000,"attributes":{"late":true}}]}`
	consoleSpan = `{"name":"find","context":{"trace_id":"0x` + traceHex + `","span_id":"0x0000000000000002"},"kind":"SpanKind.CLIENT",` +
		`"parent_id":"0x0000000000000001","start_time":"2023-11-14T22:13:20.000001Z","end_time":"2023-11-14T23:13:20.000003+0100",` +
		`"status":{"status_code":"ERROR","description":"no"},"attributes":{"n":7,"ratio":0.5},"instrumentation_scope":{"name":"lib"},` +
		`"events":[{"name":"retry","timestamp":"2023-11-14T22:13:20.000002Z","attributes":{"late":true}}],` +
		`"links":[{"context":{"trace_id":18446744073709551626,"span_id":9}}],"resource":{"attributes":{"service.name":"shop"},"schema_url":""}}`
)
