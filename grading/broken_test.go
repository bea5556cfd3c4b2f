package grading

import (
	"testing"

	"github.com/backstep-dev/backstep/trajectory"
)

func TestABrokenGraderMakesAnErrorUnlessAnotherFails(t *testing.T) {
	defer func(original []grader) { graders = original }(graders)
	broken := grader{name: "broken", run: func(*pass) { panic("oops") }}
	passing := grader{name: "passing", run: func(p *pass) { p.checked++ }}
	failing := grader{name: "failing", run: func(p *pass) { p.report(nil, Finding{Severity: SeverityError}) }}
	for want, other := range map[Verdict]grader{VerdictError: passing, VerdictFail: failing} {
		graders = []grader{broken, other}
		if report := Evaluate(&trajectory.Run{}, Options{}); report.Verdict != want || report.Grades[0].Reason != "The grader broke: oops." {
			t.Errorf("beside a %s grader, the report is %+v", other.name, report)
		}
	}
}
