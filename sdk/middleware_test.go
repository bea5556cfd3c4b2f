package sdk_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/sdk"
)

const (
	apiKey     = "made-up-key-0123456789"
	firstChunk = `{"choices":[{"index":0,"delta":{"content":"Voi"}}]}`
	firstWords = jsonText(`[{"role":"assistant","parts":[{"type":"text","content":"Voi"}]}]`)
)

var hello = openai.ChatCompletionNewParams{Model: "m", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hi")}}

func serveJSON(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, body)
	}
}

func serveEvents(events ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events {
			if kind := gjson.Get(event, "type").Str; kind != "" {
				_, _ = fmt.Fprintf(w, "event: %s\r\n", kind)
			}
			_, _ = fmt.Fprintf(w, "data: %s\r\n\r\n", event)
			w.(http.Flusher).Flush()
		}
	}
}

// callModel records a run in which call talks to a scripted provider.
func callModel(t *testing.T, provider http.HandlerFunc, call func(ctx context.Context, url string)) *receiver {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); gjson.GetBytes(body, "model").Str != "m" || !gjson.ValidBytes(body) {
			t.Errorf("the provider received %s", body)
		}
		provider(w, r)
	}))
	defer server.Close()
	r := record(t, func(ctx context.Context) { call(ctx, server.URL) })
	if strings.Contains(r.wire.String(), apiKey) {
		t.Error("the key was recorded")
	}
	return r
}

// expectCall checks that the agent reads "Voilà", and what is recorded of it.
func expectCall(t *testing.T, want attrs, provider http.HandlerFunc, read func(ctx context.Context, url string) (string, error)) {
	t.Helper()
	span := callModel(t, provider, func(ctx context.Context, url string) {
		if text, err := read(ctx, url); text != "Voilà" || err != nil {
			t.Errorf("the agent read %q, %v", text, err)
		}
	}).span(t, "chat m")
	expect(t, span, want)
	expect(t, span, attrs{"error.type": want["error.type"]})
}

func TestStreamReachesTheAgentBeforeItEnds(t *testing.T) {
	stalling := func(w http.ResponseWriter, r *http.Request) {
		serveEvents(firstChunk)(w, r)
		<-r.Context().Done()
	}
	for _, wantType := range []string{"incomplete_response", "cancelled"} {
		span := callModel(t, stalling, func(ctx context.Context, url string) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			stream := openAIClient(url).Chat.Completions.NewStreaming(ctx, hello)
			defer func() { _ = stream.Close() }()
			if !stream.Next() {
				t.Errorf("no first chunk: %v", stream.Err())
			}
			if wantType == "cancelled" {
				cancel()
				stream.Next()
			}
		}).span(t, "chat m")
		expect(t, span, attrs{"error.type": wantType, "gen_ai.output.messages": firstWords, "gen_ai.request.stream": true})
		if wait, _ := span.Attributes().AsRaw()["gen_ai.response.time_to_first_chunk"].(float64); wait <= 0 {
			t.Errorf("time to first chunk is %v", wait)
		}
	}
}

func TestErrorInAStream(t *testing.T) {
	span := callModel(t, serveEvents(firstChunk, `{"error":{"message":"overloaded"}}`), func(ctx context.Context, url string) {
		stream := openAIClient(url).Chat.Completions.NewStreaming(ctx, hello)
		if !stream.Next() || stream.Next() || stream.Err() == nil {
			t.Error("the agent missed the chunk or the error")
		}
	}).span(t, "chat m")
	expectFailure(t, span, "overloaded")
	expect(t, span, attrs{"gen_ai.output.messages": firstWords})
}

func TestEachAttemptIsRecordedWithoutTheKey(t *testing.T) {
	var attempts atomic.Int32
	r := callModel(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After-Ms", "1")
		if attempts.Add(1) == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = io.WriteString(w, `{"error":{"message":"Incorrect key `+apiKey+`"}}`)
	}, func(ctx context.Context, url string) {
		_, err := openAIClient(url).Chat.Completions.New(ctx, hello)
		if refusal, ok := errors.AsType[*openai.Error](err); !ok || refusal.Message != "Incorrect key "+apiKey {
			t.Errorf("the agent got %v", err)
		}
	})
	expect(t, r.spans[0], attrs{"error.type": "429", "backstep.error.class": "transient", "backstep.retry.count": nil})
	expect(t, r.spans[1], attrs{"error.type": "401", "backstep.error.class": "denied", "backstep.retry.count": 1})
	expectFailure(t, r.spans[1], "401 Unauthorized: Incorrect key [redacted]")
}

func TestBrokenConnection(t *testing.T) {
	span := callModel(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, func(ctx context.Context, url string) {
		if _, err := openAIClient(url).Chat.Completions.New(ctx, hello, option.WithMaxRetries(0), option.WithQuery("key", apiKey)); err == nil {
			t.Error("the agent got no error")
		}
	}).span(t, "chat m")
	expectFailure(t, span, "EOF")
	expect(t, span, attrs{"backstep.error.class": "transient"})
}

func TestAnyBodyPassesThroughUnchanged(t *testing.T) {
	bodies := []string{
		"", "<html>\xff", "[]", strings.Repeat("[", 20_000), `{"choices":7,"output":[null,{"content":3}],"usage":"x"}`,
		`{"messages":[null,{"content":[1,{"type":{}}],"tool_calls":[[]]}],"tools":[1,{"type":3}],"input":[{}],"stop":{}}`,
		"data: {\"choices\":[{\"index\":-9e18}],\"type\":\"content_block_delta\",\"index\":9e18}\n\ndata: {",
		"data: " + firstChunk,
	}
	paths := []string{"/chat/completions", "/responses", "/messages", "/embeddings"}
	r := record(t, func(ctx context.Context) {
		for _, body := range bodies {
			for _, path := range paths {
				for _, contentType := range []string{"application/json", "text/event-stream"} {
					middleware := sdk.OpenAIMiddleware
					if path == "/messages" {
						middleware = sdk.AnthropicMiddleware
					}
					req := httptest.NewRequestWithContext(ctx, http.MethodPost, path, strings.NewReader(body))
					resp, _ := middleware(req, func(req *http.Request) (*http.Response, error) {
						echo := io.NopCloser(iotest.OneByteReader(req.Body))
						return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {contentType}}, Body: echo}, nil
					})
					if got, err := io.ReadAll(resp.Body); string(got) != body || errors.Join(err, resp.Body.Close()) != nil {
						t.Errorf("%s changed %.40q to %.40q, %v", path, body, got, err)
					}
				}
			}
		}
	})
	if want := len(bodies)*3*2 + 1; len(r.spans) != want {
		t.Errorf("%d spans, want %d", len(r.spans), want)
	}
	expect(t, r.spans[len(r.spans)-6], attrs{"gen_ai.output.messages": firstWords})
}
