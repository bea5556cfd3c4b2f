package sdk

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

const (
	defaultQueueSpans = 8192
	maxQueueBytes     = 256 << 20
	// requestBytes keeps a request of several spans below gRPC's usual 4 MiB limit.
	requestBytes = 3 << 20
	// spanOverhead stands for a span's ids, times and name.
	spanOverhead = 256
)

var errQueueFull = errors.New("the queue was full")

// queue is OpenTelemetry's batch processor with limits in bytes. That processor counts only
// spans, and an agent's spans each carry a whole conversation: a backlog could exhaust memory,
// and a batch could be too large to send.
type queue struct {
	sdktrace.SpanProcessor
	maxSpans int

	mu           sync.Mutex
	spans, bytes int
	lost         int
	lastLoss     error
}

func newQueue(exporter sdktrace.SpanExporter) *queue {
	q := &queue{maxSpans: defaultQueueSpans}
	if size, err := strconv.Atoi(env("OTEL_BSP_MAX_QUEUE_SIZE")); err == nil && size > 0 {
		q.maxSpans = size
	}
	// With the same span limit the processor never drops a span itself, so the counts stay true.
	options := []sdktrace.BatchSpanProcessorOption{sdktrace.WithMaxQueueSize(q.maxSpans)}
	if env("OTEL_BSP_SCHEDULE_DELAY") == "" {
		options = append(options, sdktrace.WithBatchTimeout(time.Second))
	}
	q.SpanProcessor = sdktrace.NewBatchSpanProcessor(splitter{exporter, q}, options...)
	return q
}

func (q *queue) OnEnd(span sdktrace.ReadOnlySpan) {
	if span.SpanContext().IsSampled() && q.admit(sizeOf(span)) {
		q.SpanProcessor.OnEnd(span)
	}
}

func (q *queue) admit(size int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.spans >= q.maxSpans || q.bytes+size > maxQueueBytes {
		q.lost++
		q.lastLoss = errQueueFull
		return false
	}
	q.spans++
	q.bytes += size
	return true
}

func (q *queue) release(spans, size int, exportErr error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.spans -= spans
	q.bytes -= size
	if exportErr != nil {
		q.lost += spans
		q.lastLoss = exportErr
	}
}

func (q *queue) takeLosses() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.lost == 0 {
		return nil
	}
	err := fmt.Errorf("spans lost: %d: %w", q.lost, q.lastLoss)
	q.lost, q.lastLoss = 0, nil
	return err
}

// splitter sends a batch in requests of about requestBytes.
type splitter struct {
	sdktrace.SpanExporter
	queue *queue
}

func (s splitter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	var lastErr error
	for len(spans) > 0 {
		count, size := 1, sizeOf(spans[0])
		for ; count < len(spans); count++ {
			next := sizeOf(spans[count])
			if size+next > requestBytes {
				break
			}
			size += next
		}
		err := s.SpanExporter.ExportSpans(ctx, spans[:count])
		s.queue.release(count, size, err)
		if err != nil {
			lastErr = err
		}
		spans = spans[count:]
	}
	return lastErr
}

func sizeOf(span sdktrace.ReadOnlySpan) int {
	size := spanOverhead + len(span.Status().Description) + attributeBytes(span.Attributes())
	for _, event := range span.Events() {
		size += len(event.Name) + attributeBytes(event.Attributes)
	}
	return size
}

func attributeBytes(attributes []attribute.KeyValue) int {
	size := 0
	for _, kv := range attributes {
		size += len(kv.Key) + len(kv.Value.AsString())
		if kv.Value.Type() == attribute.STRINGSLICE {
			for _, text := range kv.Value.AsStringSlice() {
				size += len(text)
			}
		}
	}
	return size
}
