package grading

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/trajectory"
)

// Options give graders more to go on than the run. The zero value is the automatic grading that
// every run gets.
type Options struct {
	// Reference says what the run should have done. Check it with [Reference.Validate] first: a
	// faulty one makes every grade an error.
	Reference *Reference
}

// grader is one named judgement of a run.
type grader struct {
	name string
	// version changes whenever the same run could get another grade.
	version int
	run     func(*pass)
}

var graders = []grader{toolChoice, argumentValidity, stopCorrectness}

// Evaluate runs every grader. It does not change the run, and is safe for concurrent use.
func Evaluate(run *trajectory.Run, options Options) Report {
	e := newEvidence(run, options.Reference)
	report := Report{Verdict: VerdictNotEnoughData}
	for _, g := range graders {
		report.Grades = append(report.Grades, g.grade(e))
	}
	for _, verdict := range []Verdict{VerdictFail, VerdictError, VerdictPass} {
		if slices.ContainsFunc(report.Grades, func(g Grade) bool { return g.Verdict == verdict }) {
			report.Verdict = verdict
			break
		}
	}
	report.FirstFault = firstFault(report.Grades, e)
	return report
}

func (g grader) grade(e *evidence) (grade Grade) {
	defer func() {
		if cause := recover(); cause != nil {
			grade = Grade{Grader: g.name, Version: g.version, Verdict: VerdictError, Reason: fmt.Sprintf("The grader broke: %v.", cause)}
		}
	}()
	if e.referenceFault != nil {
		return Grade{Grader: g.name, Version: g.version, Verdict: VerdictError, Reason: e.referenceFault.Error()}
	}
	p := &pass{evidence: e, grade: Grade{Grader: g.name, Version: g.version}}
	g.run(p)
	return p.conclude()
}

func firstFault(grades []Grade, e *evidence) *Finding {
	for _, severity := range []Severity{SeverityError, SeverityWarning} {
		var first *Finding
		for _, grade := range grades {
			for _, finding := range grade.Findings {
				if finding.Severity == severity && (first == nil || e.place(finding) < e.place(*first)) {
					first = &finding
				}
			}
		}
		if first != nil {
			return first
		}
	}
	return nil
}

// pass is one grader's work on one run.
type pass struct {
	*evidence
	grade Grade
	// checked counts the things that the grader could judge. Without any, it cannot pass.
	checked int
}

func (p *pass) report(step *trajectory.Step, finding Finding) {
	if step != nil {
		finding.StepID, finding.MessageIndex = step.ID, step.MessageIndex
	}
	p.grade.Findings = append(p.grade.Findings, finding)
}

// abstain gives the verdict for the case that nothing was checked and nothing failed.
func (p *pass) abstain(verdict Verdict, reason string) {
	p.grade.Verdict, p.grade.Reason = verdict, reason
}

// conclude scores the share of checked things that were sound. A warning costs half.
func (p *pass) conclude() Grade {
	grade := p.grade
	slices.SortStableFunc(grade.Findings, func(a, b Finding) int { return cmp.Compare(p.place(a), p.place(b)) })
	failed := false
	penalties := map[string]float64{}
	for i, finding := range grade.Findings {
		subject := finding.StepID
		if finding.Code == codeMissingCall || finding.Code == codeMissingOutput {
			subject = fmt.Sprint("expected ", i)
		}
		switch finding.Severity {
		case SeverityError:
			failed, penalties[subject] = true, 1
		case SeverityWarning:
			penalties[subject] = max(penalties[subject], 0.5)
		case SeverityInfo:
		}
	}
	if !failed && p.checked == 0 {
		grade.Verdict = cmp.Or(grade.Verdict, VerdictNotEnoughData)
		return grade
	}
	lost := 0.0
	for _, penalty := range penalties {
		lost += penalty
	}
	grade.Verdict, grade.Reason = VerdictPass, ""
	if failed {
		grade.Verdict = VerdictFail
	}
	grade.Score = new(max(0, 1-lost/float64(max(p.checked, 1))))
	return grade
}
