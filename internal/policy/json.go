package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/schema"
)

// schema returns a JSON Schema as JSON, with every digit of its numbers. It accepts exactly the
// schemas that the graders can use.
func (r *reader) schema(node *yaml.Node, what string) string {
	value := r.resolve(node)
	if value == nil {
		return ""
	}
	if value.Kind != yaml.MappingNode {
		r.fault(node, "%sthe schema must be a mapping, such as {type: object, properties: ...}", what)
		return ""
	}
	w, before := jsonWriter{reader: r}, len(r.mistakes)
	if w.write(value, inSchema, 0); len(r.mistakes) > before {
		return ""
	}
	written := w.out.String()
	err, checked := r.schemas[written]
	if !checked {
		// Compiling takes time that grows with the square of the subschemas.
		if r.spend(node, w.objects*w.objects/objectPairsPerByte); r.stopped {
			return ""
		}
		_, err = schema.NewChecker().Check(written, map[string]any{})
		r.schemas[written] = err
	}
	if err != nil {
		r.fault(node, "%s%v", what, err)
	}
	return written
}

const objectPairsPerByte = 16

// position says how an unquoted value is read.
type position int

const (
	inSchema position = iota
	// inData is inside a keyword such as enum, where keys are not keywords.
	inData
	// inText is where only text makes sense, so that 4.10 is text.
	inText
	// inName is inText where true and false keep their meaning, since the key may name a property.
	inName
)

type jsonWriter struct {
	*reader
	out     strings.Builder
	objects int
}

func (w *jsonWriter) write(node *yaml.Node, at position, depth int) {
	switch value := w.resolve(node); {
	case value == nil || w.tooDeep(node, depth):
		w.out.WriteString("null")
	case value.Kind == yaml.MappingNode:
		w.writeObject(value, at, depth)
	case value.Kind == yaml.SequenceNode:
		w.out.WriteString("[")
		for i, item := range value.Content {
			if i > 0 {
				w.out.WriteString(",")
			}
			w.write(item, at, depth+1)
		}
		w.out.WriteString("]")
	default:
		w.out.WriteString(w.scalar(value, at))
	}
}

func (w *jsonWriter) writeObject(mapping *yaml.Node, at position, depth int) {
	w.objects++
	members := w.members(mapping, "")
	ofStrings := slices.ContainsFunc(members, func(m member) bool { return m.key.Value == "type" && m.value.Value == "string" })
	w.out.WriteString("{")
	for i, m := range members {
		if i > 0 {
			w.out.WriteString(",")
		}
		w.out.WriteString(canon.Marshal(m.key.Value) + ":")
		inner := inSchema
		switch isData := slices.Contains([]string{"enum", "const", "default", "examples"}, m.key.Value); {
		case at == inData || at == inText || isData && !ofStrings:
			inner = inData
		case isData:
			inner = inText
		case slices.Contains([]string{"title", "description", "pattern", "required"}, m.key.Value):
			inner = inName
		}
		w.write(m.value, inner, depth+1)
	}
	w.out.WriteString("}")
}

// decimal matches YAML's decimal numbers, which may have a plus sign or a bare point.
var decimal = regexp.MustCompile(`^(?:\+|(-))?(?:(0|[1-9][0-9]*)(?:(\.[0-9]+)|\.)?|(\.[0-9]+))([eE][-+]?[0-9]+)?$`)

func (w *jsonWriter) scalar(node *yaml.Node, at position) string {
	tag := node.ShortTag()
	switch parts := decimal.FindStringSubmatch(node.Value); {
	case !isPlain(node) || at == inText:
	case tag == "!!bool":
		return strings.ToLower(node.Value)
	case at == inName:
	case parts != nil:
		parts[2] = cmp.Or(parts[2], "0")
		return strings.Join(parts[1:], "")
	case tag == "!!float" && strings.ContainsAny(node.Value, "nN"):
		w.fault(node, "JSON has no form for %s; leave the keyword out", node.Value)
	case tag == "!!int" || tag == "!!float":
		w.fault(node, "%s is ambiguous: write a plain decimal number, or put it in quotes", node.Value[:min(len(node.Value), 40)])
	}
	return canon.Marshal(node.Value)
}
