package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/launch"
	"github.com/backstep-dev/backstep/internal/prices"
	"github.com/backstep-dev/backstep/internal/replay"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// The caps of a test, where neither a flag nor the config gives one.
const (
	defaultTestTimeout = 5 * time.Minute
	defaultTestCostUSD = 5
	defaultTestTokens  = 5_000_000
)

// Test is the command that runs an agent against fixtures, with no server.
type Test struct {
	Fixtures fixturePaths `arg:"" name:"fixture" help:"Fixtures, or folders of them."`
	Command  []string     `arg:"" optional:"" passthrough:"partial" help:"The command that starts the agent, after --. No shell reads it."`

	AllowPromptChanges bool `help:"Serve the recorded replies although the prompts have changed."`
	LiveModel          bool `help:"Ask the model for real, through the providers in --config. Tools stay recorded."`
	NoGrade            bool `help:"Judge only whether the agent behaves as recorded."`
	ShowOutput         bool `help:"Show what the agent writes."`

	Options forkFlags `embed:"" group:"How tests run:"`
}

// TestSetting is what a config gives to tests.
type TestSetting struct {
	Policy *grading.Policy
	Prices *prices.Table
	World  replay.World
	// Keys names the variables that hold providers' keys, which the agent is not to see.
	Keys []string
	// The caps hold where no flag gives one, unless they are 0.
	MaxCostUSD float64
	MaxTokens  int64
}

// Uses reports whether the flags ask for a live model, and for live tools. Without either, a test needs no key.
func (c *Test) Uses() (model, tools bool) {
	options, _ := c.Options.options() // Judge reports a mistake.
	actions := []pb.MissAction{options.GetOnMiss()}
	for _, policy := range options.GetToolPolicies() {
		actions = append(actions, policy.GetOnMiss())
	}
	return c.LiveModel || slices.Contains(actions, pb.MissAction_MISS_ACTION_SIMULATE), slices.Contains(actions, pb.MissAction_MISS_ACTION_MCP)
}

// Judge runs the tests and ends the process with the status that they earn, unless it fails.
func (c *Test) Judge(ctx context.Context, setting TestSetting) error {
	ctx, release := launch.Guard(ctx)
	defer release()
	status, err := c.run(ctx, setting, os.Stdout, os.Stderr)
	return exit(ctx, status, err)
}

func (c *Test) run(ctx context.Context, setting TestSetting, stdout, stderr io.Writer) (int, error) {
	t, paths, err := c.prepare(setting)
	if err != nil {
		return exitCouldNotRun, err
	}
	if c.ShowOutput {
		t.job.OnLine = func(line string) { fmt.Fprintln(stderr, "|", plainText(line, "")) }
	}
	progress := newProgress(stderr, "Testing", int64(len(paths)))
	defer clearProgress(stderr)
	ended := map[testOutcome]int{}
	for _, path := range paths {
		began := time.Now()
		outcome, details := t.run(ctx, path)
		if ctx.Err() != nil {
			return exitCouldNotRun, ctx.Err()
		}
		ended[outcome]++
		clearProgress(stderr)
		heading := fmt.Sprintf("%-10s %s (%.1fs)", outcome, printable(path), time.Since(began).Seconds())
		if _, err := fmt.Fprintln(stdout, plainText(strings.Join(append([]string{heading}, details...), "\n"), "  ")); err != nil {
			return exitCouldNotRun, err
		}
		_ = progress.Add(1)
	}
	clearProgress(stderr)
	_, err = fmt.Fprintf(stdout, "\nTested %s: %s.%s\n", count(len(paths), "fixture"), describeTests(ended), describeTestSpend(t.budget.Spent()))
	return testStatus(ended), err
}

// prepare refuses whatever is wrong with every test, before any of them starts.
func (c *Test) prepare(setting TestSetting) (_ *tester, paths []string, _ error) {
	given, command, err := c.arguments()
	if err != nil {
		return nil, nil, err
	}
	flags, err := c.Options.options()
	if err != nil {
		return nil, nil, err
	}
	options := replay.Options{
		OnMiss: replay.MissAction(actionWord(flags.GetOnMiss())), OnApproval: replay.ApprovalAction(c.Options.OnApproval),
		VolatileFields: flags.GetVolatileFields(), VolatilePatterns: flags.GetVolatilePatterns(),
		AllowRealTools: flags.GetAllowRealTools(), MaxModelCalls: int(c.Options.MaxModelCalls),
	}
	for _, policy := range flags.GetToolPolicies() {
		options.Tools = append(options.Tools, replay.ToolPolicy{Name: policy.GetName(), OnMiss: replay.MissAction(actionWord(policy.GetOnMiss())), Result: policy.GetResult()})
	}
	if options.OnMiss == replay.MissPause || options.OnApproval == replay.ApprovalPause ||
		slices.ContainsFunc(options.Tools, func(policy replay.ToolPolicy) bool { return policy.OnMiss == replay.MissPause }) {
		return nil, nil, errors.New("a test cannot pause, since nobody is there to answer; use another action")
	}
	t := &tester{
		TestSetting: setting, test: replay.Test{Options: options, AllowPromptChanges: c.AllowPromptChanges, LiveModel: c.LiveModel},
		job: launch.Job{Command: command}, grades: !c.NoGrade, timeout: cmp.Or(c.Options.Timeout, defaultTestTimeout),
		budget: replay.NewBudget(cmp.Or(c.Options.MaxCost, setting.MaxCostUSD, defaultTestCostUSD), cmp.Or(c.Options.MaxTotalTokens, setting.MaxTokens, defaultTestTokens), setting.Prices.Apply),
	}
	t.budget.AllTokens, t.World.Model = c.Options.MaxTotalTokens > 0, t.budget.Meter(t.World.Model)
	if c.Options.Reference != "" {
		if _, t.reference, err = readReference(c.Options.Reference); err != nil {
			return nil, nil, err
		}
	}
	paths, err = findFixtures(given)
	return t, paths, cmp.Or(options.Validate(replay.ModeProgram), err, launch.Find(command))
}

func actionWord(action pb.MissAction) string {
	if action == pb.MissAction_MISS_ACTION_UNSPECIFIED {
		return ""
	}
	return strings.ToLower(strings.TrimPrefix(action.String(), "MISS_ACTION_"))
}

func describeTests(ended map[testOutcome]int) string {
	summary := fmt.Sprint(ended[testPassed], " passed")
	for _, other := range []struct {
		outcome testOutcome
		what    string
	}{{testChanged, "changed behaviour"}, {testFailed, "failed the grade"}, {testUnjudged, "had too little to judge"}, {testBroken, "could not run"}} {
		if ended[other.outcome] > 0 {
			summary += fmt.Sprintf(", %d %s", ended[other.outcome], other.what)
		}
	}
	return summary
}

func describeTestSpend(spend replay.Spend) string {
	if spend.Calls == 0 {
		return ""
	}
	used := &pb.ReplayProgress{ModelCalls: int32(spend.Calls), Tokens: spend.Input + spend.Output} //nolint:gosec // Calls are capped.
	if spend.Unpriced == 0 {
		used.CostUsd = &spend.CostUSD
	}
	return " Used " + describeSpending(used) + "."
}

// testStatus puts an incomplete job before a failed one, so that 1 means that every test ran.
func testStatus(ended map[testOutcome]int) int {
	switch {
	case ended[testBroken] > 0:
		return exitCouldNotRun
	case ended[testChanged]+ended[testFailed] > 0:
		return exitFailed
	case ended[testUnjudged] > 0:
		return exitNothingJudged
	}
	return exitPassed
}
