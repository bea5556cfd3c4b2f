package wire

import (
	"cmp"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/store"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// Changes gathers how runs' grades differ from earlier ones. The zero value has none.
type Changes struct {
	runs  map[*store.Summary]*pb.VerdictChange
	codes map[faultKind]*pb.CodeChange
}

type faultKind struct {
	code     string
	severity grading.Severity
}

// Add compares two reports of a run.
func (c *Changes) Add(run *store.Summary, before, after grading.Report) {
	if c.runs == nil {
		c.runs, c.codes = map[*store.Summary]*pb.VerdictChange{}, map[faultKind]*pb.CodeChange{}
	}
	had, has := faultKinds(before), faultKinds(after)
	for kind := range has {
		if !had[kind] {
			c.code(kind).Gained++
		}
	}
	for kind := range had {
		if !has[kind] {
			c.code(kind).Lost++
		}
	}
	change := &pb.VerdictChange{RunId: run.ID.String(), Agent: run.Agent, Before: verdict(before.Verdict), After: verdict(after.Verdict)}
	for _, grade := range after.Grades {
		if grade.Verdict == grading.VerdictError && !slices.ContainsFunc(before.Grades, func(g grading.Grade) bool { return g.Reason == grade.Reason }) {
			change.Error = cmp.Or(change.Error, grade.Reason)
		}
	}
	if before.Verdict != after.Verdict && after.Verdict != grading.VerdictError {
		for _, report := range []grading.Report{before, after} {
			if report.Verdict == grading.VerdictFail && report.FirstFault != nil {
				change.Finding = finding(*report.FirstFault)
			}
		}
	}
	if before.Verdict != after.Verdict || change.Error != "" {
		c.runs[run] = change
	}
}

func faultKinds(report grading.Report) map[faultKind]bool {
	kinds := map[faultKind]bool{}
	for _, grade := range report.Grades {
		for _, f := range grade.Findings {
			if f.Severity != grading.SeverityInfo {
				kinds[faultKind{f.Code, f.Severity}] = true
			}
		}
	}
	return kinds
}

func (c *Changes) code(kind faultKind) *pb.CodeChange {
	if c.codes[kind] == nil {
		c.codes[kind] = &pb.CodeChange{Code: kind.code, Severity: enum[pb.Severity](pb.Severity_value, "SEVERITY_", kind.severity)}
	}
	return c.codes[kind]
}

// Of returns the changes in the order of the runs.
func (c *Changes) Of(runs []*store.Summary) *pb.Regrading {
	response := &pb.Regrading{Codes: slices.SortedFunc(maps.Values(c.codes), func(a, b *pb.CodeChange) int {
		return cmp.Or(cmp.Compare(a.GetSeverity(), b.GetSeverity()), cmp.Compare(a.GetCode(), b.GetCode()))
	})}
	for _, run := range runs {
		if change := c.runs[run]; change != nil {
			response.Changes = append(response.Changes, change)
		}
	}
	return response
}
