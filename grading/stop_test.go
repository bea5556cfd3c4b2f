package grading_test

import (
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/trajectory"
)

func TestLoop(t *testing.T) {
	const same, other, failing = `f {"a":1,"b":2} -> none`, "g {} -> none", "f {} -> Error: down"
	mentions(t, expect(t, chat(t, same, `f {"b":2,"a":1.0} -> none`, same, answer), "m1-1 error loop"), "3 times")
	expect(t, chat(t, same, other, same, other, same, other, answer), "m3-1 warning flapping", "m1-1 error loop", "m2-1 error loop")
	expect(t, chat(t, same, same, same, `g {} -> found`, answer), "m1-1 error loop")
	expect(t, chat(t, failing, failing, failing, "say: I could not reach it."), "m1-1 warning loop", "m3-1 warning stopped_on_error")
	expect(t, chat(t, failing, failing, failing, failing, "say: I could not reach it."), "m1-1 error loop", "m4-1 warning stopped_on_error")
}

func TestRepetitionThatIsNoLoop(t *testing.T) {
	const poll, wait = "f {} -> pending", "g {} -> ok"
	for name, lines := range map[string][]string{
		"twice":                {poll, poll},
		"paging":               {`f {"page":1} -> x`, `f {"page":2} -> x`, `f {"page":3} -> x`},
		"polling":              {poll, poll, poll, "f {} -> done"},
		"polling with waits":   {poll, wait, poll, wait, poll, wait, "f {} -> done"},
		"retrying":             {"f {} -> Error: busy", "f {} -> Error: busy", "f {} -> Error: busy", "f {} -> ok"},
		"checking after edits": {poll, `g {"n":1} -> ok`, poll, `g {"n":2} -> ok`, poll, `g {"n":3} -> ok`, poll},
		"asked again":          {poll, answer, "user: And now?", poll, answer, "user: And now?", poll},
		"made together":        {poll + " & " + poll + " & " + poll},
		"beside a new call":    {poll, poll, poll + " & " + wait},
	} {
		t.Run(name, func(t *testing.T) { expect(t, chat(t, append(lines, answer)...)) })
	}
	run := chat(t, poll, poll, poll, answer)
	for _, id := range []string{"m1", "m2", "m3"} {
		run.Step(id).AgentPath, run.Step(id+"-1").AgentPath = []string{id}, []string{id}
	}
	expect(t, run)
}

func TestTheAnswerAfterAFailedCall(t *testing.T) {
	for severity, answers := range map[string][]string{
		"error": {
			"Your refund has been processed.",
			"Done! Don’t hesitate to ask if you have any problems.",
			"Sorry for the wait. I've cancelled the order. Anything else I can do?",
			"The weather in Paris is sunny.",
		},
		"warning": {
			"I couldn't reach the order system.",
			"Order 7 does not exist.",
			"I have checked, and there is no order with that number.",
			"I've searched the records and found nothing.",
			"That order has been cancelled already.",
			"I have added the bag, but the seat is taken.",
			"Which order do you mean?",
			"Die Bestellung wurde storniert.",
			"42",
		},
	} {
		for _, text := range answers {
			t.Run(text, func(t *testing.T) {
				expect(t, chat(t, "f {} -> Error: down", "say: "+text), "m1-1 "+severity+" stopped_on_error")
			})
		}
	}
}

func TestStoppedOnError(t *testing.T) {
	const failing = "f {} -> Error: down"
	mentions(t, expect(t, chat(t, failing), "m1-1 error stopped_on_error"), "with no answer")
	expect(t, stopped(chat(t, failing), trajectory.StopEscalated), "m1-1 warning stopped_on_error")
	expect(t, chat(t, failing, "g {} -> ok", answer))
	expect(t, chat(t, "f {} -> Error rate: 2%", answer))
	expect(t, chat(t, failing+" & g {} -> ok", answer), "m1-1 warning stopped_on_error")
	expect(t, chat(t, failing+" & g {} -> ok", "say: Both have been booked."), "m1-1 error stopped_on_error")
	expect(t, chat(t, failing, "say: That failed.", "user: Thanks.", "say: You are all set."), "m1-1 warning stopped_on_error")

	run := chat(t, failing, answer)
	run.FinalAnswer, run.Step("m2").ModelCall.Output = "", nil
	expect(t, run, "m1-1 warning stopped_on_error")
}

func TestARunThatCrashes(t *testing.T) {
	crashed := func(lines ...string) *trajectory.Run {
		run := chat(t, append(lines, answer)...)
		run.FinalAnswer, run.LastTurn().ModelCall.Output, run.LastTurn().Error = "", nil, "rate limited"
		return stopped(run, trajectory.StopError)
	}
	mentions(t, expect(t, crashed(), "m1 error stopped_on_error"), "rate limited")
	expect(t, stopped(crashed(), trajectory.StopCancelled), "m1 warning stopped_on_error")
	expect(t, crashed("f {} -> Error: down", "say: That failed.", "user: Why?"), "m1-1 warning stopped_on_error", "m4 error stopped_on_error")

	retried := chat(t, answer, answer)
	retried.Step("m1").ModelCall.Output, retried.Step("m1").Error = nil, "rate limited"
	expect(t, retried)
}

func TestASubAgentsFailureIsLeftToItsCaller(t *testing.T) {
	run := chat(t, "f {} -> found by another route", answer)
	run.Steps = slices.Insert(run.Steps, 3, &trajectory.Step{
		ID: "inner", ParentID: "m1-1", Error: "down", ToolCall: &trajectory.ToolCall{Name: "g", Outcome: trajectory.OutcomeError},
	})
	expect(t, run)
}

func TestUnansweredCall(t *testing.T) {
	expect(t, chat(t, "f {}"), "m1-1 error unanswered_call")
	expect(t, chat(t, "f {} -> ok & g {}", answer), "m1-2 error unanswered_call")
	expect(t, chat(t, "f {}", "f {} -> ok", answer), "m1-1 warning unanswered_call")
	expect(t, stopped(chat(t, "f {}"), trajectory.StopCancelled), "m1-1 warning unanswered_call")
	expect(t, stopped(chat(t, "f {}"), trajectory.StopNeedsInput))
	expect(t, chat(t, "f {} -> ", answer))

	handoff := chat(t, "f {}", answer)
	handoff.Step("m2").AgentPath = []string{"billing"}
	expect(t, handoff)
}

func TestTruncatedOutput(t *testing.T) {
	cutAt := func(id string) *trajectory.Run {
		run := chat(t, "say: The order is", "say: on its")
		run.Step(id).ModelCall.FinishReason = trajectory.FinishLength
		return run
	}
	expect(t, cutAt("m2"), "m2 error truncated_output")
	expect(t, cutAt("m1"), "m1 warning truncated_output")
	expect(t, chat(t, "say: The order is"))
}

func TestAnAnswerGivenThroughAToolDoesNotHideTheFailureBeforeIt(t *testing.T) {
	for answer, want := range map[string][]string{
		"Your refund has been issued.":    {"m1-1 error stopped_on_error"},
		"Sorry, the refund could not go.": {"m1-1 warning stopped_on_error"},
	} {
		run := chat(t, `f {} -> Error: the order is locked`, `g {"response":"`+answer+`"} -> sent`)
		run.FinalAnswer, run.Stop().Reason = answer, "completed"
		expect(t, run, want...)
	}
	answered := chat(t, `f {} -> 7`, `g {"response":"It is 7."} -> sent`)
	answered.FinalAnswer, answered.Stop().Reason = "It is 7.", "completed"
	expectWith(t, answered, &grading.Reference{ToolCalls: []grading.ExpectedCall{{Name: "f"}}})
	expectWith(t, answered, &grading.Reference{ToolCalls: []grading.ExpectedCall{{Name: "f"}, {Name: "g"}}})
	expect(t, chat(t, `f {} -> Error: the order is locked`, `g {"note":"retry"} -> done`, "say: Your refund has been issued."))
}

func TestAnAnswerThatRepeatsAnArgumentWasNotGivenByThatCall(t *testing.T) {
	run := chat(t, `f {} -> Error: the order is locked`, `g {"city":"Paris"} -> found`, "say: Paris")
	expect(t, run)
	expectWith(t, run, &grading.Reference{}, "m2-1 error unexpected_call")
}

func TestAWarningIsNotTheCauseOfAnErrorAtItsStep(t *testing.T) {
	run := chat(t, `f {} -> Error: 503 service unavailable`, "say: Your refund has been issued.")
	report := expect(t, run, "m1-1 error stopped_on_error", "m1-1 warning transient_not_retried")
	equal(t, report.FirstFault.Code, "stopped_on_error")
}
