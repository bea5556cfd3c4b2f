package replay_test

import (
	"net/http"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/dialect"
	"github.com/backstep-dev/backstep/internal/labelled"
	"github.com/backstep-dev/backstep/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

// A model that says again what it said must be shown again what it was shown. Each real
// conversation is forked at its last tool call that an answer follows.
func TestAnUneditedForkRepeatsARealConversation(t *testing.T) {
	var messages []gjson.Result
	var m *model
	m = serve(t, func(n int, _ *http.Request) string {
		sent := m.requests[n].Get("messages").Array()
		for i, message := range sent {
			if message.Get("role").Str != messages[i].Get("role").Str || message.Get("content").Str != messages[i].Get("content").Str {
				t.Errorf("message %d is %.200s, want %.200s", i, message.Raw, messages[i].Raw)
			}
		}
		m.requests[n] = gjson.Result{}
		return messages[len(sent)].Raw
	})
	forked := 0
	for _, r := range labelled.Load(t) {
		messages = gjson.ParseBytes(r.Messages).Array()
		run, err := dialect.Transcript(string(r.Messages), string(r.Tools))
		if err != nil {
			t.Fatal(err)
		}
		var from, answer *trajectory.Step
		for i, step := range run.Steps[1:] {
			if call := run.Steps[i].ToolCall; call != nil && step.ModelCall != nil && step.ModelCall.Output.PartsOf(trajectory.PartToolCall) == nil {
				from, answer = run.Step(call.RequestedBy), step
			}
		}
		if from == nil {
			continue
		}
		forked++
		made, err := locate(t, run, from.ID).Fork(t.Context(), replay.Options{Model: m, Edit: replay.Edit{Model: &r.Model}})
		if err != nil || made.FinalAnswer != answer.ModelCall.Output.Text() {
			t.Errorf("%s from %s: %v", r.ID, from.ID, err)
		}
	}
	t.Logf("%d runs were forked", forked)
	if forked < 400 {
		t.Errorf("only %d runs were forked", forked)
	}
}
