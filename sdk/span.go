package sdk

import (
	"context"
	"fmt"
	"runtime/debug"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/backstep-dev/backstep/sdk/internal/value"
)

const (
	scopeName = "github.com/backstep-dev/backstep/sdk"
	// labelLimit bounds names and ids, and messageLimit an error's text.
	labelLimit   = 1 << 10
	messageLimit = 64 << 10
)

// step is the span of a run or of one of its steps. Every string reaches the span through its
// setters, which make it valid and bounded.
type step struct {
	span     trace.Span
	recorder *Recorder
	isRun    bool

	retries    atomic.Int64
	stateBytes atomic.Int64
}

type stepKey struct{}

func currentStep(ctx context.Context) *step {
	s, _ := ctx.Value(stepKey{}).(*step)
	return s
}

// start opens a span with the given recorder, or else the enclosing step's, or else the provider
// of the application's span in ctx.
func start(ctx context.Context, recorder *Recorder, operation, name string, options ...trace.SpanStartOption) (context.Context, *step) {
	enclosing, parent := currentStep(ctx), trace.SpanFromContext(ctx)
	switch {
	case recorder != nil && recorder.provider != nil:
	case enclosing != nil && enclosing.recorder != nil:
		recorder = enclosing.recorder
	case parent.IsRecording():
		recorder = Join(parent.TracerProvider())
	default:
		s := &step{span: noop.Span{}}
		return context.WithValue(ctx, stepKey{}, s), s
	}

	// A span of another provider is exported elsewhere. As a parent it would leave a hole in the run.
	if own := recorder.queue != nil; own && parent.TracerProvider() != recorder.provider {
		if enclosing != nil && enclosing.recorder == recorder {
			ctx = trace.ContextWithSpan(ctx, enclosing.span)
		} else if outer := parent.SpanContext(); outer.IsValid() && !outer.IsRemote() {
			options = append(options, trace.WithNewRoot(), trace.WithLinks(trace.Link{SpanContext: outer}))
		}
	}
	ctx, span := recorder.provider.Tracer(scopeName).Start(ctx, label(strings.TrimSpace(operation+" "+name)), options...)
	s := &step{span: span, recorder: recorder}
	return context.WithValue(ctx, stepKey{}, s), s
}

// perform runs work as the step s and ends it. record is called only when work succeeds.
func perform[T any](ctx context.Context, s *step, work func(context.Context) (T, error), record func(T)) (T, error) {
	returned := false
	defer func() {
		if returned {
			return
		}
		cause := recover()
		if cause == nil {
			s.fail("goexit", "the goroutine exited during the step")
			s.span.End()
			return
		}
		s.fail("panic", fmt.Sprintf("panic: %v", cause))
		s.setText("exception.stacktrace", string(debug.Stack()))
		s.span.End()
		panic(cause)
	}()
	result, err := work(ctx)
	returned = true

	defer s.span.End()
	switch {
	case !s.span.IsRecording():
	case err != nil:
		// Unlike err.Error, fmt survives a nil pointer held in an error.
		s.fail(errorType(err), fmt.Sprint(err))
		s.setLabel("backstep.error.class", string(ClassOf(err)))
	default:
		record(result)
	}
	return result, err
}

func (s *step) fail(errorType, message string) {
	message, _ = value.Clip(message, messageLimit)
	s.span.SetStatus(codes.Error, message)
	s.setLabel("error.type", errorType)
}

func label(text string) string {
	text, _ = value.Clip(text, labelLimit)
	return text
}

// setLabel records a name or an id, unless it is empty.
func (s *step) setLabel(key, text string) {
	if text != "" {
		s.span.SetAttributes(attribute.String(key, label(text)))
	}
}

// setText records strings and bytes as they are, and other values as JSON.
func (s *step) setText(key string, v any) { s.set(key, v, value.Text) }

func (s *step) setJSON(key string, v any) { s.set(key, v, value.JSON) }

func (s *step) set(key string, v any, encode func(any) (string, bool)) {
	if !s.span.IsRecording() {
		return
	}
	text, cut := encode(v)
	s.span.SetAttributes(attribute.String(key, text))
	if cut {
		s.markTruncated()
	}
}

// setList records as many of texts as fit in one value.
func (s *step) setList(key string, texts []string) {
	var kept []string
	room := value.Limit
	for _, text := range texts {
		text, cut := value.Clip(text, value.Limit)
		if room -= len(text) + 1; cut || room < 0 {
			s.markTruncated()
			break
		}
		kept = append(kept, text)
	}
	if len(kept) > 0 {
		s.span.SetAttributes(attribute.StringSlice(key, kept))
	}
}

func (s *step) markTruncated() { s.span.SetAttributes(attribute.Bool("backstep.truncated", true)) }
