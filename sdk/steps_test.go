package sdk_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/sdk"
)

func TestEveryKindOfStep(t *testing.T) {
	call := sdk.ToolCall{Name: "refund", ID: "call-1", Arguments: `{"id": 9007199254740993}`}
	r := record(t, func(ctx context.Context) {
		_, _ = sdk.Plan(ctx, "outline", returns(sdk.Outline{Text: "Do it.", Steps: []string{"a", "b"}}, nil))
		_, _ = sdk.Retrieve(ctx, "help", "returns", returns([]sdk.Document{{ID: "d", Content: "text", Score: new(0.5)}}, nil))
		_, _ = sdk.Critique(ctx, "check", returns(sdk.Verdict{Feedback: "wrong", Score: new(0.0)}, nil))
		_, _ = sdk.Route(ctx, "model", []string{"small", "large"}, returns(sdk.Choice{Decision: "large", Reason: "hard"}, nil))
		_, _ = sdk.Approve(ctx, call, returns(sdk.Approval{Granted: true, By: "policy"}, nil))
		result, err := sdk.Tool(ctx, call, func(ctx context.Context) (map[string]string, error) {
			sdk.Retry(ctx)
			sdk.Retry(ctx)
			sdk.State(ctx, map[string]int{"n": 1})
			return map[string]string{"note": "a<b"}, nil
		})
		if result["note"] != "a<b" || err != nil {
			t.Errorf("Tool returned %v, %v", result, err)
		}
		sdk.State(ctx, map[string]int{"n": 2})
		_, _ = sdk.Run(ctx, sdk.Agent{Name: "inner"}, returns("done", nil))
		sdk.Stop(ctx, sdk.StopEscalated)
	})

	root := r.span(t, "invoke_agent agent")
	expect(t, root, attrs{
		"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "agent", "gen_ai.conversation.id": "chat-1", "user.id": "user-1",
		"gen_ai.input.messages":  jsonText(`[{"role":"user","parts":[{"type":"text","content":"question"}]}]`),
		"gen_ai.output.messages": jsonText(`[{"role":"assistant","parts":[{"type":"text","content":"answer"}]}]`),
		"backstep.state":         nil,
	})
	if event := root.Events().At(0); event.Name() != "backstep.state" || event.Attributes().AsRaw()["backstep.state"] != `{"n":2}` {
		t.Errorf("event %s %v", event.Name(), event.Attributes().AsRaw())
	}
	for name, want := range map[string]attrs{
		"plan outline": {"backstep.step.kind": "plan", "backstep.plan.text": "Do it.", "backstep.plan.steps": []any{"a", "b"}},
		"retrieval help": {
			"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.query.text": "returns",
			"gen_ai.retrieval.documents": jsonText(`[{"id":"d","content":"text","score":0.5}]`),
		},
		"critique check": {
			"backstep.step.kind": "critique", "backstep.critique.passed": false, "backstep.critique.feedback": "wrong", "backstep.critique.score": 0.0,
		},
		"routing model": {
			"backstep.step.kind": "routing", "backstep.routing.decision": "large", "backstep.routing.reason": "hard",
			"backstep.routing.candidates": []any{"small", "large"},
		},
		"approval refund": {
			"backstep.step.kind": "approval", "backstep.approval.granted": true, "backstep.approval.by": "policy",
			"gen_ai.tool.name": "refund", "gen_ai.tool.call.arguments": call.Arguments,
		},
		"execute_tool refund": {
			"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund", "gen_ai.tool.call.id": "call-1",
			"gen_ai.tool.call.arguments": call.Arguments, "gen_ai.tool.call.result": `{"note":"a<b"}`,
			"backstep.retry.count": 2, "backstep.state": `{"n":1}`,
		},
		"invoke_agent inner": {"gen_ai.agent.name": "inner", "gen_ai.conversation.id": nil, "gen_ai.input.messages": nil},
		"stop":               {"backstep.step.kind": "stop", "backstep.stop.reason": "escalated"},
	} {
		span := r.span(t, name)
		expect(t, span, want)
		if span.ParentSpanID() != root.SpanID() {
			t.Errorf("%s is not a child of the run", name)
		}
	}
}

func TestErrorsKeepTheirIdentityAndGainAClass(t *testing.T) {
	cause := &fs.PathError{Op: "open", Path: "orders", Err: fs.ErrPermission}
	r := record(t, func(ctx context.Context) {
		_, err := sdk.Tool(ctx, sdk.ToolCall{Name: "read"}, returns("partial", fmt.Errorf("read: %w", sdk.ErrorDenied.Wrap(cause))))
		if found, _ := errors.AsType[*fs.PathError](err); found != cause || !errors.Is(err, fs.ErrPermission) || sdk.ClassOf(err) != sdk.ErrorDenied {
			t.Errorf("Tool returned %#v", err)
		}
		_, _ = sdk.Tool(ctx, sdk.ToolCall{Name: "nil"}, returns("", (*fs.PathError)(nil)))
	})
	expectFailure(t, r.span(t, "execute_tool read"), "read: open orders: permission denied")
	expect(t, r.span(t, "execute_tool read"), attrs{"error.type": "*fs.PathError", "backstep.error.class": "denied", "gen_ai.tool.call.result": nil})
	expectFailure(t, r.span(t, "execute_tool nil"), "<nil>")
	if sdk.ErrorTransient.Wrap(nil) != nil || sdk.ClassOf(cause) != "" {
		t.Error("a class appeared from nowhere")
	}
}

func TestPanicIsRecordedAndRaisedAgain(t *testing.T) {
	cause := errors.New("out of range")
	r := record(t, func(ctx context.Context) {
		var exiting sync.WaitGroup
		exiting.Go(func() {
			_, _ = sdk.Tool(ctx, sdk.ToolCall{Name: "exit"}, func(context.Context) (int, error) { runtime.Goexit(); return 0, nil })
		})
		exiting.Wait()
		defer func() {
			if got, _ := recover().(error); !errors.Is(got, cause) {
				t.Errorf("recovered %v", got)
			}
		}()
		_, _ = sdk.Tool(ctx, sdk.ToolCall{Name: "crash"}, func(context.Context) (int, error) { panic(cause) })
	})
	expectFailure(t, r.span(t, "execute_tool crash"), "panic: out of range")
	expectFailure(t, r.span(t, "execute_tool exit"), "goroutine exited")
}

type explosive struct{}

func (explosive) MarshalJSON() ([]byte, error) { panic("boom") }

func TestUnmarshallableValuesAreDescribed(t *testing.T) {
	cycle := map[string]any{}
	cycle["self"] = cycle
	values := map[string]any{"boom": explosive{}, "chan": make(chan int), "cycle": cycle, "NaN": math.NaN()}
	r := record(t, func(ctx context.Context) {
		for cause, value := range values {
			if _, err := sdk.Tool(ctx, sdk.ToolCall{Name: cause, Arguments: value}, returns(value, nil)); err != nil {
				t.Error(err)
			}
		}
	})
	for cause := range values {
		if got := attribute(r.span(t, "execute_tool "+cause), "gen_ai.tool.call.result"); !strings.Contains(got, "not recorded") || !strings.Contains(got, cause) {
			t.Errorf("%s was recorded as %s", cause, got)
		}
	}
}

func TestInvalidUTF8LosesNoSpan(t *testing.T) {
	const bad = "a\xffb"
	r := &receiver{}
	runWith(t, func(ctx context.Context) {
		_, _ = sdk.Tool(ctx, sdk.ToolCall{Name: bad, ID: bad, Arguments: bad}, returns([]byte(bad), nil))
		_, _ = sdk.Run(ctx, sdk.Agent{Name: bad, Input: bad, UserID: bad}, returns("", sdk.ErrorClass(bad).Wrap(errors.New(bad))))
		_, _ = sdk.Route(ctx, bad, []string{bad}, returns(sdk.Choice{Decision: bad, Reason: bad}, nil))
		sdk.State(ctx, json.RawMessage(`"`+bad+`"`))
		sdk.Stop(ctx, bad)
	}, sdk.WithEndpoint(r.serveHTTP(t)), sdk.WithServiceName(bad))
	expect(t, r.span(t, "execute_tool a\uFFFDb"), attrs{"gen_ai.tool.call.result": "a\uFFFDb"})
	if len(r.spans) != 5 {
		t.Errorf("%d spans arrived, want 5", len(r.spans))
	}
}

func TestHugeValuesAreCutAndMarked(t *testing.T) {
	const limit = 8 << 20
	huge := strings.Repeat("é", limit/2+1)
	r := record(t, func(ctx context.Context) {
		_, _ = sdk.Tool(ctx, sdk.ToolCall{Name: "fits"}, returns(huge[:limit], nil))
		_, _ = sdk.Tool(ctx, sdk.ToolCall{Name: "text"}, returns(huge, nil))
		_, _ = sdk.Tool(ctx, sdk.ToolCall{Name: "json"}, returns(map[string]any{"id": int64(9007199254740993), "page": huge}, nil))
	})
	expect(t, r.span(t, "execute_tool fits"), attrs{"backstep.truncated": nil, "gen_ai.tool.call.result": huge[:limit]})
	for _, name := range []string{"execute_tool text", "execute_tool json"} {
		expect(t, r.span(t, name), attrs{"backstep.truncated": true})
		if got := attribute(r.span(t, name), "gen_ai.tool.call.result"); len(got) > limit || !strings.Contains(got, "é…[truncated ") {
			t.Errorf("%s has %d bytes, ending %q", name, len(got), got[len(got)-40:])
		}
	}
	if got := attribute(r.span(t, "execute_tool json"), "gen_ai.tool.call.result"); !gjson.Valid(got) || gjson.Get(got, "id").Raw != "9007199254740993" {
		t.Errorf("the JSON lost its shape: %.80s", got)
	}
}

func TestLongRunKeepsEverySnapshot(t *testing.T) {
	r := record(t, func(ctx context.Context) {
		for i := range 1000 {
			sdk.State(ctx, i)
		}
	})
	if got := r.span(t, "invoke_agent agent").Events().Len(); got != 1000 {
		t.Errorf("%d snapshots arrived", got)
	}
}

func TestHelpersWorkWithoutSetUp(t *testing.T) {
	var recorder *sdk.Recorder
	sdk.State(t.Context(), explosive{})
	sdk.Retry(t.Context())
	sdk.Stop(t.Context(), sdk.StopCompleted)
	answer, err := recorder.Run(t.Context(), sdk.Agent{}, func(ctx context.Context) (string, error) {
		sdk.State(ctx, 1)
		return sdk.Tool(ctx, sdk.ToolCall{}, returns("result", nil))
	})
	if err := errors.Join(err, recorder.Flush(t.Context()), recorder.Shutdown(t.Context())); answer != "result" || err != nil {
		t.Errorf("got %q, %v", answer, err)
	}
}
