package app

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/backstep-dev/backstep/internal/observe"
)

// startTracing leaves headers, certificates and sampling to OpenTelemetry's own variables. The endpoint is a flag,
// because that variable is often set, for agents, to this very server.
func (p *process) startTracing(ctx context.Context) error {
	if p.TraceTo == nil {
		return nil
	}
	if err := checkWebAddress("--trace-to", p.TraceTo, "http://127.0.0.1:4318"); err != nil {
		return err
	}
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(strings.TrimSuffix(strings.TrimSuffix(p.TraceTo.String(), "/"), "/v1/traces")+"/v1/traces"))
	if err != nil {
		return fmt.Errorf("--trace-to: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter),
		sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", "backstep"), attribute.String("service.version", release))))
	observe.Use(provider)
	p.closeOnStop("the exporter of its own traces", func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		return provider.Shutdown(ctx)
	})
	return nil
}

// traced names a request by its route, since its path may hold a fork's token.
func traced(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if slices.Contains([]string{"/healthz", "/readyz", "/metrics"}, r.URL.Path) {
			next.ServeHTTP(w, r)
			return
		}
		ctx, end := observe.Start(r.Context(), "HTTP")
		defer end(nil)
		r = r.WithContext(ctx)
		next.ServeHTTP(w, r)
		trace.SpanFromContext(ctx).SetName(strings.TrimSpace("HTTP " + r.Pattern))
	})
}
