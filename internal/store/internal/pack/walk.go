package pack

import (
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// A visitor is called with each value that is neither a map nor a list, and may replace it. key is that
// of the innermost map.
type visitor func(key string, v pcommon.Value) error

func walkSpan(span ptrace.Span, visit visitor) error {
	for _, event := range span.Events().All() {
		if err := walkMap(event.Attributes(), 0, visit); err != nil {
			return err
		}
	}
	for _, link := range span.Links().All() {
		if err := walkMap(link.Attributes(), 0, visit); err != nil {
			return err
		}
	}
	return walkMap(span.Attributes(), 0, visit)
}

func walkLog(log plog.LogRecord, visit visitor) error {
	if err := walkValue("", log.Body(), 0, visit); err != nil {
		return err
	}
	return walkMap(log.Attributes(), 0, visit)
}

func walkMap(m pcommon.Map, depth int, visit visitor) error {
	for key, v := range m.All() {
		if err := walkValue(key, v, depth, visit); err != nil {
			return err
		}
	}
	return nil
}

func walkValue(key string, v pcommon.Value, depth int, visit visitor) error {
	kind := v.Type()
	switch {
	case kind != pcommon.ValueTypeMap && kind != pcommon.ValueTypeSlice:
		return visit(key, v)
	case depth == maxDepth:
		return ErrTooDeep
	case kind == pcommon.ValueTypeMap:
		return walkMap(v.Map(), depth+1, visit)
	}
	for _, item := range v.Slice().All() {
		if err := walkValue(key, item, depth+1, visit); err != nil {
			return err
		}
	}
	return nil
}
