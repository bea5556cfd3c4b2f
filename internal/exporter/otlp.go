// Package exporter writes stored runs in forms that the importer reads back.
package exporter

import (
	"bytes"
	"cmp"
	"io"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/dialect"
)

// lineBytes is about how much of a trace goes into one request.
const lineBytes = 4 << 20

// OTLP writes every record of a trace as it was received, as one OTLP/JSON request on each line.
func OTLP(w io.Writer, t *dialect.Trace) error {
	// Logs go first, so that a run which is being imported is whole once its root is there.
	if err := writeLogs(w, t.OrderedLogs()); err != nil {
		return err
	}
	return writeSpans(w, t.Spans)
}

// emitter is equal for the records that the store read with one resource and scope.
type emitter struct {
	resource pcommon.Resource
	scope    pcommon.InstrumentationScope
}

func writeSpans(w io.Writer, spans []dialect.Span) error {
	spans = slices.SortedStableFunc(slices.Values(spans), func(a, b dialect.Span) int {
		aID, bID := a.SpanID(), b.SpanID()
		return cmp.Or(cmp.Compare(a.StartTimestamp(), b.StartTimestamp()), bytes.Compare(aID[:], bID[:]))
	})
	for len(spans) > 0 {
		request, scopes := ptrace.NewTraces(), map[emitter]ptrace.SpanSlice{}
		for size := 0; size < lineBytes && len(spans) > 0; spans = spans[1:] {
			span, key := spans[0], emitter{spans[0].Resource, spans[0].Scope}
			if _, seen := scopes[key]; !seen {
				resource := request.ResourceSpans().AppendEmpty()
				span.Resource.CopyTo(resource.Resource())
				resource.SetSchemaUrl(span.ResourceSchemaURL)
				scope := resource.ScopeSpans().AppendEmpty()
				span.Scope.CopyTo(scope.Scope())
				scope.SetSchemaUrl(span.ScopeSchemaURL)
				scopes[key] = scope.Spans()
				size += new(ptrace.ProtoMarshaler).ResourceSpansSize(resource)
			}
			span.CopyTo(scopes[key].AppendEmpty())
			size += new(ptrace.ProtoMarshaler).SpanSize(span.Span)
		}
		if err := writeLine(w, new(ptrace.JSONMarshaler).MarshalTraces, request); err != nil {
			return err
		}
	}
	return nil
}

// writeLogs ends a request only where time moves on. Within one, places keep the order of records
// with one timestamp, and the store tells equal records apart as it did when they first came.
func writeLogs(w io.Writer, logs []dialect.Log) error {
	timeOf := func(log dialect.Log) pcommon.Timestamp { return cmp.Or(log.Timestamp(), log.ObservedTimestamp()) }
	for len(logs) > 0 {
		request := plog.NewLogs()
		var records plog.LogRecordSlice
		var last dialect.Log
		for size := 0; len(logs) > 0 && (size < lineBytes || timeOf(logs[0]) == timeOf(last)); last, logs = logs[0], logs[1:] {
			log := logs[0]
			if (emitter{log.Resource, log.Scope}) != (emitter{last.Resource, last.Scope}) {
				resource := request.ResourceLogs().AppendEmpty()
				log.Resource.CopyTo(resource.Resource())
				resource.SetSchemaUrl(log.ResourceSchemaURL)
				scope := resource.ScopeLogs().AppendEmpty()
				log.Scope.CopyTo(scope.Scope())
				scope.SetSchemaUrl(log.ScopeSchemaURL)
				records = scope.LogRecords()
				size += new(plog.ProtoMarshaler).ResourceLogsSize(resource)
			}
			log.CopyTo(records.AppendEmpty())
			size += new(plog.ProtoMarshaler).LogRecordSize(log.LogRecord)
		}
		if err := writeLine(w, new(plog.JSONMarshaler).MarshalLogs, request); err != nil {
			return err
		}
	}
	return nil
}

func writeLine[T any](w io.Writer, marshal func(T) ([]byte, error), request T) error {
	line, err := marshal(request)
	if err == nil {
		_, err = w.Write(append(line, '\n'))
	}
	return err
}
