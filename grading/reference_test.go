package grading_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/trajectory"
)

// calls makes a reference from calls written as "TOOL ARGUMENTS", with " | " before each alternative.
func calls(expected ...string) *grading.Reference {
	reference := &grading.Reference{}
	for _, line := range expected {
		var forms []grading.ExpectedCall
		for form := range strings.SplitSeq(line, " | ") {
			name, arguments, _ := strings.Cut(form, " ")
			forms = append(forms, grading.ExpectedCall{Name: name, Arguments: arguments})
		}
		forms[0].Alternatives = slices.Clone(forms[1:])
		reference.ToolCalls = append(reference.ToolCalls, forms[0])
	}
	return reference
}

func matched(match grading.Match, expected ...string) *grading.Reference {
	reference := calls(expected...)
	reference.Match = match
	return reference
}

var (
	partly         = []grading.ArgumentRule{{Compare: grading.ComparePartial}}
	everyMatch     = []grading.Match{grading.MatchAnyOrder, grading.MatchExact, grading.MatchInOrder, grading.MatchSubset, grading.MatchSuperset}
	referenceCodes = []string{"missing_call", "unexpected_call", "wrong_order", "wrong_arguments", "missing_output"}
)

func referenceFindings(report grading.Report) []grading.Finding {
	var found []grading.Finding
	for _, grade := range report.Grades {
		for _, f := range grade.Findings {
			if slices.Contains(referenceCodes, f.Code) {
				found = append(found, f)
			}
		}
	}
	return found
}

// against checks every finding that a reference adds, each written as "step code path".
func against(t *testing.T, run *trajectory.Run, reference *grading.Reference, want ...string) grading.Report {
	t.Helper()
	report := grading.Evaluate(run, grading.Options{Reference: reference})
	for _, grade := range report.Grades {
		if grade.Verdict == grading.VerdictError {
			t.Errorf("%s: %s", grade.Grader, grade.Reason)
		}
	}
	var got []string
	for _, f := range referenceFindings(report) {
		got = append(got, strings.TrimSpace(fmt.Sprint(f.StepID, " ", f.Code, " ", f.Path)))
		if f.Severity != grading.SeverityError || f.Remedy == "" {
			t.Errorf("a finding is no error, or lacks its remedy: %+v", f)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	return report
}

func referenceSays(t *testing.T, report grading.Report, want string) {
	t.Helper()
	found := referenceFindings(report)
	if !slices.ContainsFunc(found, func(f grading.Finding) bool { return strings.Contains(f.Message, want) }) {
		t.Errorf("no finding says %q: %+v", want, found)
	}
}

func rates(grade grading.Grade) string {
	return fmt.Sprintf("precision %.2f recall %.2f f1 %.2f score %.2f", *grade.Precision, *grade.Recall, *grade.F1, *grade.Score)
}

func TestCallsArePairedOptimally(t *testing.T) {
	for _, match := range everyMatch {
		reference := matched(match, "f {}", `f {"a":1}`)
		reference.ArgumentRules = partly
		verdicts(t, against(t, chat(t, `f {"a":1} -> ok & f {"a":2} -> ok`, answer), reference), "pass: pass pass pass")
	}
	reference := calls("f {}", `f {"a":1}`)
	reference.ArgumentRules = partly
	against(t, chat(t, `f {"a":1} -> ok`, `f {"a":2} -> ok`, answer), reference)
	against(t, chat(t, `f {"a":1} -> ok`, `f {"a":2} -> ok`, answer), calls("f", `f {"a":1}`))
}

func TestARepeatedCallMatchesOnce(t *testing.T) {
	report := against(t, chat(t, "f {} -> 1", "f {} -> 2", "f {} -> 3", answer), calls("f {}"), "m2-1 unexpected_call", "m3-1 unexpected_call")
	equal(t, rates(report.Grades[0]), "precision 0.33 recall 1.00 f1 0.50 score 0.33")
}

func TestThreeOfFourCalls(t *testing.T) {
	reference := calls(`f {"a":1}`, `f {"a":2}`, `f {"a":3}`, `f {"a":4}`)
	const three = `f {"a":4} -> ok & f {"a":2} -> ok & f {"a":1} -> ok`
	report := against(t, chat(t, three, answer), reference, "stop missing_call")
	verdicts(t, report, "fail: fail pass pass")
	mentions(t, report, `f({"a":3})`)
	equal(t, report.FirstFault.Expected, `{"a":3}`)
	equal(t, rates(report.Grades[0]), "precision 1.00 recall 0.75 f1 0.86 score 0.75")

	report = against(t, chat(t, three, `f {"a":5} -> ok`, answer), reference, "m2-1 wrong_arguments /a")
	verdicts(t, report, "fail: pass fail pass")
	mentions(t, report, "f was given 5 at /a; the reference expects 3.")
	equal(t, rates(report.Grades[1]), "precision 0.75 recall 0.75 f1 0.75 score 0.75")
}

func TestEachWayToMatch(t *testing.T) {
	const a, b, other = `f {"a":1} -> ok`, `g {"b":2} -> ok`, "shell {} -> ok"
	check := func(lines []string, faults map[grading.Match]string) {
		t.Helper()
		for _, match := range everyMatch {
			var want []string
			if faults[match] != "" {
				want = strings.Split(faults[match], ", ")
			}
			against(t, chat(t, append(lines, answer)...), matched(match, `f {"a":1}`, `g {"b":2}`), want...)
		}
	}
	check([]string{a, b}, nil)
	check([]string{b + " & " + a}, nil)
	check([]string{b, a}, map[grading.Match]string{"exact": "m1-1 wrong_order", "in_order": "m1-1 wrong_order"})
	check([]string{a, other, b}, map[grading.Match]string{"any_order": "m2-1 unexpected_call", "exact": "m2-1 unexpected_call", "subset": "m2-1 unexpected_call"})
	check([]string{b, a, b}, map[grading.Match]string{"any_order": "m3-1 unexpected_call", "exact": "m1-1 unexpected_call", "subset": "m3-1 unexpected_call"})
	check([]string{b}, map[grading.Match]string{"any_order": "stop missing_call", "superset": "stop missing_call", "exact": "m1-1 missing_call", "in_order": "m1-1 missing_call"})
}

func TestWrongOrderBlamesTheFewestCalls(t *testing.T) {
	reference := matched(grading.MatchExact, `f {"a":1}`, `f {"a":2}`, `f {"a":3}`, "g")
	report := against(t, chat(t, "g {} -> ok", `f {"a":1} -> ok`, `f {"a":2} -> ok`, `f {"a":3} -> ok`, answer), reference, "m1-1 wrong_order")
	referenceSays(t, report, `g({}) came too early: the reference expects it after f({"a":3}).`)
	equal(t, rates(report.Grades[0]), "precision 0.75 recall 0.75 f1 0.75 score 0.75")

	report = against(t, chat(t, `f {"a":2} -> ok`, `f {"a":3} -> ok`, "g {} -> ok", `f {"a":1} -> ok`, answer), reference, "m4-1 wrong_order")
	referenceSays(t, report, `f({"a":1}) came too late: the reference expects it before f({"a":2}).`)
	equal(t, referenceFindings(report)[0].EvidenceStepID, "m1-1")

	// A call cannot fall between two that were made together.
	against(t, chat(t, `f {"a":3} -> ok & f {"a":1} -> ok`, `f {"a":2} -> ok & g {} -> ok`, answer), reference, "m1-1 wrong_order")
}

func TestAlternativeCalls(t *testing.T) {
	reference := calls(`f {"a":1} | f {"b":1,"c":1} | g {"a":1}`)
	for _, line := range []string{`f {"a":1}`, `f {"b":1,"c":1}`, `g {"a":1}`} {
		against(t, chat(t, line+" -> ok", answer), reference)
	}
	against(t, chat(t, `f {"a":1} -> ok`, `g {"a":1} -> ok`, answer), reference, "m2-1 unexpected_call")
	against(t, chat(t, `f {"b":1,"c":2} -> ok`, answer), reference, "m1-1 wrong_arguments /c")
	against(t, chat(t, `g {"a":2} -> ok`, answer), reference, "m1-1 wrong_arguments /a")
	referenceSays(t, against(t, chat(t, answer), reference, "stop missing_call"), `f({"a":1}) or f({"b":1,"c":1}) or g({"a":1})`)
	against(t, chat(t, "f {} -> ok", "g {} -> ok", answer), calls("f {} | g {}", "f"))
}

func TestNearMissesArePairedSoThatTheFewestFieldsDiffer(t *testing.T) {
	report := against(t, chat(t, `f {"a":2,"b":2,"c":9} -> ok`, answer), calls(`f {"a":1,"b":1,"c":1}`, `f {"a":2,"b":2,"c":2}`),
		"stop missing_call", "m1-1 wrong_arguments /c")
	referenceSays(t, report, "expects 2")
}

func TestWhichCallsAreCompared(t *testing.T) {
	for _, match := range everyMatch {
		report := against(t, chat(t, answer), matched(match))
		verdicts(t, report, "pass: pass not_applicable pass")
		equal(t, rates(report.Grades[0]), "precision 1.00 recall 1.00 f1 1.00 score 1.00")
	}
	run := chat(t, "g {} -> ok", `f {"a":1} -> Error: refused`, `f {"a":2} -> ok`, answer)
	against(t, run, calls(`f {"a":2}`, "g"))
	against(t, run, calls(), "m1-1 unexpected_call", "m3-1 unexpected_call")
	against(t, run, &grading.Reference{IgnoreToolCalls: true})
	reference := calls(`f {"a":2}`, "lookup")
	reference.OnlyTools = []string{"f"}
	against(t, run, reference)
}

func TestUnknownArgumentsNeverPassAComparison(t *testing.T) {
	run := chat(t, "g {} -> ok", `f {"a":2} -> ok`, answer)
	run.Step("m2-1").ToolCall.Arguments = nil
	report := against(t, run, calls(`f {"a":2}`, "g"))
	verdicts(t, report, "pass: pass not_enough_data pass")
	equal(t, report.Grades[0].F1, nil)
	against(t, run, matched(grading.MatchExact, `f {"a":2}`, "g"), "m1-1 wrong_order")

	reference := calls(`f {"a":2}`, "g")
	reference.ArgumentRules = []grading.ArgumentRule{{Tool: "f", Compare: grading.CompareIgnore}}
	verdicts(t, against(t, run, reference), "pass: pass pass pass")
}

func TestARunThatIsStillGoingMayYetMakeACall(t *testing.T) {
	run := chat(t, "f {} -> ok", answer)
	run.Finished = false
	equal(t, against(t, run, calls("f", "g")).Grades[0].Verdict, grading.VerdictNotEnoughData)
	against(t, run, calls("g"), "m1-1 unexpected_call")
}

func TestRejectedCallsCountOnlyOnRequest(t *testing.T) {
	run := chat(t, `f {"a":1} -> Error: refused`, `f {"a":2} -> Error: busy`, `f {"a":2} -> ok`, "g {} -> Error: no", answer)
	referenceSays(t, against(t, run, calls(`f {"a":1}`, `f {"a":2}`), "m1-1 missing_call"), `It tried that very call, which was rejected: "Error: refused".`)
	for _, match := range everyMatch {
		reference := matched(match, `f {"a":1}`, `f {"a":2}`)
		reference.AllowRejected = true
		equal(t, *against(t, run, reference).Grades[0].F1, 1)
	}
}

func TestAMissingCallIsShownWhereItWasReplaced(t *testing.T) {
	const expected = `f {"order":"A-17","note":"soon","by":"post"}`
	referenceSays(t, against(t, chat(t, "shell {} -> ok", `g {"id":"A-17"} -> ok`, answer), calls(expected),
		"m1-1 unexpected_call", "m2-1 unexpected_call", "m2-1 missing_call"), "It called g instead.")
	against(t, chat(t, `g {"note":"soon","by":"post"} -> ok`, answer), calls(expected), "m1-1 unexpected_call", "m1-1 missing_call")
	referenceSays(t, against(t, chat(t, `g {"id":"A-17"} -> Error: no`, answer), calls(expected), "m1-1 missing_call"), `It tried g({"id":"A-17"}) instead`)
	against(t, chat(t, `f {"order":"B-20"} -> Error: no`, answer), calls(expected), "m1-1 missing_call")

	// A common word, an allowed call and a first try at another call replace nothing.
	against(t, chat(t, `g {"note":"soon"} -> ok`, answer), calls(expected), "m1-1 unexpected_call", "stop missing_call")
	against(t, chat(t, `g {"id":"A-17"} -> ok`, answer), matched(grading.MatchSuperset, expected), "stop missing_call")
	against(t, chat(t, `f {"order":"B"} -> Error: no`, `f {"order":"B-20"} -> ok`, answer), calls(expected, `f {"order":"B-20"}`), "stop missing_call")

	// One try, however often it is made, stands for the one call that it is most like.
	const try = `f {"order":"A-17","note":"soon"} -> Error: no`
	against(t, chat(t, try, try, answer), calls(`f {"order":"A-17"}`, expected, `g {"order":"A-17"}`), "m1-1 missing_call", "stop missing_call", "stop missing_call")

	against(t, chat(t, answer, "user: Thanks."), calls(expected), "m1 missing_call")
}

func TestOutputs(t *testing.T) {
	says := func(outputs ...string) *grading.Reference {
		return &grading.Reference{IgnoreToolCalls: true, Outputs: outputs}
	}
	run := chat(t, "f {} -> secret", "say: The TOTAL is $1,250", "user: Private?", "say: 0 more.")
	against(t, run, says("total is $1250", "1,2,50"))
	against(t, chat(t, "say: It is Zo\u00eb."), says("Zoe\u0308"))
	for _, unsaid := range []string{"secret", "private", "12500", "7"} {
		against(t, run, says(unsaid), "stop missing_output")
	}
	found := referenceFindings(against(t, run, says("1,520"), "m2 missing_output"))[0]
	equal(t, found.Expected+" "+found.Actual, `"1,520" "1250"`)
	against(t, chat(t, "say: It was 1250 in May 2024.", "user: Well?", answer), says("1250", "1520"), "stop missing_output")
	against(t, chat(t, "say: It is 1250 or 1300.", "user: Well?", answer), says("1520"), "stop missing_output")
}

func TestAFaultyReferenceIsAnError(t *testing.T) {
	report := grading.Evaluate(chat(t, answer), grading.Options{Reference: calls("f", " {}")})
	verdicts(t, report, "error: error error error")
	equal(t, report.Grades[0].Reason, "reference.tool_calls[1] has no name")
}

func TestAMisspeltFilterDoesNotPassEveryRun(t *testing.T) {
	reference := calls("lookup")
	reference.OnlyTools = []string{"lokup"}
	report := grading.Evaluate(chat(t, answer), grading.Options{Reference: reference})
	verdicts(t, report, "error: error error error")
	equal(t, report.Grades[0].Reason, `reference.only_tools names no tool that is expected or that the agent has; did you mean "lookup"?`)
	reference.OnlyTools = []string{"f"}
	against(t, chat(t, answer), reference)
}

func TestAComparisonThatCostsTooMuchIsAnError(t *testing.T) {
	list := `{"a":[` + strings.Repeat("1,", 30_000) + `1]}`
	reference := calls("f " + list)
	run := chat(t, "f "+list+" -> ok", answer)
	against(t, run, reference)
	reference.ArgumentRules = []grading.ArgumentRule{{Unordered: new(true)}}
	report := grading.Evaluate(run, grading.Options{Reference: reference})
	verdicts(t, report, "error: error error pass")
	equal(t, strings.Contains(report.Grades[0].Reason, "100 million steps"), true)
}
