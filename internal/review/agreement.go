// Package review orders runs for reviewers, and measures graders against what they say.
package review

import (
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/internal/stats"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const wholeRun = "verdict"

// Verdict returns what most of a run's reviewers say of it. It is empty for a tie, or with no verdict.
func Verdict(labels []store.Label) grading.Verdict {
	return majority(labels, (*store.Label).IsRunVerdict)
}

func majority(labels []store.Label, counts func(*store.Label) bool) grading.Verdict {
	lead := 0
	for _, label := range labels {
		if counts(&label) {
			lead += map[grading.Verdict]int{grading.VerdictPass: 1, grading.VerdictFail: -1}[label.Verdict]
		}
	}
	switch {
	case lead > 0:
		return grading.VerdictPass
	case lead < 0:
		return grading.VerdictFail
	}
	return ""
}

// Agreement counts reviewed runs. Its zero value is ready.
type Agreement struct {
	runs    int
	graders []string
	// tables are by the grader's word and then the reviewers', with fail first.
	tables map[string]*stats.Confusion
	wrong  map[string]int32
}

// Add counts one run.
func (a *Agreement) Add(report grading.Report, labels []store.Label) {
	if a.runs++; a.tables == nil {
		a.graders, a.tables, a.wrong = []string{wholeRun}, map[string]*stats.Confusion{wholeRun: {}}, map[string]int32{}
	}
	labels = slices.DeleteFunc(slices.Clone(labels), func(l store.Label) bool { return l.ByUser })
	a.count(wholeRun, report.Verdict, Verdict(labels))
	for _, grade := range report.Grades {
		said := grade.Verdict
		switch judge.Said(grade) {
		case "low":
			said = grading.VerdictFail
		case "split":
			continue
		}
		a.count(grade.Grader, said, truthOf(grade, report, labels))
	}
	for _, label := range labels {
		if label.WrongFinding != "" {
			a.wrong[label.WrongFinding]++
		}
	}
}

func (a *Agreement) count(grader string, said, truth grading.Verdict) {
	sides := []grading.Verdict{grading.VerdictFail, grading.VerdictPass}
	row, column := slices.Index(sides, said), slices.Index(sides, truth)
	if row < 0 || column < 0 {
		return
	}
	if a.tables[grader] == nil {
		a.graders, a.tables[grader] = append(a.graders, grader), &stats.Confusion{}
	}
	a.tables[grader][row][column]++
}

// truthOf is what the reviewers hold that a grader should have said, from the most direct evidence.
func truthOf(grade grading.Grade, report grading.Report, labels []store.Label) grading.Verdict {
	if direct := majority(labels, func(l *store.Label) bool { return l.Grader == grade.Grader }); direct != "" {
		return direct
	}
	tiedElsewhere := false
	for _, label := range labels {
		if label.Verdict != grading.VerdictFail || label.Category == "" {
			continue
		}
		if owns(grade, label.Category) {
			return grading.VerdictFail
		}
		tiedElsewhere = tiedElsewhere || slices.ContainsFunc(report.Grades, func(other grading.Grade) bool { return owns(other, label.Category) })
	}
	if allDisputed(grade, labels) {
		return grading.VerdictPass
	}
	if verdict := Verdict(labels); verdict == grading.VerdictPass || !tiedElsewhere {
		return verdict
	}
	return ""
}

var graderOfCode = func() map[string]string {
	graders := map[string]string{}
	for _, grader := range grading.Graders() {
		for _, code := range grader.Codes {
			graders[code.Name] = grader.Name
		}
	}
	return graders
}()

// owns reports whether a category names a grader, or one of its codes.
func owns(grade grading.Grade, category string) bool {
	category = strings.ReplaceAll(strings.ToLower(category), " ", "_")
	return category == grade.Grader || judge.GraderPrefix+category == grade.Grader || graderOfCode[category] == grade.Grader ||
		slices.ContainsFunc(grade.Findings, func(f grading.Finding) bool { return f.Code == category })
}

// allDisputed reports whether a grade counts against its run, and only by findings that were called wrong.
func allDisputed(grade grading.Grade, labels []store.Label) (disputed bool) {
	for _, f := range grade.Findings {
		if f.Severity != grading.SeverityError && judge.Said(grade) == "" {
			continue
		}
		if disputed = slices.ContainsFunc(labels, func(l store.Label) bool { return l.WrongFinding == f.Code && (l.StepID == "" || l.StepID == f.StepID) }); !disputed {
			return false
		}
	}
	return disputed
}

// Result has a row for each grader with a run to compare.
func (a *Agreement) Result() *pb.Agreement {
	result := &pb.Agreement{RunCount: wire.Count(a.runs), WrongFindings: a.wrong}
	share := func(count, total int) *pb.Interval {
		if total == 0 {
			return nil
		}
		return wire.Interval(stats.Proportion(count, total))
	}
	for _, grader := range a.graders {
		table := *a.tables[grader]
		bothFail, alarms, misses, bothPass := table[0][0], table[0][1], table[1][0], table[1][1]
		row := &pb.GraderAgreement{
			Grader: grader, BothFail: wire.Count(bothFail), FalseAlarms: wire.Count(alarms), Misses: wire.Count(misses), BothPass: wire.Count(bothPass),
			Agreement: share(bothFail+bothPass, bothFail+alarms+misses+bothPass), Precision: share(bothFail, bothFail+alarms), Recall: share(bothFail, bothFail+misses),
		}
		if kappa, defined := table.Kappa(); defined {
			row.Kappa = wire.Interval(kappa)
		}
		result.Graders = append(result.Graders, row)
	}
	return result
}
