package grading_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/trajectory"
)

type runEdit = func(*trajectory.Run)

func inTurn(edits ...runEdit) runEdit {
	return func(run *trajectory.Run) {
		for _, edit := range edits {
			edit(run)
		}
	}
}

func editStep(id string, edit func(*trajectory.Step)) runEdit {
	return func(run *trajectory.Run) { edit(run.Step(id)) }
}

// stepsAfter inserts steps after the one with the given id.
func stepsAfter(id string, steps ...trajectory.Step) runEdit {
	return func(run *trajectory.Run) {
		at := slices.Index(run.Steps, run.Step(id))
		for i, step := range steps {
			run.Steps = slices.Insert(run.Steps, at+1+i, &step)
		}
	}
}

// statedAs gives every failed step a class, as an agent that states them would.
func statedAs(class trajectory.ErrorClass) runEdit {
	return func(run *trajectory.Run) {
		for _, step := range run.Steps {
			if step.Error != "" {
				step.ErrorClass = class
			}
		}
	}
}

func stillRunning(run *trajectory.Run) {
	run.Finished, run.FinalAnswer, run.Steps = false, "", run.Steps[:len(run.Steps)-1]
}

func critiqueStep(id string, passed bool, feedback string) trajectory.Step {
	return trajectory.Step{ID: id, Kind: trajectory.KindCritique, Name: "critic", Critique: &trajectory.Critique{Passed: &passed, Feedback: feedback}}
}

func gradeBy(t *testing.T, grader string, run *trajectory.Run, policy string) grading.Grade {
	t.Helper()
	parsed, err := grading.ParsePolicy("policy", []byte(policy))
	if err != nil {
		t.Fatal(err)
	}
	grades := grading.Evaluate(run, grading.Options{Policy: parsed}).Grades
	return grades[slices.IndexFunc(grades, func(g grading.Grade) bool { return g.Grader == grader })]
}

// findingSays checks a grade's only finding: its evidence step and path, and a part of its message.
func findingSays(t *testing.T, grade grading.Grade, evidence, message string) {
	t.Helper()
	if len(grade.Findings) != 1 {
		t.Fatalf("want one finding, got %+v", grade)
	}
	f := grade.Findings[0]
	equal(t, strings.TrimSpace(f.EvidenceStepID+" "+f.Path), evidence)
	if !strings.Contains(f.Message, message) {
		t.Errorf("%q lacks %q", f.Message, message)
	}
}
