package yamlfile

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"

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

var (
	quotedKey = regexp.MustCompile(`'[^']*'`)
	listIndex = regexp.MustCompile(`\[\d+\]`)
)

// suggestion ends the message about an unknown key.
func suggestion(body ast.Node, unknown *token.Token, target any) string {
	var path []string
	for _, node := range ast.Filter(ast.MappingValueType, body) {
		if pair, is := node.(*ast.MappingValueNode); is && *pair.Key.GetToken().Position == *unknown.Position {
			path = strings.Split(listIndex.ReplaceAllString(quotedKey.ReplaceAllString(pair.GetPath(), anyName), ""), ".")
		}
	}
	if len(path) < 2 {
		return ""
	}
	var siblings, elsewhere []string
	for _, key := range Keys(target) {
		parent, name := key.Path[:len(key.Path)-1], key.Path[len(key.Path)-1]
		if slices.EqualFunc(parent, path[1:len(path)-1], func(known, given string) bool { return known == given || known == anyName }) {
			siblings = append(siblings, name)
		} else if name == unknown.Value {
			elsewhere = append(elsewhere, strings.Join(key.Path, "."))
		}
	}
	if nearest := text.Nearest(unknown.Value, siblings); nearest != "" {
		return "; did you mean " + nearest + "?"
	} else if len(elsewhere) == 1 {
		return "; did you mean " + elsewhere[0] + "? Check the indentation"
	} else if len(siblings) > 0 {
		return "; use one of " + strings.Join(siblings, ", ")
	}
	return ""
}
