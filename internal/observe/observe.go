// Package observe records Backstep's own work as spans. They hold names and counts, and none of users' text.
package observe

import (
	"context"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// tracer is not OpenTelemetry's global one, on which the model clients would record too.
var tracer atomic.Pointer[trace.Tracer]

// Use turns recording on.
func Use(provider trace.TracerProvider) { tracer.Store(new(provider.Tracer("backstep"))) }

// Start begins a span. end marks it as failed for an error, whose text is left to the log.
func Start(ctx context.Context, name string, attributes ...attribute.KeyValue) (_ context.Context, end func(error)) {
	t := tracer.Load()
	if t == nil {
		return ctx, func(error) {}
	}
	ctx, span := (*t).Start(ctx, name, trace.WithAttributes(attributes...))
	return ctx, func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, "")
		}
		span.End()
	}
}

// Within is [Start] for work that is worth a span only as a part of other work, such as a query.
func Within(ctx context.Context, name string) (end func(error)) {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return func(error) {}
	}
	_, end = Start(ctx, name)
	return end
}
