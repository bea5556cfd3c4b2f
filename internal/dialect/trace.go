// Package dialect reads the spans of a trace as a run. It does no I/O.
package dialect

import (
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// Trace is everything received under one trace id, in any order. Assembling only reads it.
type Trace struct {
	ID    pcommon.TraceID
	Spans []Span
	Logs  []Log
}

// Span is a span with what emitted it.
type Span struct {
	ptrace.Span
	Resource pcommon.Resource
	Scope    pcommon.InstrumentationScope

	ResourceSchemaURL, ScopeSchemaURL string
}

// Log is a log record with its place in the request that brought it. Some emitters give all the
// messages of a prompt one timestamp, so that place is the only record of their order.
type Log struct {
	plog.LogRecord
	Resource pcommon.Resource
	Scope    pcommon.InstrumentationScope
	// Request is the same for records that came together, also when they are sent again.
	Request  uint64
	Position uint32

	ResourceSchemaURL, ScopeSchemaURL string
}

// Add appends every span of a request, whichever trace it names.
func (t *Trace) Add(traces ptrace.Traces) {
	for _, resource := range traces.ResourceSpans().All() {
		for _, scope := range resource.ScopeSpans().All() {
			for _, span := range scope.Spans().All() {
				t.Spans = append(t.Spans, Span{
					Span: span, Resource: resource.Resource(), Scope: scope.Scope(),
					ResourceSchemaURL: resource.SchemaUrl(), ScopeSchemaURL: scope.SchemaUrl(),
				})
			}
		}
	}
}

// AddLogs is Add for log records. request tells the request from others.
func (t *Trace) AddLogs(logs plog.Logs, request uint64) {
	var position uint32
	for _, resource := range logs.ResourceLogs().All() {
		for _, scope := range resource.ScopeLogs().All() {
			for _, record := range scope.LogRecords().All() {
				t.Logs = append(t.Logs, Log{
					LogRecord: record, Resource: resource.Resource(), Scope: scope.Scope(), Request: request, Position: position,
					ResourceSchemaURL: resource.SchemaUrl(), ScopeSchemaURL: scope.SchemaUrl(),
				})
				position++
			}
		}
	}
}

// OrderedLogs returns the trace's log records in the order in which they are read.
func (t *Trace) OrderedLogs() []Log { return orderLogs(t.Logs) }
