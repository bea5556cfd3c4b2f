package sdk_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/sdk"
)

// mockFork is the server's side of a replay.
type mockFork struct {
	receiver
	server *httptest.Server
	asked  chan string
}

// replaying puts the test in a replay whose fork gives the replies in turn, and then the last
// again. A reply that is not JSON is sent as a failure.
func replaying(t *testing.T, replies ...string) *mockFork {
	f := &mockFork{asked: make(chan string, 100)}
	traces, _ := url.Parse(f.serveHTTP(t))
	prefix := "/secret-" + rand.Text()
	var mu sync.Mutex
	f.server = httptest.NewServer(http.StripPrefix(prefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/traces" {
			httputil.NewSingleHostReverseProxy(traces).ServeHTTP(w, r)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		body, _ := io.ReadAll(r.Body)
		f.asked <- r.Method + " " + r.URL.Path + " " + string(body)
		if !strings.HasPrefix(replies[0], "{") {
			w.WriteHeader(http.StatusBadGateway)
		}
		_, _ = io.WriteString(w, replies[0])
		if len(replies) > 1 {
			replies = replies[1:]
		}
	})))
	t.Cleanup(f.server.Close)
	t.Setenv("BACKSTEP_FORK_URL", f.server.URL+prefix)
	return f
}

const live = `{"action":"run","origin":"live"}`

func serves(value string) string {
	return `{"action":"return","origin":"edited","value":` + value + `}`
}

func servesText(text, format string) string {
	quoted, _ := json.Marshal(text)
	return serves(string(quoted) + `,"format":"` + format + `"`)
}

func never[T any](t *testing.T) func(context.Context) (T, error) {
	return func(context.Context) (zero T, _ error) {
		t.Error("the work ran")
		return zero, nil
	}
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func TestAReplayServesEveryKindOfStep(t *testing.T) {
	f := replaying(t, servesText("shipped", "text"), serves(`[{"id":"d","content":"c"}]`), serves(`{"text":"new","steps":["a"]}`),
		serves(`{"passed":true,"feedback":"ok"}`), serves(`{"decision":"large","reason":"r"}`), serves(`{"granted":true,"by":"me"}`),
		serves(`"2020-01-02T03:04:05.000000006Z"`), servesText("9007199254740993", "json"), live)
	t.Setenv("OTEL_TRACES_SAMPLER", "always_off")
	elsewhere, planned := &receiver{}, false
	runWith(t, func(ctx context.Context) {
		_, _ = sdk.Run(ctx, sdk.Agent{Name: "sub"}, func(ctx context.Context) (string, error) {
			result, err := sdk.Tool(ctx, sdk.ToolCall{Name: "find", ID: "c1", Arguments: map[string]int{"id": 7}}, never[string](t))
			same(t, result, "shipped")
			return result, err
		})
		documents, _ := sdk.Retrieve(ctx, "help", "", never[[]sdk.Document](t))
		outline, _ := sdk.Plan(ctx, "p", func(context.Context) (sdk.Outline, error) { planned = true; return sdk.Outline{Text: "old"}, nil })
		verdict, _ := sdk.Critique(ctx, "c", never[sdk.Verdict](t))
		choice, _ := sdk.Route(ctx, "r", nil, never[sdk.Choice](t))
		approval, _ := sdk.Approve(ctx, sdk.ToolCall{Name: "pay", Arguments: "{ }"}, never[sdk.Approval](t))
		same(t, []any{documents, planned, outline, verdict, choice, approval}, []any{
			[]sdk.Document{{ID: "d", Content: "c"}}, true, sdk.Outline{Text: "new", Steps: []string{"a"}},
			sdk.Verdict{Passed: true, Feedback: "ok"}, sdk.Choice{Decision: "large", Reason: "r"}, sdk.Approval{Granted: true, By: "me"},
		})
		same(t, sdk.Now(ctx), time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC))
		same(t, sdk.Random(ctx, "n", func() int64 { return 1 }), int64(9007199254740993))
		allowed, _ := sdk.Tool(ctx, sdk.ToolCall{Name: "allowed"}, returns(7, nil))
		same(t, allowed, 7)
	}, sdk.WithGRPC(), sdk.WithEndpoint(elsewhere.serveGRPC(t)), sdk.WithHeaders(map[string]string{"X-Team": "private"}))

	for _, want := range []string{
		`{"kind":"tool_call","name":"find","agent":["agent","sub"],"request":"{\"id\":7}","call_id":"c1"}`,
		`{"kind":"retrieval","name":"help","agent":["agent"],"request":""}`,
		`{"kind":"plan","name":"p","agent":["agent"]}`,
		`{"kind":"critique","name":"c","agent":["agent"]}`,
		`{"kind":"routing","name":"r","agent":["agent"]}`,
		`{"kind":"approval","name":"pay","agent":["agent"],"request":"{ }"}`,
		`{"kind":"clock","name":"now","agent":["agent"]}`,
		`{"kind":"random","name":"n","agent":["agent"]}`,
	} {
		same(t, <-f.asked, "POST /v1/resolve "+want)
	}
	same(t, []any{len(elsewhere.spans), f.header}, []any{0, ""})
	expect(t, f.span(t, "execute_tool find"), attrs{"gen_ai.tool.call.result": "shipped", "backstep.step.origin": "edited"})
	expect(t, f.span(t, "plan p"), attrs{"backstep.plan.text": "new", "backstep.step.origin": "edited"})
	expect(t, f.span(t, "execute_tool allowed"), attrs{"backstep.step.origin": "live"})
	expect(t, f.span(t, "clock now"), attrs{"backstep.value": "2020-01-02T03:04:05.000000006Z"})
}

func TestEveryRunRecordsWhatAReplayNeeds(t *testing.T) {
	var now time.Time
	r := record(t, func(ctx context.Context) {
		_, _ = sdk.Tool(ctx, sdk.ToolCall{Name: "text"}, returns([]byte("7"), nil))
		_, _ = sdk.Tool(ctx, sdk.ToolCall{Name: "json"}, returns(7, nil))
		_, _ = sdk.Plan(ctx, "p", returns(sdk.Outline{}, errors.New("no")))
		_, _ = sdk.Critique(ctx, "c", returns(sdk.Verdict{}, nil))
		_, _ = sdk.Route(ctx, "r", nil, returns(sdk.Choice{}, nil))
		now = sdk.Now(ctx)
		sdk.Random(ctx, "id", func() string { return "x" })
	})
	for _, format := range []string{"text", "json"} {
		expect(t, r.span(t, "execute_tool "+format), attrs{"backstep.resolvable": true, "backstep.result.format": format, "backstep.step.origin": nil})
	}
	for span, name := range map[string]string{"plan p": "p", "critique c": "c", "routing r": "r"} {
		expect(t, r.span(t, span), attrs{"backstep.resolvable": true, "backstep.step.name": name})
	}
	expect(t, r.span(t, "clock now"), attrs{"backstep.value.kind": "clock", "backstep.value": now.Format(time.RFC3339Nano), "backstep.step.kind": nil})
	expect(t, r.span(t, "random id"), attrs{"backstep.value.kind": "random", "backstep.value.name": "id", "backstep.value": "x", "backstep.result.format": "text"})
	if replay, err := sdk.Replaying(t.Context()); replay != nil || err != nil {
		t.Errorf("Replaying returned %v, %v", replay, err)
	}
}

func TestAToolRunsOnlyWhenTold(t *testing.T) {
	for name, c := range map[string]struct{ reply, cause string }{
		"stop":           {`{"action":"stop","error":"paused"}`, "paused"},
		"unknown action": {`{"action":"Run"}`, `"Run" is unknown`},
		"no action":      {`{}`, `"" is unknown`},
		"broken reply":   {`{"action":"run"`, "unexpected end"},
		"status":         {`try later`, "502 Bad Gateway: try later"},
		"gone":           {live, "resolve tool_call pay: dial"},
		"wrong type":     {servesText("many", "text"), "the edited value of tool_call pay does not fit struct { Total int }"},
		"unknown field":  {servesText(`{"totl":1}`, "json"), `unknown field "totl"`},
	} {
		t.Run(name, func(t *testing.T) {
			if f := replaying(t, c.reply, live); name == "gone" {
				f.server.Close()
			}
			// There is no run and no recorder here, and the second call would be allowed if it asked.
			for range 2 {
				_, err := sdk.Tool(context.Background(), sdk.ToolCall{Name: "pay"}, never[struct{ Total int }](t))
				if !errors.Is(err, sdk.ErrReplayStopped) || !strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "secret") {
					t.Errorf("got %v, want a stop with %q", err, c.cause)
				}
			}
		})
	}
}

func TestAStopEndsTheRunAndDeliversIt(t *testing.T) {
	f := replaying(t, `{"action":"stop","error":"diverged"}`)
	recorder, err := sdk.Setup(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = recorder.Shutdown(t.Context()) }()
	_, err = recorder.Run(t.Context(), sdk.Agent{Name: "a"}, func(ctx context.Context) (string, error) {
		same(t, sdk.Random(ctx, "n", func() int { return 4 }), 4)
		same(t, errors.Is(context.Cause(ctx), sdk.ErrReplayStopped), true)
		return "all is well", nil
	})
	same(t, errors.Is(err, sdk.ErrReplayStopped), true)
	expectFailure(t, f.span(t, "invoke_agent a"), "the replay stopped: diverged")
}

func TestTheAgentsDeadlineDoesNotCutAnAnswerShort(t *testing.T) {
	replaying(t, servesText("late", "text"))
	ctx, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	result, err := sdk.Tool(ctx, sdk.ToolCall{Name: "slow"}, never[string](t))
	same(t, []any{result, err}, []any{"late", nil})
}

func expectServed[T any](t *testing.T, text, format string, want T) {
	t.Helper()
	replaying(t, servesText(text, format))
	got, err := sdk.Tool(t.Context(), sdk.ToolCall{Name: "t"}, never[T](t))
	same(t, []any{got, err}, []any{want, nil})
}

func TestAServedResultHasTheToolsType(t *testing.T) {
	expectServed(t, `"quoted"`, "text", `"quoted"`)
	expectServed(t, "raw", "", []byte("raw"))
	expectServed(t, `{"b": 1}`, "text", json.RawMessage(`{"b": 1}`))
	expectServed(t, `{"id":"d"}`, "json", &sdk.Document{ID: "d"})
	expectServed(t, `"denied"`, "json", sdk.ErrorDenied)
	expectServed(t, `denied`, "json", sdk.ErrorDenied)
	expectServed[any](t, "7", "text", "7")
	expectServed[any](t, "7", "json", 7.0)
	expectServed[any](t, "seven", "", "seven")
}

func TestAServedErrorKeepsItsMessageTypeAndClass(t *testing.T) {
	f := replaying(t, `{"action":"fail","origin":"recorded","error":"too slow","error_type":"timeout","error_class":"transient"}`)
	runWith(t, func(ctx context.Context) {
		_, err := sdk.Tool(ctx, sdk.ToolCall{Name: "t"}, never[int](t))
		same(t, []any{err.Error(), sdk.ClassOf(err), errors.Is(err, context.DeadlineExceeded), ctx.Err()}, []any{"too slow", sdk.ErrorTransient, true, nil})
	})
	expect(t, f.span(t, "execute_tool t"), attrs{"error.type": "timeout", "backstep.error.class": "transient", "backstep.step.origin": "recorded"})
}

func TestAnEditedStateOverwritesTheAgents(t *testing.T) {
	type inner struct{ Tries int }
	type state struct {
		inner
		Cart   map[string]int
		Since  time.Time
		Client string `json:"-"`
		lock   int
	}
	replaying(t, live, serves(`{"Cart":{"b":2}}`), serves(`{"b":2}`), serves(`{"Cart":{},"Tries":"x"}`))
	own, table := state{inner{3}, map[string]int{"a": 1}, time.Now(), "kept", 1}, map[string]int{"a": 1}
	sdk.State(t.Context(), &own)
	same(t, own.Tries, 3)
	sdk.State(t.Context(), &own)
	sdk.State(t.Context(), table)
	sdk.State(t.Context(), &own)
	same(t, []any{own, table}, []any{state{Cart: map[string]int{"b": 2}, Client: "kept", lock: 1}, map[string]int{"b": 2}})

	replaying(t, serves(`{}`))
	_, err := sdk.Run(t.Context(), sdk.Agent{}, func(ctx context.Context) (string, error) { sdk.State(ctx, own); return "", nil })
	if !errors.Is(err, sdk.ErrReplayStopped) || !strings.Contains(err.Error(), "a pointer or a map") {
		t.Errorf("a state that cannot be changed: %v", err)
	}
}

func TestReplayingDescribesTheRecordedRun(t *testing.T) {
	f := replaying(t, `{"agent":"a","input":"i","conversation_id":"c","user_id":"u","history":[{"role":"user"}]}`)
	replay, err := sdk.Replaying(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	same(t, []any{<-f.asked, replay.Agent, replay.Input, replay.ConversationID, replay.UserID, replay.History},
		[]any{"GET  ", "a", "i", "c", "u", []json.RawMessage{[]byte(`{"role":"user"}`)}})
}
