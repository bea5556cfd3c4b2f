package grading_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/dialect"
	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/labelled"
)

// tally counts how the verdict fail lines up with the benchmarks' outcomes.
type tally struct{ caught, missed, falseAlarms, cleared int }

func (c *tally) add(success, flagged bool) {
	switch {
	case !success && flagged:
		c.caught++
	case !success:
		c.missed++
	case flagged:
		c.falseAlarms++
	default:
		c.cleared++
	}
}

func (c tally) f1() float64 {
	return float64(2*c.caught) / float64(2*c.caught+c.missed+c.falseAlarms)
}

func (c tally) log(t *testing.T, name string) {
	t.Helper()
	t.Logf("%-26s %3d of %3d failed runs, %3d of %3d successful runs, F1 %.3f", name, c.caught, c.caught+c.missed, c.falseAlarms, c.falseAlarms+c.cleared, c.f1())
}

func gradeLabelled(t *testing.T, r labelled.Run, reference *grading.Reference) grading.Report {
	t.Helper()
	run, err := dialect.Transcript(string(r.Messages), string(r.Tools))
	if err != nil {
		t.Fatalf("%s: %v", r.ID, err)
	}
	report := grading.Evaluate(run, grading.Options{Reference: reference})
	for _, grade := range report.Grades {
		if grade.Verdict == grading.VerdictError {
			t.Errorf("%s: %s: %s", r.ID, grade.Grader, grade.Reason)
		}
	}
	return report
}

func TestLabelledRunsWithoutAReference(t *testing.T) {
	runs := labelled.Load(t)
	var total tally
	fired := map[string]map[string]bool{}
	for _, r := range runs {
		report := gradeLabelled(t, r, nil)
		total.add(r.Label.Success, report.Verdict == grading.VerdictFail)
		for _, grade := range report.Grades {
			for _, finding := range grade.Findings {
				kind := finding.Code + " " + string(finding.Severity)
				if fired[kind] == nil {
					fired[kind] = map[string]bool{}
				}
				fired[kind][r.ID] = true
				if finding.Code == "invalid_arguments" {
					t.Errorf("%s: every call fits its schema, yet: %s", r.ID, finding.Message)
				}
			}
		}
	}
	total.log(t, "verdict fail")
	for _, kind := range slices.Sorted(maps.Keys(fired)) {
		var c tally
		for _, r := range runs {
			c.add(r.Label.Success, fired[kind][r.ID])
		}
		c.log(t, kind)
	}
	if successful := total.falseAlarms + total.cleared; total.falseAlarms*100 > 3*successful {
		t.Errorf("%d of %d successful runs fail, which is over 3%%", total.falseAlarms, successful)
	}
	if total.caught < 5 {
		t.Errorf("only %d failed runs are caught", total.caught)
	}
}

// Telecom is left out: most of its state is changed by the user, whose actions the logs omit.
func TestLabelledRunsWithAReference(t *testing.T) {
	var total tally
	for _, r := range labelled.Load(t) {
		if strings.Contains(r.Set, "telecom") {
			continue
		}
		reference := &grading.Reference{OnlyTools: r.Meta.StateChangingTools, Outputs: r.Reference.Outputs}
		for _, call := range r.Reference.ToolCalls {
			reference.ToolCalls = append(reference.ToolCalls, grading.ExpectedCall{Name: call.Name, Arguments: string(call.Arguments)})
		}
		report := gradeLabelled(t, r, reference)
		total.add(r.Label.Success, report.Verdict == grading.VerdictFail)
	}
	total.log(t, "verdict fail")
	if total.f1() < 0.9 {
		t.Errorf("F1 on failed runs is %.3f, which is under 0.9", total.f1())
	}
}
