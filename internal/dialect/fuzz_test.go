package dialect_test

import (
	"maps"
	"slices"
	"testing"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/dialect"
)

// FuzzAssemble changes a recorded trace: it replaces one attribute's value, copies that attribute to
// another span, and gives that span another parent.
func FuzzAssemble(f *testing.F) {
	var traces []*dialect.Trace
	for _, recording := range corpus.Load(f, "*/*") {
		set := decode(f, recording.Exports)
		traces = append(traces, set[recording.TraceIDs[0]])
	}
	for i, value := range []string{"", "{", `{"messages":[[]]}`, "Action: f\nAction Input: x", `{'a': Interrupt(value=1)}`, "-1", "TOOL", `[{"role":"tool"}]`} {
		f.Add(uint8(i*13), uint8(i), uint8(i*3), uint8(i+1), uint8(i+2), value)
	}
	f.Fuzz(func(t *testing.T, which, from, key, to, parent uint8, value string) {
		original := traces[int(which)%len(traces)]
		tr := &dialect.Trace{Logs: original.Logs, Spans: slices.Clone(original.Spans)}
		own := func(index uint8) ptrace.Span {
			s := &tr.Spans[int(index)%len(tr.Spans)]
			copied := ptrace.NewSpan()
			s.CopyTo(copied)
			s.Span = copied
			return copied
		}
		source, target := own(from), own(to)
		if keys := slices.Sorted(maps.Keys(source.Attributes().AsRaw())); len(keys) > 0 {
			name := keys[int(key)%len(keys)]
			before, _ := source.Attributes().Get(name)
			target.Attributes().PutStr(name, before.AsString())
			source.Attributes().PutStr(name, value)
		}
		target.SetParentSpanID(tr.Spans[int(parent)%len(tr.Spans)].SpanID())

		run := dialect.Assemble(tr, dialect.Options{Idle: true})
		ids := map[string]bool{"": true}
		for _, step := range run.Steps {
			if ids[step.ID] {
				t.Fatalf("two steps are %q", step.ID)
			}
			ids[step.ID] = true
		}
		if report := grading.Evaluate(run, grading.Options{}); report.Verdict == grading.VerdictError {
			t.Fatalf("a grader broke: %v", report)
		}
		dialect.Encode(run, pcommon.TraceID{1})
	})
}
