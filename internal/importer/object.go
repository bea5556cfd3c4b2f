package importer

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
)

// object is a JSON object from [canon.Parse]. Its methods use the first of their keys that is
// present and not null.
type object map[string]any

func objectOf(value any) object {
	o, _ := value.(map[string]any)
	return o
}

func (o object) get(keys ...string) any {
	for _, key := range keys {
		if o[key] != nil {
			return o[key]
		}
	}
	return nil
}

// take is get, and removes the field, so that what is left in the end is what no reader knew.
func (o object) take(keys ...string) any {
	for _, key := range keys {
		value := o[key]
		delete(o, key)
		if value != nil {
			return value
		}
	}
	return nil
}

func (o object) has(keys ...string) bool      { return o.get(keys...) != nil }
func (o object) text(keys ...string) string   { return textOf(o.get(keys...)) }
func (o object) object(keys ...string) object { return objectOf(o.get(keys...)) }
func (o object) list(keys ...string) []any    { return listOf(o.get(keys...)) }

func listOf(value any) []any {
	list, _ := value.([]any)
	return list
}

// textOf returns a string's content, nothing for null, and any other value's JSON.
func textOf(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case string:
		return value
	case json.Number:
		return string(value)
	}
	return canon.Marshal(value)
}

// floatOf returns the finite number that a value is or spells, or nil.
func floatOf(value any) *float64 {
	number, err := strconv.ParseFloat(strings.TrimSpace(textOf(value)), 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return nil
	}
	return &number
}

// boolOf returns the truth that a value is or spells, or nil.
func boolOf(value any) *bool {
	truth, err := strconv.ParseBool(keyword(value))
	if err != nil {
		return nil
	}
	return &truth
}

func keyword(value any) string { return strings.ToLower(strings.TrimSpace(textOf(value))) }

// respell gives each number in a value one spelling, in place, and rounds none.
func respell(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			value[key] = respell(field)
		}
	case []any:
		for i, item := range value {
			value[i] = respell(item)
		}
	case json.Number:
		return plainNumber(value)
	}
	return value
}

// plainNumber writes a number with no exponent and no needless zeros, unless that would be long.
func plainNumber(number json.Number) json.Number {
	const longestPadding = 40
	scientific := canon.Value(number)
	unsigned := strings.TrimPrefix(scientific, "-")
	sign := scientific[:len(scientific)-len(unsigned)]
	digits, power, _ := strings.Cut(unsigned, "e")
	exponent, err := strconv.ParseInt(power, 10, 32)
	switch point := len(digits) + int(exponent); {
	case err != nil || exponent > longestPadding || point < -longestPadding:
		return json.Number(scientific)
	case exponent >= 0:
		return json.Number(sign + digits + strings.Repeat("0", int(exponent)))
	case point > 0:
		return json.Number(sign + digits[:point] + "." + digits[point:])
	default:
		return json.Number(sign + "0." + strings.Repeat("0", -point) + digits)
	}
}
