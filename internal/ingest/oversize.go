package ingest

import (
	"fmt"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/otlp"
)

// maxValueBytes limits the text and bytes in one attribute, or in the body of a log record.
const maxValueBytes = 32 << 20

// sieve takes out the records that have a value over the limit, or whose resource or scope has one.
type sieve struct{ dropped *otlp.Dropped }

func (s sieve) spans(traces ptrace.Traces) {
	for _, resource := range traces.ResourceSpans().All() {
		inResource := oversize("", resource.Resource().Attributes())
		for _, scope := range resource.ScopeSpans().All() {
			inScope := oversize(inResource, scope.Scope().Attributes())
			scope.Spans().RemoveIf(func(span ptrace.Span) bool {
				found := oversize(inScope, span.Attributes())
				for _, event := range span.Events().All() {
					found = oversize(found, event.Attributes())
				}
				for _, link := range span.Links().All() {
					found = oversize(found, link.Attributes())
				}
				return s.drops(found)
			})
		}
	}
}

func (s sieve) logs(logs plog.Logs) {
	for _, resource := range logs.ResourceLogs().All() {
		inResource := oversize("", resource.Resource().Attributes())
		for _, scope := range resource.ScopeLogs().All() {
			inScope := oversize(inResource, scope.Scope().Attributes())
			scope.LogRecords().RemoveIf(func(log plog.LogRecord) bool {
				if sizeOf(log.Body()) > maxValueBytes {
					return s.drops("its body")
				}
				return s.drops(oversize(inScope, log.Attributes()))
			})
		}
	}
}

func (s sieve) drops(found string) bool {
	if found != "" {
		s.dropped.Add(found + " is over the limit of " + formatBytes(maxValueBytes))
	}
	return found != ""
}

// oversize returns found if that is set, and otherwise names an attribute over the limit, if any.
func oversize(found string, attributes pcommon.Map) string {
	if found != "" {
		return found
	}
	for key, value := range attributes.All() {
		if len(key)+sizeOf(value) > maxValueBytes {
			return fmt.Sprintf("the attribute %.100q", key)
		}
	}
	return ""
}

func sizeOf(value pcommon.Value) (size int) {
	switch value.Type() {
	case pcommon.ValueTypeStr:
		size = len(value.Str())
	case pcommon.ValueTypeBytes:
		size = value.Bytes().Len()
	case pcommon.ValueTypeSlice:
		for _, item := range value.Slice().All() {
			size += sizeOf(item)
		}
	case pcommon.ValueTypeMap:
		for key, field := range value.Map().All() {
			size += len(key) + sizeOf(field)
		}
	default:
	}
	return size
}
