package replay_test

import (
	"context"
	"testing"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/labelled"
	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

// rereader is a model that says again what it said, and checks that it is shown again what it was shown.
type rereader struct {
	t        *testing.T
	id       string
	messages []gjson.Result
	tools    string
	// equal holds the text of the messages and tools that are known to be equal by value to the recorded ones.
	equal map[[2]string]bool
	calls int
}

func (r *rereader) same(what string, sent, recorded string) {
	if pair := [2]string{sent, recorded}; !r.equal[pair] {
		if r.equal[pair] = true; canon.Text(sent) != canon.Text(recorded) {
			r.t.Errorf("%s: %s is %.300s, want %.300s", r.id, what, sent, recorded)
		}
	}
}

func (r *rereader) Complete(_ context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error) {
	r.calls++
	body, err := modelapi.Chat.WriteRequest(&call)
	if err != nil {
		return nil, err
	}
	sent := gjson.GetBytes(body, "messages").Array()
	for i, message := range sent {
		r.same("a message", message.Raw, r.messages[i].Raw)
	}
	r.same("the list of tools", gjson.GetBytes(body, "tools").Raw, r.tools)
	reply := `{"role":"assistant","content":"The recording ends here."}`
	if len(sent) < len(r.messages) {
		reply = r.messages[len(sent)].Raw
	}
	return &call, modelapi.Chat.ReadReply([]byte(`{"choices":[{"message":`+reply+`}]}`), &call)
}

func TestAnUneditedForkSendsWhatARealConversationDid(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads every labelled run")
	}
	runs, forks := labelled.Load(t), 0
	for _, l := range runs {
		run, err := dialect.Transcript(string(l.Messages), string(l.Tools))
		if err != nil {
			t.Fatal(err)
		}
		// As an import stores it.
		var stored dialect.Trace
		stored.Add(dialect.Encode(run, pcommon.TraceID{1}))
		run = dialect.Assemble(&stored, dialect.Options{})
		m := &rereader{t: t, id: l.ID, messages: gjson.ParseBytes(l.Messages).Array(), tools: string(l.Tools), equal: map[[2]string]bool{}}
		for _, step := range replay.BlameSteps(run, replay.ModeLoop) {
			plan, err := prepare(t, run, step.ID, setup{Mode: replay.ModeCall, Edit: replay.Edit{Model: &l.Model}})
			if err == nil {
				_, err = plan.Fork(t.Context(), replay.World{Model: m})
			}
			if forks++; err != nil {
				t.Errorf("%s at %s: %v", l.ID, step.ID, err)
			}
		}
		equal(t, m.calls, run.Totals().ModelCalls)
	}
	t.Logf("%d forks of %d runs", forks, len(runs))
}
