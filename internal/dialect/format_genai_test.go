package dialect_test

import (
	"testing"

	"github.com/backstep-dev/backstep/trajectory"
)

func TestMessagesOnlyInEventsOrLogsAreRead(t *testing.T) {
	bare := attrs{"gen_ai.operation.name": "chat"}
	const details = "gen_ai.client.inference.operation.details"
	for name, build := range map[string]func(*trace){
		"details event": func(tr *trace) { tr.add(1, 0, "chat", bare).event(details, chat(says("Hello."), user("Hi"))) },
		"details log, structured": func(tr *trace) {
			tr.add(1, 0, "chat", bare)
			text := func(role, content string) []any {
				return []any{attrs{"role": role, "parts": []any{attrs{"type": "text", "content": content}}}}
			}
			tr.log(details, nil, attrs{"gen_ai.input.messages": text("user", "Hi"), "gen_ai.output.messages": text("assistant", "Hello.")})
		},
		"content events": func(tr *trace) {
			tr.add(1, 0, "chat", bare).
				event("gen_ai.content.prompt", attrs{"gen_ai.prompt": `[{"role":"user","content":"Hi"}]`}).
				event("gen_ai.content.completion", attrs{"gen_ai.completion": `[{"role":"assistant","content":"Hello."}]`})
		},
		"message logs": func(tr *trace) {
			tr.add(1, 0, "chat", bare)
			tr.log("", attrs{"content": "Hi"}, attrs{"event.name": "gen_ai.user.message"})
			tr.log("gen_ai.choice", attrs{"index": 0, "finish_reason": "stop", "message": attrs{"content": "Hello."}})
			tr.log("gen_ai.choice", attrs{"index": 1, "finish_reason": "stop", "message": attrs{"content": "Another choice."}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			tr := &trace{}
			build(tr)
			run := tr.run()
			expectSteps(t, run, "input Hi", "model_call Hello.", "stop completed Hello.")
			expect(t, "being a fragment", run.Fragment, true)
		})
	}
}

func TestOurOwnAttributesMakeEveryKindOfStep(t *testing.T) {
	tr := &trace{}
	root := tr.add(1, 0, "agent", agent("sql"), attrs{"backstep.task.id": "t1", "backstep.trial": 2})
	root.Resource.Attributes().PutStr("backstep.experiment", "nightly")
	tr.add(2, 1, "plan", attrs{"gen_ai.operation.name": "plan", "backstep.plan.text": "Query it.", "backstep.plan.steps": []string{"read", "run"}})
	tr.add(3, 1, "critic", attrs{"backstep.step.kind": "critique", "backstep.critique.passed": false, "backstep.critique.feedback": "No such table."})
	tr.add(4, 3, "chat", chat(says("No such table."), user("Judge")))
	tr.add(5, 1, "route", attrs{"backstep.step.kind": "routing", "backstep.routing.decision": "large", "backstep.state": `{"tries":1}`})
	tr.add(6, 1, "ask", attrs{"backstep.step.kind": "approval", "backstep.approval.granted": "true", "gen_ai.tool.name": "drop"})
	tr.add(7, 1, "stop", attrs{"backstep.step.kind": "stop", "backstep.stop.reason": "escalated"})
	run := tr.run()
	expectSteps(t, run, "plan Query it. read, run", "critique critic false No such table.", "model_call No such table.", "routing large", "approval drop true", "stop escalated No such table.")
	expect(t, "the trial", []string{run.Experiment, run.TaskID, run.Trial}, []string{"nightly", "t1", "2"})
	expect(t, "the state", run.Steps[3].State, `{"tries":1}`)
	expect(t, "being inferred", run.Stop().Inferred, false)
}

func TestStopReasonsAreInferred(t *testing.T) {
	for _, c := range []struct {
		finish, failure string
		want            trajectory.StopReason
	}{
		{"end_turn", "", trajectory.StopCompleted},
		{"MAX_TOKENS", "", trajectory.StopBudget},
		{"content_filter", "", trajectory.StopRefused},
		{"stop", "Recursion limit of 10 reached", trajectory.StopMaxSteps},
		{"stop", "context deadline exceeded", trajectory.StopTimeout},
		{"stop", "boom", trajectory.StopError},
	} {
		tr := &trace{}
		if root := tr.add(1, 0, "agent", agent("a")); c.failure != "" {
			root.fails(c.failure)
		}
		tr.add(2, 1, "chat", chat(says("Text"), user("Go")), attrs{"gen_ai.response.finish_reasons": []string{c.finish}})
		expect(t, c.finish+" "+c.failure, *tr.run().Stop(), trajectory.Stop{Reason: c.want, Inferred: true})
	}
}

func TestContentThatWasCutOffIsReported(t *testing.T) {
	tr := lookupRun()
	prompt, _ := tr.Spans[3].Attributes().Get("gen_ai.input.messages")
	prompt.SetStr(prompt.Str()[:100])
	tr.Spans[3].SetDroppedAttributesCount(3)
	run := tr.run()
	expectSteps(t, run, lookupSteps...)
	expect(t, "the gaps", gapCodes(run), []string{"no_tool_schemas", "dropped_attributes", "truncated_content"})
}
