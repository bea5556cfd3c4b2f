package importer

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/dialect"
)

func TestATranscriptKeepsWhatItsRecordSays(t *testing.T) {
	r := readClean(t, openAIRecord, 1)
	run := r.run()
	expectSteps(t, run, "input Où est 7?", "model_call 2 1", `tool_call find {"id": 7} ok shipped`, "model_call 4 1 Shipped.", "stop completed Shipped.")
	expect(t, "the run", fmt.Sprint(run.Agent, " ", run.TaskID, " ", run.Trial, " ", run.Steps[1].ModelCall.Model), "shop 7 2 gpt-4o")
	expect(t, "the id", r.attribute(0, "backstep.import.id"), "a")
	expect(t, "the label", r.attribute(0, "backstep.import.label"), `{"ok":true}`)
	expect(t, "a reply's own field", r.attribute(2, "backstep.import.latency"), "1.5")
	expect(t, "a result's own field", r.attribute(0, "backstep.import.messages.3"), `{"cached":true}`)
	expect(t, "times are unknown", run.Start.IsZero() && run.End.IsZero() && run.Steps[3].Start.IsZero(), true)
}

func TestAnthropicTranscriptsHaveTheirSystemPromptAndBlocks(t *testing.T) {
	for _, system := range []string{`"Be brief."`, `[{"type":"text","text":"Be brief.","cache_control":{"type":"ephemeral"}}]`} {
		run := readClean(t, `{"system":`+system+`,"tools":[{"name":"find","input_schema":{"type":"object"}}],"messages":[
			{"role":"user","content":"Go"},
			{"role":"assistant","content":[{"type":"text","text":"Looking."},
				{"type":"tool_use","id":"a","name":"find","input":{"id":9007199254740993}},{"type":"tool_use","id":"b","name":"find","input":{}}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"b","is_error":true,"content":"no id"},
				{"type":"tool_result","tool_use_id":"a","content":[{"type":"text","text":"here"}]}]},
			{"role":"assistant","content":"Found."}]}`, 1).run()
		expectSteps(t, run, "input Go", "model_call 2 1 Looking.", `tool_call find {"id":9007199254740993} ok here`,
			"tool_call find {} error no id", "model_call 4 1 Found.", "stop completed Found.")
		expect(t, "the system prompt", run.Steps[1].ModelCall.Input[0].Text(), "Be brief.")
		expect(t, "the schema", run.Steps[1].ModelCall.Tools[0].Schema, `{"type":"object"}`)
	}
}

func TestMessagesAreOneRunHoweverTheyAreHeld(t *testing.T) {
	messages := gjson.Get(openAIRecord, "messages")
	var lines []string
	for _, m := range messages.Array() {
		lines = append(lines, m.Raw)
	}
	record := `{"messages":` + messages.Raw + `}`
	for name, file := range map[string]string{
		"a bare list": messages.Raw, "a list of records": "[" + record + "]", "a list of lists": "[" + messages.Raw + "]",
		"one on each line": strings.Join(lines, "\n"),
	} {
		expectSameRequests(t, name, file, record)
	}
	expectSameRequests(t, "a list on each line", messages.Raw+"\n"+messages.Raw, record+record)
	expect(t, "the steps of a request to grade", len(readClean(t, `{"transcript":`+record+`}`, 1).run().Steps), 5)
}

func TestRecordsThatDifferOnlyInIDOrTrialAreDifferentRuns(t *testing.T) {
	readClean(t, openAIRecord+openAIRecord+strings.Replace(openAIRecord, `"id":"a"`, `"id":"b"`, 1)+strings.Replace(openAIRecord, `"trial":2`, `"trial":3`, 1), 3)
}

func longTranscript(turns int) string {
	var messages strings.Builder
	messages.WriteString(`[{"role":"user","content":"Go"}`)
	for i := range turns {
		fmt.Fprintf(&messages, `,{"role":"assistant","tool_calls":[{"id":"c","function":{"name":"f","arguments":"{\"n\":%d}"}}]},`+
			`{"role":"tool","tool_call_id":"c","content":"%d %s"}`, i, i, strings.Repeat("x", 1000))
	}
	return messages.String() + "]"
}

func TestALongTranscriptHasWholePromptsFromSpansOfLinearSize(t *testing.T) {
	const tools = `[{"name":"f","parameters":{"type":"object"}}]`
	messages := longTranscript(400)
	r := readClean(t, `{"tools":`+tools+`,"messages":`+messages+`}`, 1)
	if size := len(r.bodies); size > 7<<20 {
		t.Errorf("the spans take %d bytes; whole prompts would take about 90 MB", size)
	}
	want, err := dialect.Transcript(messages, tools)
	must(t, err)
	run := r.run()
	expectSteps(t, run, outline(want)...)
	if got, want := run.LastTurn().ModelCall, want.LastTurn().ModelCall; !reflect.DeepEqual(got.Input, want.Input) || !reflect.DeepEqual(got.Tools, want.Tools) {
		t.Error("the last prompt differs from the transcript")
	}

	// Without one of its links, the chain must not pass for whole.
	trace := r.traces[0]
	expect(t, "the whole run is called truncated", strings.Contains(fmt.Sprint(run.Gaps), "truncated_content"), false)
	trace.Spans = append(trace.Spans[:700], trace.Spans[702:]...)
	expect(t, "the broken run is called truncated", strings.Contains(fmt.Sprint(r.run().Gaps), "truncated_content"), true)
}

func TestMessagesThatNoModelSawAreKept(t *testing.T) {
	r := readClean(t, `[{"role":"assistant","content":"Hi"},{"role":"system","content":"Time is up."}]`, 1)
	expect(t, "the last message", r.attribute(0, "backstep.import.messages.1"), `{"content":"Time is up.","role":"system"}`)
	r = readClean(t, `{"system":"Be brief.","messages":[{"role":"user","content":"Hi"}]}`, 1)
	expect(t, "the system prompt", r.attribute(0, "backstep.import.system"), "Be brief.")
}
