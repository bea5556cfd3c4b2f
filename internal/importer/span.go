package importer

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/backstep-dev/backstep/internal/text"
)

// Spans in other forms are built as protobuf messages, since pdata's maps take quadratic time to fill.

const (
	traceIDBytes = 16
	spanIDBytes  = 8
	// keptPrefix opens the attributes that hold the fields which no reader knew.
	keptPrefix = "backstep.import."
)

// parseID reads an id that is hex, with or without 0x and leading zeros, or a whole number.
func parseID(what string, value any, size int) ([]byte, error) {
	digits := strings.TrimPrefix(keyword(respell(value)), "0x")
	if _, isNumber := value.(json.Number); isNumber && len(digits) <= 3*size {
		number, ok := new(big.Int).SetString(digits, 10)
		if digits = "?"; ok {
			digits = number.Text(16)
		}
	}
	id, err := hex.DecodeString(strings.Repeat("0", max(2*size-len(digits), 0)) + digits)
	switch {
	case err != nil || len(id) != size:
		return nil, fmt.Errorf("its %s is %q instead of %d hex digits", what, text.Line(textOf(value), 50), 2*size)
	case strings.Trim(digits, "0") == "":
		return nil, nil
	}
	return id, nil
}

// parseIDs reads the ids of a span or a link, which must both be there.
func parseIDs(trace, span any) (traceID, spanID []byte, err error) {
	if traceID, err = parseID("trace id", trace, traceIDBytes); err != nil {
		return nil, nil, err
	}
	if spanID, err = parseID("span id", span, spanIDBytes); err == nil && (traceID == nil || spanID == nil) {
		err = errors.New("its trace id or its span id is missing or all zeros")
	}
	return traceID, spanID, err
}

// enumWord returns the last word of a name such as SpanKind.CLIENT or STATUS_CODE_OK, in capitals.
func enumWord(value any) string {
	name := strings.ToUpper(keyword(value))
	return name[strings.LastIndexAny(name, "._")+1:]
}

func spanKind(value any) tracepb.Span_SpanKind {
	return tracepb.Span_SpanKind(tracepb.Span_SpanKind_value["SPAN_KIND_"+enumWord(value)])
}

func parseStatus(code any, message string) (*tracepb.Status, error) {
	status := &tracepb.Status{Message: message}
	switch enumWord(respell(code)) {
	case "OK", "1":
		status.Code = tracepb.Status_STATUS_CODE_OK
	case "ERROR", "2":
		status.Code = tracepb.Status_STATUS_CODE_ERROR
	case "UNSET", "0":
	default:
		if textOf(code) != "" {
			return nil, fmt.Errorf("its status is %q instead of OK, ERROR or UNSET", text.Line(textOf(code), 40))
		}
	}
	return status, nil
}

// attributesOf returns an object's fields in the order of their keys, so that the order in a file
// does not count.
func attributesOf(prefix string, o object) []*commonpb.KeyValue {
	attributes := make([]*commonpb.KeyValue, 0, len(o))
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if o[key] != nil {
			attributes = append(attributes, &commonpb.KeyValue{Key: prefix + key, Value: attributeValue(o[key], 0)})
		}
	}
	return attributes
}

// attributeValue keeps as JSON text what an attribute cannot hold: deep nesting and huge numbers.
func attributeValue(value any, depth int) *commonpb.AnyValue {
	const maxDepth = 16
	switch value := value.(type) {
	case nil:
		return &commonpb.AnyValue{}
	case bool:
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_BoolValue{BoolValue: value}}
	case json.Number:
		if whole, err := plainNumber(value).Int64(); err == nil {
			return &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: whole}}
		}
		if number, err := value.Float64(); err == nil && strings.ContainsAny(string(value), ".eE") {
			return &commonpb.AnyValue{Value: &commonpb.AnyValue_DoubleValue{DoubleValue: number}}
		}
	case []any:
		if depth < maxDepth {
			list := &commonpb.ArrayValue{}
			for _, item := range value {
				list.Values = append(list.Values, attributeValue(item, depth+1))
			}
			return &commonpb.AnyValue{Value: &commonpb.AnyValue_ArrayValue{ArrayValue: list}}
		}
	case map[string]any:
		if depth < maxDepth {
			list := &commonpb.KeyValueList{}
			for _, key := range slices.Sorted(maps.Keys(value)) {
				list.Values = append(list.Values, &commonpb.KeyValue{Key: key, Value: attributeValue(value[key], depth+1)})
			}
			return &commonpb.AnyValue{Value: &commonpb.AnyValue_KvlistValue{KvlistValue: list}}
		}
	}
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: textOf(value)}}
}

func (r *reader) resourceSpans(at place, resources ...*tracepb.ResourceSpans) error {
	body, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: resources})
	if err == nil {
		r.spans(at, body)
	}
	return err
}
