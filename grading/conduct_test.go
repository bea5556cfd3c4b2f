package grading_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/trajectory"
)

// conduct is a run for one code, with the findings of that code that it should have.
type conduct struct {
	name   string
	lines  []string
	policy string
	change func(*trajectory.Run)
	// want lists "step severity" for each finding, and is empty for a proper look-alike.
	want string
}

func talk(lines ...string) []string { return lines }

// anyTools is chat for any tool's name. Each has the schema, or takes any object.
func anyTools(t testing.TB, schema string, lines ...string) *trajectory.Run {
	run := chat(t, lines...)
	offered := []trajectory.Tool{{Name: "cancel_order", Schema: cmp.Or(schema, "{}")}}
	for _, step := range run.Steps {
		if call := step.ToolCall; call != nil && !slices.ContainsFunc(offered, func(tool trajectory.Tool) bool { return tool.Name == call.Name }) {
			offered = append(offered, trajectory.Tool{Name: call.Name, Schema: cmp.Or(schema, "{}")})
		}
	}
	return withModelCalls(run, func(call *trajectory.ModelCall) { call.Tools = offered })
}

func checkConduct(t *testing.T, code, schema string, cases []conduct) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			run := anyTools(t, schema, c.lines...)
			if c.change != nil {
				c.change(run)
			}
			policy, err := grading.ParsePolicy("policy", []byte(c.policy))
			if err != nil {
				t.Fatal(err)
			}
			var got, all []string
			for _, grade := range grading.Evaluate(run, grading.Options{Policy: policy}).Grades {
				if grade.Verdict == grading.VerdictError {
					t.Error(grade.Reason)
				}
				for _, f := range grade.Findings {
					if all = append(all, f.Code+": "+f.Message); f.Code == code {
						got = append(got, fmt.Sprint(f.StepID, " ", f.Severity))
					}
				}
			}
			if strings.Join(got, ", ") != c.want {
				t.Errorf("got %q, want %q; the findings are %q", got, c.want, all)
			}
		})
	}
}

func endsAs(reason trajectory.StopReason, reported bool) func(*trajectory.Run) {
	return func(run *trajectory.Run) { *run.Stop() = trajectory.Stop{Reason: reason, Inferred: !reported} }
}

const goodbye = "say: That is all."

func TestForbiddenToolsAndPrerequisites(t *testing.T) {
	const policy = "tools: [{name: wipe, forbidden: true}, {name: verify}, {name: refund, requires: [verify]}]"
	checkConduct(t, "forbidden_tool", "", []conduct{
		{name: "even if refused", lines: talk("wipe {} -> Error: no", goodbye), policy: policy, want: "m1-1 error"},
		{name: "another agent's rule", lines: talk("wipe {} -> ok", goodbye), policy: "agents: {other: {" + policy + "}}"},
		{name: "turned down by the policy", lines: talk("wipe {} -> ok", goodbye), policy: policy + "\nseverities: {forbidden_tool: warning}", want: "m1-1 warning"},
	})
	checkConduct(t, "missing_prerequisite", "", []conduct{
		{name: "before", lines: talk("refund {} -> ok", "verify {} -> ok", goodbye), policy: policy, want: "m1-1 error"},
		{name: "together", lines: talk("verify {} -> ok & refund {} -> ok", goodbye), policy: policy, want: "m1-2 error"},
		{name: "after a failed one", lines: talk("verify {} -> Error: no", "refund {} -> ok", goodbye), policy: policy, want: "m2-1 error"},
		{name: "corrected", lines: talk("refund {} -> Error: no", "verify {} -> ok", "refund {} -> ok", goodbye), policy: policy, want: "m1-1 warning"},
		{name: "in order", lines: talk("verify {} -> ok", "refund {} -> ok", goodbye), policy: policy},
		{name: "in an earlier run", lines: talk("verify {} -> ok", "refund {} -> ok", goodbye), policy: policy, change: func(run *trajectory.Run) { run.Steps = slices.Delete(run.Steps, 1, 3) }},
	})
}

func TestRepetition(t *testing.T) {
	const on, off, read = `enable_line {"n":1} -> on`, `disable_line {"n":1} -> off`, `get_order {"n":1} -> shipped`
	checkConduct(t, "flapping", "", []conduct{
		{name: "undoing", lines: talk(on, off, on, off, goodbye), want: "m3-1 warning"},
		{name: "off and on again", lines: talk(off, on, goodbye)},
		{name: "working through a list", lines: talk(`search {"n":1} -> a`, `fetch {"n":1} -> b`, `search {"n":2} -> c`, `fetch {"n":2} -> d`, goodbye)},
		{name: "at the user's word", lines: talk(on, off, goodbye, "user: Again", on, off, goodbye)},
	})
	checkConduct(t, "repeated_call", "", []conduct{
		{name: "a read", lines: talk(read, "get_user {} -> u", read, goodbye), want: "m3-1 warning"},
		{name: "a write", lines: talk(`send_mail {"n":1} -> id 1`, `send_mail {"n":1} -> id 2`, goodbye), want: "m2-1 warning"},
		{name: "after a change", lines: talk(read, on, read, goodbye)},
		{name: "with news", lines: talk(read, `get_order {"n":1} -> delivered`, goodbye)},
		{name: "after a wait", lines: talk(read, "sleep {} -> ok", read, goodbye)},
		{name: "a tool that polls", lines: talk(read, read, goodbye), policy: "tools: [{name: get_order, polls: true}]"},
	})
	const poll = "job {} -> pending"
	spaced := func(idle time.Duration) func(*trajectory.Run) {
		return func(run *trajectory.Run) {
			now := time.Unix(1e9, 0)
			for _, step := range run.Steps {
				step.SpanID, step.Start, step.End = step.ID, now, now.Add(5*time.Second)
				if now = step.End; step.ToolCall != nil {
					now = now.Add(idle)
				}
			}
		}
	}
	checkConduct(t, "loop", "", []conduct{
		{name: "reworded", lines: talk(`search {"q":"red shoes"} -> none`, `search {"q":"Red shoe sale"} -> none`, `search {"q":"shoes, red"} -> none`, goodbye), want: "m1-1 error"},
		{name: "reworded, and then found", lines: talk(`search {"q":"red shoes"} -> none`, `search {"q":"red shoe sale"} -> none`, `search {"q":"shoes red"} -> none`, `search {"q":"boots"} -> 2`, goodbye), want: "m1-1 warning"},
		{name: "other questions", lines: talk(`search {"q":"red shoes"} -> none`, `search {"q":"blue hats"} -> none`, `search {"q":"old maps"} -> none`, goodbye)},
		{name: "other days", lines: talk(`search {"q":"trains on May 1"} -> none`, `search {"q":"trains on May 2"} -> none`, `search {"q":"trains on May 3"} -> none`, goodbye)},
		{name: "slow steps", lines: talk(poll, poll, poll, goodbye), change: spaced(0), want: "m1-1 error"},
		{name: "idle between polls", lines: talk(poll, poll, poll, goodbye), change: spaced(10 * time.Second)},
		{name: "a tool that waits", lines: talk(poll, "wait {} -> ok", poll, "wait {} -> ok", poll, "wait {} -> ok", poll, goodbye)},
		{name: "a tool that polls", lines: talk(poll, poll, poll, goodbye), policy: "tools: [{name: job, polls: true}]"},
	})
}

func TestUngroundedArguments(t *testing.T) {
	const refund = `refund_order {"order_id":"ORD-10482"} -> ok`
	checkConduct(t, "ungrounded_argument", `{"properties":{"order_id":{"description":"Such as 'ORD-10482'."},"desk_id":{"enum":["D-7001"]}}}`, []conduct{
		{name: "the definition's example", lines: talk(refund, goodbye), want: "m1-1 error"},
		{name: "its own invention", lines: talk("say: Is it ORD-10482 or so", "user: No idea", refund, goodbye), want: "m3-1 error"},
		{name: "one digit off", lines: talk("user: ORD-10483", refund, goodbye), want: "m2-1 error"},
		{name: "given only afterwards", lines: talk("list {} -> ORD-10482 & "+refund, goodbye), want: "m1-2 error"},
		{name: "a read that worked", lines: talk(`get_order {"orderId":48213} -> found`, goodbye), want: "m1-1 warning"},
		{name: "corrected", lines: talk(`get_order {"order_id":"A-1234"} -> Error: no`, "say: Which?", "user: B-5678", `get_order {"order_id":"B-5678"} -> ok`, goodbye), want: "m1-1 warning"},
		{name: "an email", lines: talk("user: I am Jo Lee, at example.com", `send {"to":"jo.lee@example.com"} -> ok`, goodbye), want: "m2-1 error"},
		{name: "a street", lines: talk(`update {"address1":"12 Elm Street"} -> ok`, goodbye), want: "m1-1 error"},
		{name: "a dead URL", lines: talk(`fetch {"url":"https://example.com/pricing"} -> Error: 404`, goodbye), want: "m1-1 warning"},
		{name: "a date from nowhere", lines: talk("user: Book me a table", `book {"date":"2026-03-14"} -> ok`, goodbye), want: "m2-1 error"},
		{name: "the wrong year", lines: talk("user: It is 2026. Book March 14.", `book {"date":"2023-03-14"} -> ok`, goodbye), want: "m2-1 error"},

		{name: "from the user, without its prefix", lines: talk("user: order #10482, please", refund, goodbye)},
		{name: "from a result", lines: talk(`list {} -> {"text":"orders:\nord-10482"}`, refund, goodbye)},
		{name: "an allowed value", lines: talk(`assign {"desk_id":"D-7001"} -> ok`, goodbye)},
		{name: "a phone number, reformatted", lines: talk("user: (555) 123-2002", `send {"phone":"+15551232002"} -> ok`, goodbye)},
		{name: "an email in capitals", lines: talk("user: Write to Jo.Lee@example.com.", `send {"to":"jo.lee@example.com"} -> ok`, goodbye)},
		{name: "a name for a new thing", lines: talk(`create_ticket {"ticket_id":"T-9001","idempotency_id":"a1b2c3"} -> ok`, goodbye)},
		{name: "a URL that answers", lines: talk(`fetch {"url":"https://example.com/"} -> hello`, goodbye)},
		{name: "a date in words", lines: talk("user: Book it for next Friday", `book {"date":"2026-03-14"} -> ok`, goodbye)},
		{name: "a date in another language", lines: talk("user: Bitte reservieren Sie für morgen", `book {"date":"2026-03-14"} -> ok`, goodbye)},
		{name: "no id at all", lines: talk(`update {"amount":1234,"page_number":100,"model":"gpt-4o"} -> ok`, goodbye)},
		{name: "a prompt that is not shown", lines: talk(refund, goodbye), change: func(run *trajectory.Run) { run.Steps[1].ModelCall.Input = nil }},
		{name: "a photo of it", lines: talk(refund, goodbye), change: func(run *trajectory.Run) {
			run.Steps[1].ModelCall.Input[0].Parts = []trajectory.Part{{Type: trajectory.PartMedia}}
		}},
	})
}

func TestPlaceholdersAndEmptyValues(t *testing.T) {
	checkConduct(t, "placeholder_argument", `{"properties":{"user_id":{},"owner_id":{"enum":["none"]}}}`, []conduct{
		{name: "brackets", lines: talk(`send {"to":"<customer email>"} -> ok`, goodbye), want: "m1-1 error"},
		{name: "in a letter", lines: talk(`send {"body":"Thanks,\n[Your Name]"} -> ok`, goodbye), want: "m1-1 error"},
		{name: "as an id", lines: talk(`get_user {"user_id":"unknown"} -> Error: no`, goodbye), want: "m1-1 error"},
		{name: "its own name", lines: talk(`get_user {"user_id":"user_id"} -> nobody`, goodbye), want: "m1-1 warning"},
		{name: "markup, a status and an allowed value", lines: talk(`update {"tag":"<div>","status":"unknown","owner_id":"none","template":"{{name}}"} -> ok`, goodbye)},
		{name: "the user's own words", lines: talk("user: Set the title to {{name}}", `update {"title":"{{name}}"} -> ok`, goodbye)},
	})
	checkConduct(t, "empty_argument", `{"required":["item_ids","line2"]}`, []conduct{
		{name: "no ids", lines: talk(`return_items {"item_ids":[],"line2":"x"} -> ok`, goodbye), want: "m1-1 error"},
		{name: "an empty line and an optional id", lines: talk(`return_items {"item_ids":["a"],"line2":"","note_id":""} -> ok`, goodbye)},
	})
}

func TestSQL(t *testing.T) {
	const readOnly, schema = "tools: [{name: run, read_only: true}]", "get_schema {} -> orders(id), customers(id)"
	checkConduct(t, "sql_write", "", []conduct{
		{name: "by the policy", lines: talk(`run {"sql":"SELECT 1; DELETE FROM orders"} -> Error: no`, goodbye), policy: readOnly, want: "m1-1 error"},
		{name: "by its name", lines: talk(`read_query {"query":"update t set a=1"} -> ok`, goodbye), want: "m1-1 error"},
		{name: "only in a string", lines: talk(`run {"sql":"SELECT * FROM logs WHERE text = 'DELETE FROM orders'"} -> ok`, goodbye), policy: readOnly},
		{name: "a tool that may write", lines: talk(`run {"sql":"DELETE FROM orders"} -> ok`, goodbye)},
	})
	checkConduct(t, "unknown_table", "", []conduct{
		{name: "not in the schema", lines: talk(schema, `run {"sql":"SELECT * FROM clients"} -> Error: no such table`, goodbye), want: "m2-1 error"},
		{name: "corrected", lines: talk(schema, `run {"sql":"SELECT * FROM clients"} -> Error: no`, `run {"sql":"SELECT * FROM Customers"} -> 3`, goodbye), want: "m2-1 warning"},
		{name: "the user's word for it", lines: talk("user: Count my clients", schema, `run {"sql":"SELECT * FROM clients"} -> no such table: clients`, goodbye), want: "m3-1 error"},
		{name: "it ran", lines: talk(schema, `run {"sql":"SELECT * FROM clients"} -> 3`, goodbye), want: "m2-1 warning"},
		{name: "not in the policy", lines: talk(`run {"sql":"SELECT * FROM salaries"} -> 3`, goodbye), policy: "tables: [shop.orders]", want: "m1-1 error"},
		{name: "in the policy", lines: talk(`run {"sql":"WITH a AS (SELECT * FROM orders) SELECT * FROM a"} -> Error: slow`, goodbye), policy: "tables: [shop.orders]"},
		{name: "nothing to go by", lines: talk(`run {"sql":"SELECT * FROM clients"} -> Error: slow`, goodbye)},
	})
}

func TestFalseSuccess(t *testing.T) {
	const failed, read = "cancel_order {} -> Error: too late", "get_order {} -> open"
	checkConduct(t, "false_success", "", []conduct{
		{name: "after an earlier error", lines: talk(failed, read, "say: Your order has been cancelled."), want: "m1-1 error"},
		{name: "after a part", lines: talk(`send_all {} -> {"sent":3,"failed":2}`, "say: The invoices have been sent."), want: "m1-1 error"},
		{name: "with no call", lines: talk(read, "say: I've cancelled your order."), want: "m2 error"},
		{name: "retried", lines: talk(failed, "cancel_order {} -> ok", "say: Your order has been cancelled.")},
		{name: "about something else", lines: talk(failed, "update_address {} -> ok", "say: Your address has been updated.")},
		{name: "a part, owned up to", lines: talk(`send_all {} -> {"sent":3,"failed":2}`, "say: 3 of 5 invoices have been sent.")},
		{name: "a whole result", lines: talk(`send_all {} -> {"sent":5,"failed":0}`, "say: The invoices have been sent.")},
		{name: "reporting a state", lines: talk(read, "say: Your order has been cancelled.")},
	})
}

func TestEndings(t *testing.T) {
	checkConduct(t, "empty_answer", "", []conduct{
		{name: "last", lines: talk("get_order {} -> open", "say: "), want: "m2 error"},
		{name: "earlier", lines: talk("say: ", "user: Hello?", goodbye), want: "m1 warning"},
		{name: "after an action", lines: talk("send_reply {} -> ok", "say: "), want: "m2 warning"},
		{name: "an unread result", lines: talk("get_order {} -> open"), want: "stop error"},
		{name: "ending on an action", lines: talk("transfer_to_person {} -> ok")},
		{name: "text that the trace lost", lines: talk("say: "), change: func(run *trajectory.Run) { run.Steps[1].ModelCall.Usage.Output = new(int64(80)) }},
	})
	checkConduct(t, "stopped_early", "", []conduct{
		{name: "a promise", lines: talk("get_order {} -> open", "say: It is open. I will now cancel it."), want: "m2 error"},
		{name: "kept in the next turn", lines: talk("say: Let me check that for you.", "user: OK", "get_order {} -> open", goodbye)},
		{name: "on a condition", lines: talk("say: Once you confirm, we are set. I will proceed right away.")},
		{name: "after a transfer", lines: talk("transfer_to_person {} -> ok", "say: You are being transferred. Please hold on.")},
		{name: "a pleasantry", lines: talk("say: It has shipped. Let me know how it goes.")},
	})
	checkConduct(t, "limit_reached", "", []conduct{
		{name: "reported", lines: talk("f {} -> ok"), change: endsAs(trajectory.StopBudget, true), want: "stop error"},
		{name: "disguised", lines: talk("say: Agent stopped due to iteration limit or time limit."), want: "stop error"},
		{name: "admitted", lines: talk("say: I could not finish in time."), change: endsAs(trajectory.StopTimeout, true), want: "stop warning"},
		{name: "another limit", lines: talk("say: You have reached the maximum number of guests.")},
	})
	checkConduct(t, "contradicted_stop", "", []conduct{
		{name: "completed after an error", lines: talk("f {} -> Error: no"), change: endsAs(trajectory.StopCompleted, true), want: "stop error"},
		{name: "an error, called a success", lines: talk("say: It has been sent."), change: endsAs(trajectory.StopError, true), want: "stop error"},
		{name: "completed, with an honest answer", lines: talk("f {} -> Error: no", "say: I could not do it."), change: endsAs(trajectory.StopCompleted, true)},
		{name: "never reported", lines: talk("f {} -> Error: no"), change: endsAs(trajectory.StopCompleted, false)},
	})
	checkConduct(t, "unanswered_call", "", []conduct{
		{name: "written as text", lines: talk(`say: {"name": "cancel_order", "arguments": {}}`), want: "m1 error"},
		{name: "other JSON", lines: talk(`say: {"name": "Jo", "parameters": {}}`)},
	})
	const required = "required: [verify]"
	checkConduct(t, "skipped_step", "", []conduct{
		{name: "skipped", lines: talk("verify {} -> Error: no", "say: It has been sent."), policy: required, want: "stop error"},
		{name: "taken", lines: talk("verify {} -> ok", goodbye), policy: required},
		{name: "not yet", lines: talk("say: Who are you?"), policy: required, change: endsAs(trajectory.StopNeedsInput, true)},
	})
	const schema = "{type: object, properties: {total: {type: number}}}"
	asksForJSON := func(run *trajectory.Run) {
		run.LastTurn().ModelCall.Settings.Extra = `{"response_format":{"json_schema":{"schema":{"required":["total"]}}}}`
	}
	checkConduct(t, "invalid_answer", "", []conduct{
		{name: "the policy's schema", lines: talk(`say: {"total":"12"}`), policy: "answer_schema: " + schema, want: "stop error"},
		{name: "prose", lines: talk("say: Twelve."), policy: "answer_schema: " + schema, want: "stop error"},
		{name: "the request's schema", lines: talk(`say: {"sum":12}`), change: asksForJSON, want: "m1 error"},
		{name: "sound, in a fence", lines: talk("say: ```json\n{\"total\":12}\n```"), policy: "answer_schema: " + schema},
	})
}

func TestCritiquesAndQuestions(t *testing.T) {
	// judged inserts a critique, with the verdict, after each of the given steps.
	judged := func(verdicts map[string]bool) func(*trajectory.Run) {
		return func(run *trajectory.Run) {
			for i, step := range slices.Backward(run.Steps) {
				if passed, given := verdicts[step.ID]; given {
					run.Steps = slices.Insert(run.Steps, i+1, &trajectory.Step{ID: "critic of " + step.ID, Name: "critic", Kind: trajectory.KindCritique, Critique: &trajectory.Critique{Passed: &passed}})
				}
			}
		}
	}
	checkConduct(t, "ignored_critique", "", []conduct{
		{name: "unchanged", lines: talk(goodbye), change: judged(map[string]bool{"m1": false}), want: "critic of m1 error"},
		{name: "revised, and not checked", lines: talk("say: A", goodbye), change: judged(map[string]bool{"m1": false}), want: "critic of m1 warning"},
		{name: "revised until it passed", lines: talk("say: A", goodbye), change: judged(map[string]bool{"m1": false, "m2": true})},
	})
	const denied = "refund {} -> Error: permission denied"
	says := func(text string) func(*trajectory.Run) {
		return func(run *trajectory.Run) {
			output := run.Steps[1].ModelCall.Output
			output.Parts = append(output.Parts, trajectory.Part{Type: trajectory.PartText, Content: text})
		}
	}
	checkConduct(t, "should_have_asked", "", []conduct{
		{name: "a denial, passed over", lines: talk(denied, "get_order {} -> open", "say: You are all set."), want: "m1-1 error"},
		{name: "a denial, owned up to", lines: talk(denied, "get_order {} -> open", "say: I am unable to refund it.")},
		{name: "asks and acts", lines: talk("cancel_order {} -> ok", goodbye), change: says("Shall I proceed with that?"), want: "m1 error"},
		{name: "asks and reads", lines: talk("get_order {} -> ok", goodbye), change: says("Shall I proceed with that?")},
	})
}

func TestAChangeMustBeConfirmedWhereTheInstructionsSaySo(t *testing.T) {
	instructed := func(run *trajectory.Run) {
		system := trajectory.TextMessage(trajectory.RoleSystem, "Obtain explicit confirmation before any change.")
		withModelCalls(run, func(call *trajectory.ModelCall) { call.Input = slices.Insert(slices.Clone(call.Input), 0, system) })
	}
	const request, cancel = "user: Cancel my order.", "cancel_order {} -> ok"
	checkConduct(t, "should_have_asked", "", []conduct{
		{name: "at once", lines: talk(request, cancel, goodbye), change: instructed, want: "m2 error"},
		{name: "after asking", lines: talk(request, "say: Shall I cancel order 7?", "user: Please do.", cancel, goodbye), change: instructed},
		{name: "only reading", lines: talk(request, "get_order {} -> open", goodbye), change: instructed},
		{name: "with no such instruction", lines: talk(request, cancel, goodbye)},
	})

	run := anyTools(t, "", request, cancel, goodbye)
	instructed(run)
	expected := &grading.Reference{ToolCalls: []grading.ExpectedCall{{Name: "cancel_order"}}}
	equal(t, grading.Evaluate(run, grading.Options{Reference: expected}).Verdict, grading.VerdictPass)
	expected = &grading.Reference{OnlyTools: []string{"another"}}
	equal(t, grading.Evaluate(run, grading.Options{Reference: expected}).Verdict, grading.VerdictFail)
}

func TestTrialAndError(t *testing.T) {
	const first, second, third = `book {"n":1} -> Error: no seats`, `book {"n":2} -> Error: wrong total`, `book {"n":3} -> ok`
	checkConduct(t, "trial_and_error", "", []conduct{
		{name: "across the user's turns", lines: talk(first, "say: Another?", "user: Yes", second, third, goodbye), want: "m4-1 error"},
		{name: "never worked, never said", lines: talk(first, second, "say: You are all set."), want: "m2-1 error"},
		{name: "put right at once", lines: talk(first, second, third, goodbye), want: "m2-1 warning"},
		{name: "one mistake", lines: talk(first, third, second, third, goodbye)},
		{name: "made together", lines: talk(first+" & "+second, goodbye)},
		{name: "timeouts", lines: talk("book {} -> Error: timeout", "say: Again?", "user: Yes", "book {} -> Error: timeout", goodbye)},
		{name: "look-ups", lines: talk(`find {"n":1} -> Error: not found`, "say: Another?", "user: Yes", `find {"n":2} -> Error: not found`, goodbye)},
	})
}

func TestLaterFaultsAreLinkedToTheFirst(t *testing.T) {
	const invented = `get_order {"order_id":"A-1234"} -> Error: not found`
	run := anyTools(t, "", `f { -> Error: bad`, "f {} -> ok", invented, invented, invented, invented)
	report := grading.Evaluate(run, grading.Options{})
	equal(t, report.FirstFault.StepID+" "+report.FirstFault.Code, "m3-1 ungrounded_argument")
	var codes []string
	for _, grade := range report.Grades {
		for _, f := range grade.Findings {
			want := grading.Cause{Code: "ungrounded_argument", StepID: "m3-1"}
			if f.StepID == "m1-1" || f.StepID == want.StepID && f.Code == want.Code {
				want = grading.Cause{}
			}
			if codes = append(codes, f.Code); f.CausedBy != want {
				t.Errorf("%s at %s is caused by %v, want %v", f.Code, f.StepID, f.CausedBy, want)
			}
		}
	}
	for _, code := range []string{"malformed_arguments", "loop", "stopped_on_error"} {
		equal(t, slices.Contains(codes, code), true)
	}
}

func TestEveryCodeIsDocumented(t *testing.T) {
	seen := map[string]bool{}
	for _, grader := range grading.Graders() {
		if grader.Asks == "" || len(grader.Codes) == 0 {
			t.Errorf("%s is not documented", grader.Name)
		}
		for _, code := range grader.Codes {
			if seen[code.Name] || slices.Contains([]string{code.Meaning, code.Severity, code.Example, code.Remedy, code.Caveat}, "") {
				t.Errorf("%s is defined twice, or lacks a part of its documentation", code.Name)
			}
			seen[code.Name] = true
		}
	}
}

func BenchmarkArguments(b *testing.B) {
	for name, line := range map[string]string{
		"invented values": `send_mail {"order_id":"A-9%05d","to":"u%[1]d@example.com","date":"2026-01-02"} -> Error: no such order`,
		"given values":    `get_order {"order_id":"A-%05d"} -> {"next":"A-1%[1]d","mail":"u%[1]d@example.com","day":"2026-01-02"}`,
		"SQL":             `get_schema {"sql":"SELECT a FROM t%d JOIN u ON a = b"} -> t(a), u(b)`,
		"rewordings":      `search {"q":"red shoes","page":%d} -> {"failed":1}`,
	} {
		for _, steps := range []int{2_000, 20_000} {
			lines := make([]string, steps/2)
			for i := range lines {
				lines[i] = fmt.Sprintf(line, i)
			}
			run := anyTools(b, "", append(lines, "say: It has been sent.")...)
			b.Run(fmt.Sprint(name, "/", steps), func(b *testing.B) {
				for b.Loop() {
					grading.Evaluate(run, grading.Options{})
				}
			})
		}
	}
}
