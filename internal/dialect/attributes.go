package dialect

import (
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
)

// attributes reads values whatever type an emitter gave them. Each method takes keys in order of
// preference.
type attributes struct{ pcommon.Map }

func (a attributes) get(keys ...string) (pcommon.Value, bool) {
	for _, key := range keys {
		if value, ok := a.Get(key); ok && !isHidden(value) {
			return value, true
		}
	}
	return pcommon.Value{}, false
}

// isHidden reports whether a value is empty, or stands in for content that the emitter withheld.
func isHidden(value pcommon.Value) bool {
	switch value.Str() {
	case "__REDACTED__", "<REDACTED>", "<elided>", "<not specified>", "<not serializable>":
		return true
	}
	return value.Type() == pcommon.ValueTypeEmpty
}

func (a attributes) has(keys ...string) bool {
	_, ok := a.get(keys...)
	return ok
}

// text returns a string as it is, and a structured value as JSON.
func (a attributes) text(keys ...string) string {
	if value, ok := a.get(keys...); ok {
		return textOf(value)
	}
	return ""
}

func textOf(value pcommon.Value) string {
	if value.Type() == pcommon.ValueTypeBytes {
		return string(value.Bytes().AsRaw())
	}
	return value.AsString()
}

// decoded is text for emitters that write even a plain string as JSON.
func (a attributes) decoded(keys ...string) string {
	if text := a.text(keys...); text != "null" {
		return message.Unquote(text)
	}
	return ""
}

// optional is text for values where empty and absent differ.
func (a attributes) optional(keys ...string) *string {
	if value, ok := a.get(keys...); ok {
		return new(value.AsString())
	}
	return nil
}

func (a attributes) integer(keys ...string) *int64 { return message.ParseInt(a.text(keys...)) }

func (a attributes) float(keys ...string) *float64 { return message.ParseFloat(a.text(keys...)) }

func (a attributes) boolean(keys ...string) *bool {
	if value, err := strconv.ParseBool(a.text(keys...)); err == nil {
		return &value
	}
	return nil
}

// list reads an array, the JSON of one, or a single value.
func (a attributes) list(keys ...string) []string {
	text := a.text(keys...)
	if text == "" {
		return nil
	}
	if !strings.HasPrefix(text, "[") || !strings.HasSuffix(text, "]") {
		return []string{text}
	}
	var items []string
	for _, item := range gjson.Parse(text).ForEach {
		items = append(items, item.String())
	}
	return items
}

// object reads a map, or the JSON of one.
func (a attributes) object(keys ...string) message.Object {
	return message.Parse(a.text(keys...))
}
