package traffic

import (
	"encoding/json"
	"testing"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/labelled"
	"github.com/backstep-dev/backstep/trajectory"
)

// play returns the traces that a fleet sends.
func play(t testing.TB, fleet *Fleet) map[pcommon.TraceID]*dialect.Trace {
	traces := map[pcommon.TraceID]*dialect.Trace{}
	var r Request
	for fleet.Fill(&r, 100, 1<<30); r.Spans > 0; fleet.Fill(&r, 100, 1<<30) {
		decoded, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(r.Body)
		if err != nil || decoded.SpanCount() != r.Spans {
			t.Fatalf("a request of %d spans decodes to %d: %v", r.Spans, decoded.SpanCount(), err)
		}
		var all dialect.Trace
		all.Add(decoded)
		for _, span := range all.Spans {
			if traces[span.TraceID()] == nil {
				traces[span.TraceID()] = &dialect.Trace{ID: span.TraceID()}
			}
			traces[span.TraceID()].Spans = append(traces[span.TraceID()].Spans, span)
		}
	}
	return traces
}

func TestCopiesHaveTheStepsOfTheirConversationAndTextOfTheirOwn(t *testing.T) {
	runs := labelled.Load(t)
	for i := 0; i < len(runs); i += 40 {
		scripts, err := Read(runs[i : i+1])
		if err != nil {
			t.Fatal(err)
		}
		original, err := dialect.Transcript(string(runs[i].Messages), string(runs[i].Tools))
		if err != nil {
			t.Fatal(err)
		}
		var prompts [][]*trajectory.Message
		for _, trace := range play(t, NewFleet(scripts.Agents(), 2, 2, 1)) {
			for _, span := range trace.Spans {
				if input, found := span.Attributes().Get("gen_ai.input.messages"); found && !json.Valid([]byte(input.Str())) {
					t.Fatalf("%s: a prompt is not JSON: %s", runs[i].ID, input.Str())
				}
			}
			run := dialect.Assemble(trace, dialect.Options{})
			got, want := run.Totals(), original.Totals()
			last, wantLast := run.LastTurn().ModelCall, original.LastTurn().ModelCall
			if !run.Finished || got.ModelCalls != want.ModelCalls || got.ToolCalls != want.ToolCalls || len(last.Input) != len(wantLast.Input) || len(last.Tools) != len(wantLast.Tools) {
				t.Errorf("%s: a copy has %+v and a prompt of %d messages, want %+v and %d", runs[i].ID, got, len(last.Input), want, len(wantLast.Input))
			}
			prompts = append(prompts, last.Input)
		}
		var all, shared int
		for j, m := range prompts[0][1:] {
			first, _ := json.Marshal(m)
			second, _ := json.Marshal(prompts[1][j+1])
			if all += len(first); string(first) == string(second) {
				shared += len(first)
			}
		}
		if prompts[0][0].Text() != prompts[1][0].Text() || shared*10 > all {
			t.Errorf("%s: two copies must share the system prompt and little else, and share %d of %d bytes", runs[i].ID, shared, all)
		}
	}
}
