package grading_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/trajectory"
)

func TestVerdicts(t *testing.T) {
	verdicts(t, expect(t, chat(t, "f {} -> ok", answer)), "pass: pass pass pass")
	verdicts(t, expect(t, chat(t, answer)), "pass: not_applicable not_applicable pass")
	verdicts(t, expect(t, chat(t, "lookup {} -> ok", answer), "m1-1 error invalid_arguments /id"), "fail: pass fail pass")

	running := chat(t, "f {}")
	running.Finished, running.Steps = false, running.Steps[:len(running.Steps)-1]
	verdicts(t, expect(t, running), "pass: pass pass not_enough_data")

	fragment := chat(t, "f {}")
	fragment.Fragment = true
	verdicts(t, expect(t, fragment), "pass: pass pass not_applicable")
}

func TestMissingEvidenceNeverPasses(t *testing.T) {
	const nothing = "not_enough_data: not_enough_data not_enough_data not_enough_data"
	verdicts(t, expect(t, &trajectory.Run{Finished: true}), nothing)
	verdicts(t, expectWith(t, &trajectory.Run{Finished: true}, &grading.Reference{}), nothing)

	noTools := withModelCalls(chat(t, "h { -> ok", answer), func(call *trajectory.ModelCall) { call.Tools = nil })
	verdicts(t, expect(t, noTools, "m1-1 error malformed_arguments"), "fail: not_enough_data fail pass")

	// The agent's own word that it completed, and that its work is good, does not count.
	noContent := withModelCalls(chat(t, answer), func(call *trajectory.ModelCall) { *call = trajectory.ModelCall{} })
	noContent.FinalAnswer = ""
	noContent.Steps = slices.Insert(noContent.Steps, 2, &trajectory.Step{ID: "critic", Critique: &trajectory.Critique{Passed: new(true)}})
	verdicts(t, expect(t, stopped(noContent, trajectory.StopCompleted)), nothing)
	verdicts(t, expectWith(t, noContent, &grading.Reference{Outputs: []string{"7"}, ToolCalls: []grading.ExpectedCall{{Name: "f"}}}), nothing)

	verdicts(t, expect(t, stopped(chat(t, answer), trajectory.StopCancelled)), "not_enough_data: not_applicable not_applicable not_enough_data")
}

func TestAWarningCostsHalfAndAnErrorComesFirst(t *testing.T) {
	report := expect(t, chat(t, "lookup {} -> Error: no id", `lookup {"id":7} -> ok`, "f {} -> ok", "h {} -> ok", answer),
		"m4-1 error unknown_tool", "m1-1 warning invalid_arguments /id")
	equal(t, *report.Grades[0].Score, 0.75)
	equal(t, fmt.Sprintf("%.3f", *report.Grades[1].Score), "0.833")
	equal(t, report.FirstFault.Code, "unknown_tool")
	equal(t, *report.FirstFault.MessageIndex, 7)
}

func BenchmarkEvaluate(b *testing.B) {
	shapes := []struct {
		name      string
		line      func(i int) string
		reference bool
	}{
		{"sound", func(i int) string { return fmt.Sprintf(`lookup {"id":%d} -> {"status":"sent"}`, i) }, false},
		{"loops", func(i int) string { return fmt.Sprintf(`lookup {"id":"%d"} -> Error: bad id`, i/3) }, false},
		{"reference", func(i int) string { return fmt.Sprintf(`lookup {"id":%d,"items":[]} -> ok`, i) }, true},
	}
	for _, shape := range shapes {
		for _, steps := range []int{2_000, 20_000} {
			b.Run(fmt.Sprintf("%s/%d", shape.name, steps), func(b *testing.B) {
				var lines []string
				for i := range steps / 2 {
					lines = append(lines, shape.line(i))
				}
				run, options := chat(b, append(lines, answer)...), grading.Options{}
				if shape.reference {
					options.Reference = &grading.Reference{ArgumentRules: partly}
					for i := range 1000 {
						options.Reference.ToolCalls = append(options.Reference.ToolCalls, grading.ExpectedCall{Name: "lookup", Arguments: fmt.Sprintf(`{"id":%d}`, i)})
					}
				}
				for b.Loop() {
					grading.Evaluate(run, options)
				}
			})
		}
	}
}
