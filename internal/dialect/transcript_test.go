package dialect_test

import (
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/dialect"
)

func TestATranscriptIsARun(t *testing.T) {
	run, err := dialect.Transcript(`[
		{"role":"system","content":"Be brief."},{"role":"user","content":"Go"},
		{"role":"assistant","content":null,"tool_calls":[{"id":"a","function":{"name":"f","arguments":"{}"}},{"id":"b","function":{"name":"g","arguments":"{}"}}]},
		{"role":"tool","tool_call_id":"b","content":"Error: no"},{"role":"tool","tool_call_id":"a","content":"yes"},
		{"role":"assistant","content":"Half done."},{"role":"user","content":"Again"},
		{"role":"assistant","tool_calls":[{"id":"b","function":{"name":"g","arguments":"{}"}}]},{"role":"tool","tool_call_id":"b","content":"now yes"},
		{"role":"assistant","content":"Done."}]`, `[{"type":"function","function":{"name":"f","parameters":{"type":"object"}}}]`)
	if err != nil {
		t.Fatal(err)
	}
	expectSteps(t, run, "input Go", "model_call", "tool_call f {} ok yes", "tool_call g {} error Error: no", "model_call Half done.",
		"input Again", "model_call", "tool_call g {} ok now yes", "model_call Done.", "stop completed Done.")
	expect(t, "the second call's message", *run.Steps[3].MessageIndex, 2)
	expect(t, "the schema", run.Steps[1].ModelCall.Tools[0].Schema, `{"type":"object"}`)
	expect(t, "the length of the last prompt", len(run.Steps[8].ModelCall.Input), 9)
}

func TestABadTranscriptNamesItsFault(t *testing.T) {
	for messages, want := range map[string]string{
		`[]`:                               "no messages",
		`[{"content":"x"}]`:                "messages[0] has no role",
		`[{"role":"robot","content":"x"}]`: `the role "robot"`,
		`[{"role":"assistant","tool_calls":[{"id":"a"}]}]`: "no name",
	} {
		if _, err := dialect.Transcript(messages, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", messages, err, want)
		}
	}
}
