package replay_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/dialect"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/llm"
	"github.com/backstep-dev/backstep/replay"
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

// model is a scripted provider. Like a real one, it refuses calls and results that do not pair up.
type model struct {
	*llm.Provider
	mu       sync.Mutex
	requests []gjson.Result
}

// scripted gives the replies in turn, and then refuses.
func scripted(t *testing.T, replies ...string) *model {
	return serve(t, func(n int, _ *http.Request) string {
		if n < len(replies) {
			return replies[n]
		}
		return ""
	})
}

func serve(t *testing.T, reply func(n int, r *http.Request) string) *model {
	m := &model{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m.mu.Lock()
		n := len(m.requests)
		m.requests = append(m.requests, gjson.ParseBytes(body))
		m.mu.Unlock()
		if !pairsUp(gjson.GetBytes(body, "messages").Array()) {
			t.Errorf("an invalid request was sent: %s", body)
		}
		w.Header().Set("Content-Type", "application/json")
		if message := reply(n, r); message != "" {
			fmt.Fprintf(w, `{"choices":[{"message":%s}],"usage":{"prompt_tokens":10,"completion_tokens":1}}`, message)
		} else {
			http.Error(w, `{"error":{"message":"the script is over"}}`, http.StatusBadRequest)
		}
	}))
	t.Cleanup(server.Close)
	var err error
	if m.Provider, err = llm.New(llm.Config{Name: "scripted", API: "openai-chat", BaseURL: server.URL}, nil); err != nil {
		t.Fatal(err)
	}
	return m
}

func pairsUp(messages []gjson.Result) bool {
	waiting, used := map[string]bool{}, map[string]bool{"": true}
	for _, m := range messages {
		id := m.Get("tool_call_id").Str
		if isResult := m.Get("role").Str == "tool"; isResult && !waiting[id] || !isResult && len(waiting) > 0 {
			return false
		}
		delete(waiting, id)
		for _, id := range m.Get("tool_calls.#.id").Array() {
			if used[id.Str] {
				return false
			}
			waiting[id.Str], used[id.Str] = true, true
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

// fork forks a run, checks that it is left as it was, and returns the fork as it reads once stored.
func fork(t *testing.T, run *trajectory.Run, stepID string, options replay.Options) (*trajectory.Run, error) {
	t.Helper()
	before, _ := json.Marshal(run)
	made, err := locate(t, run, stepID).Fork(t.Context(), options)
	if after, _ := json.Marshal(run); len(before) == 0 || string(before) != string(after) {
		t.Errorf("the parent changed from\n%s to\n%s", before, after)
	}
	if made == nil {
		return nil, err
	}
	made.Fork = &trajectory.Fork{ParentRunID: "parent", ParentStepID: stepID, Mode: "loop"}
	trace := &dialect.Trace{ID: pcommon.TraceID{1}}
	resource := dialect.Encode(made, trace.ID).ResourceSpans().At(0)
	for _, span := range resource.ScopeSpans().At(0).Spans().All() {
		trace.Spans = append(trace.Spans, dialect.Span{Span: span, Resource: resource.Resource(), Scope: resource.ScopeSpans().At(0).Scope()})
	}
	return dialect.Assemble(trace, dialect.Options{}), err
}

func mustFork(t *testing.T, run *trajectory.Run, stepID string, options replay.Options) *trajectory.Run {
	t.Helper()
	made, err := fork(t, run, stepID, options)
	if err != nil {
		t.Fatal(err)
	}
	return made
}

func locate(t *testing.T, run *trajectory.Run, stepID string) *replay.Point {
	t.Helper()
	point, err := replay.Locate(run, run.Step(stepID))
	if err != nil {
		t.Fatal(err)
	}
	return point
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

// openCall returns the id of the first call that has no result.
func openCall(t *testing.T, run *trajectory.Run) string {
	t.Helper()
	for _, step := range run.Steps {
		if step.ToolCall != nil && step.ToolCall.Result == nil {
			return step.ID
		}
	}
	t.Fatalf("no call is open in %s", outline(run))
	return ""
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
