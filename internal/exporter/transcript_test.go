package exporter_test

import (
	"reflect"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/exporter"
	"github.com/backstep-dev/backstep/internal/labelled"
	"github.com/backstep-dev/backstep/trajectory"
)

func exported(t *testing.T, run *trajectory.Run) gjson.Result {
	t.Helper()
	line, err := exporter.Transcript(run)
	if err != nil {
		t.Fatal(err)
	}
	return gjson.Parse(line)
}

func read(t *testing.T, messages, tools string) *trajectory.Run {
	t.Helper()
	run, err := dialect.Transcript(messages, tools)
	if err != nil {
		t.Fatal(err)
	}
	return run
}

func expectMessages(t *testing.T, run *trajectory.Run, want string) {
	t.Helper()
	if got := exported(t, run).Get("messages").Raw; canon.Text(got) != canon.Text(want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestATranscriptIsWrittenAsItWasRead(t *testing.T) {
	const messages = `[{"role":"system","content":"Be brief."},{"role":"user","content":"Look."},{"role":"assistant","content":"At what?"},
		{"role":"user","name":"ann","content":[{"type":"text","text":"This"},{"type":"image_url","image_url":{"url":"data:image/png;base64,AA=="}},{"type":"odd"}]},
		{"role":"assistant","reasoning_content":"Hm.","content":null,"tool_calls":[{"id":"a","type":"function","function":{"name":"f","arguments":"{bad"}}]},
		{"role":"tool","name":"f","tool_call_id":"a","content":"no","is_error":true},{"role":"user","content":"Stop."}]`
	expectMessages(t, read(t, messages, ""), messages)
}

func TestAHandoffToAnotherPromptRepeatsNothing(t *testing.T) {
	run := read(t, `[{"role":"system","content":"Triage."},{"role":"user","content":"Hi"},{"role":"assistant","content":"One"},
		{"role":"user","content":"More"},{"role":"assistant","content":"Two"}]`, "")
	last := run.LastTurn().ModelCall
	last.Input = append([]*trajectory.Message{trajectory.TextMessage(trajectory.RoleSystem, "Refund.")}, last.Input[1:]...)
	expectMessages(t, run, `[{"role":"system","content":"Triage."},{"role":"user","content":"Hi"},{"role":"assistant","content":"One"},
		{"role":"user","content":"More"},{"role":"assistant","content":"Two"}]`)
}

func TestARunWithoutModelCallsIsWrittenFromItsSteps(t *testing.T) {
	expectMessages(t, &trajectory.Run{FinalAnswer: "3", Steps: []*trajectory.Step{
		{Kind: trajectory.KindInput, Input: "Count"},
		{ID: "s", Kind: trajectory.KindToolCall, ToolCall: &trajectory.ToolCall{Name: "sql", Result: new("3")}},
		{ParentID: "s", Kind: trajectory.KindToolCall, ToolCall: &trajectory.ToolCall{Name: "inner"}},
	}}, `[{"role":"user","content":"Count"},{"role":"assistant","content":null,"tool_calls":[{"id":"s","type":"function","function":{"name":"sql"}}]},
		{"role":"tool","name":"sql","tool_call_id":"s","content":"3"},{"role":"assistant","content":"3"}]`)
}

func TestLabelledTranscriptsReadBackWithTheSameCalls(t *testing.T) {
	for _, record := range labelled.Load(t) {
		run := read(t, string(record.Messages), string(record.Tools))
		line := exported(t, run)
		again := read(t, line.Get("messages").Raw, line.Get("tools").Raw)
		if len(again.Steps) != len(run.Steps) || !reflect.DeepEqual(again.LastTurn().ModelCall.Input, run.LastTurn().ModelCall.Input) {
			t.Fatalf("%s has another prompt, or %d steps instead of %d", record.ID, len(again.Steps), len(run.Steps))
		}
		for i, step := range run.Steps {
			if !reflect.DeepEqual(again.Steps[i].ToolCall, step.ToolCall) || again.Steps[i].Input != step.Input || again.Steps[i].Output != step.Output {
				t.Fatalf("%s: step %d differs", record.ID, i)
			}
		}
	}
}
