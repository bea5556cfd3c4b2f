package wire

import (
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/backstep-dev/backstep/internal/blame"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/internal/stats"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

// Estimate returns what some forks would spend.
func Estimate(forks int, spend replay.Spend) *pb.Estimate {
	return &pb.Estimate{Forks: Count(forks), ModelCalls: Count(spend.Calls), InputTokens: spend.Input, OutputTokens: spend.Output, CostUsd: Cost(spend)}
}

// Cost is nil if a price is unknown.
func Cost(spend replay.Spend) *float64 {
	if spend.Unpriced > 0 {
		return nil
	}
	return new(math.Round(spend.CostUSD*1e12) / 1e12)
}

// Judgement says how a fork counts. One that did not reach its end shows neither a pass nor a failure.
func Judgement(fork *pb.ForkResult) blame.Outcome {
	switch ended := fork.GetStatus() == pb.ReplayStatus_REPLAY_STATUS_SUCCEEDED; {
	case ended && fork.GetVerdict() == pb.Verdict_VERDICT_PASS:
		return blame.Passed
	case ended && fork.GetVerdict() == pb.Verdict_VERDICT_FAIL:
		return blame.Failed
	}
	return blame.Unjudged
}

// fewestSamples is how many each side needs. With two, the interval would show an effect by chance one time in eight.
const fewestSamples = 3

// Outcome sums up the forks of a replay, and is nil until there is one.
func Outcome(forks []*pb.ForkResult) *pb.ReplayOutcome {
	edited, editedTally := group(forks, false)
	control, controlTally := group(forks, true)
	if edited == nil {
		return nil
	}
	outcome := &pb.ReplayOutcome{Edited: edited, Control: control, Summary: passes(editedTally, edited.GetPassRate()) + "."}
	if control == nil {
		return outcome
	}
	difference := stats.Difference(editedTally, controlTally)
	verdict := "These samples cannot tell whether the edit helped"
	switch outcome.Difference, outcome.Effect = Interval(difference), pb.Effect_EFFECT_UNCLEAR; {
	case min(editedTally.Total(), controlTally.Total()) < fewestSamples:
		verdict = fmt.Sprintf("It takes %d samples on each side to tell whether the edit helped", fewestSamples)
	case difference.Low > 0:
		outcome.Effect, verdict = pb.Effect_EFFECT_HELPED, "The edit helped"
	case difference.High < 0:
		outcome.Effect, verdict = pb.Effect_EFFECT_HURT, "The edit made it worse"
	}
	outcome.Summary = fmt.Sprintf("%s: %d of %d passed with it and %d of %d without, a difference of %+.0f points (%+.0f to %+.0f).", verdict,
		editedTally.Passed, editedTally.Total(), controlTally.Passed, controlTally.Total(), 100*difference.Estimate, 100*difference.Low, 100*difference.High)
	if unjudged := editedTally.Unjudged + controlTally.Unjudged; unjudged > 0 {
		outcome.Summary += fmt.Sprintf(" %d could not be judged.", unjudged)
	}
	return outcome
}

func passes(tally stats.Tally, rate *pb.Interval) string {
	said := fmt.Sprintf("%d of %d passed (%.0f%% to %.0f%%)", tally.Passed, tally.Total(), 100*rate.GetLow(), 100*rate.GetHigh())
	if tally.Unjudged > 0 {
		said += fmt.Sprintf(", and %d could not be judged", tally.Unjudged)
	}
	return said
}

// Interval converts an interval.
func Interval(i stats.Interval) *pb.Interval {
	return &pb.Interval{Estimate: i.Estimate, Low: i.Low, High: i.High}
}

// group averages cost and time over the forks that ran to their end, if any did.
func group(forks []*pb.ForkResult, control bool) (*pb.ForkGroup, stats.Tally) {
	var tally stats.Tally
	var ended, tokens int64
	var duration time.Duration
	cost, priced := 0.0, true
	for _, fork := range forks {
		if fork.GetControl() != control {
			continue
		}
		switch Judgement(fork) {
		case blame.Passed:
			tally.Passed++
		case blame.Failed:
			tally.Failed++
		default:
			tally.Unjudged++
		}
		if fork.GetStatus() == pb.ReplayStatus_REPLAY_STATUS_SUCCEEDED {
			ended, tokens, duration = ended+1, tokens+fork.GetTokens(), duration+fork.GetDuration().AsDuration()
			cost, priced = cost+fork.GetCostUsd(), priced && fork.CostUsd != nil
		}
	}
	if tally.Total() == 0 {
		return nil, tally
	}
	g := &pb.ForkGroup{Passed: Count(tally.Passed), Failed: Count(tally.Failed), Unjudged: Count(tally.Unjudged), PassRate: Interval(tally.PassRate())}
	if ended > 0 {
		if g.MeanTokens, g.MeanDuration = tokens/ended, durationpb.New(duration/time.Duration(ended)); priced {
			g.MeanCostUsd = new(cost / float64(ended))
		}
	}
	return g, tally
}

// BlamePoints describes the steps that a search resamples from, which are in the run's order.
func BlamePoints(run *trajectory.Run, steps []*trajectory.Step) []*pb.BlamePoint {
	var points []*pb.BlamePoint
	for i, step := range run.Steps {
		if len(points) < len(steps) && steps[len(points)] == step {
			points = append(points, &pb.BlamePoint{StepId: step.ID, Position: Count(i + 1), Summary: summarize(step)})
		}
	}
	return points
}

// Blame returns a search's report on the given points.
func Blame(report blame.Report, described []*pb.BlamePoint) *pb.Blame {
	b := &pb.Blame{StepId: described[report.Likeliest].GetStepId(), Probability: report.Points[report.Likeliest].Probability}
	judged := 0
	for i, found := range report.Points {
		tally := found.Tally
		point := &pb.BlamePoint{
			StepId: described[i].GetStepId(), Position: described[i].GetPosition(), Summary: described[i].GetSummary(),
			Passed: Count(tally.Passed), Failed: Count(tally.Failed), Unjudged: Count(tally.Unjudged), Probability: found.Probability,
		}
		if judged += tally.Passed + tally.Failed; tally.Total() > 0 {
			point.FailureRate = Interval(stats.Tally{Passed: tally.Failed, Failed: tally.Passed, Unjudged: tally.Unjudged}.PassRate())
		}
		if b.Points = append(b.Points, point); i >= report.First && i <= report.Last {
			b.LikelyStepIds = append(b.LikelyStepIds, point.GetStepId())
		}
	}
	at := described[report.Likeliest].GetPosition()
	b.Conclusion = pb.BlameConclusion_BLAME_CONCLUSION_UNCLEAR
	switch {
	case report.Conclusion == blame.Found:
		b.Conclusion = pb.BlameConclusion_BLAME_CONCLUSION_FOUND
		b.Summary = fmt.Sprintf("Step %d is to blame, with a probability of %s: about %.0f%% of forks fail that take it afresh, and %.0f%% of those that keep it.",
			at, percent(b.GetProbability()), 100*report.FailureBefore, 100*report.FailureAfter)
		if report.Likeliest == len(described)-1 {
			b.Summary = fmt.Sprintf("Step %d, the last tried, or what followed it is to blame, with a probability of %s: only about %.0f%% of forks fail that take it afresh. "+
				"That includes the chance, of %s, that forks mostly pass from every step, as they would if replay did not reproduce the failure.",
				at, percent(b.GetProbability()), 100*report.FailureBefore, percent(report.PassesEverywhere))
		}
	case report.Conclusion == blame.FromStart:
		b.Conclusion, b.StepId, b.Probability, b.LikelyStepIds = pb.BlameConclusion_BLAME_CONCLUSION_FROM_THE_START, "", 0, nil
		b.Summary = fmt.Sprintf("No step is to blame, with a probability of %s: about %.0f%% of forks fail even from step %d. Look at the prompt, the tools and their recorded results.",
			percent(report.FromStart), 100*report.FailureBefore, described[0].GetPosition())
	case judged == 0:
		b.StepId, b.Probability, b.LikelyStepIds, b.Summary = "", 0, nil, "No fork has been judged."
	default:
		b.Summary = fmt.Sprintf("These samples do not settle it. Step %d is the likeliest, at %s; the chance that no step is to blame is %s.",
			at, percent(b.GetProbability()), percent(report.FromStart))
	}
	return b
}

// percent never rounds a probability up to certainty.
func percent(probability float64) string {
	if probability > 0.99 {
		return "over 99%"
	}
	return fmt.Sprintf("%.0f%%", 100*probability)
}
