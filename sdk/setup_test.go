package sdk_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/backstep-dev/backstep/sdk"
)

func TestSettingsFromOptionsAndEnvironment(t *testing.T) {
	global := otel.GetTracerProvider()
	check := func(name, wantHeader, wantService string, configure func(*testing.T, *receiver) []sdk.Option) {
		t.Run(name, func(t *testing.T) {
			t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=env")
			t.Setenv("OTEL_SERVICE_NAME", "env-"+name)
			r := &receiver{}
			runWith(t, func(context.Context) {}, configure(t, r)...)
			if len(r.spans) != 1 || r.header != wantHeader || r.resource["service.name"] != wantService {
				t.Errorf("%d spans with header %q from %v", len(r.spans), r.header, r.resource)
			}
		})
	}
	headers, service := sdk.WithHeaders(map[string]string{"x-team": "option"}), sdk.WithServiceName("shop")
	check("http", "env", "env-http", func(t *testing.T, r *receiver) []sdk.Option {
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", r.serveHTTP(t))
		return nil
	})
	check("grpc", "env", "env-grpc", func(t *testing.T, r *receiver) []sdk.Option {
		t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", r.serveGRPC(t))
		t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
		return nil
	})
	check("http options", "option", "shop", func(t *testing.T, r *receiver) []sdk.Option {
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", new(receiver).serveHTTP(t))
		return []sdk.Option{sdk.WithEndpoint(r.serveHTTP(t) + "/v1/traces/"), headers, service}
	})
	check("grpc options", "option", "shop", func(t *testing.T, r *receiver) []sdk.Option {
		return []sdk.Option{sdk.WithGRPC(), sdk.WithEndpoint(r.serveGRPC(t)), headers, service}
	})
	if otel.GetTracerProvider() != global {
		t.Error("Setup replaced the global tracer provider")
	}
}

func TestDisabledSendsNothing(t *testing.T) {
	t.Setenv("OTEL_SDK_DISABLED", "true")
	if r := record(t, func(ctx context.Context) { sdk.Stop(ctx, sdk.StopCompleted) }); len(r.spans) > 0 {
		t.Errorf("%d spans arrived", len(r.spans))
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	if _, err := sdk.Setup(t.Context(), sdk.WithEndpoint("localhost:1")); err == nil || !strings.Contains(err.Error(), `"localhost:1" is not a URL`) {
		t.Errorf("got %v", err)
	}
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "udp")
	if _, err := sdk.Setup(t.Context()); err == nil || !strings.Contains(err.Error(), `"udp"`) {
		t.Errorf("got %v", err)
	}
}

func TestJoinUsesTheApplicationsTrace(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	recorder := sdk.Join(provider)
	ctx, request := provider.Tracer("app").Start(t.Context(), "request")
	_, _ = recorder.Run(ctx, sdk.Agent{Name: "agent"}, returns("", nil))
	if err := recorder.Shutdown(ctx); err != nil {
		t.Fatal(err)
	}
	_, _ = sdk.Tool(ctx, sdk.ToolCall{Name: "outside a run"}, returns("", nil))

	if len(spans.Ended()) != 2 {
		t.Fatalf("%d spans ended, want 2", len(spans.Ended()))
	}
	for _, span := range spans.Ended() {
		if span.Parent().SpanID() != request.SpanContext().SpanID() {
			t.Errorf("%s is not a child of the request", span.Name())
		}
	}
}

func TestAnotherProvidersSpansLeaveNoHoles(t *testing.T) {
	app, r := sdktrace.NewTracerProvider().Tracer("app"), &receiver{}
	recorder, err := sdk.Setup(t.Context(), sdk.WithEndpoint(r.serveHTTP(t)))
	if err != nil {
		t.Fatal(err)
	}
	ctx, request := app.Start(t.Context(), "request")
	_, _ = recorder.Run(ctx, sdk.Agent{Name: "agent"}, func(ctx context.Context) (string, error) {
		ctx, _ = app.Start(ctx, "plumbing")
		return sdk.Tool(ctx, sdk.ToolCall{Name: "tool"}, returns("", nil))
	})
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := recorder.Shutdown(cancelled); err != nil {
		t.Fatal(err)
	}
	root := r.span(t, "invoke_agent agent")
	if !root.ParentSpanID().IsEmpty() || root.Links().At(0).SpanID().String() != request.SpanContext().SpanID().String() {
		t.Error("the run is not a root linked to the request")
	}
	if r.span(t, "execute_tool tool").ParentSpanID() != root.SpanID() {
		t.Error("the tool is not a child of the run")
	}
}

func TestHangingServerNeverHoldsUpTheAgent(t *testing.T) {
	t.Setenv("OTEL_BSP_MAX_QUEUE_SIZE", "20")
	release := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	defer server.Close()
	recorder, err := sdk.Setup(t.Context(), sdk.WithEndpoint(server.URL))
	if err != nil {
		t.Fatal(err)
	}
	for range 1000 {
		_, _ = recorder.Run(t.Context(), sdk.Agent{}, returns("", nil))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := recorder.Flush(ctx); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "spans lost: 980: the queue was full") {
		t.Errorf("Flush returned %v", err)
	}

	close(release)
	if err := recorder.Flush(t.Context()); err != nil {
		t.Errorf("once the server answers, Flush returned %v", err)
	}
	_, _ = recorder.Run(t.Context(), sdk.Agent{}, returns("", nil))
	if err := recorder.Shutdown(t.Context()); err != nil {
		t.Errorf("once the queue has room, Shutdown returned %v", err)
	}
}

func TestServerThatIsDownIsReportedAtShutdown(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	recorder, err := sdk.Setup(t.Context(), sdk.WithEndpoint(server.URL))
	if err != nil {
		t.Fatal(err)
	}
	server.Close()
	if answer, err := recorder.Run(t.Context(), sdk.Agent{}, returns("answer", nil)); answer != "answer" || err != nil {
		t.Errorf("Run returned %q, %v", answer, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if err := recorder.Shutdown(ctx); err == nil {
		t.Error("the loss was not reported")
	}
}

func TestLargeBatchFitsAStockGRPCServer(t *testing.T) {
	r := &receiver{}
	runWith(t, func(ctx context.Context) {
		for range 10 {
			_, _ = sdk.Tool(ctx, sdk.ToolCall{Name: "read"}, returns(strings.Repeat("x", 1<<20), nil))
		}
	}, sdk.WithGRPC(), sdk.WithEndpoint(r.serveGRPC(t)))
	if len(r.spans) != 11 {
		t.Errorf("%d spans arrived, want 11", len(r.spans))
	}
}

func TestAgentsImportNoServerOrModelClient(t *testing.T) {
	dependencies, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, heavy := range []string{"ClickHouse", "labstack/echo", "openai-go", "anthropic-sdk-go"} {
		if strings.Contains(string(dependencies), heavy) {
			t.Errorf("the SDK depends on %s", heavy)
		}
	}
}
