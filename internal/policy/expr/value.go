package expr

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/text"
)

// object is a run, a step or a call as CEL sees it. Its fields are worked out when they are read.
type object struct {
	kind *cel.Type
	node *node
}

func (o *object) Type() ref.Type { return o.kind }
func (o *object) Value() any     { return o }

func (o *object) Equal(other ref.Val) ref.Val {
	same, isObject := other.(*object)
	return types.Bool(isObject && *same == *o)
}

func (o *object) ConvertToNative(reflect.Type) (any, error) {
	return nil, fmt.Errorf("a %s cannot be converted", o.kind)
}

func (o *object) ConvertToType(to ref.Type) ref.Val {
	if to == types.TypeType {
		return o.kind
	}
	return types.NewErr("a %s cannot be converted to %s", o.kind, to.TypeName())
}

func (o *object) Get(name ref.Val) ref.Val {
	key, _ := name.(types.String)
	f, exists := fields[o.kind.TypeName()][string(key)]
	if !exists {
		return types.NewErr("no such field: %s", key)
	}
	if value := f.read(o.node); value != nil {
		return value
	}
	return types.WrapErr(fmt.Errorf("%w %s.%s", ErrUnknown, strings.ToLower(o.kind.TypeName()), key))
}

func (o *object) IsSet(name ref.Val) ref.Val { return types.Bool(!types.IsError(o.Get(name))) }

// provider describes the objects to the type checker.
type provider struct{ types.Provider }

func (p provider) FindStructType(name string) (*types.Type, bool) {
	if fields[name] == nil {
		return p.Provider.FindStructType(name)
	}
	return types.NewTypeTypeWithParam(types.NewObjectType(name)), true
}

func (provider) FindStructFieldNames(name string) ([]string, bool) {
	return slices.Sorted(maps.Keys(fields[name])), fields[name] != nil
}

func (provider) FindStructFieldType(name, fieldName string) (*types.FieldType, bool) {
	f, exists := fields[name][fieldName]
	return &types.FieldType{Type: f.kind}, exists
}

// parse returns JSON text as a value, or nil if it is not JSON.
func parse(source string) ref.Val {
	value, err := canon.Parse(source)
	if err != nil {
		return nil
	}
	return fromJSON(value)
}

// fromJSON rounds no integer: one that has no CEL type becomes the text of its digits.
func fromJSON(value any) ref.Val {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			value[key] = fromJSON(member)
		}
	case []any:
		for i, item := range value {
			value[i] = fromJSON(item)
		}
	case json.Number:
		if n, err := value.Int64(); err == nil {
			return types.Int(n)
		}
		if n, err := strconv.ParseUint(string(value), 10, 64); err == nil {
			return types.Uint(n)
		}
		if n, err := value.Float64(); err == nil && strings.ContainsAny(string(value), ".eE") {
			return types.Double(n)
		}
		return types.String(value)
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}

// scalarKey is equal for the single values that CEL takes for equal, and empty for any other value.
func scalarKey(value ref.Val) string {
	switch value := value.(type) {
	case types.String:
		return "'" + string(value)
	case types.Double:
		if n := float64(value); n == math.Trunc(n) {
			return strconv.FormatFloat(n+0, 'f', 0, 64)
		}
		return fmt.Sprint(float64(value))
	case types.Int, types.Uint, types.Bool:
		return fmt.Sprint(value.Value())
	case types.Null:
		return "null"
	}
	return ""
}

const maxShown = 160

// show writes a value for a message, on one line and cut short.
func show(value ref.Val) string {
	var out strings.Builder
	write(&out, value, false)
	return text.Line(out.String(), maxShown)
}

func write(out *strings.Builder, value ref.Val, nested bool) {
	if out.Len() > 4*maxShown {
		return
	}
	switch value := value.(type) {
	case types.String:
		line := text.Line(string(value), maxShown)
		if nested {
			line = strconv.Quote(line)
		}
		out.WriteString(line)
	case types.Double:
		out.WriteString(canon.Marshal(float64(value)))
	case types.Null:
		out.WriteString("null")
	case types.Duration:
		out.WriteString(value.String())
	case *object:
		out.WriteString(text.Line(value.node.name(), maxShown))
	case traits.Iterable:
		writeAggregate(out, value)
	default:
		if shown, isText := value.ConvertToType(types.StringType).(types.String); isText {
			write(out, shown, false)
		}
	}
}

func writeAggregate(out *strings.Builder, aggregate traits.Iterable) {
	mapping, isMap := aggregate.(traits.Mapper)
	const maxKeys = 1000
	var items []ref.Val
	for all := aggregate.Iterator(); all.HasNext() == types.True && len(items) <= maxKeys; {
		items = append(items, all.Next())
	}
	brackets := "[]"
	if isMap {
		// A map has no order of its own, and a message must be the same every time.
		if brackets = "{}"; len(items) > maxKeys {
			out.WriteString("{…}")
			return
		}
		slices.SortFunc(items, func(a, b ref.Val) int { return strings.Compare(scalarKey(a), scalarKey(b)) })
	}
	out.WriteString(brackets[:1])
	for i, item := range items[:min(len(items), maxShown)] {
		if i > 0 {
			out.WriteString(", ")
		}
		if write(out, item, true); isMap {
			out.WriteString(": ")
			write(out, mapping.Get(item), true)
		}
	}
	out.WriteString(brackets[1:])
}
