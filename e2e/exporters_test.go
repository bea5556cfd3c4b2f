package e2e

import (
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

func TestStockExportersDeliver(t *testing.T) {
	t.Parallel()
	s := serve(t)
	for name, client := range map[string]otlptrace.Client{
		"grpc":      otlptracegrpc.NewClient(otlptracegrpc.WithEndpoint(s.OTLPGRPC), otlptracegrpc.WithInsecure()),
		"grpc gzip": otlptracegrpc.NewClient(otlptracegrpc.WithEndpoint(s.OTLPGRPC), otlptracegrpc.WithInsecure(), otlptracegrpc.WithCompressor("gzip")),
		"http":      otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(s.OTLP + "/v1/traces")),
		"http gzip": otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(s.OTLP+"/v1/traces"), otlptracehttp.WithCompression(otlptracehttp.GzipCompression)),
	} {
		exporter, err := otlptrace.New(t.Context(), client)
		must(t, err)
		provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
		ctx, agent := provider.Tracer("test").Start(t.Context(), name)
		_, tool := provider.Tracer("test").Start(ctx, "execute_tool dump")
		// Over gRPC's usual limit of 4 MB.
		result := strings.Repeat("0123456789", 2_000_000)
		tool.SetAttributes(attribute.String("gen_ai.operation.name", "execute_tool"), attribute.String("gen_ai.tool.call.result", result))
		tool.End()
		agent.End()
		must(t, provider.ForceFlush(t.Context()))
		must(t, provider.Shutdown(t.Context()))

		run := s.run(t, agent.SpanContext().TraceID().String())
		if run.GetAgent() != name || run.GetSpanCount() != 2 || stepNamed(t, run, "dump").GetToolCall().GetResult() != result {
			t.Errorf("%s: the run is %s with %d spans", name, run.GetAgent(), run.GetSpanCount())
		}
	}
}
