package importer

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/text"
)

// otlpKeys are the names of each level of a signal's JSON, with today's first. Tempo says batches,
// and still uses the names from before OTLP 0.15.
type otlpKeys struct{ resources, scopes, records []string }

var (
	spanKeys = otlpKeys{
		[]string{"resourceSpans", "resource_spans", "batches"},
		[]string{"scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans"},
		[]string{"spans"},
	}
	logKeys = otlpKeys{
		[]string{"resourceLogs", "resource_logs"},
		[]string{"scopeLogs", "scope_logs", "instrumentationLibraryLogs", "instrumentation_library_logs"},
		[]string{"logRecords", "log_records"},
	}
	metricKeys = []string{"resourceMetrics", "resource_metrics"}
	exportKeys = slices.Concat(spanKeys.resources, logKeys.resources, metricKeys)
)

// plainOTLP reads a request that is just as the specification says, and reports whether it was
// one. It spares the commonest large records a second parse, and keeps their strings byte for byte.
func (r *reader) plainOTLP(at place, request []byte) bool {
	opening := bytes.TrimLeft(request[1:], blanks)
	isSpans := bytes.HasPrefix(opening, []byte(`"resourceSpans"`))
	if request[0] != '{' || !isSpans && !bytes.HasPrefix(opening, []byte(`"resourceLogs"`)) ||
		gjson.GetBytes(request, "@keys.#").Int() > 1 {
		return false
	}
	body, err := protobufOf(request, isSpans)
	for resource := range resources(body, &err) {
		if len(header(resource, &err)) == len(resource) {
			return false // Its scopes may be under an older name.
		}
	}
	if err == nil {
		r.closeGroup()
		r.signal(at, body, isSpans)
	}
	return err == nil
}

func protobufOf(request []byte, isSpans bool) ([]byte, error) {
	if isSpans {
		traces, err := new(ptrace.JSONUnmarshaler).UnmarshalTraces(request)
		if err != nil {
			return nil, err
		}
		return new(ptrace.ProtoMarshaler).MarshalTraces(traces)
	}
	logs, err := new(plog.JSONUnmarshaler).UnmarshalLogs(request)
	if err != nil {
		return nil, err
	}
	return new(plog.ProtoMarshaler).MarshalLogs(logs)
}

func (r *reader) signal(at place, body []byte, isSpans bool) {
	if isSpans {
		r.spans(at, body)
	} else {
		r.logs(at, body)
	}
}

// otlpIn returns the request in a record, or nil. The query APIs of Tempo and Jaeger wrap it.
func otlpIn(record object) object {
	for _, o := range []object{record, record.object("trace"), record.object("result")} {
		if o.list(exportKeys...) != nil {
			return o
		}
	}
	return nil
}

// looseOTLP reads a request that has other names, ids in base64, or some bad records.
func (r *reader) looseOTLP(at place, record object) error {
	request := otlpIn(record)
	if request.has(metricKeys...) {
		r.note(at, noteMetrics)
	}
	dropNulls(respell(map[string]any(request)))
	for i, keys := range []otlpKeys{spanKeys, logKeys} {
		resources := request.list(keys.resources...)
		for _, resource := range resources {
			for _, scope := range listOf(objectOf(resource).rename(keys.scopes...)) {
				objectOf(scope).rename("scope", "instrumentationLibrary", "instrumentation_library")
				if records := listOf(objectOf(scope).rename(keys.records...)); records != nil {
					objectOf(scope)[keys.records[0]] = r.withUsableIDs(at, records)
				}
			}
		}
		body, err := protobufOf([]byte(canon.Marshal(object{keys.resources[0]: resources})), i == 0)
		if err != nil {
			return fmt.Errorf("it is not valid OTLP: %q", text.Line(err.Error(), 200))
		}
		r.signal(at, body, i == 0)
	}
	return nil
}

// dropNulls removes the fields that are null, which protobuf's JSON allows and pdata does not.
func dropNulls(value any) {
	for _, item := range listOf(value) {
		dropNulls(item)
	}
	maps.DeleteFunc(objectOf(value), func(_ string, field any) bool {
		dropNulls(field)
		return field == nil
	})
}

// rename moves a field to the first of its names, and returns it.
func (o object) rename(names ...string) any {
	value := o.take(names...)
	if value != nil {
		o[names[0]] = value
	}
	return value
}

func (r *reader) withUsableIDs(at place, records []any) []any {
	return slices.DeleteFunc(records, func(record any) bool {
		o := objectOf(record)
		for _, owner := range append([]any{record}, o.list("links")...) {
			if err := mendIDs(objectOf(owner)); err != nil {
				r.fail(at, fmt.Errorf("%q: %w", text.Line(o.text("name", "eventName", "body"), 40), err))
				return true
			}
		}
		return false
	})
}

var (
	idSizes = map[string]int{"traceId": 16, "trace_id": 16, "spanId": 8, "span_id": 8, "parentSpanId": 8, "parent_span_id": 8}
	idKeys  = slices.Sorted(maps.Keys(idSizes))
)

// mendIDs rewrites in hex the ids that protobuf's own JSON has in base64.
func mendIDs(o object) error {
	for _, key := range idKeys {
		id := textOf(o.take(key))
		if id == "" {
			continue
		}
		decode := base64.StdEncoding.DecodeString
		if len(id) == 2*idSizes[key] {
			decode = hex.DecodeString
		}
		decoded, err := decode(id)
		if err != nil || len(decoded) != idSizes[key] {
			return fmt.Errorf("%s is %q instead of %d hex digits", key, text.Line(id, 40), 2*idSizes[key])
		}
		o[key] = hex.EncodeToString(decoded)
	}
	return nil
}
