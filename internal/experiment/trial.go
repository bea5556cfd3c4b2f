// Package experiment sums up repeated trials, compares them with a baseline, and decides a gate.
package experiment

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// The outcomes of a trial.
const (
	Passed   = pb.TrialOutcome_TRIAL_OUTCOME_PASSED
	Failed   = pb.TrialOutcome_TRIAL_OUTCOME_FAILED
	Crashed  = pb.TrialOutcome_TRIAL_OUTCOME_CRASHED
	TimedOut = pb.TrialOutcome_TRIAL_OUTCOME_TIMED_OUT
	NoTrace  = pb.TrialOutcome_TRIAL_OUTCOME_NO_TRACE
	Ungraded = pb.TrialOutcome_TRIAL_OUTCOME_UNGRADED
	Pending  = pb.TrialOutcome_TRIAL_OUTCOME_PENDING
)

// TrialOf returns the trial that a run makes, which was graded against a reference or none.
func TrialOf(run *store.Summary, reference *grading.Reference, policy *grading.Policy) *pb.Trial {
	trial := &pb.Trial{Outcome: Passed, RunIds: []string{run.ID.String()}, Codes: run.Codes, Usage: usageOf(run)}
	switch lacking := lacks(run, reference, policy); {
	case !run.Finished:
		trial.Outcome, trial.Reason = Pending, "It is still running."
	case run.Report.Verdict == grading.VerdictFail:
		trial.Outcome, trial.Fault = Failed, wire.Report(run.Report).GetFirstFault()
		trial.FaultRunId, trial.FaultStep = run.ID.String(), run.FaultStep
	case lacking != "":
		trial.Outcome, trial.Reason = Ungraded, lacking
	}
	return wire.Valid(trial)
}

// lacks says why a run that did not fail is no pass. One grader's pass is not enough where another
// could not check what the reference or the policy asks for.
func lacks(run *store.Summary, reference *grading.Reference, policy *grading.Policy) string {
	var needed []string
	if reference != nil && !reference.IgnoreToolCalls {
		needed = append(needed, "tool_choice")
		if slices.ContainsFunc(reference.ToolCalls, func(call grading.ExpectedCall) bool { return call.Arguments != "" && call.Arguments != "{}" }) {
			needed = append(needed, "argument_validity")
		}
	}
	if reference != nil && len(reference.Outputs) > 0 {
		needed = append(needed, "stop_correctness")
	}
	for _, rubric := range policy.Rubrics() {
		if !policy.FailsOnJudge(run.Agent, rubric) {
			continue
		}
		name := judge.GraderPrefix + rubric
		if !slices.ContainsFunc(run.Report.Grades, func(grade grading.Grade) bool { return grade.Grader == name }) {
			return "The policy's fail_on_judge names " + rubric + ", and the judge has not read the run."
		}
		needed = append(needed, name)
	}
	for _, grade := range run.Report.Grades {
		unsure := grade.Verdict == grading.VerdictNotEnoughData && slices.Contains(needed, grade.Grader)
		if unsure || grade.Verdict == run.Report.Verdict && grade.Verdict != grading.VerdictPass {
			return strings.TrimSuffix(grade.Grader+": "+grade.Reason, ": ")
		}
	}
	if run.Report.Verdict != grading.VerdictPass {
		return "No grader found anything to check."
	}
	return ""
}

func usageOf(run *store.Summary) *pb.TrialUsage {
	usage := &pb.TrialUsage{Steps: new(float64(run.StepCount)), CostUsd: run.Totals.CostUSD}
	if run.Start.Unix() > 0 && !run.End.Before(run.Start) {
		usage.Latency = durationpb.New(run.End.Sub(run.Start))
	}
	if tokens := run.Totals.Usage; tokens.Input != nil {
		usage.Tokens = new(float64(*tokens.Input + *cmp.Or(tokens.Output, new(int64))))
	}
	return usage
}
