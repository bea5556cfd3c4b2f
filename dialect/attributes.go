package dialect

import (
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/dialect/internal/message"
)

// attributes reads values whatever type an emitter gave them. Each method takes keys in order of
// preference.
type attributes struct{ pcommon.Map }

func (a attributes) get(keys ...string) (pcommon.Value, bool) {
	for _, key := range keys {
		if value, ok := a.Get(key); ok && value.Type() != pcommon.ValueTypeEmpty {
			return value, true
		}
	}
	return pcommon.Value{}, false
}

func (a attributes) has(keys ...string) bool {
	_, ok := a.get(keys...)
	return ok
}

// text returns a string as it is, and a structured value as JSON.
func (a attributes) text(keys ...string) string {
	if value, ok := a.get(keys...); ok {
		return value.AsString()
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
	return message.ParseObject(gjson.Parse(a.text(keys...)))
}
