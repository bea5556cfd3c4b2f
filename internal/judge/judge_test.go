package judge

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/trajectory"
)

// bench is a model that scores 1 where it reads "needle", and a ledger that forgets.
type bench struct {
	mu      sync.Mutex
	prompts []string
}

func (b *bench) Complete(_ context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	prompt := call.Input[1].Text()
	b.prompts = append(b.prompts, prompt)
	step, score := 0, 5
	for line := range strings.Lines(prompt) {
		if _, _ = fmt.Sscanf(line, `{"step":%d`, &step); strings.Contains(line, "needle") {
			score = 1
			break
		}
	}
	call.Output = trajectory.TextMessage(trajectory.RoleAssistant, fmt.Sprintf("```json\n"+`{"marker":%q,"reason":"So.","steps":[%d],"score":%d}`+"\n```", strings.Fields(prompt)[1], step, score))
	return &call, nil
}

func (*bench) PutJudgeCall(context.Context, Call) error                    { return nil }
func (*bench) JudgeAnswer(context.Context, string, string) (string, error) { return "", nil }
func (*bench) JudgeSpend(context.Context, time.Time) (Spend, error)        { return Spend{}, nil }

func runOf(results ...string) *trajectory.Run {
	run := &trajectory.Run{Input: "Find it.", FinalAnswer: "Found.", Finished: true}
	for i, result := range results {
		call := &trajectory.ToolCall{Name: "look", Arguments: new(fmt.Sprintf(`{"n":%d}`, i)), Result: &result, Outcome: trajectory.OutcomeOK}
		run.Steps = append(run.Steps, &trajectory.Step{ID: fmt.Sprint("s", i+1), Kind: trajectory.KindToolCall, ToolCall: call})
	}
	return run
}

func read(t *testing.T, rubric string, run *trajectory.Run, rules grading.Report) (grading.Grade, []string) {
	t.Helper()
	b := &bench{}
	j, err := New(Config{Models: []string{"m"}, Rubrics: &[]string{rubric}, MaxPromptTokens: leastPromptTokens}, b, func(*trajectory.Run) {})
	if err != nil {
		t.Fatal(err)
	}
	judgement, err := j.Read(t.Context(), b, Subject{Run: run, Report: rules})
	if err != nil {
		t.Fatal(err)
	}
	grades := Evaluate(run, grading.Options{}, judgement.String()).Grades
	if run.SpanCount++; len(Evaluate(run, grading.Options{}, judgement.String()).Grades) != len(grades)-1 {
		t.Error("the judgement holds for a run that has grown")
	}
	return grades[len(grades)-1], b.prompts
}

func TestALongRunIsShortenedAndThenReadInParts(t *testing.T) {
	if _, prompts := read(t, "goal_drift", runOf(strings.Repeat("é", 50_000)), grading.Report{}); len(prompts) != 1 || !strings.Contains(prompts[0], "bytes left out") {
		t.Errorf("one long result gives %d prompts", len(prompts))
	}
	results := strings.Split(strings.Repeat(strings.Repeat("hay ", 100)+"|", 2000), "|")
	results[70] = "needle"
	grade, prompts := read(t, "goal_drift", runOf(results[:100]...), grading.Report{})
	if len(prompts) < 4 || strings.Count(strings.Join(prompts, ""), `{"step":`) != 100 || grade.Findings[0].StepID != "s71" || *grade.Score != 0 {
		t.Errorf("%d prompts give %+v", len(prompts), grade)
	}
	for _, prompt := range prompts {
		if len(prompt) > leastPromptTokens*bytesPerToken || !strings.Contains(prompt, "Find it.") {
			t.Errorf("a prompt has %d bytes, or no task", len(prompt))
		}
	}
	if grade, prompts := read(t, "goal_drift", runOf(results...), grading.Report{}); prompts != nil || grade.Verdict != grading.VerdictError {
		t.Errorf("a run that is too long gives %+v", grade)
	}
}

func TestNothingIsAskedThatARuleHasDecidedOrTheTraceLacks(t *testing.T) {
	failed := grading.Report{Grades: []grading.Grade{{Grader: "tool_choice", Verdict: grading.VerdictFail}}}
	if grade, prompts := read(t, "wrong_tool", runOf("x"), failed); prompts != nil || grade.Verdict != grading.VerdictNotApplicable {
		t.Errorf("got %+v", grade)
	}
	if grade, prompts := read(t, "goal_drift", &trajectory.Run{}, grading.Report{}); prompts != nil || grade.Verdict != grading.VerdictNotEnoughData {
		t.Errorf("got %+v", grade)
	}
}

func TestAnAnswerMustBeWhole(t *testing.T) {
	q := question{marker: "m", part: part{first: 2, last: 3}}
	for reply, want := range map[string]string{
		`"score":6,"reason":"r","steps":[2]`: "whole score", `"score":2.5,"reason":"r","steps":[2]`: "whole score", `"reason":"r","steps":[2]`: "whole score",
		`"score":"5","reason":"r","steps":[2]`: "not the JSON", `"score":5,"steps":[2]`: "no reason", `"score":5,"reason":"r"`: "cites no step", `"score":5,"reason":"r","steps":[3,1]`: "cites step 1",
	} {
		if _, err := q.read(`{"marker":"m",` + reply + "}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", reply, err)
		}
	}
}

func TestAFaultyConfigIsRefused(t *testing.T) {
	models := []string{"m"}
	for want, config := range map[string]Config{
		"models must": {}, "sample_share must": {Models: models, SampleShare: new(10.0)}, "built-in ones": {Models: models, Rubrics: &[]string{"drift"}},
		"code of a rule": {Models: models, CustomRubrics: []Rubric{{Name: "loop", Question: "?"}}}, "question is missing": {Models: models, CustomRubrics: []Rubric{{Name: "kind"}}},
	} {
		if _, err := New(config, nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %s, got %v", want, err)
		}
	}
}
