package dialect_test

import (
	"testing"

	"github.com/backstep-dev/backstep/trajectory"
)

func TestACallIsOneStepMadeOfRequestSpanAndResult(t *testing.T) {
	run := lookupRun().run()
	expectSteps(t, run, lookupSteps...)
	expect(t, "the span", run.Steps[2].SpanID, spanID(3).String())
	expect(t, "the requester", run.Steps[2].ToolCall.RequestedBy, run.Steps[1].ID)
}

func TestMalformedArgumentsAreKeptAsWritten(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "agent", agent("a"))
	tr.add(2, 1, "chat", chat(asks("c1", "f", `{"a":1}{"a":2}`), user("Go")))
	run := tr.run()
	expect(t, "the arguments", *run.Steps[2].ToolCall.Arguments, `{"a":1}{"a":2}`)
	expect(t, "the first finding", findings(run)[0], "malformed_arguments")
}

func TestReusedCallIDsJoinInOrder(t *testing.T) {
	first, second := asks("c", "f", `{"n":1}`), asks("c", "f", `{"n":2}`)
	for _, withSpans := range []bool{true, false} {
		tr := &trace{}
		tr.add(1, 0, "agent", agent("a"))
		tr.add(2, 1, "chat", chat(first, user("Go")))
		tr.add(4, 1, "chat", chat(second, user("Go"), first, answers("c", "one")))
		tr.add(6, 1, "chat", chat(says("Done."), user("Go"), first, answers("c", "one"), second, answers("c", "two")))
		if withSpans {
			tr.add(3, 1, "tool", tool("f", "c", "", "one"))
			tr.add(5, 1, "tool", tool("f", "c", "", "two"))
		}
		expectSteps(t, tr.run(), "input Go", "model_call", `tool_call f {"n":1} ok one`, "model_call", `tool_call f {"n":2} ok two`, "model_call Done.", "stop completed Done.")
	}
}

func TestSpansWithoutIDsJoinByArgumentsNotByTime(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "agent", agent("a"))
	tr.add(2, 1, "chat", chat(asks("c1", "f", `{"n":1}`, "c2", "f", `{"n":2}`, "c3", "g", `{}`), user("Go")))
	tr.add(3, 1, "tool", tool("f", "", `{ "n": 2.0 }`, "two"))
	tr.add(4, 1, "tool", tool("f", "", `{"n":1}`, "one"))
	expectSteps(t, tr.run(), "input Go", "model_call", `tool_call f {"n":1} ok one`, `tool_call f {"n":2} ok two`, "tool_call g {} not_executed ?", "stop")
}

func TestARetriedSpanIsOneCall(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "agent", agent("a"))
	tr.add(2, 1, "chat", chat(asks("c1", "f", `{}`), user("Go")))
	tr.add(3, 1, "tool", tool("f", "c1", `{}`, ""), attrs{"backstep.error.class": "transient"}).fails("timeout")
	tr.add(4, 1, "tool", tool("f", "c1", `{}`, "fine"))
	step := tr.run().Steps[2]
	expect(t, "the call", []any{step.ToolCall.Outcome, step.RetryCount, step.ErrorClass, step.Error}, []any{trajectory.OutcomeOK, 1, trajectory.ErrorTransient, ""})
}

func TestEarlierTurnsInAPromptAreNotSteps(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "agent", agent("a"))
	tr.add(2, 1, "chat", chat(says("Again, yes."), user("First"), asks("c0", "f", "{}"), answers("c0", "yes"), says("Yes."), user("Sure?")))
	expectSteps(t, tr.run(), "input Sure?", "model_call Again, yes.", "stop completed Again, yes.")
}

func TestAnAgentThatGreetsFirstIsAskedLater(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "agent", agent("a"))
	tr.add(2, 1, "chat", chat(says("Hello!"), says("Connected.")))
	tr.add(3, 1, "chat", chat(says("Yes."), says("Connected."), says("Hello!"), user("Are you open?")))
	expect(t, "the input", tr.run().Input, "Are you open?")
}

func TestResultsThatReportAFailure(t *testing.T) {
	for result, fails := range map[string]bool{
		"Error: no such order":            true,
		"ValueError: bad id":              true,
		`{"error":"denied"}`:              true,
		`{"isError":true,"content":[]}`:   true,
		`{"success":false,"reason":"no"}`: true,
		"Error rate: 2%":                  false,
		"Errors: none":                    false,
		`{"error":null,"rows":[]}`:        false,
		`{"id":1,"job":"a","at":2,"by":"b","error":"disk full"}`:                                       false,
		`{"error":true,"name":"Error","message":"jam","stack":"at x","toolCallId":"a","toolName":"f"}`: true,
	} {
		tr := &trace{}
		tr.add(1, 0, "tool", tool("f", "", "{}", result))
		expect(t, result, tr.run().Steps[0].ToolCall.Outcome.Rejected(), fails)
	}
}

func TestAToolThatStartsAnAgentHoldsItsSteps(t *testing.T) {
	tr := &trace{}
	call := asks("c1", "research", "{}")
	tr.add(1, 0, "agent", agent("lead"))
	tr.add(2, 1, "chat", chat(call, user("Go")))
	tr.add(3, 1, "tool", tool("research", "c1", "{}", "Found."))
	tr.add(4, 3, "agent", agent("scout"))
	tr.add(5, 4, "chat", chat(says("Found."), user("Look")))
	tr.add(6, 1, "chat", chat(says("Done."), user("Go"), call, answers("c1", "Found.")))
	run := tr.run()
	expectSteps(t, run, "input Go", "model_call", "tool_call research {} ok Found.", "scout: model_call Found.", "model_call Done.", "stop completed Done.")
	expect(t, "the enclosing step", run.Steps[3].ParentID, run.Steps[2].ID)
}

func TestEqualCallsOfAgentsThatWorkAtOnceKeepTheirOwnSpans(t *testing.T) {
	for _, id := range []string{"c", ""} {
		tr := &trace{}
		tr.add(1, 0, "agent", agent("boss"))
		tr.add(2, 1, "agent", agent("tax"))
		tr.add(3, 1, "agent", agent("law"))
		tr.add(4, 2, "chat", chat(asks("c", "f", `{}`), user("Tax")))
		tr.add(5, 3, "chat", chat(asks("c", "f", `{}`), user("Law")))
		tr.add(6, 2, "tool", tool("f", id, `{}`, "of tax"))
		tr.add(7, 3, "tool", tool("f", id, `{}`, "of law"))
		calls := 0
		for _, step := range tr.run().Steps {
			if step.ToolCall != nil {
				calls++
				expect(t, "the result", *step.ToolCall.Result, "of "+step.AgentPath[1])
			}
		}
		expect(t, "the calls", calls, 2)
	}
}

func TestParallelBranchesOfOneAgentKeepTheirToolSpans(t *testing.T) {
	tax, law := asks("c1", "f", `{"n":1}`), asks("c2", "f", `{"n":2}`)
	tr := &trace{}
	tr.add(1, 0, "agent", agent("a"))
	tr.add(2, 1, "chat", chat(tax, user("Tax")))
	tr.add(3, 1, "chat", chat(law, user("Law")))
	tr.add(4, 1, "tool", tool("f", "", `{"n":2}`, "two"))
	tr.add(5, 1, "chat", chat(says("Law done."), user("Law"), law, answers("c2", "two")))
	tr.add(6, 1, "tool", tool("f", "", `{"n":1}`, "one"))
	expect(t, "the tool calls", tr.run().Totals().ToolCalls, 2)
}

func TestAToolSpanBesideTheFrameworksIsTheSameCall(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "agent", agent("a"))
	tr.add(2, 1, "chat", chat(asks("c1", "f", `{"n":1}`, "c2", "f", `{"n":2}`), user("Go")))
	tr.add(3, 1, "tool", tool("f", "c1", `{"n":1}`, "one")).SetEndTimestamp(at(9))
	tr.add(4, 1, "tool", tool("f", "c2", `{"n":2}`, "two")).SetEndTimestamp(at(9))
	tr.add(5, 1, "tool", tool("f", "", `{"n":2}`, "two"), attrs{"backstep.resolvable": true})
	tr.add(6, 1, "tool", tool("f", "", `{"n":1}`, "one"), attrs{"backstep.resolvable": true})
	run := tr.run()
	expect(t, "the tool calls", run.Totals().ToolCalls, 2)
	expect(t, "the first", []any{run.Steps[2].Resolvable, run.Steps[2].ToolCall.Attempts[0].Result}, []any{true, "one"})
}
