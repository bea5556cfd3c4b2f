package grading_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

const tools = `[
	{"type":"function","function":{"name":"lookup","parameters":{"type":"object","additionalProperties":false,"required":["id"],
		"properties":{"id":{"type":"integer"},"items":{"type":"array","items":{"properties":{"a/b":{"enum":["x"]}}}}}}}},
	{"type":"function","function":{"name":"f","parameters":{"type":"object"}}},
	{"type":"function","function":{"name":"g","parameters":{"type":"object"}}},
	{"type":"function","function":{"name":"shell"}}]`

// chat makes a run from lines, after an opening user message. The steps of line N are "mN" and,
// for its Kth call, "mN-K".
//
//	user: TEXT
//	say: TEXT
//	TOOL ARGUMENTS -> RESULT & TOOL ARGUMENTS     calls made together; the second has no result
func chat(t interface{ Fatal(...any) }, lines ...string) *trajectory.Run {
	messages, lineOf := []string{`{"role":"user","content":"Hello."}`}, map[int]int{}
	for n, line := range lines {
		lineOf[len(messages)] = n + 1
		if text, found := strings.CutPrefix(line, "user: "); found {
			messages = append(messages, fmt.Sprintf(`{"role":"user","content":%q}`, text))
			continue
		}
		if text, found := strings.CutPrefix(line, "say: "); found {
			messages = append(messages, fmt.Sprintf(`{"role":"assistant","content":%q}`, text))
			continue
		}
		var calls, results []string
		for i, call := range strings.Split(line, " & ") {
			call, result, answered := strings.Cut(call, " -> ")
			name, arguments, _ := strings.Cut(call, " ")
			calls = append(calls, fmt.Sprintf(`{"id":"c%d-%d","type":"function","function":{"name":%q,"arguments":%q}}`, n, i, name, arguments))
			if answered {
				results = append(results, fmt.Sprintf(`{"role":"tool","tool_call_id":"c%d-%d","content":%q}`, n, i, result))
			}
		}
		messages = append(append(messages, `{"role":"assistant","tool_calls":[`+strings.Join(calls, ",")+`]}`), results...)
	}
	run, err := dialect.Transcript("["+strings.Join(messages, ",")+"]", tools)
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range run.Steps[:len(run.Steps)-1] {
		id := fmt.Sprint("m", lineOf[*step.MessageIndex])
		if step.ToolCall != nil {
			step.ToolCall.RequestedBy = id
			id += strings.TrimLeft(step.ID, "m0123456789")
		}
		step.ID = id
	}
	return run
}

// expect checks every finding of a run, each written as "step severity code path".
func expect(t *testing.T, run *trajectory.Run, want ...string) grading.Report {
	t.Helper()
	return expectWith(t, run, nil, want...)
}

func expectWith(t *testing.T, run *trajectory.Run, reference *grading.Reference, want ...string) grading.Report {
	t.Helper()
	report := grading.Evaluate(run, grading.Options{Reference: reference})
	var got []string
	for _, grade := range report.Grades {
		if grade.Verdict == grading.VerdictError {
			t.Errorf("%s: %s", grade.Grader, grade.Reason)
		}
		for _, f := range grade.Findings {
			got = append(got, strings.TrimSpace(fmt.Sprint(f.StepID, " ", f.Severity, " ", f.Code, " ", f.Path)))
			if f.Message == "" || f.Remedy == "" {
				t.Errorf("a finding lacks its message or remedy: %+v", f)
			}
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	return report
}

// verdicts checks the run's verdict, then those of tool_choice, argument_validity and stop_correctness.
func verdicts(t *testing.T, report grading.Report, want string) {
	t.Helper()
	got := string(report.Verdict) + ":"
	for _, grade := range report.Grades[:3] {
		got += " " + string(grade.Verdict)
		if judged := grade.Verdict == grading.VerdictPass || grade.Verdict == grading.VerdictFail; judged != (grade.Score != nil) || judged != (grade.Reason == "") {
			t.Errorf("a grade has a score or a reason, and never both: %+v", grade)
		}
	}
	equal(t, got, want)
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func mentions(t *testing.T, report grading.Report, want string) {
	t.Helper()
	if report.FirstFault == nil || !strings.Contains(report.FirstFault.Message, want) {
		t.Errorf("the first fault is %+v, want one that says %q", report.FirstFault, want)
	}
}

// withModelCalls changes every model call of a run.
func withModelCalls(run *trajectory.Run, change func(*trajectory.ModelCall)) *trajectory.Run {
	for _, step := range run.Steps {
		if step.ModelCall != nil {
			change(step.ModelCall)
		}
	}
	return run
}

func stopped(run *trajectory.Run, reason trajectory.StopReason) *trajectory.Run {
	*run.Stop() = trajectory.Stop{Reason: reason}
	return run
}

const answer = "say: The order is on its way."
