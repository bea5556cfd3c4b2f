package experiment

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// made has a task for each word, and a trial for each letter: passed, failed, crashed, timed out or waiting.
func made(tasks string) *pb.Experiment {
	e := &pb.Experiment{}
	for i, word := range strings.Fields(tasks) {
		task := &pb.TaskResult{Id: fmt.Sprint("t", i), Digest: "same"}
		for _, letter := range word {
			trial := &pb.Trial{Outcome: map[rune]pb.TrialOutcome{'p': Passed, 'f': Failed, 'c': Crashed, 't': TimedOut, 'w': Pending}[letter]}
			if letter == 'p' || letter == 'f' {
				trial.Usage = &pb.TrialUsage{Steps: new(4.0), CostUsd: new(0.1), Latency: durationpb.New(time.Second)}
			}
			if letter == 'f' {
				trial.Codes = []string{"loop"}
			}
			task.Trials = append(task.Trials, trial)
		}
		e.Tasks = append(e.Tasks, task)
	}
	Summarize(e)
	return e
}

func TestTheGateDecidesAsItsRulesSay(t *testing.T) {
	many := func(word string, n int) string { return strings.Repeat(word+" ", n) }
	for _, c := range []struct {
		now, before string
		rules       *pb.GateRules
		want        pb.Verdict
		says        string
	}{
		{many("p", 9) + "f", "", nil, pass, "meets the minimum of 90%"},
		{many("p", 9) + "f", "", &pb.GateRules{Strict: true}, undecided, "too near"},
		{many("p", 36), "", &pb.GateRules{Strict: true}, pass, "(90.3% to 100%)"},
		{"pppf", "", nil, undecided, "About 24 more trials"},
		{many("pc", 20), "", nil, fail, "all below"},
		{many("c", 20), "", nil, fail, "No trial could be graded"},
		{"pw", "", nil, undecided, "1 of 2 trials have not ended"},
		{"ppf " + many("ppp", 9), many("ppp", 10), nil, pass, "would likely have shown a drop of"},
		{"f f f", "p p p", nil, undecided, "not even a drop to 0%"},
		{"c", "f", nil, undecided, "no trial could be graded"},
		{"fff ppp", "ppp ppp", nil, fail, "-50 points"},
		{"fff ppp", "ppp ppp", &pb.GateRules{Margin: 0.4}, undecided, "not even a drop to 0%"},
		{many("fff ppp", 4), many("ppp", 8), &pb.GateRules{Margin: 0.4}, pass, "no drop beyond 40 points"},
		{"ppp ppp", "ppp ppp", &pb.GateRules{Margin: 0.1, Strict: true}, undecided, "more trials on each side"},
		{many("ppp", 30), many("ppp", 30), &pb.GateRules{Margin: 0.1, Strict: true}, pass, "proves"},
		{"pf", "", &pb.GateRules{MaxMeanCostUsd: new(0.1)}, pass, "$0.1 against"},
		{"pf", "", &pb.GateRules{MaxMeanCostUsd: new(0.09)}, fail, "over the ceiling"},
		{"c", "", &pb.GateRules{MaxMeanCostUsd: new(1.0)}, undecided, "unknown"},
		{"pp", "", &pb.GateRules{MaxP95Latency: durationpb.New(time.Second)}, pass, "1s against 1s"},
		{"pt", "", &pb.GateRules{MaxP95Latency: durationpb.New(time.Hour)}, fail, "longer than the timeout"},
		{"p pf", "", &pb.GateRules{ForbiddenCodes: []string{"loop"}}, fail, "loop in t1"},
		{"cc", "", &pb.GateRules{ForbiddenCodes: []string{"loop"}}, undecided, "could not be graded"},
	} {
		var baseline *pb.Experiment
		if c.before != "" {
			baseline = Baseline(made(c.before))
		}
		if gate := Gate(made(c.now), baseline, c.rules); gate.GetVerdict() != c.want || !strings.Contains(gate.GetChecks()[0].GetMessage(), c.says) {
			t.Errorf("%s after %q: %v", c.now, c.before, gate.GetChecks())
		}
	}
}

func TestOnlyUnchangedTasksArePaired(t *testing.T) {
	now, before := made("ff pp pp pp"), made("pp pf pp pp")
	now.Tasks[2].Digest, now.Tasks[3].Id = "edited", "new"
	c := Gate(now, before, nil).GetComparison()
	got := fmt.Sprint(c.GetPairedTasks(), c.GetWorseTasks()[0].GetName(), c.GetBetterTasks()[0].GetName(), c.GetWorseCodes()[0].GetAfter(), c.GetChangedTaskIds(), c.GetNewTaskIds(), c.GetMissingTaskIds())
	if got != "2t0t10.5 [t2] [new] [t3]" {
		t.Error(got)
	}
}

func TestASuccessCostsItsFailuresToo(t *testing.T) {
	s := made("pf fc").GetSummary()
	if got := fmt.Sprint(s.GetMeanOfPassed().GetSteps(), s.GetPerSuccess().GetSteps(), s.GetPerSuccess().Tokens, s.GetFlakyTasks(), s.GetUnjudged()); got != "4 12 <nil> 1 1" {
		t.Error(got)
	}
}

func TestTheGateRarelyFailsAnUnchangedAgent(t *testing.T) {
	const simulations = 1000
	r := rand.New(rand.NewPCG(1, 2))
	for _, chance := range []float64{0.5, 0.9, 0.98} {
		for _, size := range [][2]int{{3, 10}, {20, 3}} {
			play := func() *pb.Experiment {
				var tasks []byte
				for i := range size[0] * (size[1] + 1) {
					letter := map[bool]byte{true: 'p', false: 'f'}[r.Float64() < chance]
					if i%(size[1]+1) == 0 {
						letter = ' '
					}
					tasks = append(tasks, letter)
				}
				return made(string(tasks))
			}
			failed := 0
			for range simulations {
				// The minimum is the agent's true rate, which is the hardest case.
				if Gate(play(), play(), &pb.GateRules{MinPassRate: &chance}).GetVerdict() == fail {
					failed++
				}
			}
			if t.Logf("at %v, %v: %d", chance, size, failed); failed > simulations/20 {
				t.Fail()
			}
		}
	}
}
