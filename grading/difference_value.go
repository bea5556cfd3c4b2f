package grading

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/text"
)

// An object with one of these as its only key is no value of an expected call, but says what may
// stand in its place.
const (
	markerAnyOf    = "$any_of"
	markerOptional = "$optional"
)

type argumentKind uint8

const (
	argumentConstant argumentKind = iota
	argumentText
	argumentNumber
	argumentObject
	argumentList
	argumentChoice
)

// argumentValue is a JSON value made ready to be compared many times. Nil is an absent value.
type argumentValue struct {
	kind argumentKind
	raw  any
	// key is equal for equal scalars of one kind, and looseKey also for texts that loose_text equates.
	key, looseKey string
	number        float64
	// names are an object's keys, sorted. items are its fields, a list's items, or a choice's options.
	names []string
	items []*argumentValue
}

// newArgumentValue takes a value from canon.Parse. Markers are read only in an expected one.
func newArgumentValue(raw any, expected bool) *argumentValue {
	v := &argumentValue{raw: raw}
	var items []any
	switch raw := raw.(type) {
	case map[string]any:
		options, isChoice := raw[markerAnyOf].([]any)
		optional, isOptional := raw[markerOptional]
		switch marker := expected && len(raw) == 1; {
		case marker && isChoice:
			v.kind, items = argumentChoice, options
		case marker && isOptional:
			v.kind, v.items = argumentChoice, []*argumentValue{newArgumentValue(optional, true), nil}
		default:
			v.kind, v.names = argumentObject, slices.Sorted(maps.Keys(raw))
			for _, name := range v.names {
				items = append(items, raw[name])
			}
		}
	case []any:
		v.kind, items = argumentList, raw
	case string:
		v.kind, v.key = argumentText, norm.NFC.String(raw)
		v.looseKey = strings.Join(strings.Fields(strings.ToLower(v.key)), " ")
	case json.Number:
		v.kind, v.key = argumentNumber, canon.Value(raw)
		v.looseKey = v.key
		v.number, _ = raw.Float64() // One that is out of range becomes infinite, and gets no tolerance.
	default:
		v.key = canon.Value(raw)
		v.looseKey = v.key
	}
	for _, item := range items {
		v.items = append(v.items, newArgumentValue(item, expected))
	}
	return v
}

func validateMarkers(value any) error {
	items, _ := value.([]any)
	object, _ := value.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(object)) {
		for _, marker := range []string{markerAnyOf, markerOptional} {
			if key != marker && strings.EqualFold(strings.ReplaceAll(key, "_", ""), strings.ReplaceAll(marker, "_", "")) {
				return fmt.Errorf("%s should be %q", quote(key), marker)
			} else if key == marker && len(object) > 1 {
				return fmt.Errorf("%q must be the only key of its object", marker)
			}
		}
		if options, _ := object[key].([]any); key == markerAnyOf && len(options) == 0 {
			return fmt.Errorf("%q must hold a list of one value or more", markerAnyOf)
		}
		items = append(items, object[key])
	}
	for _, item := range items {
		if err := validateMarkers(item); err != nil {
			return err
		}
	}
	return nil
}

func (v *argumentValue) is(kind argumentKind) bool { return v != nil && v.kind == kind }

// parts returns the names and items of a value of the given kind, and nothing for any other.
func (v *argumentValue) parts(kind argumentKind) ([]string, []*argumentValue) {
	if !v.is(kind) {
		return nil, nil
	}
	return v.names, v.items
}

// eachScalar visits the scalars in a value, those of every option included.
func (v *argumentValue) eachScalar(visit func(*argumentValue)) {
	if v == nil {
		return
	}
	if v.kind < argumentObject {
		visit(v)
	}
	for _, item := range v.items {
		item.eachScalar(visit)
	}
}

// json is empty for an absent value.
func (v *argumentValue) json() string {
	if v == nil {
		return ""
	}
	return canon.Marshal(v.raw)
}

// describe puts a value into a sentence.
func (v *argumentValue) describe() string {
	if v == nil {
		return "nothing"
	}
	if v.kind != argumentChoice {
		return show(v.raw)
	}
	options := make([]string, len(v.items))
	for i, option := range v.items {
		options[i] = option.describe()
	}
	return text.Line(strings.Join(options, " or "), 200)
}

func show(value any) string { return text.Line(canon.Marshal(value), 120) }

// margin is how far a number may be from want.
func (o *ruleOptions) margin(want *argumentValue) float64 {
	if want.kind != argumentNumber || math.IsInf(want.number, 0) {
		return 0
	}
	return max(o.tolerance, o.relativeTolerance*math.Abs(want.number))
}

// floatError bounds the relative error of the few floating-point steps in a test of tolerance.
const floatError = 1e-14

// sameScalar compares two scalars of one kind.
func (o *ruleOptions) sameScalar(want, got *argumentValue) bool {
	if want.key == got.key || o.looseText && want.looseKey == got.looseKey {
		return true
	}
	margin := o.margin(want)
	if margin == 0 || math.IsInf(got.number, 0) {
		return false
	}
	over := math.Abs(want.number-got.number) - margin
	if math.Abs(over) > floatError*(math.Abs(want.number)+math.Abs(got.number)) {
		return over < 0
	}
	// Floats cannot tell: in them 1.1 is more than 0.1 from 1, and two long ids are 0 apart.
	a, b := exactDecimal(want.key), exactDecimal(got.key)
	if a == nil || b == nil {
		return over <= 0
	}
	gap := b.Abs(b.Sub(a, b))
	absolute := exactDecimal(strconv.FormatFloat(o.tolerance, 'e', -1, 64))
	relative := exactDecimal(strconv.FormatFloat(o.relativeTolerance, 'e', -1, 64))
	return gap.Cmp(absolute) <= 0 || gap.Cmp(relative.Mul(relative, a.Abs(a))) <= 0
}

// exactDecimal returns nil for a number too long to work with cheaply.
func exactDecimal(literal string) *big.Rat {
	if digits, exponent, _ := strings.Cut(strings.ToLower(literal), "e"); len(digits) > 1000 || len(exponent) > len("-999") {
		return nil
	}
	number, _ := new(big.Rat).SetString(literal)
	return number
}
