package grading

import (
	"fmt"
	"testing"

	"github.com/backstep-dev/backstep/trajectory"
)

// BenchmarkReference times the comparison alone, with the largest reference allowed, on runs in which
// half of the steps are calls of one tool.
func BenchmarkReference(b *testing.B) {
	shapes := []struct {
		name      string
		want, got func(i int) string
		together  int
		rules     []ArgumentRule
	}{
		{"distinct", benchArguments(`{"id":%d,"tags":["a","b"]}`, 1), benchArguments(`{"id":%d,"tags":["a","b"]}`, 1), 1, nil},
		{
			"rules", benchArguments(`{"id":%d,"tags":["a","b"]}`, 1), benchArguments(`{"id":%d.01,"tags":["B","A"],"more":1}`, 1), 5,
			[]ArgumentRule{{Compare: ComparePartial, Unordered: new(true), LooseText: new(true), Tolerance: new(0.1)}},
		},
		{"all_wrong", benchArguments(`{"id":%d}`, -1), benchArguments(`{"id":%d.5}`, 1), 1, nil},
		{"all_fit_all", benchArguments(`{"id":%d}`, 0), benchArguments(`{"id":0,"n":%d}`, 1), 5, []ArgumentRule{{Compare: ComparePartial}}},
	}
	for _, shape := range shapes {
		for _, match := range referenceMatches {
			for _, steps := range []int{2_000, 20_000} {
				b.Run(fmt.Sprintf("%s/%s/%d", shape.name, match, steps), func(b *testing.B) {
					reference, run := &Reference{Match: match, ArgumentRules: shape.rules}, &trajectory.Run{Finished: true}
					for i := range maxExpected {
						reference.ToolCalls = append(reference.ToolCalls, ExpectedCall{Name: "f", Arguments: shape.want(i)})
					}
					for i := range steps / 2 {
						run.Steps = append(run.Steps, &trajectory.Step{ID: fmt.Sprint("m", i), ModelCall: &trajectory.ModelCall{}}, &trajectory.Step{
							ID:       fmt.Sprint("c", i),
							ToolCall: &trajectory.ToolCall{Name: "f", Arguments: new(shape.got(i)), Outcome: trajectory.OutcomeOK, RequestedBy: fmt.Sprint("m", i-i%shape.together)},
						})
					}
					e := newEvidence(run, Options{})
					for b.Loop() {
						compared := compare(e.calls, reference)
						if compared.work.exhausted() {
							b.Fatal("the comparison gave up")
						}
						compared.reportChoice(&pass{evidence: e, grader: toolChoice})
						compared.reportArguments(&pass{evidence: e, grader: argumentValidity})
					}
				})
			}
		}
	}
}

func benchArguments(format string, factor int) func(int) string {
	return func(i int) string { return fmt.Sprintf(format, i*factor) }
}
