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

// OrderedLogs returns the trace's log records in the order in which they are read.
func (t *Trace) OrderedLogs() []Log { return orderLogs(t.Logs) }
