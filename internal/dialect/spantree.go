package dialect

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// TreeSpan is a span in its place in the trace, for showing it as it was received.
type TreeSpan struct {
	Span
	// ID is what steps give as their SpanID.
	ID       string
	ParentID string
	Depth    int
	// EventsAndLogs holds the span's events, and then its log records.
	EventsAndLogs []TreeEvent
}

// TreeEvent is a span event or a log record.
type TreeEvent struct {
	Name       string
	Time       time.Time
	Body       string
	Attributes pcommon.Map
}

// SpanTree returns a trace's distinct spans, each parent before its children.
func SpanTree(t *Trace) []TreeSpan {
	nodes := buildTree(t)
	spans := make([]TreeSpan, len(nodes))
	for i, n := range nodes {
		spans[i] = TreeSpan{Span: n.Span, ID: n.id, ParentID: n.ParentSpanID().String(), Depth: n.depth}
		for _, e := range n.events {
			spans[i].EventsAndLogs = append(spans[i].EventsAndLogs, TreeEvent{e.name, e.time.AsTime(), e.body.AsString(), e.attrs.Map})
		}
	}
	return spans
}
