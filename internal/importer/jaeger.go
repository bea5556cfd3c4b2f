package importer

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"strconv"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/backstep-dev/backstep/internal/text"
)

// isJaeger knows one trace, and the list of them that Jaeger's page and query API give.
func isJaeger(o object) bool {
	if traces := o.list("data"); len(traces) > 0 {
		o = objectOf(traces[0])
	}
	return o.has("spans") && o.has("traceID", "processes")
}

func (r *reader) jaeger(at place, o object) error {
	if o.has("spans") {
		return r.jaegerTrace(at, "", o)
	}
	for i, trace := range o.list("data") {
		if err := r.jaegerTrace(at, fmt.Sprintf("data[%d].", i), objectOf(trace)); err != nil {
			return err
		}
	}
	return nil
}

// jaegerTrace undoes OpenTelemetry's mapping to Jaeger, which keeps a span's kind, status and scope in tags.
func (r *reader) jaegerTrace(at place, path string, trace object) error {
	if trace.list("spans") == nil {
		r.fail(at, fmt.Errorf("%sspans is not a list", path))
	}
	type scopeKey struct {
		resource      *tracepb.ResourceSpans
		name, version string
	}
	var resources []*tracepb.ResourceSpans
	byProcess, scopes := map[string]*tracepb.ResourceSpans{}, map[scopeKey]*tracepb.ScopeSpans{}
	for i, item := range trace.list("spans") {
		o := objectOf(item)
		tags := jaegerTags(o.list("tags"))
		key := scopeKey{
			name:    textOf(tags.take("otel.scope.name", "otel.library.name")),
			version: textOf(tags.take("otel.scope.version", "otel.library.version")),
		}
		span, err := jaegerSpan(o, tags)
		if err != nil {
			r.fail(at, fmt.Errorf("%sspans[%d]: %w", path, i, err))
			continue
		}
		processID := o.text("process", "processID")
		if byProcess[processID] == nil {
			process := o.object("process")
			if process == nil {
				process = trace.object("processes").object(processID)
			}
			attributes := jaegerTags(process.list("tags"))
			attributes["service.name"] = process.get("serviceName")
			byProcess[processID] = &tracepb.ResourceSpans{Resource: &resourcepb.Resource{Attributes: attributesOf("", attributes)}}
			resources = append(resources, byProcess[processID])
		}
		if key.resource = byProcess[processID]; scopes[key] == nil {
			scopes[key] = &tracepb.ScopeSpans{Scope: &commonpb.InstrumentationScope{Name: key.name, Version: key.version}}
			key.resource.ScopeSpans = append(key.resource.ScopeSpans, scopes[key])
		}
		scopes[key].Spans = append(scopes[key].Spans, span)
	}
	return r.resourceSpans(at, resources...)
}

func jaegerSpan(o, tags object) (*tracepb.Span, error) {
	span := &tracepb.Span{
		Name: o.text("operationName"), Kind: spanKind(tags.take("span.kind")), TraceState: textOf(tags.take("w3c.tracestate")),
	}
	var err error
	if span.Status, err = parseStatus(tags.take("otel.status_code"), textOf(tags.take("otel.status_description"))); err != nil {
		return nil, err
	}
	if failed := boolOf(tags.get("error")); failed != nil && *failed {
		span.Status.Code = tracepb.Status_STATUS_CODE_ERROR
		delete(tags, "error")
	}
	span.Attributes = attributesOf("", tags)

	var faults [4]error
	var duration uint64
	span.TraceId, span.SpanId, faults[0] = parseIDs(o.get("traceID"), o.get("spanID"))
	span.ParentSpanId, faults[1] = parseID("parent's id", o.get("parentSpanID"), spanIDBytes)
	span.StartTimeUnixNano, faults[2] = microseconds(o, "startTime")
	duration, faults[3] = microseconds(o, "duration")
	span.EndTimeUnixNano = span.GetStartTimeUnixNano() + duration
	if err := cmp.Or(faults[:]...); err != nil {
		return nil, err
	}
	for i, item := range o.list("references") {
		reference := objectOf(item)
		traceID, spanID, err := parseIDs(reference.get("traceID"), reference.get("spanID"))
		switch relation := keyword(reference.get("refType")); {
		case relation != "child_of" && relation != "follows_from":
			return nil, fmt.Errorf("references[%d]: its refType is %q instead of CHILD_OF or FOLLOWS_FROM", i, text.Line(relation, 40))
		case err != nil:
			return nil, fmt.Errorf("references[%d]: %w", i, err)
		case relation == "child_of" && bytes.Equal(traceID, span.GetTraceId()) &&
			(span.ParentSpanId == nil || bytes.Equal(spanID, span.GetParentSpanId())):
			span.ParentSpanId = spanID
		default:
			span.Links = append(span.Links, &tracepb.Span_Link{TraceId: traceID, SpanId: spanID})
		}
	}
	for i, item := range o.list("logs") {
		at, err := microseconds(objectOf(item), "timestamp")
		if err != nil {
			return nil, fmt.Errorf("logs[%d]: %w", i, err)
		}
		attributes := jaegerTags(objectOf(item).list("fields"))
		name := textOf(attributes.take("event"))
		span.Events = append(span.Events, &tracepb.Span_Event{Name: name, TimeUnixNano: at, Attributes: attributesOf("", attributes)})
	}
	return span, nil
}

func jaegerTags(list []any) object {
	tags := make(object, len(list))
	for _, item := range list {
		tag := objectOf(item)
		tags[tag.text("key")] = tag.get("value")
	}
	return tags
}

// microseconds returns a field in nanoseconds.
func microseconds(o object, key string) (uint64, error) {
	written := cmp.Or(textOf(respell(o.get(key))), "0")
	count, err := strconv.ParseUint(written, 10, 64)
	if err != nil || count > math.MaxInt64/1000 {
		return 0, fmt.Errorf("its %s is %q instead of a whole number of microseconds", key, text.Line(written, 40))
	}
	return count * 1000, nil
}
