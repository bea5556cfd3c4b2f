package replay_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

func say(role, text string) string { return fmt.Sprintf(`{"role":%q,"content":%q}`, role, text) }

// ask is a reply with calls, each written as "id name arguments".
func ask(calls ...string) string {
	for i, call := range calls {
		words := strings.SplitN(call, " ", 3)
		calls[i] = fmt.Sprintf(`{"id":%q,"type":"function","function":{"name":%q,"arguments":%q}}`, words[0], words[1], words[2])
	}
	return `{"role":"assistant","tool_calls":[` + strings.Join(calls, ",") + `]}`
}

func result(id, text string) string {
	return fmt.Sprintf(`{"role":"tool","tool_call_id":%q,"content":%q}`, id, text)
}

// record makes a run in which message N is step "mN", and its Kth call "mN-K".
func record(t *testing.T, messages ...string) *trajectory.Run {
	t.Helper()
	run, err := dialect.Transcript("["+strings.Join(messages, ",")+"]", `[{"type":"function","function":{"name":"get","parameters":{"type":"object"}}}]`)
	if err != nil {
		t.Fatal(err)
	}
	run.Agent = "support"
	for _, step := range run.Steps {
		if step.ModelCall != nil {
			step.ModelCall.Model = "recorded-model"
		}
	}
	return run
}

// model is a scripted provider of Chat Completions. Like a real one, it refuses calls and results
// that do not pair up. The official clients have tests of their own, and compile too slowly to be raced.
type model struct {
	t        *testing.T
	reply    func(ctx context.Context, n int, request gjson.Result) string
	mu       sync.Mutex
	requests []gjson.Result
}

// scripted gives the replies in turn, and then refuses.
func scripted(t *testing.T, replies ...string) *model {
	return &model{t: t, reply: func(_ context.Context, n int, _ gjson.Result) string {
		if n < len(replies) {
			return replies[n]
		}
		return ""
	}}
}

func always(t *testing.T, reply string) *model {
	return &model{t: t, reply: func(context.Context, int, gjson.Result) string { return reply }}
}

func (m *model) Complete(ctx context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error) {
	body, err := modelapi.Chat.WriteRequest(&call)
	if err != nil {
		return nil, err
	}
	request := gjson.ParseBytes(body)
	m.mu.Lock()
	n := len(m.requests)
	m.requests = append(m.requests, request)
	m.mu.Unlock()
	if !pairsUp(request.Get("messages").Array()) {
		m.t.Errorf("an invalid request was sent: %.2000s", body)
	}
	message := m.reply(ctx, n, request)
	if ctx.Err() != nil || message == "" {
		return nil, cmp.Or(ctx.Err(), errors.New("the script is over"))
	}
	return &call, modelapi.Chat.ReadReply(fmt.Appendf(nil, `{"choices":[{"message":%s}],"usage":{"prompt_tokens":10,"completion_tokens":1}}`, message), &call)
}

func pairsUp(messages []gjson.Result) bool {
	waiting := map[string]bool{}
	for _, m := range messages {
		id := m.Get("tool_call_id").Str
		if isResult := m.Get("role").Str == "tool"; isResult && !waiting[id] || !isResult && len(waiting) > 0 {
			return false
		}
		delete(waiting, id)
		for _, id := range m.Get("tool_calls.#.id").Array() {
			if id.Str == "" || waiting[id.Str] {
				return false
			}
			waiting[id.Str] = true
		}
	}
	return len(waiting) == 0
}

// prompt returns the nth request's messages in short.
func (m *model) prompt(n int) string {
	if n >= len(m.requests) {
		return "no such request"
	}
	var texts []string
	for _, message := range m.requests[n].Get("messages").Array() {
		texts = append(texts, message.Get("content").Str+message.Get("tool_calls.#.function.name").Raw)
	}
	return strings.Join(texts, " | ")
}

// setup is a request with the world that it is carried out in. The mode is loop by default.
type setup struct {
	replay.Options
	Model     replay.Model
	Live      replay.LiveTools
	Edit      replay.Edit
	Mode      replay.Mode
	Ancestors []replay.Ancestor
	Later     []*trajectory.Run
}

func prepare(t *testing.T, run *trajectory.Run, stepID string, s setup) (*replay.Plan, error) {
	t.Helper()
	if run.Step(stepID) == nil {
		t.Fatalf("there is no step %s", stepID)
	}
	return replay.Prepare(replay.Request{
		Run: run, Step: run.Step(stepID), Mode: cmp.Or(s.Mode, replay.ModeLoop), Edit: s.Edit, Options: s.Options, Ancestors: s.Ancestors, Later: s.Later,
	})
}

func mustPrepare(t *testing.T, run *trajectory.Run, stepID string, s setup) *replay.Plan {
	t.Helper()
	plan, err := prepare(t, run, stepID, s)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

// fork forks a run, checks that it is left as it was, and returns the fork as it reads once stored.
func fork(t *testing.T, run *trajectory.Run, stepID string, s setup) (*trajectory.Run, error) {
	t.Helper()
	defer unchanged(t, run)()
	plan, err := prepare(t, run, stepID, s)
	if err != nil {
		return nil, err
	}
	made, err := plan.Fork(t.Context(), replay.World{Model: s.Model, Tools: s.Live})
	return stored(t, made, cmp.Or(s.Mode, replay.ModeLoop)), err
}

func unchanged(t *testing.T, run *trajectory.Run) (check func()) {
	before, _ := json.Marshal(run)
	return func() {
		if after, _ := json.Marshal(run); len(before) == 0 || string(before) != string(after) {
			t.Errorf("the parent changed from\n%s to\n%s", before, after)
		}
	}
}

func stored(t *testing.T, made *trajectory.Run, mode replay.Mode) *trajectory.Run {
	t.Helper()
	if made == nil {
		return nil
	}
	made.Fork = &trajectory.Fork{ParentRunID: "parent", Mode: string(mode)}
	trace := &dialect.Trace{ID: pcommon.TraceID{1}}
	trace.Add(dialect.Encode(made, trace.ID))
	run := dialect.Assemble(trace, dialect.Options{})
	for _, step := range run.Steps {
		if step.Origin == "" {
			t.Errorf("the %s %s has no origin", step.Kind, step.Name)
		}
	}
	return run
}

func mustFork(t *testing.T, run *trajectory.Run, stepID string, s setup) *trajectory.Run {
	t.Helper()
	made, err := fork(t, run, stepID, s)
	if err != nil {
		t.Fatal(err)
	}
	return made
}

func from(runs ...*trajectory.Run) (ancestors []replay.Ancestor) {
	for _, run := range runs {
		ancestors = append(ancestors, replay.Ancestor{Run: run})
	}
	return ancestors
}

func warnings(plan *replay.Plan) string {
	var codes []string
	for _, warning := range plan.Warnings() {
		codes = append(codes, warning.Code)
	}
	return strings.Join(codes, " ")
}

// outline lists a fork's model and tool calls with their origins, and the tools' results.
func outline(run *trajectory.Run) string {
	var steps []string
	for _, step := range run.Steps {
		switch {
		case step.ModelCall != nil:
			steps = append(steps, "model:"+string(step.Origin))
		case step.ToolCall != nil:
			steps = append(steps, step.Name+":"+string(step.Origin)+"="+canon.Marshal(step.ToolCall.Result))
		}
	}
	return strings.Join(steps, " ")
}

// openStep returns the id of the step at which a fork paused.
func openStep(t *testing.T, run *trajectory.Run) string {
	t.Helper()
	step := replay.OpenStep(run)
	if step == nil {
		t.Fatalf("no step is open in %s", outline(run))
	}
	return step.ID
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func failsWith(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}
