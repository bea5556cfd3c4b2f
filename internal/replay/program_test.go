package replay_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

func mustForkProgram(t *testing.T, p *program, run *trajectory.Run, step *trajectory.Step, s setup) *trajectory.Run {
	t.Helper()
	made, err := forkProgram(t, p, run, step, s)
	if err != nil {
		t.Fatal(err)
	}
	return made
}

func TestAProgramForkedAtAnyStepRunsNoTool(t *testing.T) {
	for _, question := range []string{"thrice", "experts", "flaky", "refund"} {
		run := recordProgram(t, &program{}, question)
		for _, step := range run.Steps {
			p := &program{}
			made, err := forkProgram(t, p, run, step, setup{Model: wits(t), Options: replay.Options{OnApproval: replay.ApprovalReuse}})
			if err != nil || p.effects.Load() != 0 || made.FinalAnswer != run.FinalAnswer || len(made.Steps) != len(run.Steps) {
				t.Errorf("%s at %s: %d tools ran, error %v, the fork is %+v", question, step.Name, p.effects.Load(), err, made)
			}
		}
	}
}

func TestEditsChangeWhatAProgramDoesNext(t *testing.T) {
	run := recordProgram(t, &program{}, "flaky")
	check := func(step *trajectory.Step, edit replay.Edit, wantOrigins, wantModels, wantAnswer string) {
		t.Helper()
		p, m := &program{}, wits(t)
		made := mustForkProgram(t, p, run, step, setup{Model: m, Edit: edit, Options: fixed("get", "fixed")})
		equal(t, origins(made), wantOrigins)
		equal(t, models(m), wantModels)
		equal(t, strings.HasPrefix(made.FinalAnswer, wantAnswer), true)
		equal(t, p.effects.Load(), 0)
	}
	const start = "input:r small:r flaky:r small:r "
	check(nth(t, run, "model", 0), replay.Edit{RoutingDecision: new("huge")}, start+"judge:r critic:r model:e input:l huge:l stop:l", "huge", "Answered by huge")
	check(nth(t, run, "model", 0), replay.Edit{State: new(`{"Model":"odd"}`)}, start+"judge:r critic:r model:l input:l odd:l stop:l", "odd", "Answered by odd")
	check(nth(t, run, "judge", 0), replay.Edit{Critique: &trajectory.Critique{Passed: new(true)}}, start+"judge:e stop:l", "", "Got flaky-")
	check(nth(t, run, "large", 0), replay.Edit{Model: new("other")}, start+"judge:r critic:r model:r input:l other:l stop:l", "other", "Answered by other")

	const rest = " small:l judge:l critic:l stop:l"
	check(nth(t, run, "flaky", 0), replay.Edit{ToolResult: new("fine")}, "input:r small:r flaky:e"+rest, "small critic", "Got fine")
	check(nth(t, run, "flaky", 0), replay.Edit{ToolError: new("down"), ToolErrorClass: trajectory.ErrorTransient}, "input:r small:r flaky:e"+rest, "small critic", "Got Error: down")
	check(nth(t, run, "flaky", 0), replay.Edit{ToolArguments: new(`{"n":1}`), ToolResult: new("one")}, "input:r small:e flaky:e"+rest, "small critic", "Got one")
	output := &trajectory.Message{Parts: []trajectory.Part{{Type: trajectory.PartToolCall, ToolName: "get", Content: "{}"}}}
	check(nth(t, run, "small", 0), replay.Edit{ModelOutput: output}, "input:r small:e get:s"+rest, "small critic", "Got fixed")
	check(run.Steps[0], replay.Edit{UserMessage: new("get")}, "input:e small:l get:s"+rest, "small small critic", "Got fixed")
}

func TestAnEditedPromptReachesOnlyItsOwnAgent(t *testing.T) {
	run, m := recordProgram(t, &program{}, "get"), wits(t)
	made := mustForkProgram(t, &program{}, run, run.Steps[0], edited(m, replay.Edit{SystemPrompt: new("Be brief."), Model: new("other")}))
	equal(t, models(m), "other other critic")
	equal(t, strings.HasPrefix(m.prompt(1), "Be brief. | get") && strings.HasPrefix(m.prompt(2), "Judge"), true)
	equal(t, nth(t, made, "other", 0).ModelCall.Input[0].Text(), "Be brief.")
}

func TestEqualCallsMadeAtOnceKeepTheirOwnResults(t *testing.T) {
	run := recordProgram(t, &program{}, "thrice")
	want := "Got " + *nth(t, run, "get", 0).ToolCall.Result + " new " + *nth(t, run, "get", 2).ToolCall.Result
	equal(t, mustForkProgram(t, &program{}, run, nth(t, run, "get", 1), edited(wits(t), replay.Edit{ToolResult: new("new")})).FinalAnswer, want)
}

func TestAForkInsideASubAgentLeavesTheBranchBesideItRecorded(t *testing.T) {
	run := recordProgram(t, &program{}, "experts")
	for _, topic := range []string{"tax", "law"} {
		p, m := &program{}, wits(t)
		made := mustForkProgram(t, p, run, nth(t, run, topic, 1), setup{Model: m})
		equal(t, models(m), topic+" small critic")
		equal(t, p.effects.Load(), 0)
		equal(t, strings.Count(origins(made), "get:r"), 2)
	}
	equal(t, warnings(mustPrepare(t, run, nth(t, run, "tax", 1).ID, setup{Mode: replay.ModeProgram})), "enclosing_tool")
}

func TestARequestThatDiffersBeforeTheForkStopsItWithADiff(t *testing.T) {
	run := recordProgram(t, &program{}, "get")
	p, m := &program{system: "Be kind. "}, wits(t)
	made, err := forkProgram(t, p, run, nth(t, run, "judge", 0), setup{Model: m})
	equal(t, errors.Is(err, replay.ErrDiverged) && made == nil && len(m.requests) == 0, true)
	failsWith(t, err, "step 2, a call to the model small:\n  /messages/0/content")
	failsWith(t, err, "Be kind.")

	for _, volatile := range []replay.Options{{VolatileFields: []string{"/messages/0/content"}}, {VolatilePatterns: []string{"^.*Now"}}} {
		mustForkProgram(t, p, run, nth(t, run, "judge", 0), setup{Model: wits(t), Options: volatile})
	}
	// At the fork itself, changed code is what is being tried.
	mustForkProgram(t, p, run, nth(t, run, "small", 0), setup{Model: m})
	equal(t, strings.HasPrefix(m.prompt(0), "Be kind."), true)

	_, err = forkProgram(t, &program{crash: true}, run, nth(t, run, "judge", 0), setup{Model: m})
	failsWith(t, err, "it failed before step 5, the critique judge(): boom")
}

func TestToolsThatWouldReallyRunAreRefusedUnlessAllowed(t *testing.T) {
	p := &program{unwrapped: true}
	run := recordProgram(t, p, "get")
	_, err := prepare(t, run, run.Steps[0].ID, setup{Mode: replay.ModeProgram})
	failsWith(t, err, "would really run: get")
	_, err = replay.Test{}.Start(t.Context(), run, replay.World{})
	failsWith(t, err, "would really run: get")

	s := setup{Model: wits(t), Mode: replay.ModeProgram, Options: replay.Options{AllowRealTools: true}}
	equal(t, warnings(mustPrepare(t, run, run.Steps[0].ID, s)), "real_tools")
	equal(t, origins(mustForkProgram(t, p, run, run.Steps[0], s)), "input:r small:l get:l small:l judge:l critic:l stop:l")
	equal(t, p.effects.Load(), 2)
}

func TestAProgramsToolRunsOnlyAsItsPolicySays(t *testing.T) {
	run := recordProgram(t, &program{}, "get")
	for onMiss, want := range map[replay.MissAction][2]int32{
		"": {}, replay.MissStop: {}, replay.MissError: {}, replay.MissSimulate: {}, replay.MissMCP: {0, 2}, replay.MissRun: {2, 0},
	} {
		p, live := &program{}, &counter{}
		made, err := forkProgram(t, p, run, run.Steps[0], setup{Model: wits(t), Live: live, Edit: replay.Edit{UserMessage: new("thrice")}, Options: replay.Options{OnMiss: onMiss}})
		equal(t, [2]int32{p.effects.Load(), live.Load()}, want)
		equal(t, err != nil, onMiss == "" || onMiss == replay.MissStop)
		equal(t, strings.Count(origins(made), "get:"), 3)
	}
}

func TestAPausedProgramGoesOnWithItsEditAndItsAnswer(t *testing.T) {
	for _, silent := range []bool{false, true} {
		run, m := recordProgram(t, &program{}, "get"), wits(t)
		p, edit := &program{silent: silent}, replay.Edit{UserMessage: new("put"), SystemPrompt: new("Be brief.")}
		paused, err := forkProgram(t, p, run, run.Steps[0], edited(m, edit))
		equal(t, errors.Is(err, replay.ErrNeedsInput), true)
		equal(t, origins(paused), "input:e small:l put:l stop:l")

		made := mustForkProgram(t, p, paused, replay.OpenStep(paused), setup{
			Model: m, Edit: replay.Edit{ToolResult: new("given")}, Ancestors: []replay.Ancestor{{Run: run, StepID: run.Steps[0].ID, Edit: edit}},
		})
		equal(t, models(m), "small small critic")
		equal(t, m.prompt(1), `Be brief. | put | ["put"] | given`)
		equal(t, strings.HasPrefix(origins(made), "input:e small:r put:e small:l judge:l"), true)
		equal(t, p.effects.Load(), 0)
	}
}

func TestAProgramsOldApprovalIsNotReusedSilently(t *testing.T) {
	run, p := recordProgram(t, &program{}, "refund"), &program{}
	paused, err := forkProgram(t, p, run, run.Steps[0], setup{Model: wits(t)})
	failsWith(t, err, "waits for an approval")
	equal(t, replay.OpenStep(paused).Kind, trajectory.KindApproval)
	equal(t, p.judgements.Load(), 0)

	for granted, want := range map[bool]string{true: run.FinalAnswer, false: "Got denied"} {
		made := mustForkProgram(t, p, paused, replay.OpenStep(paused), setup{Model: wits(t), Edit: replay.Edit{ApprovalGranted: &granted}, Ancestors: from(run)})
		equal(t, made.FinalAnswer, want)
	}
	p = &program{}
	mustForkProgram(t, p, run, run.Steps[0], setup{Model: wits(t), Options: replay.Options{OnApproval: replay.ApprovalRun}})
	equal(t, [2]int32{p.judgements.Load(), p.effects.Load()}, [2]int32{2, 0})
}

func TestAProgramThatCrashesAfterTheForkHasFailed(t *testing.T) {
	run := recordProgram(t, &program{}, "get")
	for _, silent := range []bool{false, true} {
		made := mustForkProgram(t, &program{crash: true, silent: silent}, run, nth(t, run, "get", 0), setup{Model: wits(t)})
		equal(t, made.Stop().Reason, trajectory.StopError)
	}
}

func TestAProgramIsHaltedAtItsLimit(t *testing.T) {
	run := recordProgram(t, &program{}, "get")
	made, err := forkProgram(t, &program{}, run, run.Steps[0], setup{Model: wits(t), Options: replay.Options{MaxModelCalls: 1}})
	failsWith(t, err, "limit of 1 live model calls")
	equal(t, origins(made)+" "+string(made.Stop().Reason), "input:r small:l get:r stop:l max_steps")
}

func TestATestFailsOnlyWhenBehaviourChanges(t *testing.T) {
	test := func(run *trajectory.Run, p *program, test replay.Test, m *model) error {
		t.Helper()
		world := replay.World{}
		if m != nil {
			world.Model = m
		}
		session, err := test.Start(t.Context(), run, world)
		equal(t, err, nil)
		_, err = drive(t, p, session)
		equal(t, p.effects.Load(), 0)
		equal(t, err == nil || errors.Is(err, replay.ErrDiverged), true)
		return err
	}
	for _, question := range []string{"thrice", "experts", "refund"} {
		equal(t, test(recordProgram(t, &program{}, question), &program{}, replay.Test{}, nil), nil)
	}
	run := recordProgram(t, &program{}, "flaky")
	equal(t, test(run, &program{}, replay.Test{}, nil), nil)
	failsWith(t, test(run, &program{system: "New. "}, replay.Test{}, nil), "/messages/0/content")
	equal(t, test(run, &program{system: "New. "}, replay.Test{AllowPromptChanges: true}, nil), nil)
	failsWith(t, test(run, &program{stronger: "r"}, replay.Test{AllowPromptChanges: true}, nil), `/model: "large" → "larger"`)
	failsWith(t, test(run, &program{crash: true}, replay.Test{}, nil), "it failed before")

	m := wits(t)
	equal(t, test(run, &program{system: "New. "}, replay.Test{LiveModel: true}, m), nil)
	equal(t, models(m), "small small critic large")
	failsWith(t, test(run, &program{}, replay.Test{LiveModel: true}, always(t, ask(`a flaky {"n":1}`))), "/arguments/n")

	nth(t, run, "stop", 0).Stop.Reason = trajectory.StopEscalated
	failsWith(t, test(run, &program{}, replay.Test{}, nil), "/stop_reason")
}

func TestASessionRefusesWhatItCannotRead(t *testing.T) {
	run := recordProgram(t, &program{}, "get")
	ctx, cancel := context.WithCancelCause(t.Context())
	session := mustPrepare(t, run, run.Steps[0].ID, setup{Mode: replay.ModeProgram}).Session(ctx, replay.World{})
	for path, want := range map[string]string{"/v1/resolve": "not a step to resolve", "/v1/embeddings": "does not serve", "/v1/messages": "JSON", "/v1/traces": "Backstep: "} {
		reply := post(session, path, "{")
		equal(t, reply.Code >= http.StatusBadRequest && strings.Contains(reply.Body.String(), want), true)
	}
	equal(t, strings.Contains(post(session, "/v1/resolve", map[string]string{"kind": "tool"}).Body.String(), "use one of"), true)
	equal(t, session.Cause(), nil)

	cancel(errors.New("enough"))
	<-session.Halted()
	equal(t, post(session, "/v1/resolve", map[string]string{"kind": "tool_call", "name": "get"}).Body.String(), `{"action":"stop","error":"enough"}`+"\n")
	_, err := session.Finish("")
	failsWith(t, err, "enough")

	_, err = mustPrepare(t, run, run.Steps[0].ID, setup{Mode: replay.ModeProgram}).Session(t.Context(), replay.World{}).Finish("")
	failsWith(t, err, "without a request to the fork's URL")
}

func TestAProgramMayContinueAReplyThatTheForkMadeUp(t *testing.T) {
	run := record(t, say("system", "Help."), say("user", "Go."), ask("a get {}"), result("a", "found"), done)
	m := scripted(t, done)
	session := mustPrepare(t, run, "m4", setup{Mode: replay.ModeProgram, Options: replay.Options{AllowRealTools: true}}).Session(t.Context(), replay.World{Model: m})
	const request = `{"model":"recorded-model","instructions":"Help.","tools":[{"type":"function","name":"get","parameters":{"type":"object"}}],%s}`
	first := post(session, "/v1/responses", fmt.Sprintf(request, `"input":"Go."`)).Body.String()
	post(session, "/v1/responses", fmt.Sprintf(request, `"previous_response_id":`+gjson.Get(first, "id").Raw+`,"input":[{"type":"function_call_output","call_id":"a","output":"found"}]`))
	made, err := session.Finish("")
	equal(t, err, nil)
	equal(t, m.prompt(0), `Help. | Go. | ["get"] | found`)
	equal(t, outline(made), `model:recorded get:recorded="found" model:live`)
}

func TestARetrievalIsServedAndCanBeEdited(t *testing.T) {
	run, p := recordProgram(t, &program{}, "search"), &program{}
	equal(t, mustForkProgram(t, p, run, nth(t, run, "help", 0), setup{Model: wits(t)}).FinalAnswer, run.FinalAnswer)
	made := mustForkProgram(t, p, run, nth(t, run, "help", 0), edited(wits(t), replay.Edit{ToolResult: new("never")}))
	equal(t, strings.Contains(made.FinalAnswer, "never") && p.searches.Load() == 0, true)
}

func TestARunWithNoCallNeedsAnotherToShowThatToolsAreResolved(t *testing.T) {
	run := record(t, say("user", "Hello."), done)
	request := replay.Request{Run: run, Step: run.Steps[0], Mode: replay.ModeProgram}
	_, err := replay.Prepare(request)
	failsWith(t, err, "might really run: get")

	request.Others = []*trajectory.Run{recordProgram(t, &program{}, "get")}
	plan, err := replay.Prepare(request)
	equal(t, err, nil)
	equal(t, warnings(plan), "")
}

func TestAProgramIsToldTheFinishReasonThatMadeItDropACall(t *testing.T) {
	for want, messages := range map[string][]string{"stop": nil, "tool_calls": {result("a", "found"), done}} {
		run := record(t, append([]string{say("user", "Go."), ask("a get {}")}, messages...)...)
		run.Step("m1").ModelCall.Tools, run.Step("m1").ModelCall.CallsUnderStop = nil, true
		session, err := replay.Test{Options: replay.Options{AllowRealTools: true}}.Start(t.Context(), stored(t, run, replay.ModeLoop), replay.World{})
		equal(t, err, nil)
		reply := post(session, "/v1/chat/completions", `{"model":"recorded-model","messages":[`+say("user", "Go.")+`]}`)
		equal(t, gjson.Get(reply.Body.String(), "choices.0.finish_reason").Str, want)
	}
}
