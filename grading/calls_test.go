package grading_test

import (
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/trajectory"
)

func TestUnknownTool(t *testing.T) {
	mentions(t, expect(t, chat(t, "look_up {} -> ok", answer), "m1-1 error unknown_tool"), "The nearest is lookup.")
	mentions(t, expect(t, chat(t, "send_email {} -> ok", answer), "m1-1 error unknown_tool"), "It has lookup, f, g, shell.")
	expect(t, chat(t, "h {} -> Error: no such tool", "f {} -> ok", answer), "m1-1 warning unknown_tool")
	expect(t, chat(t, "h {} -> Error: no such tool & f {} -> ok", "say: That failed."), "m1-1 error unknown_tool", "m1-1 warning stopped_on_error")

	run := chat(t, "h {} -> ok", answer)
	run.Step("m1-1").SpanID = "0000000000000001"
	expect(t, run, "m1-1 warning unknown_tool")
	run.Step("m1-1").ToolCall.RequestedBy = ""
	expect(t, run)
}

func TestACallIsJudgedByTheToolsOfItsOwnTurn(t *testing.T) {
	run := chat(t, "g {} -> ok", `g {"a":1} -> ok`, answer)
	run.Step("m2").ModelCall.Tools = run.Step("m2").ModelCall.Tools[:2]
	expect(t, run, "m2-1 error unknown_tool")
}

func TestMalformedArguments(t *testing.T) {
	mentions(t, expect(t, chat(t, `f {"a":1}{"a":2} -> ok`, answer), "m1-1 error malformed_arguments"), "more text follows")
	mentions(t, expect(t, chat(t, `f {"a": -> ok`, answer), "m1-1 error malformed_arguments"), "ends too early")
	expect(t, chat(t, `f {'a':1} -> Error: bad JSON`, `f {"a":1} -> ok`, answer), "m1-1 warning malformed_arguments")
	expect(t, chat(t, "f -> ok", answer))
	expect(t, chat(t, "shell ls -l -> ok", answer))
}

func TestInvalidArguments(t *testing.T) {
	mentions(t, expect(t, chat(t, `lookup {"id":"7"} -> ok`, answer), "m1-1 error invalid_arguments /id"), "at /id: got string, want integer")
	expect(t, chat(t, `lookup {"order":7} -> ok`, answer), "m1-1 error invalid_arguments /id", "m1-1 error invalid_arguments /order")
	expect(t, chat(t, `lookup {"id":7,"items":[{},{"a/b":"y"}]} -> ok`, answer), "m1-1 error invalid_arguments /items/1/a~1b")
	expect(t, chat(t, `lookup "{\"id\":7}" -> ok`, answer), "m1-1 error invalid_arguments")
	expect(t, chat(t, `lookup {"id":7.0} -> 90071992547409930001`, `lookup {"id":90071992547409930001} -> ok`, answer))

	expect(t, chat(t, `lookup {} -> Error: no id`, `lookup {"id":7} -> ok`, answer), "m1-1 warning invalid_arguments /id")
	expect(t, chat(t, `lookup {} -> Error: no id`, `f {} -> ok`, answer), "m1-1 error invalid_arguments /id")
}

func TestAnUnusableSchemaNeitherPassesNorFails(t *testing.T) {
	run := withModelCalls(chat(t, "f {} -> ok", `f {"a":1} -> ok`, answer), func(call *trajectory.ModelCall) {
		call.Tools = []trajectory.Tool{{Name: "f", Schema: `{"$ref":"other.json"}`}}
	})
	verdicts(t, expect(t, run, "m1-1 info unusable_schema"), "pass: pass not_enough_data pass")
}

func TestOneValueOverALimitLeavesTheOthersChecked(t *testing.T) {
	deep := strings.Repeat("[", 200) + strings.Repeat("]", 200)
	expect(t, chat(t, `lookup {"id":`+deep+`} -> ok`, `lookup {} -> ok`, answer), "m1-1 info unusable_schema", "m2-1 error invalid_arguments /id")
}

func TestWithoutAListOfToolsTheFrameworksRefusalShowsAnUnknownOne(t *testing.T) {
	for refusal, unknown := range map[string]bool{
		"Error: Model tried to call unavailable tool 'cancel'. Available tools: f.": true,
		"Error: cancel is not a valid tool, try one of [f].":                        true,
		"Unknown tool name: 'cancel'.":                                              true,
		"Error: No such tool available: cancel":                                     true,
		"Tool cancel not found in agent support":                                    true,
		"Error: unknown tool hammer in the warehouse":                               false,
		"Error: cancel is unavailable":                                              false,
	} {
		run := chat(t, "cancel {} -> "+refusal, "f {} -> ok", "say: It stays as it is.")
		for _, step := range run.Steps {
			if step.ModelCall != nil {
				step.ModelCall.Tools = nil
			}
		}
		grade := grading.Evaluate(run, grading.Options{}).Grades[0]
		equal(t, grade.Verdict, grading.VerdictNotEnoughData)
		findings := grade.Findings
		if found := len(findings) == 1 && findings[0].Code == "unknown_tool"; found != unknown {
			t.Errorf("%s: got %v", refusal, findings)
		}
	}
}
