// Package demo fills a Backstep server with runs of the example agents, good and bad.
package demo

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/backstep-dev/backstep/internal/demo/scripted"
	"github.com/backstep-dev/backstep/sdk"
)

const requestTimeout = 30 * time.Second

// Model is the scripted model, served on loopback.
type Model = scripted.Model

// StartModel serves the scripted model on a free port until it is closed.
func StartModel() (*Model, error) { return scripted.Start() }

// Run plays every scenario against the model at modelURL, and returns once the OTLP/HTTP receiver
// has accepted the spans. The endpoint is a base URL or a host and port.
//
// The OTEL_* and OPENAI_* variables are meant for the user's own programs, so every setting that
// they could supply is given here.
func Run(ctx context.Context, modelURL, otlpHTTPEndpoint string, headers map[string]string) error {
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport, Timeout: requestTimeout}

	spans, err := play(ctx, client, modelURL)
	if err != nil {
		return fmt.Errorf("run the demo's agents: %w", err)
	}
	if err := export(ctx, client, otlpHTTPEndpoint, headers, spans); err != nil {
		return fmt.Errorf("send the demo's spans: %w", err)
	}
	return nil
}

func play(ctx context.Context, client *http.Client, modelURL string) (tracetest.SpanStubs, error) {
	const unlimited = -1
	memory := tracetest.NewInMemoryExporter()
	limits := sdktrace.NewSpanLimits()
	limits.AttributeValueLengthLimit, limits.AttributeCountLimit = unlimited, unlimited
	limits.EventCountLimit, limits.AttributePerEventCountLimit = unlimited, unlimited
	recorder := sdk.Join(sdktrace.NewTracerProvider(
		sdktrace.WithSyncer(memory), sdktrace.WithSampler(sdktrace.AlwaysSample()), sdktrace.WithRawSpanLimits(limits)))
	chat := openai.NewChatCompletionService(option.WithBaseURL(modelURL), option.WithAPIKey("scripted"), option.WithHTTPClient(client))

	// Each run is a trace of its own, whatever the caller is tracing.
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	errs := make([]error, len(scenarios))
	var playing sync.WaitGroup
	for i, scenario := range scenarios {
		playing.Go(func() { errs[i] = scenario.play(ctx, recorder, &chat, fmt.Sprintf("customer%d@example.com", i+1)) })
		time.Sleep(stagger)
	}
	playing.Wait()
	return memory.GetSpans(), errors.Join(errs...)
}

func export(ctx context.Context, client *http.Client, endpoint string, headers map[string]string, spans tracetest.SpanStubs) error {
	// A provider always mixes OTEL_RESOURCE_ATTRIBUTES into its resource, so that is replaced here.
	service := resource.NewSchemaless(
		attribute.String("service.name", "backstep-demo"), attribute.String("deployment.environment.name", "demo"))
	for i := range spans {
		spans[i].Resource = service
	}
	if !strings.Contains(endpoint, "://") {
		endpoint = "http://" + endpoint
	}
	exporter, err := otlptracehttp.New(ctx,
		otlptracehttp.WithEndpointURL(strings.TrimSuffix(strings.TrimRight(endpoint, "/"), "/v1/traces")+"/v1/traces"),
		otlptracehttp.WithHeaders(headers),
		otlptracehttp.WithHTTPClient(client),
		otlptracehttp.WithTLSClientConfig(nil),
		otlptracehttp.WithTimeout(requestTimeout),
		otlptracehttp.WithEncoding(otlptracehttp.EncodingProtobuf),
		otlptracehttp.WithCompression(otlptracehttp.GzipCompression))
	if err != nil {
		return err
	}
	return errors.Join(exporter.ExportSpans(ctx, spans.Snapshots()), exporter.Shutdown(ctx))
}
