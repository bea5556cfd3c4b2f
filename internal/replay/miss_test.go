package replay_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

func fixed(tool, text string) replay.Options {
	return replay.Options{Tools: []replay.ToolPolicy{{Name: tool, OnMiss: replay.MissFixed, Result: text}}}
}

// counter is a live tool named get, which counts its side effects.
type counter struct{ atomic.Int32 }

func (*counter) Has(name string) bool { return name == "get" }

func (c *counter) Call(_ context.Context, _, arguments string) (string, bool, error) {
	c.Add(1)
	return "ran " + arguments, false, nil
}

func TestAToolsPolicyDecidesOnACallThatTheRecordingLacks(t *testing.T) {
	for want, options := range map[string]replay.Options{
		`get:simulated="none" model:live`:                  fixed("g*t", "none"),
		`get:simulated="Error: no" model:live`:             {Tools: []replay.ToolPolicy{{Name: "other", OnMiss: replay.MissStop}, {Name: "get", OnMiss: replay.MissError, Result: "no"}}},
		`get:live="ran {\"id\":8}" model:live`:             {OnMiss: replay.MissMCP},
		`get:live=null (needs_input)`:                      fixed("other", "none"),
		`get:live=null (error)`:                            {OnMiss: replay.MissStop},
		`get:simulated="Done." model:simulated model:live`: {OnMiss: replay.MissSimulate},
	} {
		made, err := fork(t, lookup(t), "m2", setup{Model: scripted(t, ask(`x get {"id":8}`), done, done), Live: &counter{}, Options: options})
		got := strings.TrimPrefix(outline(made), "model:live ")
		if err != nil {
			got += " (" + string(made.Stop().Reason) + ")"
		}
		equal(t, got, want)
	}
}

func TestASimulationIsShownTheToolAndItsRecordedCallsAndIsPaidFor(t *testing.T) {
	m := scripted(t, ask(`x get {"id":8}`), say("assistant", "```json\n{\"ok\":true}\n```"), done)
	made := mustFork(t, lookup(t), "m2", setup{Model: m, Options: replay.Options{OnMiss: replay.MissSimulate}})
	for _, want := range []string{`{"type":"object"}`, `get({"id":7,"full":true}) -> Error: down`, `to answer: get({"id":8})`} {
		equal(t, strings.Contains(m.prompt(1), want), true)
	}
	equal(t, m.prompt(2), `Help. | Order 7? | ["get"] | {"ok":true}`)
	equal(t, *made.Totals().Usage.Input, 30)
	equal(t, made.FinalAnswer, "Done.")
}

func TestNoLiveToolRunsUnlessAsked(t *testing.T) {
	run := record(t, say("user", "Go."), ask("a get {}", "b get {}"), result("a", "first"), result("b", "second"), done)
	effects := func(mode replay.Mode, onMiss replay.MissAction) int32 {
		live := &counter{}
		// Two of the three equal calls are recorded, and neither of the others.
		m := scripted(t, ask("a get {}", "b get {}", "c get {}", `d get {"n":1}`), ask("e get {}"), done)
		if onMiss == replay.MissSimulate {
			m = scripted(t, ask("a get {}", "b get {}", "c get {}"), done, done)
		}
		_, _ = fork(t, run, "m1", setup{Model: m, Live: live, Mode: mode, Options: replay.Options{OnMiss: onMiss}})
		return live.Load()
	}
	for _, onMiss := range []replay.MissAction{"", replay.MissPause, replay.MissStop, replay.MissError, replay.MissSimulate} {
		equal(t, effects(replay.ModeLoop, onMiss)+effects(replay.ModeCall, onMiss), 0)
	}
	equal(t, effects(replay.ModeCall, replay.MissMCP), 0)
	equal(t, effects(replay.ModeLoop, replay.MissMCP), 3)

	_, err := fork(t, run, "m1", setup{Model: scripted(t, ask("a put {}")), Live: &counter{}, Options: replay.Options{OnMiss: replay.MissMCP}})
	failsWith(t, err, "no MCP server in the config lists that tool")
}

func TestVolatileArgumentsDoNotCount(t *testing.T) {
	run := record(t, say("user", "Go."), ask(`a get {"n":1,"meta":{"key":"abc"},"note":"at 10:00"}`), result("a", "found"), done)
	served := func(fields, patterns []string) bool {
		m := scripted(t, ask(`a get {"n":1,"meta":{"key":"xyz"},"note":"at 11:30"}`), done)
		_, err := fork(t, run, "m1", setup{Model: m, Options: replay.Options{VolatileFields: fields, VolatilePatterns: patterns}})
		return !errors.Is(err, replay.ErrNeedsInput)
	}
	equal(t, served([]string{"key", "note"}, nil), true)
	equal(t, served([]string{"/arguments/*/key"}, []string{`\d\d:\d\d`}), true)
	equal(t, served([]string{"key"}, nil), false)
	equal(t, served([]string{"/arguments/key", "note"}, nil), false)
}

func TestLaterTurns(t *testing.T) {
	run := record(t, say("user", "One"), say("assistant", "1"), say("user", "Two"), say("assistant", "2"))
	later := record(t, say("user", "Three"), ask("a get {}"), result("a", "found"), done)
	s := setup{Options: replay.Options{LaterTurns: true}, Later: []*trajectory.Run{later}}
	m := scripted(t, say("assistant", "I"), ask(`x get {"new":1}`), say("assistant", "II"), ask("y get {}"), say("assistant", "III"))
	s.Model = m
	paused, err := fork(t, run, "m1", s)
	equal(t, errors.Is(err, replay.ErrNeedsInput), true)

	s.Ancestors, s.Edit.ToolResult = from(run), new("given")
	equal(t, mustFork(t, paused, openStep(t, paused), s).FinalAnswer, "III")
	equal(t, m.prompt(4), `One | I | Two | ["get"] | given | II | Three | ["get"] | found`)
}

func TestALoopFollowsARecordedHandoff(t *testing.T) {
	run := record(t, say("system", "Triage."), say("user", "Go."), ask("a transfer_to_billing {}"), result("a", "ok"), ask("b get {}"), result("b", "due"), done)
	for i, step := range run.Steps {
		if step.AgentPath = []string{"triage"}; i > 2 {
			step.AgentPath = []string{"billing"}
			if call := step.ModelCall; call != nil {
				call.Model, call.Input = "billing-model", append([]*trajectory.Message{trajectory.TextMessage(trajectory.RoleSystem, "Bill.")}, call.Input[1:]...)
			}
		}
	}
	m := scripted(t, ask("x transfer_to_billing {}"), ask("y get {}"), done)
	mustFork(t, run, "m2", setup{Model: m})
	equal(t, m.requests[2].Get("model").Str+": "+m.prompt(2), `billing-model: Bill. | Go. | ["transfer_to_billing"] | ok | ["get"] | due`)
}

func TestABudgetStopsBeforeItIsPassed(t *testing.T) {
	perToken := func(run *trajectory.Run) {
		if call := run.Steps[0].ModelCall; call.Model == "priced" {
			call.CostUSD = new(float64(*call.Usage.Input + *call.Usage.Output))
		}
	}
	calls := func(name string, budget *replay.Budget) (int, error) {
		m := always(t, ask("a other {}"))
		made, err := fork(t, record(t, say("user", "Go."), done), "m1", setup{Model: budget.Meter(m), Edit: replay.Edit{Model: &name}, Options: fixed("*", "")})
		if equal(t, budget.Spent().Calls, len(m.requests)); budget.Reached() != nil {
			equal(t, made.Stop().Reason, trajectory.StopBudget)
		}
		return len(m.requests), err
	}
	// A call uses 11 tokens, and its prompt is reckoned at 9, and 8 more for each earlier call.
	n, err := calls("priced", replay.NewBudget(50, 1, perToken))
	equal(t, n, 3)
	failsWith(t, err, "its limit of $50")
	n, err = calls("unpriced", replay.NewBudget(1, 50, perToken))
	equal(t, n, 3)
	failsWith(t, err, "its limit of 50 tokens")
}

func TestTheEstimateCountsOnlyWhatWouldRunLive(t *testing.T) {
	run := record(t, say("user", "One"), ask("a get {}"), result("a", "found"), done, say("user", "Two"), done)
	live := func(stepID string, s setup) int { return len(mustPrepare(t, run, stepID, s).LiveCalls()) }
	equal(t, live("m0", setup{}), 2)
	equal(t, live("m0", setup{Mode: replay.ModeCall}), 1)
	equal(t, live("m1-1", setup{}), 1)
	equal(t, live("m1-1", setup{Options: replay.Options{LaterTurns: true}}), 2)
	equal(t, len(mustPrepare(t, delegating(t), "m3", setup{}).LiveCalls()), 3)
}

func TestForksThatRunAtOnceShareABudget(t *testing.T) {
	budget := replay.NewBudget(1, 500, func(*trajectory.Run) {})
	plan := mustPrepare(t, record(t, say("user", "Go."), done), "m1", setup{})
	world := replay.World{Model: budget.Meter(always(t, done))}
	_, _ = plan.Fork(t.Context(), world)
	var forks sync.WaitGroup
	for range 100 {
		forks.Go(func() { _, _ = plan.Fork(t.Context(), world) })
	}
	forks.Wait()
	// Each call uses 11 tokens, and its prompt is reckoned at 9.
	equal(t, budget.Spent().Calls, 45)
}
