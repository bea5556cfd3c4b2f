package grading

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/text"
)

// ParseReference reads and validates a reference in the JSON form that the REST API takes. Fields
// that a record holds for other programs are ignored, but a near miss of a known one is refused,
// since ignoring a typo would give a wrong grade. The JSON null is no reference, and gives nil.
func ParseReference(data []byte) (*Reference, error) {
	value, err := canon.Parse(string(bytes.TrimPrefix(data, []byte("\uFEFF"))))
	if err != nil {
		return nil, fmt.Errorf("the reference is not JSON: %w", err)
	}
	if value == nil {
		return nil, nil //nolint:nilnil // A reference is optional.
	}
	var r Reference
	if err := readReference(&r)("reference", value); err != nil {
		return nil, err
	}
	if err := r.Validate(); err != nil {
		return nil, err
	}
	return &r, nil
}

// jsonReader stores a JSON value somewhere. Its errors start with where, the value's name.
type jsonReader func(where string, value any) error

func readReference(r *Reference) jsonReader {
	return readObject(map[string]jsonReader{
		"tool_calls":            readList(&r.ToolCalls, readExpectedCall),
		"only_tools":            readList(&r.OnlyTools, readString),
		"ignore_tool_calls":     readAs(&r.IgnoreToolCalls, "true or false"),
		"allow_extra_arguments": readAs(&r.AllowExtraArguments, "true or false"),
		"outputs":               readList(&r.Outputs, readString),
	})
}

func readExpectedCall(c *ExpectedCall) jsonReader {
	return readObject(map[string]jsonReader{"name": readString(&c.Name), "arguments": readArguments(&c.Arguments)})
}

func readObject(fields map[string]jsonReader) jsonReader {
	return func(where string, value any) error {
		var object map[string]any
		if err := readAs(&object, "an object")(where, value); err != nil {
			return err
		}
		known := slices.Sorted(maps.Keys(fields))
		for _, key := range slices.Sorted(maps.Keys(object)) {
			i := slices.IndexFunc(known, func(name string) bool { return key == name || key == protoJSONName(name) })
			if i < 0 {
				// A longer name that ends in one of ours, such as user_tool_calls, is no typo.
				if nearest := text.Nearest(key, known); nearest != "" && len(key) <= len(nearest)+2 {
					return fmt.Errorf("%s has the unknown field %s; did you mean %q?", where, quote(key), nearest)
				}
			} else if object[key] != nil {
				if err := fields[known[i]](where+"."+known[i], object[key]); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// protoJSONName spells a field as protobuf's JSON printers do by default.
func protoJSONName(name string) string {
	words := strings.Split(name, "_")
	for i, word := range words[1:] {
		words[i+1] = strings.ToUpper(word[:1]) + word[1:]
	}
	return strings.Join(words, "")
}

func readList[T any](into *[]T, readItem func(*T) jsonReader) jsonReader {
	return func(where string, value any) error {
		var items []any
		if err := readAs(&items, "a list")(where, value); err != nil {
			return err
		}
		*into = make([]T, len(items))
		for i, item := range items {
			if err := readItem(&(*into)[i])(fmt.Sprintf("%s[%d]", where, i), item); err != nil {
				return err
			}
		}
		return nil
	}
}

func readAs[T any](into *T, kind string) jsonReader {
	return func(where string, value any) error {
		typed, fits := value.(T)
		if !fits {
			return fmt.Errorf("%s must be %s, not %s", where, kind, show(value))
		}
		*into = typed
		return nil
	}
}

func readString(into *string) jsonReader { return readAs(into, "text") }

// readArguments takes JSON text, or the JSON itself.
func readArguments(into *string) jsonReader {
	return func(_ string, value any) error {
		written, isText := value.(string)
		if !isText {
			written = canon.Marshal(value)
		}
		*into = written
		return nil
	}
}
