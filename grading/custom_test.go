package grading_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/trajectory"
)

func customPolicy(t testing.TB, text string) *grading.Policy {
	t.Helper()
	policy, err := grading.ParsePolicy("policy.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func customRule(scope, when, message string) string {
	return fmt.Sprintf("rules:\n- {code: own, scope: %s, when: %q, message: %q}\n", scope, when, message)
}

// customGrade checks the last grade, written as its verdict and each finding's step and code.
func customGrade(t *testing.T, run *trajectory.Run, policy, want string) grading.Grade {
	t.Helper()
	report := grading.Evaluate(run, grading.Options{Policy: customPolicy(t, policy)})
	grade := report.Grades[len(report.Grades)-1]
	got := string(grade.Verdict)
	for _, f := range grade.Findings {
		got += " " + f.StepID + ":" + f.Code
	}
	if grade.Grader != "custom_rules" || got != want {
		t.Errorf("%s\n got %s %s (%s)\nwant %s", policy, grade.Grader, got, grade.Reason, want)
	}
	if (grade.Verdict == grading.VerdictFail || grade.Verdict == grading.VerdictError) && report.Verdict == grading.VerdictPass {
		t.Errorf("the run passes beside a grade of %s", grade.Verdict)
	}
	return grade
}

func TestCustomRulesSeeCallsStepsAndTheRun(t *testing.T) {
	run := chat(t, `lookup {"id":7} -> {"total":40.5}`, `f {"id":7.0,"amount":30} -> ok`, `f {"id":8,"amount":99.5} -> Error: no`, `say: {"done":true}`)
	last := run.Steps[len(run.Steps)-1].ID
	check := func(scope, when, want string) {
		t.Helper()
		customGrade(t, run, customRule(scope, when, "No."), want)
	}
	check("tool_call", `call.name == "f" && call.args.amount > 50`, "fail m3-1:own")
	check("tool_call", `has(call.args.amount) && call.args.amount > 100`, "pass")
	check("tool_call", `call.outcome == "error" && call.result.startsWith("Error") && step.error != ""`, "fail m3-1:own")
	check("tool_call", `call.name == "f" && size(earlier.lookup.having("id", call.args.id)) == 0`, "fail m3-1:own")
	check("tool_call", `call.name == "f" && call.args.amount > earlier.lookup[0].result.total`, "fail m3-1:own")
	check("tool_call", `size(earlier.never_called) > 0 || "never_called" in earlier`, "pass")
	check("tool_call", `size(earlier["*"]) == 2 && earlier["*"][0].name == "f" && earlier.all(name, name in ["f", "lookup"])`, "fail m3-1:own")
	check("model_call", `model.text.contains("done") && size(earlier) == 2`, "fail m4:own")
	check("step", `step.kind == "tool_call" && step.output.matches("(?i)^OK$")`, "fail m2-1:own")
	check("run", `run.calls.filter(c, c.name == "f").map(c, c.args.amount).sum() == 129.5`, "fail "+last+":own")
	check("run", `!run.answer_json.done || run.tool_calls != 3 || run.steps[0].kind != "input" || run.calls[0].step.name != "lookup"`, "pass")
	customGrade(t, run, "rules: [{code: own, scope: tool_call, tools: g, when: 'true', message: No.}]", "not_applicable")
}

func TestCustomRulesRoundNoInteger(t *testing.T) {
	run := chat(t, `f {"n":9007199254740993} -> ok`, `f {"n":9007199254740992} -> ok`, `f {"n":18446744073709551615} -> ok`, `f {"n":123456789012345678901234567890} -> ok`, answer)
	for when, want := range map[string]string{
		`call.args.n == 9007199254740993`:                 "fail m1-1:own",
		`call.args.n == 18446744073709551615u`:            "fail m3-1:own",
		`call.args.n == "123456789012345678901234567890"`: "fail m4-1:own",
		`size(earlier.f.having("n", call.args.n)) > 0`:    "pass",
	} {
		customGrade(t, run, customRule("tool_call", when, "No."), want)
	}
}

func TestACustomMessageQuotesItsEvidence(t *testing.T) {
	run := chat(t, `f {"b":[9007199254740993,0.5,null],"a":"{{run.id}}\nx"} -> ok`, answer)
	grade := customGrade(t, run, customRule("tool_call", "true", "{{call.name}} got {{ call.args }}, {{call.args.a}} and {{call.args.c}}."), "fail m1-1:own")
	equal(t, grade.Findings[0].Message, `f got {"a": "{{run.id}} x", "b": [9007199254740993, 0.5, null]}, {{run.id}} x and (unknown).`)
}

func TestCallsMadeTogetherAreNotEarlierThanEachOther(t *testing.T) {
	for _, together := range []string{`lookup {"id":1} -> ok & f {} -> ok`, `f {} -> ok & lookup {"id":1} -> ok`} {
		run := chat(t, together, "g {} -> ok", answer)
		customGrade(t, run, customRule("tool_call", `call.name != "g" && size(earlier["*"]) > 0`, "No."), "pass")
		customGrade(t, run, customRule("tool_call", `call.name == "g" && earlier["*"][0].name == "lookup"`, "No."), "fail m2-1:own")
	}
}

func TestABrokenRuleNeverPasses(t *testing.T) {
	run := chat(t, `f {"amount":1} -> ok`, "f {} -> ok", "f {} -> ok", answer)
	grade := customGrade(t, run, customRule("tool_call", "call.args.amount > 50", "No."), "error m2-1:broken_rule")
	equal(t, grade.Reason, "The rule own broke: no such key: amount.")
	customGrade(t, run, customRule("tool_call", "call.args.amount > 0", "No."), "fail m1-1:own m2-1:broken_rule")
	customGrade(t, run, customRule("tool_call", "call.args.amount", "No."), "error m1-1:broken_rule")
	customGrade(t, run, customRule("tool_call", "call.args.amount > 50", "No.")+"severities: {broken_rule: off}", "error")

	if grade := customGrade(t, run, customRule("tool_call", "call.result > 1", "No."), "error m1-1:broken_rule"); !strings.Contains(grade.Reason, "wrong type") {
		t.Errorf("the reason is %q", grade.Reason)
	}

	const ten = "[0,1,2,3,4,5,6,7,8,9]"
	for _, when := range []string{
		strings.Repeat(ten+".all(x, ", 9) + "true" + strings.Repeat(")", 9),
		`[call.result]` + strings.Repeat(".map(s, s+s+s+s)", 25) + ` == []`,
		`[[1]]` + strings.Repeat(".map(a, [a,a,a,a])", 25) + `.all(a, a == a)`,
		`[[1]]` + strings.Repeat(".map(a, a+a+a+a)", 25) + `.all(a, 2 in a)`,
	} {
		if grade := customGrade(t, run, customRule("tool_call", when, "No."), "error m1-1:broken_rule"); !strings.Contains(grade.Reason, "cost limit") {
			t.Errorf("%.60s: %s", when, grade.Reason)
		}
	}
}

func TestTheRulesOfOneRunShareALimit(t *testing.T) {
	run := chat(t, slices.Repeat([]string{"f {} -> " + strings.Repeat("x", 100_000)}, 40)...)
	rule := customRule("tool_call", `call.result_text.matches("^`+strings.Repeat("y", 1000)+`")`, "No.")
	report := grading.Evaluate(run, grading.Options{Policy: customPolicy(t, rule)})
	if grade := report.Grades[len(report.Grades)-1]; grade.Verdict != grading.VerdictError || !strings.Contains(grade.Reason, "that this run allows") {
		t.Errorf("the grade is %s: %s", grade.Verdict, grade.Reason)
	}
}

func TestCustomRulesDoNotPassWhatIsUnknown(t *testing.T) {
	run := chat(t, "f {} -> ok", "f {", answer)
	grade := customGrade(t, run, customRule("run", "run.cost_usd > 1.0", "No."), "not_enough_data")
	equal(t, grade.Reason, "The rule own cannot be checked: the trace does not hold run.cost_usd.")
	customGrade(t, run, customRule("run", "has(run.cost_usd) && run.cost_usd > 1", "No."), "pass")
	customGrade(t, run, customRule("tool_call", "has(call.args.force)", "No."), "not_enough_data")

	run.Finished = false
	customGrade(t, run, customRule("run", "true", "No."), "not_enough_data")
	run.Finished, run.Fragment = true, true
	customGrade(t, run, customRule("run", "true", "No."), "not_applicable")

	blank := withModelCalls(chat(t, answer), func(call *trajectory.ModelCall) { *call = trajectory.ModelCall{} })
	blank.FinalAnswer = ""
	customGrade(t, blank, customRule("run", `run.answer.contains("sorry")`, "No."), "not_enough_data")
	report := grading.Evaluate(stopped(blank, trajectory.StopCompleted), grading.Options{Policy: customPolicy(t, customRule("step", "false", "No."))})
	equal(t, report.Verdict, grading.VerdictNotEnoughData)
}

func TestCustomRulesBelongToTheirAgents(t *testing.T) {
	const policy = `
agents:
  billing:
    rules: [{code: own, severity: warning, scope: tool_call, when: "true", message: No., remedy: Ask first.}]
  quiet:
    rules: [{code: own, scope: tool_call, when: "true", message: No.}]
    severities: {own: off}`
	run := chat(t, "f {} -> ok", "g {} -> ok", answer)
	for _, agent := range []string{"support", "quiet"} {
		run.Agent = agent
		for _, grade := range grading.Evaluate(run, grading.Options{Policy: customPolicy(t, policy)}).Grades {
			if grade.Grader == "custom_rules" || len(grade.PolicyVersion) != 12 {
				t.Errorf("%s has the grade %+v", agent, grade)
			}
		}
	}
	run.Step("m2-1").AgentPath = []string{"quiet", "billing"}
	equal(t, customGrade(t, run, policy, "pass m2-1:own").Findings[0].Remedy, "Ask first.")
}

func TestTraitsAloneOfferNoTools(t *testing.T) {
	run := withModelCalls(chat(t, "h {} -> Error: timeout", "say: It failed."), func(call *trajectory.ModelCall) { call.Tools = nil })
	unknown := func(policy string) bool {
		return slices.ContainsFunc(grading.Evaluate(run, grading.Options{Policy: customPolicy(t, policy)}).Grades[0].Findings,
			func(f grading.Finding) bool { return f.Code == "unknown_tool" })
	}
	equal(t, unknown("tools: [{name: f, needs_approval: true}, {name: g}]"), false)
	equal(t, unknown("tools: [{name: f, parameters: {}}, {name: h, polls: true}]"), false)
	equal(t, unknown("tools: [{name: f, parameters: {}}]"), true)
}

func BenchmarkCustomRules(b *testing.B) {
	policy := customPolicy(b, `
rules:
  - {code: a, scope: tool_call, tools: f, when: call.args.amount > 500, message: No.}
  - {code: b, scope: tool_call, tools: f, when: 'size(earlier.lookup.having("id", call.args.id)) == 0', message: No.}
  - {code: c, scope: tool_call, tools: f, when: '!earlier.lookup.exists(c, c.args.id == call.args.id)', message: No.}
  - {code: d, scope: step, when: 'has(step.output) && step.output.matches("[0-9]{16}")', message: No.}
  - {code: e, scope: run, when: 'run.calls.filter(c, c.name == "f").map(c, c.args.amount).sum() > 1e6', message: No.}`)
	for _, steps := range []int{2_000, 20_000} {
		var lines []string
		for i := range steps / 4 {
			lines = append(lines, fmt.Sprintf(`lookup {"id":%d} -> {"id":%d}`, i, i+1), fmt.Sprintf(`f {"id":%d,"amount":5} -> ok`, i))
		}
		run := chat(b, append(lines, answer)...)
		for _, policy := range []*grading.Policy{nil, policy} {
			b.Run(fmt.Sprintf("%d/rules=%t", steps, policy != nil), func(b *testing.B) {
				for b.Loop() {
					grades := grading.Evaluate(run, grading.Options{Policy: policy}).Grades
					if last := grades[len(grades)-1]; policy != nil && last.Verdict != grading.VerdictPass {
						b.Fatal(last.Reason)
					}
				}
			})
		}
	}
}
