package replay_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

var done = say("assistant", "Done.")

// lookup is a run that fails: its tool breaks, and the answer hides that.
func lookup(t *testing.T) *trajectory.Run {
	return record(t, say("system", "Help."), say("user", "Order 7?"), ask(`a get {"id":7,"full":true}`), result("a", "Error: down"), say("assistant", "Your order has been shipped."))
}

func withResult(m *model, text string) setup {
	return setup{Model: m, Edit: replay.Edit{ToolResult: &text}}
}

func TestEditingAToolResultTurnsAFailedRunIntoAPassingFork(t *testing.T) {
	run, m := lookup(t), scripted(t, say("assistant", "It is in transit."))
	made := mustFork(t, run, "m2-1", withResult(m, "in transit"))
	equal(t, m.prompt(0), `Help. | Order 7? | ["get"] | in transit`)
	equal(t, m.requests[0].Get("[model,tools.0.function.name]").Raw, `["recorded-model","get"]`)
	equal(t, outline(made), `model:recorded get:edited="in transit" model:live`)
	equal(t, made.FinalAnswer, "It is in transit.")
	equal(t, *made.Totals().Usage.Input, 10)
	equal(t, grading.Evaluate(run, grading.Options{}).Verdict, grading.VerdictFail)
	equal(t, grading.Evaluate(made, grading.Options{}).Verdict, grading.VerdictPass)
}

func TestAnEditedResultMayBeAFailureOrEmpty(t *testing.T) {
	for text, want := range map[string]trajectory.Outcome{"Error: timeout": trajectory.OutcomeError, "": trajectory.OutcomeOK} {
		made := mustFork(t, lookup(t), "m2-1", withResult(scripted(t, done), text))
		equal(t, made.Steps[2].ToolCall.Outcome, want)
	}
}

func TestEditingThePrompt(t *testing.T) {
	m := scripted(t, ask(`x get { "full": true, "id": 7.0 }`), done)
	made := mustFork(t, lookup(t), "m1", setup{Model: m, Edit: replay.Edit{SystemPrompt: new("Be honest."), UserMessage: new("And 7?"), Model: new("other")}})
	equal(t, m.prompt(1), `Be honest. | And 7? | ["get"] | Error: down`)
	equal(t, m.requests[1].Get("model").Str, "other")
	equal(t, outline(made), `model:live get:recorded="Error: down" model:live`)
	equal(t, made.Input, "And 7?")

	m = scripted(t, done)
	mustFork(t, lookup(t), "stop", setup{Model: m, Edit: replay.Edit{SystemPrompt: new("")}})
	equal(t, m.prompt(0), `Order 7? | ["get"] | Error: down`)
}

func TestAForkEndsWithItsUserTurn(t *testing.T) {
	run := record(t, say("user", "One"), say("assistant", "1"), say("user", "Two"), say("assistant", "2"), say("user", "Three"), say("assistant", "3"))
	m := scripted(t, done)
	equal(t, outline(mustFork(t, run, "m2", setup{Model: m})), "model:recorded model:live")
	equal(t, m.prompt(0), "One | 1 | Two")
}

func TestRecordedResultsAreServedByOccurrenceAndOnce(t *testing.T) {
	run := record(t, say("user", "Wait."),
		ask("a get {}"), result("a", "first"), ask("a other {}"), result("a", "aside"), ask("a get {}"), result("a", "second"), done)
	m := scripted(t, ask("a get {}"), ask("a other {}"), ask("a get {}"))
	made, err := fork(t, run, "m1-1", setup{Model: m})
	equal(t, errors.Is(err, replay.ErrNeedsInput), true)
	equal(t, outline(made), `model:recorded get:recorded="first" model:live get:recorded="second" model:live other:recorded="aside" model:live get:live=null`)
	equal(t, m.prompt(2), `Wait. | ["get"] | first | ["get"] | second | ["other"] | aside`)
}

func TestOtherArgumentsAreAMiss(t *testing.T) {
	run := record(t, say("user", "Go."), ask(`a get {"id":9007199254740992}`), result("a", "found"), done)
	for _, call := range []string{`a get {"id":9007199254740993}`, `a get {"id":"9007199254740992"}`, `a put {"id":9007199254740992}`, `a get {"id":`} {
		m := scripted(t, ask(call))
		_, err := fork(t, run, "m1", setup{Model: m})
		failsWith(t, err, "the recording has no result for it")
		equal(t, len(m.requests), 1)
	}
}

func TestParallelCallsKeepTheirOwnResults(t *testing.T) {
	for _, ids := range []string{"ab", "aa"} {
		first, second := ids[:1], ids[1:]
		run := record(t, say("user", "Both."), ask(first+` get {"n":1}`, second+` get {"n":2}`), result(first, "one"), result(second, "two"), done)
		m := scripted(t, done)
		equal(t, outline(mustFork(t, run, "m1-1", withResult(m, "uno"))), `model:recorded get:edited="uno" get:recorded="two" model:live`)
		equal(t, m.prompt(0), `Both. | ["get","get"] | uno | two`)

		m = scripted(t, ask(first+` get {"n":2}`, second+` get {"n":1}`), done)
		equal(t, outline(mustFork(t, run, "m1", setup{Model: m})), `model:live get:recorded="two" get:recorded="one" model:live`)
		equal(t, m.prompt(1), `Both. | ["get","get"] | two | one`)
	}
}

func TestAPausedForkGoesOnAsEachMissingResultIsGiven(t *testing.T) {
	run := lookup(t)
	m := scripted(t, ask(`x get {"id":1}`, `y get {"id":2}`), ask(`z get {"id":7,"full":true}`), done)
	paused, err := fork(t, run, "m2", setup{Model: m})
	failsWith(t, err, `get({"id":1})`)

	options := withResult(m, "one")
	options.Ancestors = from(run)
	halfway, err := fork(t, paused, openStep(t, paused), options)
	equal(t, errors.Is(err, replay.ErrNeedsInput), true)
	failsWith(t, err, `get({"id":2})`)
	equal(t, len(m.requests), 1)

	options.Edit.ToolResult, options.Ancestors = new("two"), from(paused, run)
	equal(t, mustFork(t, halfway, openStep(t, halfway), options).FinalAnswer, "Done.")
	equal(t, m.prompt(2), `Help. | Order 7? | ["get","get"] | one | two | ["get"] | Error: down`)
}

func TestAnApprovalAfterTheForkIsNotReused(t *testing.T) {
	approved := func(approval trajectory.Approval) *trajectory.Run {
		run := record(t, say("user", "Refund."), ask("a get {}"), result("a", "found"), ask(`b refund {"n":1}`), result("b", "paid"), done)
		approval.Granted = new(true)
		run.Steps = slices.Insert(run.Steps, slices.Index(run.Steps, run.Step("m3-1")), &trajectory.Step{ID: "yes", Kind: trajectory.KindApproval, Approval: &approval})
		return run
	}
	for _, approval := range []trajectory.Approval{{Tool: "refund", Arguments: `{"n": 1}`}, {Tool: "refund"}, {}} {
		made, err := fork(t, approved(approval), "m1", setup{Model: scripted(t, ask("a get {}"), ask(`b refund {"n":1}`))})
		equal(t, errors.Is(err, replay.ErrNeedsInput), true)
		failsWith(t, err, "approval")
		equal(t, outline(made), `model:live get:recorded="found" model:live refund:live=null`)

		mustFork(t, approved(approval), "m3-1", setup{Model: scripted(t, done)})
	}
	mustFork(t, approved(trajectory.Approval{Tool: "refund", Arguments: `{"n":2}`}), "m3", setup{Model: scripted(t, ask(`b refund {"n":1}`), done)})
}

// delegating is a run whose second call starts a sub-agent, with steps "sub-m1" and so on. Both
// agents call get with the same arguments.
func delegating(t *testing.T) *trajectory.Run {
	run := record(t, say("user", "Ask."), ask("a get {}"), result("a", "outer"), ask("b expert {}"), result("b", "Old."), ask("c log {}"), result("c", "ok"), done)
	inner := record(t, say("user", "Look."), ask("a get {}"), result("a", "inner"), say("assistant", "Old.")).Steps[1:]
	for _, step := range inner {
		step.ID, step.ParentID, step.AgentPath = "sub-"+step.ID, "m3-1", []string{"expert"}
		if step.ToolCall != nil {
			step.ToolCall.RequestedBy = "sub-" + step.ToolCall.RequestedBy
		}
		if step.ModelCall != nil {
			step.ModelCall.Model = "expert-model"
		}
	}
	run.Steps = slices.Insert(run.Steps, slices.Index(run.Steps, run.Step("m3-1"))+1, inner...)
	return run
}

func TestAForkInsideASubAgent(t *testing.T) {
	m := scripted(t, ask("x get {}"), say("assistant", "New."), done)
	made := mustFork(t, delegating(t), "sub-m1", setup{Model: m})
	equal(t, outline(made), `model:recorded get:recorded="outer" model:recorded expert:live="New." model:live get:recorded="inner" model:live model:live`)
	equal(t, m.prompt(2), `Ask. | ["get"] | outer | ["expert"] | New.`)
	equal(t, m.requests[0].Get("model").Str+" "+m.requests[2].Get("model").Str, "expert-model recorded-model")

	m = scripted(t, say("assistant", "New."), done)
	mustFork(t, delegating(t), "sub-m3", setup{Model: m, Edit: replay.Edit{Model: new("other")}})
	equal(t, m.requests[1].Get("model").Str, "other")
}

func TestAForkAtTheEndOfASubAgentContinuesWithItsCaller(t *testing.T) {
	m := scripted(t, done)
	mustFork(t, delegating(t), "sub-stop", setup{Model: m})
	equal(t, m.prompt(0), `Ask. | ["get"] | outer | ["expert"] | Old.`)
}

func TestEditingTheResultOfTheAgentsOwnCall(t *testing.T) {
	quoting := func(prompt string) *trajectory.Run {
		run := record(t, say("user", prompt), done)
		run.Steps = slices.Insert(run.Steps, 1, &trajectory.Step{ID: "own", Kind: trajectory.KindToolCall, Name: "weather", ToolCall: &trajectory.ToolCall{Name: "weather", Result: new("rain")}})
		return run
	}
	m := scripted(t, done)
	mustFork(t, quoting("Forecast: rain."), "own", withResult(m, "sun"))
	equal(t, m.prompt(0), "Forecast: sun.")
	for _, prompt := range []string{"Forecast?", "Take the train in the rain?"} {
		_, err := fork(t, quoting(prompt), "own", withResult(m, "sun"))
		failsWith(t, err, "edit the prompt instead")
	}
}

func TestOneCallAnswersNoTool(t *testing.T) {
	made := mustFork(t, lookup(t), "m2", setup{Model: scripted(t, ask(`a get {"id":7,"full":true}`)), Mode: replay.ModeCall})
	equal(t, outline(made), "model:live get:live=null")
}

func TestAForcedToolIsForcedOnce(t *testing.T) {
	run, m := lookup(t), scripted(t, ask(`a get {"id":7,"full":true}`), done)
	run.Step("m2").ModelCall.Settings.Extra = `{"reasoning_effort":"low","tool_choice":{"type":"function","function":{"name":"get"}}}`
	mustFork(t, run, "m2", setup{Model: m})
	equal(t, m.requests[0].Get("[reasoning_effort,tool_choice.function.name]").Raw, `["low","get"]`)
	equal(t, m.requests[1].Get("[reasoning_effort,tool_choice]").Raw, `["low"]`)
}

func TestWhatCannotBeForkedIsSaidBeforehand(t *testing.T) {
	obstacle := func(run *trajectory.Run, stepID, want string) {
		t.Helper()
		_, err := prepare(t, run, stepID, setup{})
		failsWith(t, err, want)
	}
	dropped := record(t, say("user", "Go."), ask("a get {}"), say("user", "Well?"), done)
	obstacle(dropped, "m3", "a call to get with no result")
	obstacle(record(t, say("user", "__REDACTED__"), done), "m1", "the whole prompt was redacted")
	obstacle(record(t, result("a", "ok"), done), "m1", "a tool result without its call")
	obstacle(record(t, say("user", "Go.")), "m0", "no model call")
	obstacle(record(t, done), "m0", "turn on content capture")
	run := lookup(t)
	run.Step("m2-1").ToolCall.Arguments = nil
	obstacle(run, "m2-1", "leaves out the arguments")
	run.Gaps = []trajectory.Gap{{Code: "truncated_content"}}
	obstacle(run, "m2", "cut off")

	m := scripted(t, done)
	refused := func(run *trajectory.Run, stepID string, edit replay.Edit, want string) {
		t.Helper()
		_, err := fork(t, run, stepID, setup{Model: m, Edit: edit})
		failsWith(t, err, want)
		equal(t, len(m.requests), 0)
	}
	refused(dropped, "m1-1", replay.Edit{}, "give one in edit.tool_result")
	refused(lookup(t), "m2", replay.Edit{ToolResult: new("x")}, "needs a tool call")
	refused(lookup(t), "m2", replay.Edit{Model: new("")}, "give one in edit.model")
	refused(record(t, say("system", "Go."), done), "m1", replay.Edit{UserMessage: new("x")}, "needs a user message")
	mustFork(t, dropped, "m1-1", withResult(m, "ok"))
}

func TestAProviderErrorKeepsTheCallsThatWereAnswered(t *testing.T) {
	made, err := fork(t, lookup(t), "m2", setup{Model: scripted(t)})
	failsWith(t, err, "the script is over")
	equal(t, made, nil)

	made, err = fork(t, lookup(t), "m2", setup{Model: scripted(t, ask(`a get {"id":7,"full":true}`))})
	failsWith(t, err, "the script is over")
	equal(t, outline(made), `model:live get:recorded="Error: down"`)
	equal(t, made.Stop().Reason, trajectory.StopError)
}

func TestCancellingEndsAFork(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	m := &model{t: t, reply: func(_ context.Context, n int, _ gjson.Result) string {
		if n == 1 {
			cancel()
		}
		return ask(`a get {"id":7,"full":true}`)
	}}
	made, err := mustPrepare(t, lookup(t), "m2", setup{}).Fork(ctx, replay.World{Model: m})
	failsWith(t, err, "canceled")
	equal(t, outline(made), `model:live get:recorded="Error: down"`)
	equal(t, made.Stop().Reason, trajectory.StopCancelled)
}

func TestAForkMakesAtMost25MoreCallsThanItsParent(t *testing.T) {
	var calls, results []string
	for i := range 40 {
		calls, results = append(calls, fmt.Sprintf("c%d get {}", i)), append(results, result(fmt.Sprint("c", i), "pending"))
	}
	run := record(t, slices.Concat([]string{say("user", "Go."), ask(calls...)}, results, []string{done})...)
	m := always(t, ask("a get {}"))
	made, err := fork(t, run, "m1", setup{Model: m})
	failsWith(t, err, "limit of 27 live model calls")
	equal(t, len(m.requests), 27)
	equal(t, made.Stop().Reason, trajectory.StopMaxSteps)
}

func TestSamplesOfOnePointAreIndependent(t *testing.T) {
	plan := mustPrepare(t, lookup(t), "m2", setup{})
	var samples sync.WaitGroup
	for i := range 8 {
		samples.Go(func() {
			made, err := plan.Fork(t.Context(), replay.World{Model: scripted(t, ask(`a get {"id":7,"full":true}`), say("assistant", fmt.Sprint(i)))})
			equal(t, err, nil)
			equal(t, outline(made)+made.FinalAnswer, fmt.Sprintf(`model:live get:recorded="Error: down" model:live%d`, i))
		})
	}
	samples.Wait()
}

func TestAnAgentThatWritesItsCallsAsTextIsContinuedInText(t *testing.T) {
	const first, second = "Thought: Look.\nAction: get\nAction Input: {\"id\": 7}", "Action: other\nAction Input: now"
	run := record(t, say("user", "Order 7?"), say("assistant", first), say("user", "Observation: Error: down"),
		say("assistant", second), say("user", "Observation: aside"), say("assistant", "Final Answer: It has been shipped."))
	m := scripted(t, say("assistant", second), say("assistant", "Final Answer: In transit."))
	made := mustFork(t, run, "m1-1", withResult(m, "in transit"))
	equal(t, outline(made), `model:recorded get:edited="in transit" model:live other:recorded="aside" model:live`)
	equal(t, m.prompt(1), "Order 7? | "+first+" | Observation: in transit | "+second+" | Observation: aside")
	equal(t, made.FinalAnswer, "In transit.")
}

func TestAPausedForkIsNotBlamedForItsOpenCall(t *testing.T) {
	made, err := fork(t, lookup(t), "m1", setup{Model: scripted(t, ask(`x get {"id":8}`))})
	equal(t, errors.Is(err, replay.ErrNeedsInput), true)
	equal(t, made.Stop().Reason, trajectory.StopNeedsInput)
	equal(t, grading.Evaluate(made, grading.Options{}).Grades[2].Verdict, grading.VerdictNotEnoughData)
}
