package yamlfile

import (
	"reflect"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/text"
)

// Key is one that a file may have.
type Key struct {
	// Path has NAME for any key of a map, and nothing for a list.
	Path []string
	Type reflect.Type
}

// Written is a type that decodes itself, from the fields of another.
type Written interface{ WrittenAs() any }

const anyName = "NAME"

// Keys lists those that [Read] takes for a target.
func Keys(target any) []Key { return keysOf(reflect.TypeOf(target), nil) }

func keysOf(t reflect.Type, path []string) (keys []Key) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice:
		return keysOf(t.Elem(), path)
	case reflect.Map:
		return keysOf(t.Elem(), append(slices.Clip(path), anyName))
	case reflect.Struct:
		if written, is := reflect.New(t).Interface().(Written); is {
			t = reflect.TypeOf(written.WrittenAs())
		}
		for field := range t.Fields() {
			switch name, option, _ := strings.Cut(field.Tag.Get("yaml"), ","); {
			case option == "inline":
				keys = append(keys, keysOf(field.Type, path)...)
			case name != "" && name != "-":
				own := append(slices.Clip(path), name)
				keys = append(append(keys, Key{own, field.Type}), keysOf(field.Type, own)...)
			}
		}
	default:
	}
	return keys
}

// suggestion ends the message about an unknown key.
func suggestion(keys []Key, parent []string, unknown string) string {
	var siblings, elsewhere []string
	for _, key := range keys {
		if last := len(key.Path) - 1; slices.Equal(key.Path[:last], parent) {
			siblings = append(siblings, key.Path[last])
		} else if key.Path[last] == unknown {
			elsewhere = append(elsewhere, strings.Join(key.Path, "."))
		}
	}
	if nearest := text.Nearest(unknown, siblings); nearest != "" {
		return "did you mean " + nearest + "?"
	} else if len(elsewhere) == 1 {
		return "did you mean " + elsewhere[0] + "? Check the indentation"
	}
	return "use one of " + strings.Join(siblings, ", ")
}
