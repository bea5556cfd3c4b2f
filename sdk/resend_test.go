package sdk_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/fielddiff"
	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/sdk"
	"github.com/backstep-dev/backstep/trajectory"
)

func TestAReplayWouldSendWhatTheAgentSent(t *testing.T) {
	for api, path := range map[modelapi.API]string{modelapi.Chat: "/v1/chat/completions", modelapi.Responses: "/v1/responses", modelapi.Anthropic: "/v1/messages"} {
		sent, middleware := corpus.Request(t, string(api)), sdk.OpenAIMiddleware
		if api == modelapi.Anthropic {
			middleware = sdk.AnthropicMiddleware
		}
		received := record(t, func(ctx context.Context) {
			request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://127.0.0.1"+path, bytes.NewReader(sent))
			response, err := middleware(request, func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusBadRequest, Body: io.NopCloser(strings.NewReader("{}"))}, nil
			})
			if err != nil {
				t.Fatal(err)
			}
			response.Body.Close()
		})
		traces := ptrace.NewTraces()
		spans := traces.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
		for _, span := range received.spans {
			span.CopyTo(spans.AppendEmpty())
		}
		var trace dialect.Trace
		trace.Add(traces)
		steps := dialect.Assemble(&trace, dialect.Options{}).Steps
		call := steps[slices.IndexFunc(steps, func(step *trajectory.Step) bool { return step.ModelCall != nil })].ModelCall
		again, err := api.WriteRequest(call)
		if differences := fielddiff.Texts(string(sent), string(again)); len(differences) > 0 || err != nil {
			t.Errorf("%s: %v, %v", api, differences, err)
		}
	}
}
