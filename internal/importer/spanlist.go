package importer

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/backstep-dev/backstep/internal/text"
)

// Span lists are what programs write when they dump the span objects of an OpenTelemetry SDK.

func isSpan(o object) bool {
	return o.has("span_id") && o.has("start_time", "attributes") || o.object("context").has("span_id")
}

// spanList reads an object that holds spans. Its other fields are kept on the first.
func (r *reader) spanList(at place, wrapper object) error {
	for i, item := range listOf(wrapper.take("spans")) {
		resource, err := parseListedSpan(objectOf(item))
		if err == nil {
			span := resource.GetScopeSpans()[0].GetSpans()[0]
			span.Attributes, wrapper = append(span.Attributes, attributesOf(keptPrefix+"file.", wrapper)...), nil
			err = r.resourceSpans(at, resource)
		}
		if err != nil {
			r.fail(at, fmt.Errorf("spans[%d]: %w", i, err))
		}
	}
	return nil
}

func (r *reader) listedSpan(at place, o object) error {
	resource, err := parseListedSpan(o)
	if err != nil {
		return err
	}
	return r.resourceSpans(at, resource)
}

func parseListedSpan(o object) (*tracepb.ResourceSpans, error) {
	span := &tracepb.Span{Name: textOf(o.take("name")), Kind: spanKind(o.get("kind"))}
	if span.GetKind() != tracepb.Span_SPAN_KIND_UNSPECIFIED {
		delete(o, "kind")
	}
	var faults [5]error
	span.TraceId, span.SpanId, faults[0] = takeContext(o)
	parent := o.take("parent_span_id", "parent_id", "parent")
	if context := objectOf(parent); context != nil {
		parent = context.get("span_id")
	}
	span.ParentSpanId, faults[1] = parseID("parent's id", parent, spanIDBytes)
	span.StartTimeUnixNano, faults[2] = parseTime(o.take("start_time", "start_time_unix_nano"))
	span.EndTimeUnixNano, faults[3] = parseTime(o.take("end_time", "end_time_unix_nano"))
	code, message := o.take("status", "status_code"), textOf(o.take("status_message"))
	if status := objectOf(code); status != nil {
		code, message = status.get("code", "status_code"), status.text("description", "message")
	}
	span.Status, faults[4] = parseStatus(code, message)
	if err := cmp.Or(cmp.Or(faults[:]...), takeEvents(o, span), takeLinks(o, span)); err != nil {
		return nil, err
	}
	attributes := o.take("attributes")
	if attributes != nil && objectOf(attributes) == nil {
		return nil, errors.New("its attributes are not an object")
	}

	scope, resource := objectOf(o.take("scope", "instrumentation_scope")), objectOf(o.take("resource"))
	schemaURL := textOf(resource.take("schema_url"))
	if inner := resource.object("attributes"); inner != nil {
		resource = inner
	}
	span.Attributes = append(attributesOf("", objectOf(attributes)), attributesOf(keptPrefix, o)...)
	return &tracepb.ResourceSpans{
		Resource: &resourcepb.Resource{Attributes: attributesOf("", resource)}, SchemaUrl: schemaURL,
		ScopeSpans: []*tracepb.ScopeSpans{{
			Scope: &commonpb.InstrumentationScope{
				Name: scope.text("name"), Version: scope.text("version"), Attributes: attributesOf("", scope.object("attributes")),
			},
			Spans: []*tracepb.Span{span},
		}},
	}, nil
}

func takeContext(o object) (traceID, spanID []byte, err error) {
	if o.object("context").has("span_id") {
		o = objectOf(o.take("context"))
	}
	return parseIDs(o.take("trace_id"), o.take("span_id"))
}

func takeEvents(o object, span *tracepb.Span) error {
	for i, item := range listOf(o.take("events", "span_events")) {
		event := objectOf(item)
		at, err := parseTime(event.take("timestamp", "time", "time_unix_nano"))
		if err != nil {
			return fmt.Errorf("events[%d]: %w", i, err)
		}
		name, attributes := textOf(event.take("name", "event_name")), attributesOf("", objectOf(event.take("attributes")))
		span.Events = append(span.Events, &tracepb.Span_Event{
			Name: name, TimeUnixNano: at, Attributes: append(attributes, attributesOf(keptPrefix, event)...),
		})
	}
	return nil
}

func takeLinks(o object, span *tracepb.Span) error {
	for i, item := range listOf(o.take("links")) {
		link := objectOf(item)
		traceID, spanID, err := takeContext(link)
		if err != nil {
			return fmt.Errorf("links[%d]: %w", i, err)
		}
		span.Links = append(span.Links, &tracepb.Span_Link{TraceId: traceID, SpanId: spanID, Attributes: attributesOf("", link.object("attributes"))})
	}
	return nil
}

// parseTime reads nanoseconds since 1970, or RFC 3339. Null is an unknown time.
func parseTime(value any) (uint64, error) {
	// A smaller number is a time before 1973 in nanoseconds, and so is in some other unit.
	const earliest = 1e17
	written := strings.TrimSpace(textOf(respell(value)))
	if written == "" || written == "0" {
		return 0, nil
	}
	nanoseconds, err := strconv.ParseInt(written, 10, 64)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		t, notTime := time.Parse(layout, strings.Replace(written, " ", "T", 1))
		if notTime == nil && t.Unix() > 0 && t.Before(time.Unix(0, math.MaxInt64)) {
			nanoseconds, err = t.UnixNano(), nil
		}
	}
	if err != nil || nanoseconds < earliest {
		return 0, fmt.Errorf("the time %q is neither nanoseconds since 1970 nor like 2025-01-31T12:00:00Z", text.Line(written, 40))
	}
	return uint64(nanoseconds), nil
}
