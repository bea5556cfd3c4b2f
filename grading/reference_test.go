package grading_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/backstep-dev/backstep/grading"
)

// calls makes a reference from calls written as "TOOL ARGUMENTS".
func calls(expected ...string) *grading.Reference {
	reference := &grading.Reference{}
	for _, call := range expected {
		name, arguments, _ := strings.Cut(call, " ")
		reference.ToolCalls = append(reference.ToolCalls, grading.ExpectedCall{Name: name, Arguments: arguments})
	}
	return reference
}

var partly = []grading.ArgumentRule{{Compare: grading.ComparePartial}}

func rates(grade grading.Grade) string {
	return fmt.Sprintf("precision %.2f recall %.2f score %.2f", *grade.Precision, *grade.Recall, *grade.Score)
}

func TestCallsArePairedOptimally(t *testing.T) {
	reference := calls("f {}", `f {"a":1}`)
	reference.ArgumentRules = partly
	verdicts(t, expectWith(t, chat(t, `f {"a":1} -> ok`, `f {"a":2} -> ok`, answer), reference), "pass: pass pass pass")

	reference = calls(`f {"a":1}`, `f {"b":{"c":1}}`)
	reference.ArgumentRules = partly
	expectWith(t, chat(t, `f {"a":1,"b":{"c":1,"d":1}} -> ok`, `f {"a":1} -> ok`, answer), reference)
	expectWith(t, chat(t, `f {"a":1} -> ok`, `f {"a":2} -> ok`, answer), calls("f", `f {"a":1}`))
}

func TestARepeatedCallMatchesOnce(t *testing.T) {
	report := expectWith(t, chat(t, "f {} -> 1", "f {} -> 2", "f {} -> 3", answer), calls("f {}"), "m2-1 error unexpected_call", "m3-1 error unexpected_call")
	equal(t, rates(report.Grades[0]), "precision 0.33 recall 1.00 score 0.33")
}

func TestThreeOfFourCalls(t *testing.T) {
	reference := calls(`f {"a":1}`, `f {"a":2}`, `f {"a":3}`, `f {"a":4}`)
	const three = `f {"a":4} -> ok & f {"a":2} -> ok & f {"a":1} -> ok`
	report := expectWith(t, chat(t, three, answer), reference, "stop error missing_call")
	verdicts(t, report, "fail: fail pass pass")
	mentions(t, report, `f({"a":3})`)
	equal(t, rates(report.Grades[0]), "precision 1.00 recall 0.75 score 0.75")

	report = expectWith(t, chat(t, three, `f {"a":5} -> ok`, answer), reference, "m2-1 error wrong_arguments /a")
	verdicts(t, report, "fail: pass fail pass")
	mentions(t, report, "f was given 5 at /a; the reference expects 3.")
	equal(t, rates(report.Grades[1]), "precision 0.75 recall 0.75 score 0.75")
}

func TestArgumentsAreComparedByValue(t *testing.T) {
	check := func(want, got string, paths ...string) {
		t.Helper()
		for i := range paths {
			paths[i] = "m1-1 error wrong_arguments " + paths[i]
		}
		for _, rules := range [][]grading.ArgumentRule{nil, partly} {
			reference := calls(`f {"a":` + want + `}`)
			reference.ArgumentRules = rules
			expectWith(t, chat(t, `f {"a":`+got+`} -> ok`, answer), reference, paths...)
		}
	}
	check(`1`, `1.0`)
	check(`"1.5"`, `"15"`, "/a")
	check(`"1"`, `1`, "/a")
	check(`9007199254740993`, `9007199254740992`, "/a")
	check(`[1,2]`, `[2,1]`, "/a/0", "/a/1")
	check(`[1]`, `[1,1]`, "/a")
	check(`{"b":null}`, `{}`, "/a/b")
	check(`{}`, `[]`, "/a")
	check(`null`, `{}`, "/a")
	expectWith(t, chat(t, `f {"a":1} -> ok`, answer), calls("f {}"), "m1-1 error wrong_arguments /a")
}

func TestANearMissIsShownBesideTheCallItResembles(t *testing.T) {
	report := expectWith(t, chat(t, `f {"a":2,"b":2,"c":9} -> ok`, answer), calls(`f {"a":1,"b":1,"c":1}`, `f {"a":2,"b":2,"c":2}`),
		"stop error missing_call", "m1-1 error wrong_arguments /c")
	mentions(t, report, "expects 2")
}

func TestWhichCallsAreCompared(t *testing.T) {
	verdicts(t, expectWith(t, chat(t, answer), calls()), "pass: pass not_applicable pass")
	run := chat(t, "g {} -> ok", `f {"a":1} -> Error: refused`, `f {"a":2} -> ok`, answer)
	expectWith(t, run, calls(`f {"a":2}`, "g"))
	expectWith(t, run, calls(), "m1-1 error unexpected_call", "m3-1 error unexpected_call")
	expectWith(t, run, &grading.Reference{IgnoreToolCalls: true})
	reference := calls(`f {"a":2}`, "lookup")
	reference.OnlyTools = []string{"f"}
	expectWith(t, run, reference)

	run.Step("m3-1").ToolCall.Arguments = nil
	verdicts(t, expectWith(t, run, reference), "pass: pass not_enough_data pass")
}

func TestOutputs(t *testing.T) {
	run := chat(t, "f {} -> secret", "say: The TOTAL is $1,250", "user: Private?", "say: 0 more.")
	expectWith(t, run, &grading.Reference{IgnoreToolCalls: true, Outputs: []string{"total is $1250", "1,2,50"}})
	for _, unsaid := range []string{"secret", "private", "12500"} {
		expectWith(t, run, &grading.Reference{IgnoreToolCalls: true, Outputs: []string{unsaid}}, "stop error missing_output")
	}
}

func TestAFaultyReferenceIsAnError(t *testing.T) {
	for want, reference := range map[string]*grading.Reference{
		"tool_calls[1] has no name":           calls("f", " {}"),
		"tool_calls[0].arguments is not JSON": calls("f {"),
		"at most 1,000":                       calls(slices.Repeat([]string{"f"}, 1001)...),
	} {
		report := grading.Evaluate(chat(t, answer), grading.Options{Reference: reference})
		verdicts(t, report, "error: error error error")
		if !strings.Contains(report.Grades[0].Reason, want) {
			t.Errorf("the reason is %q, want %q", report.Grades[0].Reason, want)
		}
	}
}

var (
	someArguments = []string{"{}", `{"a":1}`, `{"a":2}`, `{"b":1}`, `{"a":1,"b":1}`}
	expectedCall  = rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"f ", "g "}).Draw(t, "tool") + rapid.SampledFrom(append([]string{""}, someArguments...)).Draw(t, "arguments")
	})
	madeCall = rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"f ", "g ", "h ", "lookup "}).Draw(t, "tool") + rapid.SampledFrom(append(someArguments[:5:5], "{")).Draw(t, "arguments") +
			rapid.SampledFrom([]string{" -> ok", " -> other", " -> Error: no", ""}).Draw(t, "result")
	})
)

func check(t *testing.T, property func(*rapid.T)) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1500", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			equal(t, f.Value.Set(value), nil)
		}
	}
	rapid.Check(t, property)
}

// outcome describes a report in terms that do not depend on the ids of parallel calls.
func outcome(report grading.Report) string {
	lines := []string{string(report.Verdict)}
	for _, grade := range report.Grades {
		lines = append(lines, fmt.Sprint(grade.Grader, " ", grade.Verdict))
		for i, number := range []*float64{grade.Score, grade.Precision, grade.Recall} {
			if number != nil {
				lines = append(lines, fmt.Sprint(grade.Grader, " ", i, " ", *number))
			}
		}
		for _, f := range grade.Findings {
			lines = append(lines, fmt.Sprint(*f.MessageIndex, " ", f.Code, " ", f.Severity, " ", f.Path))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func TestOrderOfAReferenceAndOfParallelCallsChangesNothing(t *testing.T) {
	check(t, func(t *rapid.T) {
		// A small stock of calls makes repetition, and so loops, likely.
		stock := rapid.SampledFrom(rapid.SliceOfN(madeCall, 1, 5).Draw(t, "stock"))
		var lines, shuffled []string
		for _, turn := range rapid.SliceOfN(rapid.SliceOfN(stock, 1, 3), 0, 6).Draw(t, "turns") {
			lines, shuffled = append(lines, strings.Join(turn, " & ")), append(shuffled, strings.Join(rapid.Permutation(turn).Draw(t, "order"), " & "))
		}
		expected := rapid.SliceOfN(expectedCall, 0, 5).Draw(t, "reference")
		first, second := calls(expected...), calls(rapid.Permutation(expected).Draw(t, "order")...)
		first.ArgumentRules = partly[:rapid.IntRange(0, 1).Draw(t, "rules")]
		second.ArgumentRules = first.ArgumentRules
		a := outcome(grading.Evaluate(chat(t, append(lines, answer)...), grading.Options{Reference: first}))
		b := outcome(grading.Evaluate(chat(t, append(shuffled, answer)...), grading.Options{Reference: second}))
		if a != b {
			t.Fatalf("%s\n\nbecame\n\n%s", a, b)
		}
	})
}

func TestPairingIsAsGoodAsTryingEveryWay(t *testing.T) {
	// Arguments are sets of four flags, so a call fits when it has every flag that is expected.
	write := func(flags int) string {
		var fields []string
		for bit := range 4 {
			if flags>>bit&1 == 1 {
				fields = append(fields, fmt.Sprintf(`"k%d":true`, bit))
			}
		}
		return "f {" + strings.Join(fields, ",") + "}"
	}
	var most func(wanted, made []int) int
	most = func(wanted, made []int) int {
		if len(wanted) == 0 {
			return 0
		}
		best := most(wanted[1:], made)
		for i, flags := range made {
			if flags&wanted[0] == wanted[0] {
				best = max(best, 1+most(wanted[1:], slices.Concat(made[:i], made[i+1:])))
			}
		}
		return best
	}
	check(t, func(t *rapid.T) {
		sets := rapid.SliceOfN(rapid.IntRange(0, 15), 1, 5)
		wanted, made := sets.Draw(t, "wanted"), sets.Draw(t, "made")
		var expected, lines []string
		for _, flags := range wanted {
			expected = append(expected, write(flags))
		}
		for _, flags := range made {
			lines = append(lines, write(flags)+" -> ok")
		}
		reference := calls(expected...)
		reference.ArgumentRules = partly
		recall := *grading.Evaluate(chat(t, lines...), grading.Options{Reference: reference}).Grades[0].Recall
		if want := float64(most(wanted, made)) / float64(len(wanted)); recall != want {
			t.Fatalf("recall is %v, want %v", recall, want)
		}
	})
}
