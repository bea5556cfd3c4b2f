package grading

import (
	"testing"

	"github.com/backstep-dev/backstep/trajectory"
)

func TestABrokenGraderMakesAnErrorUnlessAnotherFails(t *testing.T) {
	defer func(original []Grader) { graders = original }(graders)
	broken := Grader{Name: "broken", run: func(*pass) { panic("oops") }}
	passing := Grader{Name: "passing", run: func(p *pass) { p.checked++ }}
	failing := Grader{Name: "failing", Codes: []Code{{Name: "c"}}, run: func(p *pass) { p.report(nil, Finding{Code: "c", Severity: SeverityError}) }}
	for want, other := range map[Verdict]Grader{VerdictError: passing, VerdictFail: failing} {
		graders = []Grader{broken, other}
		if report := Evaluate(&trajectory.Run{}, Options{}); report.Verdict != want || report.Grades[0].Reason != "The grader broke: oops." {
			t.Errorf("beside a %s grader, the report is %+v", other.Name, report)
		}
	}
}
