package message

import (
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// Object is the top level of a JSON object, scanned once. Values keep their text.
type Object []field

type field struct {
	key   string
	value gjson.Result
}

// ParseObject returns the fields of v, and none when v is not an object.
func ParseObject(v gjson.Result) Object {
	if !v.IsObject() {
		return nil
	}
	o := make(Object, 0, 6)
	for key, value := range v.ForEach {
		o = append(o, field{key.Str, value})
	}
	return o
}

// Parse is ParseObject for text.
func Parse(text string) Object {
	if !strings.HasPrefix(strings.TrimLeft(text, " \t\r\n"), "{") {
		return nil
	}
	return ParseObject(gjson.Parse(text))
}

// Unquote returns the content of a JSON string, and any other text as it is.
func Unquote(text string) string {
	if strings.HasPrefix(text, `"`) && canon.Valid(text) {
		return gjson.Parse(text).Str
	}
	return text
}

// Get returns the value of the first of the keys that is present and not null.
func (o Object) Get(keys ...string) gjson.Result {
	for _, key := range keys {
		for _, f := range o {
			if f.key == key && f.value.Type != gjson.Null {
				return f.value
			}
		}
	}
	return gjson.Result{}
}

// All yields the fields in order.
func (o Object) All(yield func(key string, value gjson.Result) bool) {
	for _, f := range o {
		if !yield(f.key, f.value) {
			return
		}
	}
}

// Has reports whether one of the keys is present and not null.
func (o Object) Has(keys ...string) bool { return o.Get(keys...).Exists() }

// Text is TextOf for a field.
func (o Object) Text(keys ...string) string { return TextOf(o.Get(keys...)) }

// Object returns a nested object.
func (o Object) Object(keys ...string) Object { return ParseObject(o.Get(keys...)) }

// Float returns a finite number, or nil.
func (o Object) Float(keys ...string) *float64 { return ParseFloat(o.Text(keys...)) }

// Int returns a whole number, or nil.
func (o Object) Int(keys ...string) *int64 { return ParseInt(o.Text(keys...)) }

// TextOf returns a string's content, or any other value's JSON.
func TextOf(v gjson.Result) string {
	if v.Type == gjson.String {
		return v.Str
	}
	return v.Raw
}

// ParseFloat returns the finite number that text spells, or nil.
func ParseFloat(text string) *float64 {
	if text == "" {
		return nil
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return nil
	}
	return &number
}

// ParseInt returns the whole number that text spells, also as 12.0, or nil.
func ParseInt(text string) *int64 {
	if text == "" {
		return nil
	}
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return &whole
	}
	if number := ParseFloat(text); number != nil && *number == math.Trunc(*number) && math.Abs(*number) < 1<<53 {
		return new(int64(*number))
	}
	return nil
}

func textPart(text string) trajectory.Part {
	return trajectory.Part{Type: trajectory.PartText, Content: text}
}

func reasoningPart(text string) trajectory.Part {
	return trajectory.Part{Type: trajectory.PartReasoning, Content: text}
}

func callPart(id, name string, arguments gjson.Result) trajectory.Part {
	return trajectory.Part{
		Type: trajectory.PartToolCall, CallID: id, ToolName: name,
		Content: TextOf(arguments), Omitted: !arguments.Exists(),
	}
}

func resultPart(id, name string, result gjson.Result) trajectory.Part {
	part := trajectory.Part{
		Type: trajectory.PartToolResult, CallID: id, ToolName: name,
		Content: ResultText(result), Omitted: !result.Exists(),
	}
	if blocks := blocksNote(result, part.Content); blocks != "" {
		return noted(part, "$blocks", blocks)
	}
	return part
}

func mediaPart(mediaType, uri string) trajectory.Part {
	return trajectory.Part{Type: trajectory.PartMedia, MediaType: mediaType, Content: uri}
}

// dataPart is for a field that may hold a URL, a data URI or bare base64.
func dataPart(mediaType, data string) trajectory.Part {
	const longestScheme = 12
	if strings.Contains(data[:min(len(data), longestScheme)], ":") {
		return mediaPart(dataURIType(data, mediaType), data)
	}
	return inlineMediaPart(mediaType, data)
}

func inlineMediaPart(mediaType, base64 string) trajectory.Part {
	return mediaPart(mediaType, "data:"+mediaType+";base64,"+base64)
}
