package web

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// maxConsequences is how many of the findings that one caused are listed beneath it.
const maxConsequences = 5

var headlineGraders = []string{"tool_choice", "argument_validity", "stop_correctness"}

// cause is how one finding names another.
type cause struct{ code, stepID string }

// indexFindings files the run's findings by step and by cause.
func (v *runView) indexFindings() {
	v.findings, v.caused = map[string][]*pb.Finding{}, map[cause][]*pb.Finding{}
	for _, grade := range v.run.GetGrades() {
		for _, f := range grade.GetFindings() {
			v.findings[f.GetStepId()] = append(v.findings[f.GetStepId()], f)
			if v.firstFault == nil && proto.Equal(f, v.run.GetFirstFault()) {
				v.firstFault = f
			}
		}
	}
	rank := func(f *pb.Finding) int {
		if f == v.firstFault {
			return 0
		}
		return int(f.GetSeverity())
	}
	for _, findings := range v.findings {
		slices.SortStableFunc(findings, func(a, b *pb.Finding) int { return rank(a) - rank(b) })
	}
	file := func(stepID string) {
		for _, f := range v.findings[stepID] {
			if by := f.GetCausedBy(); by != nil {
				key := cause{by.GetCode(), by.GetStepId()}
				v.caused[key] = append(v.caused[key], f)
			}
		}
	}
	for _, step := range v.run.GetSteps() {
		file(step.GetId())
	}
	file("")
}

// consequences returns the findings that follow from one, in the order of their steps. Where a step
// has a code several times, they are listed under the first.
func (v *runView) consequences(f *pb.Finding) []*pb.Finding {
	siblings := v.findings[f.GetStepId()]
	if i := slices.IndexFunc(siblings, func(s *pb.Finding) bool { return s.GetCode() == f.GetCode() }); siblings[i] != f {
		return nil
	}
	return v.caused[cause{f.GetCode(), f.GetStepId()}]
}

// grades puts the headline graders first.
func (v *runView) grades() []*pb.Grade {
	return slices.SortedStableFunc(slices.Values(v.run.GetGrades()), func(a, b *pb.Grade) int { return headlineRank(a.GetGrader()) - headlineRank(b.GetGrader()) })
}

func headlineRank(grader string) int {
	if i := slices.Index(headlineGraders, grader); i >= 0 {
		return i
	}
	return len(headlineGraders)
}

// graderTitle also words a rubric, whose grader is judge.RUBRIC.
func graderTitle(name string) string { return words(strings.Replace(name, "judge.", "judge: ", 1)) }

// foldedVerdicts say nothing for or against a run, so the grades that have one share a line, but for the headline ones.
var foldedVerdicts = []pb.Verdict{pb.Verdict_VERDICT_NOT_ENOUGH_DATA, pb.Verdict_VERDICT_NOT_APPLICABLE}

func isFolded(g *pb.Grade) bool {
	return slices.Contains(foldedVerdicts, g.GetVerdict()) && len(g.GetFindings()) == 0 && !slices.Contains(headlineGraders, g.GetGrader())
}

func (v *runView) foldedGrades(verdict pb.Verdict) []*pb.Grade {
	return slices.DeleteFunc(v.grades(), func(g *pb.Grade) bool { return !isFolded(g) || g.GetVerdict() != verdict })
}

func graderNames(grades []*pb.Grade) string {
	var names []string
	for _, grade := range grades {
		names = append(names, graderTitle(grade.GetGrader()))
	}
	return strings.Join(names, ", ")
}

// policyVersion is that of the policy which graded the run, if one did.
func (v *runView) policyVersion() string {
	for _, grade := range v.run.GetGrades() {
		if grade.GetPolicyVersion() != "" {
			return grade.GetPolicyVersion()
		}
	}
	return ""
}

// worstFinding is the earliest of a grade's most severe findings, or nil.
func worstFinding(grade *pb.Grade) *pb.Finding {
	if len(grade.GetFindings()) == 0 {
		return nil
	}
	return slices.MinFunc(grade.GetFindings(), func(a, b *pb.Finding) int { return int(a.GetSeverity() - b.GetSeverity()) })
}
