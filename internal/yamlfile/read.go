package yamlfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const maxBytes, maxValues = 16 << 20, 500_000

// Read decodes a file into a struct. An unknown key is an error. Errors name the file and the line,
// and quote no value, which may be a secret.
func Read(path string, target any) error {
	file, err := os.Open(path) //nolint:gosec // The user named the file.
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := Text(path, file, maxBytes)
	if err != nil {
		return err
	}
	root, err := Tree(path, text)
	if root == nil {
		return err
	}
	s := shape{Walker{Path: path}, Keys(target)}
	if err := s.check(root, reflect.TypeOf(target), nil); err != nil {
		return fmt.Errorf("%w%s", err, SpaceHint(text))
	}
	err = root.Decode(target)
	if at, ok := errors.AsType[*yaml.LoadError](err); ok {
		return fmt.Errorf("%s:%d: %s", path, at.Mark.Line, at.Message)
	}
	return err
}

var octal = regexp.MustCompile(`^0\d`)

// shape checks that each node is of the kind that its key takes.
type shape struct {
	Walker
	keys []Key
}

func (s *shape) check(node *yaml.Node, t reflect.Type, path []string) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if s.read++; s.read > maxValues {
		return s.Fault(node, "with its aliases, the file has more than %d values", maxValues)
	}
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	isNumber := reflect.Zero(t).CanInt() || reflect.Zero(t).CanFloat()
	if isNumber && jsonNumber.MatchString(node.Value) {
		node.Style, node.Tag = 0, "" // Quotes around it do no harm.
	}
	switch kind := t.Kind(); {
	case node.ShortTag() == "!!null":
		return nil
	case isNumber && octal.MatchString(node.Value):
		return s.Fault(node, "%s starts with 0, which YAML may take for octal", strings.Join(path, "."))
	case kind == reflect.Slice && node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			if err := s.check(item, t.Elem(), path); err != nil {
				return err
			}
		}
		return nil
	case (kind == reflect.Struct || kind == reflect.Map) && node.Kind == yaml.MappingNode:
		return s.checkMembers(node, t, path)
	case kind != reflect.Struct && node.Kind == yaml.ScalarNode && node.Decode(reflect.New(t).Interface()) == nil:
		return nil
	}
	return s.Fault(node, "%s must be %s", cmp.Or(strings.Join(path, "."), "the file"), Holds(t))
}

// address matches a URL that was written in place of a key. A webhook's is a secret.
var address = regexp.MustCompile(`(\w+://).*`)

func (s *shape) checkMembers(node *yaml.Node, t reflect.Type, path []string) error {
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		own := append(slices.Clip(path), key.Value)
		var err error
		switch known := slices.IndexFunc(s.keys, func(k Key) bool { return slices.Equal(k.Path, own) }); {
		case key.ShortTag() == "!!merge":
			merged := t
			if value.Kind == yaml.SequenceNode {
				merged = reflect.SliceOf(t)
			}
			err = s.check(value, merged, path)
		case t.Kind() == reflect.Map:
			err = s.check(value, t.Elem(), append(slices.Clip(path), anyName))
		case known < 0:
			err = s.Fault(key, "unknown field %.80q; %s", address.ReplaceAllString(key.Value, "$1…"), suggestion(s.keys, path, key.Value))
		default:
			err = s.check(value, s.keys[known].Type, own)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Holds says what a key of the type takes.
func Holds(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return Holds(t.Elem())
	case reflect.Slice:
		return "a list"
	case reflect.Struct, reflect.Map:
		return "a section of keys"
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "text"
	case reflect.Float64:
		return "a number"
	default:
		return "a whole number"
	}
}
