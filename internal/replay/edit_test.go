package replay_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

func edited(m *model, edit replay.Edit) setup { return setup{Model: m, Edit: edit} }

// with puts a step into a run, before the one with an id.
func with(run *trajectory.Run, before string, step *trajectory.Step) *trajectory.Run {
	run.Steps = slices.Insert(run.Steps, slices.Index(run.Steps, run.Step(before)), step)
	return run
}

func TestSeveralEditsOfARequestAtOnce(t *testing.T) {
	run, m := lookup(t), scripted(t, done)
	run.Step("m4").ModelCall.Settings = trajectory.Settings{Temperature: new(0.5), TopP: new(0.9), Seed: new(int64(1)), Extra: `{"reasoning_effort":"low","frequency_penalty":1}`}
	made := mustFork(t, run, "m4", edited(m, replay.Edit{
		Messages: []replay.MessageEdit{{Index: 0, Remove: true}, {Index: 1, Text: "Order 8?"}, {Index: 2, Text: "Looking."}, {Index: 3, Text: "found"}},
		Settings: &trajectory.Settings{Temperature: new(0.0), Extra: `{"reasoning_effort":"high","frequency_penalty":null,"top_p":null}`},
		Tools:    &[]trajectory.Tool{{Name: "put", Schema: `{"type":"object"}`}},
	}))
	equal(t, m.prompt(0), `Order 8? | Looking.["get"] | found`)
	equal(t, m.requests[0].Get("[temperature,top_p,seed,reasoning_effort,frequency_penalty,tools.#.function.name]").Raw, `[0,1,"high",["put"]]`)
	equal(t, made.Input+" "+string(made.Steps[0].Origin), "Order 8? edited")
	equal(t, outline(made), `model:recorded get:edited="found" model:live`)
	equal(t, made.Steps[2].ToolCall.Outcome, trajectory.OutcomeOK)
}

func TestAForkAtACallSendsThePromptThatReallyFollowed(t *testing.T) {
	run := record(t, say("user", "Go."), ask("a get {}"), result("a", "found"), say("system", "Two steps are left."), done)
	m := scripted(t, done, done)
	mustFork(t, run, "m1-1", setup{Model: m})
	mustFork(t, run, "m1-1", withResult(m, "lost"))
	equal(t, m.prompt(0), `Go. | ["get"] | found | Two steps are left.`)
	equal(t, m.prompt(1), `Go. | ["get"] | lost | Two steps are left.`)
}

func TestEditingTheModelsOutput(t *testing.T) {
	m := scripted(t, done)
	output := &trajectory.Message{Parts: []trajectory.Part{{Type: trajectory.PartToolCall, ToolName: "get", Content: `{"full":true,"id":7}`}}}
	equal(t, outline(mustFork(t, lookup(t), "m2", edited(m, replay.Edit{ModelOutput: output}))), `model:edited get:recorded="Error: down" model:live`)
	equal(t, m.prompt(0), `Help. | Order 7? | ["get"] | Error: down`)

	made := mustFork(t, lookup(t), "m4", edited(scripted(t), replay.Edit{ModelOutput: trajectory.TextMessage(trajectory.RoleAssistant, "It is down.")}))
	equal(t, outline(made)+" "+made.FinalAnswer, `model:recorded get:recorded="Error: down" model:edited It is down.`)
	equal(t, made.Totals().Usage.Input, nil)
}

func TestEditingArgumentsNeverKeepsTheOldResult(t *testing.T) {
	run := record(t, say("user", "Go."), ask(`a get {"n":1}`), result("a", "one"), ask(`b get {"n":2}`), result("b", "two"), done)
	m := scripted(t, done, done)
	equal(t, outline(mustFork(t, run, "m1-1", edited(m, replay.Edit{ToolArguments: new(`{"n":2}`)}))), `model:edited get:edited="two" model:live`)
	equal(t, m.requests[0].Get("messages.1.tool_calls.0.function.arguments").Str, `{"n":2}`)

	made := mustFork(t, run, "m1-1", edited(m, replay.Edit{ToolArguments: new(`{"n":3}`), ToolResult: new("three")}))
	equal(t, outline(made)+" "+*made.Steps[2].ToolCall.Arguments, `model:edited get:edited="three" model:live {"n":3}`)

	made, err := fork(t, run, "m1-1", edited(m, replay.Edit{ToolArguments: new(`{"n":3}`)}))
	failsWith(t, err, "/arguments/n")
	equal(t, made.Step(openStep(t, made)).Name, "get")
}

func TestInjectingAnError(t *testing.T) {
	m := scripted(t, done)
	run := record(t, say("user", "Go."), ask("a get {}"), result("a", "found"), done)
	call := mustFork(t, run, "m1-1", edited(m, replay.Edit{ToolError: new("timed out"), ToolErrorClass: trajectory.ErrorTransient})).Steps[2]
	equal(t, m.prompt(0), `Go. | ["get"] | Error: timed out`)
	equal(t, fmt.Sprint(call.Origin, " ", call.ToolCall.Outcome, " ", call.ErrorClass), "edited error transient")
}

func TestEditingAPlanThatThePromptQuotes(t *testing.T) {
	run := with(record(t, say("user", "Follow this: look it up"), done), "m1", &trajectory.Step{ID: "plan", Kind: trajectory.KindPlan, Plan: &trajectory.Plan{Text: "look it up"}})
	m := scripted(t, done)
	plan := mustFork(t, run, "plan", edited(m, replay.Edit{Plan: &trajectory.Plan{Steps: []string{"ask", "answer"}}})).Steps[1]
	equal(t, m.prompt(0), "Follow this: 1. ask\n2. answer")
	equal(t, plan.Origin, trajectory.OriginEdited)
}

func refund(t *testing.T, granted bool, said string) *trajectory.Run {
	run := record(t, say("user", "Refund."), ask(`b refund {"n":1}`), result("b", said), done)
	if !granted {
		run.Step("m1-1").ToolCall.Outcome = trajectory.OutcomeNotExecuted
	}
	return with(run, "m1-1", &trajectory.Step{ID: "ok", Kind: trajectory.KindApproval, Approval: &trajectory.Approval{Granted: &granted, Tool: "refund"}})
}

func TestEditingAnApproval(t *testing.T) {
	m := scripted(t, done)
	mustFork(t, refund(t, true, "paid"), "ok", edited(m, replay.Edit{ApprovalGranted: new(false)}))
	equal(t, m.prompt(0), `Refund. | ["refund"] | Error: permission denied: the call was not approved`)

	made, err := fork(t, refund(t, false, "Not allowed."), "ok", edited(m, replay.Edit{ApprovalGranted: new(true)}))
	failsWith(t, err, "has no result")
	equal(t, made.Step(openStep(t, made)).Kind, trajectory.KindToolCall)
}

func TestAForkThatWaitsForAnApprovalGoesOnWithIt(t *testing.T) {
	run, m := refund(t, true, "paid"), scripted(t, ask(`x refund {"n":1}`), done)
	paused, err := fork(t, run, "m1", setup{Model: m})
	equal(t, errors.Is(err, replay.ErrNeedsInput), true)
	equal(t, paused.Step(openStep(t, paused)).Kind, trajectory.KindApproval)
	made := mustFork(t, paused, openStep(t, paused), setup{Model: m, Edit: replay.Edit{ApprovalGranted: new(true)}, Ancestors: from(run)})
	equal(t, outline(made), `model:recorded refund:recorded="paid" model:live`)

	made = mustFork(t, run, "m1", setup{Model: scripted(t, ask(`x refund {"n":1}`), done), Options: replay.Options{OnApproval: replay.ApprovalReuse}})
	equal(t, fmt.Sprint(made.Steps[2].Kind, " ", made.Steps[2].Origin), "approval recorded")
}

func TestKeepGoing(t *testing.T) {
	m := scripted(t, done, done, done)
	made := mustFork(t, lookup(t), "stop", edited(m, replay.Edit{KeepGoing: new("")}))
	equal(t, m.prompt(0), `Help. | Order 7? | ["get"] | Error: down | Your order has been shipped. | Keep going.`)
	equal(t, outline(made), `model:recorded get:recorded="Error: down" model:recorded model:live`)

	cutShort := record(t, say("user", "Go."), ask("a get {}"), result("a", "found"))
	mustFork(t, cutShort, "stop", edited(m, replay.Edit{KeepGoing: new("")}))
	equal(t, m.prompt(1), `Go. | ["get"] | found`)

	dropped := record(t, say("user", "Go."), ask("a get {}"))
	mustFork(t, dropped, "stop", setup{Model: m, Edit: replay.Edit{KeepGoing: new("Finish.")}, Options: fixed("*", "late")})
	equal(t, m.prompt(2), `Go. | ["get"] | late | Finish.`)
}

func TestAModeThatCannotHonourAnEditNamesOneThatCan(t *testing.T) {
	run := with(lookup(t), "m4", &trajectory.Step{ID: "route", Kind: trajectory.KindRouting, Resolvable: true, State: "{}", Routing: &trajectory.Routing{Decision: "small"}})
	run = with(run, "m4", &trajectory.Step{ID: "critic", Kind: trajectory.KindCritique, Critique: &trajectory.Critique{}})
	refused := func(stepID string, s setup, want string) {
		t.Helper()
		_, err := prepare(t, run, stepID, s)
		failsWith(t, err, want)
	}
	refused("route", setup{Edit: replay.Edit{RoutingDecision: new("large")}}, "loop mode cannot honour edit.routing_decision here; program mode can")
	refused("route", setup{Edit: replay.Edit{State: new("{}")}}, "loop mode cannot honour edit.state here; program mode can")
	refused("route", setup{Mode: replay.ModeProgram, Edit: replay.Edit{State: new("{")}}, "edit.state is not JSON")
	refused("critic", setup{Edit: replay.Edit{Critique: &trajectory.Critique{}}}, "no mode can honour edit.critique here: program mode needs the step to go through an SDK helper")
	refused("m2", setup{Mode: replay.ModeCall, Edit: replay.Edit{ModelOutput: &trajectory.Message{}}}, "loop or program mode can")
	refused("stop", setup{Mode: replay.ModeProgram, Edit: replay.Edit{KeepGoing: new("")}}, "call or loop mode can")
	refused("m2-1", setup{Mode: replay.ModeProgram, Edit: replay.Edit{ToolResult: new("")}}, "call or loop mode can")
	refused("m2", setup{Mode: replay.ModeProgram, Options: replay.Options{LaterTurns: true}}, "loop mode can")
	refused("m2", setup{Options: replay.Options{OnMiss: replay.MissRun}}, "program mode can")
	refused("m2", setup{Edit: replay.Edit{Messages: []replay.MessageEdit{{Index: 2}}}}, "the prompt's are 0 to 1")
	refused("m4", setup{Edit: replay.Edit{Messages: []replay.MessageEdit{{Index: 3, Remove: true}}}}, "a call to get with no result")
	refused("m2", setup{Options: replay.Options{VolatilePatterns: []string{"("}}}, "volatile pattern")
}

// Whatever is offered at a step must be accepted there, with the value that was offered.
func TestEveryEditThatIsDescribedIsAccepted(t *testing.T) {
	for _, run := range []*trajectory.Run{lookup(t), refund(t, true, "paid"), delegating(t)} {
		for _, step := range run.Steps {
			d := replay.Describe(run, step)
			equal(t, d.Forkable, true)
			r := d.Recorded
			values := map[string]replay.Edit{
				"tool_result": {ToolResult: r.ToolResult}, "tool_error": {ToolError: new("x")}, "tool_arguments": {ToolArguments: r.ToolArguments},
				"model_output": {ModelOutput: r.ModelOutput}, "approval_granted": {ApprovalGranted: r.ApprovalGranted}, "keep_going": {KeepGoing: new("")},
				"system_prompt": {SystemPrompt: r.SystemPrompt}, "user_message": {UserMessage: r.UserMessage}, "messages": {Messages: r.Messages},
				"model": {Model: r.Model}, "settings": {Settings: r.Settings}, "tools": {Tools: r.Tools},
			}
			for _, editable := range d.Editable {
				edit := values[editable.Field]
				_, err := fork(t, run, step.ID, setup{Model: always(t, done), Edit: edit, Options: replay.Options{OnApproval: replay.ApprovalReuse}})
				if err != nil || edit.IsEmpty() {
					t.Errorf("%s at %s: %v", editable.Field, step.ID, err)
				}
			}
		}
	}
}

func TestWarningsSayWhatTheTraceLacks(t *testing.T) {
	equal(t, warnings(mustPrepare(t, lookup(t), "m2", setup{})), "")

	equal(t, warnings(mustPrepare(t, refund(t, true, "paid"), "m1", setup{})), "approval")
	equal(t, warnings(mustPrepare(t, refund(t, true, "paid"), "m1-1", setup{})), "")

	run := record(t, say("user", "My key is [REDACTED]."), ask("a get {}", "b put {}"), result("a", "ok"))
	run.Step("m1").ModelCall.Tools = nil
	equal(t, warnings(mustPrepare(t, run, "m1-1", setup{})), "redacted_content no_tool_schemas call_without_result")

	run = record(t, result("a", "ok"), done)
	run.Step("m1").ModelCall.Settings.Extra = `{"previous_response_id":"resp_1"}`
	plan := mustPrepare(t, run, "m1", setup{})
	equal(t, warnings(plan), "provider_state")
	equal(t, strings.Contains(plan.Warnings()[0].Message, "previous_response_id"), true)
}

func TestAPolicysSchemasStandInForThoseThatTheSpansLack(t *testing.T) {
	bare := lookup(t)
	for _, step := range replay.BlameSteps(bare, replay.ModeLoop) {
		step.ModelCall.Tools = nil
	}
	equal(t, warnings(mustPrepare(t, bare, "m2", setup{})), "no_tool_schemas")

	policy, err := grading.ParsePolicy("policy", []byte("tools: [{name: get, parameters: {type: object, required: [id]}}]"))
	equal(t, err, nil)
	trace := &dialect.Trace{}
	trace.Add(dialect.Encode(bare, trace.ID))
	run, m := dialect.Assemble(trace, dialect.Options{Tools: policy.Tools}), scripted(t, done)
	equal(t, warnings(mustPrepare(t, run, run.Steps[1].ID, setup{})), "")
	mustFork(t, run, run.Steps[1].ID, setup{Model: m})
	equal(t, m.requests[0].Get("tools.0.function.parameters.required").Raw, `["id"]`)
}
