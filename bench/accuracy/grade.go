package main

import (
	"fmt"
	"strings"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/labelled"
)

// gradedRun is a labelled run, graded in each way that is measured.
type gradedRun struct {
	labelled.Run
	// alone has no reference and no policy. The others have the reference, for the tools that change
	// state: as it is, and with lists in any order.
	alone, exact, unordered grading.Report
}

func gradeAll(runs []labelled.Run) ([]gradedRun, error) {
	graded := make([]gradedRun, len(runs))
	for i, r := range runs {
		run, err := dialect.Transcript(string(r.Messages), string(r.Tools))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", r.ID, err)
		}
		exact := grading.Reference{OnlyTools: r.Meta.StateChangingTools, Outputs: r.Reference.Outputs}
		for _, call := range r.Reference.ToolCalls {
			exact.ToolCalls = append(exact.ToolCalls, grading.ExpectedCall{Name: call.Name, Arguments: string(call.Arguments)})
		}
		unordered := exact
		unordered.ArgumentRules = []grading.ArgumentRule{{Unordered: new(true)}}
		graded[i] = gradedRun{
			Run:       r,
			alone:     grading.Evaluate(run, grading.Options{}),
			exact:     grading.Evaluate(run, grading.Options{Reference: &exact}),
			unordered: grading.Evaluate(run, grading.Options{Reference: &unordered}),
		}
		for _, grade := range graded[i].unordered.Grades {
			if grade.Verdict == grading.VerdictError {
				return nil, fmt.Errorf("%s: %s: %s", r.ID, grade.Grader, grade.Reason)
			}
		}
	}
	return graded, nil
}

// hasWholeReference is false for telecom, where the user changes most of the state by actions that
// the logs leave out.
func (r gradedRun) hasWholeReference() bool { return !strings.Contains(r.Set, "telecom") }

func findingsOf(report grading.Report) []grading.Finding {
	var all []grading.Finding
	for _, grade := range report.Grades {
		all = append(all, grade.Findings...)
	}
	return all
}
