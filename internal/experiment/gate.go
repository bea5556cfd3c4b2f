package experiment

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/backstep-dev/backstep/internal/stats"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	defaultMinPassRate = 0.9
	// punctual is the share of trials that must keep the ceiling on latency.
	punctual = 0.95

	pass      = pb.Verdict_VERDICT_PASS
	fail      = pb.Verdict_VERDICT_FAIL
	undecided = pb.Verdict_VERDICT_NOT_ENOUGH_DATA
)

// CheckRules refuses rules that make no sense.
func CheckRules(rules *pb.GateRules) error {
	hasBaseline := rules.GetBaseline() != "" || rules.GetBaselineResults() != nil
	switch {
	case !(rules.GetMinPassRate() >= 0 && rules.GetMinPassRate() <= 1):
		return errors.New("min_pass_rate must be from 0 to 1, such as 0.9")
	case !(rules.GetMargin() >= 0 && rules.GetMargin() <= 1):
		return errors.New("margin must be from 0 to 1, such as 0.05")
	case rules.GetMargin() > 0 && !hasBaseline:
		return errors.New("a margin needs a baseline")
	case !(rules.GetMaxMeanCostUsd() >= 0) || rules.GetMaxP95Latency().AsDuration() < 0:
		return errors.New("a ceiling on cost or latency cannot be negative")
	case rules.GetBaseline() != "" && rules.GetBaselineResults() != nil:
		return errors.New("give baseline or baseline_results, and not both")
	case rules.GetBaselineResults() != nil:
		return CheckBaseline(rules.GetBaselineResults())
	}
	return nil
}

// Gate checks a summarized experiment against valid rules. baseline may be nil.
func Gate(e, baseline *pb.Experiment, rules *pb.GateRules) *pb.Gate {
	if rules == nil {
		rules = &pb.GateRules{}
	}
	g := gate{Gate: &pb.Gate{Experiment: e, Verdict: pass}, rules: rules}
	for _, task := range e.GetTasks() {
		g.trials = append(g.trials, task.GetTrials()...)
	}
	if pending := e.GetSummary().GetPending(); pending > 0 || e.GetSummary().GetTrials() == 0 {
		// Trials that end first are not a fair sample, so nothing else is decided.
		g.add("complete", undecided, "%d of %d trials have not ended.", pending, len(g.trials)).MoreTrials = pending
		return g.Gate
	}
	if baseline != nil {
		g.regression(baseline)
	}
	if rules.MaxMeanCostUsd != nil {
		g.cost()
	}
	if rules.GetMaxP95Latency() != nil {
		g.latency()
	}
	if len(rules.GetForbiddenCodes()) > 0 {
		g.forbidden()
	}
	if rules.MinPassRate != nil {
		g.passRate(rules.GetMinPassRate())
	} else if len(g.GetChecks()) == 0 {
		g.passRate(defaultMinPassRate)
	}
	return g.Gate
}

type gate struct {
	*pb.Gate
	rules  *pb.GateRules
	trials []*pb.Trial
}

func (g *gate) add(name string, verdict pb.Verdict, format string, args ...any) *pb.GateCheck {
	check := &pb.GateCheck{Name: name, Verdict: verdict, Message: fmt.Sprintf(format, args...)}
	if g.Checks = append(g.Checks, check); verdict != pass && g.GetVerdict() != fail {
		g.Verdict = verdict
	}
	return check
}

func (g *gate) nothingGraded() bool {
	s := g.GetExperiment().GetSummary()
	return s.GetUnjudged() == s.GetTrials()
}

// Percent writes a share with at most one decimal.
func Percent(share float64) string { return points(share) + "%" }

func points(share float64) string {
	return strconv.FormatFloat(math.Round(share*1000)/10+0, 'f', -1, 64)
}

func (g *gate) passRate(least float64) {
	sample := stats.NewSample(tried(g.GetExperiment()))
	rate := sample.PassRate()
	measured := fmt.Sprintf("The pass rate is %s (%s to %s)", Percent(rate.Estimate), Percent(rate.Low), Percent(rate.High))
	if g.nothingGraded() {
		measured = "No trial could be graded, so none counts as a pass. " + measured
	}
	switch meets := rate.Estimate >= least; {
	case meets && (!g.rules.GetStrict() || rate.Low >= least):
		g.add("pass_rate", pass, "%s, which meets the minimum of %s.", measured, Percent(least))
	case rate.High < least:
		g.add("pass_rate", fail, "%s, all below the minimum of %s.", measured, Percent(least))
	default:
		trials, newTasks := sample.ToTell(least)
		remedy := "It is too near for any likely number of trials to tell."
		if newTasks > 0 {
			remedy = fmt.Sprintf("Repeating these tasks would not tell; about %d more trials, on %d new tasks, would.", trials, newTasks)
		} else if trials > 0 {
			remedy = fmt.Sprintf("About %d more %s would tell.", trials, english.PluralWord(trials, "trial", ""))
		}
		g.add("pass_rate", undecided, "%s, which may be above or below the minimum of %s. %s", measured, Percent(least), remedy).MoreTrials = wire.Count(trials)
	}
}

func (g *gate) regression(baseline *pb.Experiment) {
	margin := g.rules.GetMargin()
	comparison, change := compare(g.GetExperiment(), baseline, margin)
	if g.Comparison = comparison; change == nil {
		g.add("regression", undecided, "The baseline has none of these tasks as they now are.")
		return
	}
	d, allowed := change.Difference, "no drop"
	measured := fmt.Sprintf("The pass rate went from %s to %s, a change of %s points (%s to %s)", Percent(change.Before), Percent(change.After), points(d.Estimate), points(d.Low), points(d.High))
	if margin > 0 {
		allowed = "no drop beyond " + points(margin) + " points"
	}
	power := "These trials are too few to be likely to show any drop."
	if comparison.DetectableDrop != nil {
		power = fmt.Sprintf("They would likely have shown a drop of %s points or more.", points(comparison.GetDetectableDrop()))
	}
	switch {
	case d.High < -margin:
		g.add("regression", fail, "%s. Chance does not explain that, and the gate allows %s.", measured, allowed)
	case g.nothingGraded():
		g.add("regression", undecided, "%s, and no trial could be graded.", measured)
	case 2*len(comparison.GetChangedTaskIds()) > len(g.GetExperiment().GetTasks()):
		g.add("regression", undecided, "Most tasks were edited since the baseline, so it says little. Save a new one.")
	case d.Estimate < -margin && !change.CouldFail(margin):
		g.add("regression", undecided, "%s. With so few trials, not even a drop to 0%% could be told from chance.", measured)
	case d.Low >= -margin:
		g.add("regression", pass, "%s, which proves %s. %s", measured, allowed, strings.Replace(power, "They", "The trials", 1))
	case !g.rules.GetStrict():
		g.add("regression", pass, "%s. The trials show %s that chance does not explain. %s", measured, allowed, power)
	case d.Estimate > -margin:
		// An interval narrows with about the root of the trials.
		growth := (d.Estimate - d.Low) / (d.Estimate + margin)
		growth *= growth
		more := int(math.Ceil(min((growth-1)*float64(len(g.trials)), math.MaxInt32)))
		g.add("regression", undecided, "%s, which does not prove %s. About %d more trials on each side would.", measured, allowed, more).MoreTrials = wire.Count(more)
	default:
		g.add("regression", undecided, "%s, which does not prove %s. Proof needs a margin above the measured drop.", measured, allowed)
	}
}

// ceiling passes a figure that keeps its limit. With strict rules that has to be proved.
func (g *gate) ceiling(name string, keeps, proved bool, measured string) {
	switch {
	case !keeps:
		g.add(name, fail, "%s, which is over the ceiling.", measured)
	case g.rules.GetStrict() && !proved:
		g.add(name, undecided, "%s, but the trials are too few to prove that it keeps the ceiling.", measured)
	default:
		g.add(name, pass, "%s, which keeps the ceiling.", measured)
	}
}

func (g *gate) cost() {
	costs := valuesOf(g.trials, costOf)
	if costs == nil {
		g.add("cost", undecided, "The cost of a trial is unknown: its trace lacks usage, or its model has no price in the config.")
		return
	}
	mean, most := stats.Mean(costs), g.rules.GetMaxMeanCostUsd()*(1+1e-9)
	g.ceiling("cost", mean.Estimate <= most, mean.High <= most, fmt.Sprintf("The mean trial costs $%.4g against $%g", mean.Estimate, g.rules.GetMaxMeanCostUsd()))
}

func (g *gate) latency() {
	// A trial that was cut off took longer than any ceiling, whatever its trace shows.
	ended := slices.DeleteFunc(slices.Clone(g.trials), func(trial *pb.Trial) bool { return trial.GetOutcome() == TimedOut })
	seconds, most := valuesOf(ended, secondsOf), g.rules.GetMaxP95Latency().AsDuration()
	if seconds == nil && len(ended) > 0 {
		g.add("latency", undecided, "The latency of a trial is unknown: its trace has no times.")
		return
	}
	seconds = append(seconds, slices.Repeat([]float64{math.Inf(1)}, len(g.trials)-len(ended))...)
	slices.Sort(seconds)
	within, _ := slices.BinarySearch(seconds, math.Nextafter(most.Seconds(), math.Inf(1)))
	slow, took := seconds[int(math.Ceil(punctual*float64(len(seconds))))-1], "longer than the timeout"
	if !math.IsInf(slow, 0) {
		took = time.Duration(slow * float64(time.Second)).Round(time.Millisecond).String()
	}
	g.ceiling("latency", slow <= most.Seconds(), stats.Proportion(within, len(seconds)).Low >= punctual, fmt.Sprintf("The 95th percentile of latency is %s against %s", took, most))
}

func (g *gate) forbidden() {
	const mostNamed = 5
	var found []string
	for _, code := range slices.Compact(slices.Sorted(slices.Values(g.rules.GetForbiddenCodes()))) {
		var tasks []string
		for _, task := range g.GetExperiment().GetTasks() {
			if task.GetCodes()[code] > 0 {
				tasks = append(tasks, task.GetId())
			}
		}
		if len(tasks) > mostNamed {
			tasks = append(tasks[:mostNamed], fmt.Sprint(len(tasks)-mostNamed, " more"))
		}
		if tasks != nil {
			found = append(found, code+" in "+strings.Join(tasks, ", "))
		}
	}
	switch s := g.GetExperiment().GetSummary(); {
	case found != nil:
		g.add("forbidden_codes", fail, "Found %s.", strings.Join(found, "; "))
	case g.nothingGraded() || s.GetUnjudged() > 0 && g.rules.GetStrict():
		g.add("forbidden_codes", undecided, "None was found, but %d of %d trials could not be graded.", s.GetUnjudged(), s.GetTrials())
	default:
		g.add("forbidden_codes", pass, "No trial has %s.", strings.Join(g.rules.GetForbiddenCodes(), " or "))
	}
}
