package policy

import (
	"fmt"
	"regexp"
	"sort"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"

	"github.com/backstep-dev/backstep/internal/canon"
)

// Aliases let a small file stand for an enormous one, so these limits apply after they are expanded.
const (
	maxJSONBytes = 16 << 20
	maxJSONDepth = 128
)

// jsonWriter turns parts of one YAML file into JSON. Unlike the YAML library's own conversion, it
// keeps every digit of a number.
type jsonWriter struct {
	// anchors has each name's definitions in the order of the file.
	anchors map[string][]*ast.AnchorNode
	out     strings.Builder
	spent   int
}

func newJSONWriter(root ast.Node) *jsonWriter {
	w := &jsonWriter{anchors: map[string][]*ast.AnchorNode{}}
	if root != nil {
		ast.Walk(w, root)
	}
	return w
}

// Visit notes the anchors.
func (w *jsonWriter) Visit(node ast.Node) ast.Visitor {
	if anchor, ok := node.(*ast.AnchorNode); ok {
		name := anchor.Name.GetToken().Value
		w.anchors[name] = append(w.anchors[name], anchor)
	}
	return w
}

func (w *jsonWriter) text(node ast.Node) (string, error) {
	w.out.Reset()
	err := w.write(node, 0)
	return w.out.String(), err
}

func (w *jsonWriter) emit(text string) {
	w.out.WriteString(text)
	w.spent += len(text)
}

// resolve returns the value that a node stands for, and enforces the limits.
func (w *jsonWriter) resolve(node ast.Node, depth int) (ast.Node, error) {
	if depth > maxJSONDepth {
		return nil, errorAt(node, "the schema is nested more than %d deep, or holds an alias of itself", maxJSONDepth)
	}
	if w.spent > maxJSONBytes {
		return nil, errorAt(node, "the schemas are over the limit of %d MiB in all", maxJSONBytes>>20)
	}
	switch n := node.(type) {
	case *ast.AnchorNode:
		return w.resolve(n.Value, depth)
	case *ast.AliasNode:
		named := w.anchors[n.Value.GetToken().Value]
		earlier := sort.Search(len(named), func(i int) bool { return named[i].GetToken().Position.Offset > n.GetToken().Position.Offset })
		if earlier == 0 {
			return nil, errorAt(n, "the alias %s has no anchor before it", n)
		}
		return w.resolve(named[earlier-1].Value, depth+1)
	}
	return node, nil
}

func (w *jsonWriter) write(node ast.Node, depth int) error {
	node, err := w.resolve(node, depth)
	if err != nil {
		return err
	}
	switch n := node.(type) {
	case ast.MapNode:
		return w.writeObject(n, depth)
	case *ast.SequenceNode:
		w.emit("[")
		for i, item := range n.Values {
			if i > 0 {
				w.emit(",")
			}
			if err := w.write(item, depth+1); err != nil {
				return err
			}
		}
		w.emit("]")
		return nil
	}
	scalar, err := scalarJSON(node)
	w.emit(scalar)
	return err
}

func (w *jsonWriter) writeObject(mapping ast.MapNode, depth int) error {
	w.emit("{")
	if err := w.writeMembers(mapping, map[string]bool{}, depth); err != nil {
		return err
	}
	w.emit("}")
	return nil
}

// writeMembers writes the members not yet written: a mapping's own, and then those it merges with <<.
func (w *jsonWriter) writeMembers(mapping ast.MapNode, written map[string]bool, depth int) error {
	var merged []ast.Node
	for members := mapping.MapRange(); members.Next(); {
		if members.Key().IsMergeKey() {
			if list, ok := members.Value().(*ast.SequenceNode); ok {
				merged = append(merged, list.Values...)
			} else {
				merged = append(merged, members.Value())
			}
			continue
		}
		if _, plain := members.Key().(ast.ScalarNode); !plain {
			return errorAt(members.Key(), "a key must be plain text")
		}
		key := members.Key().GetToken().Value
		if written[key] {
			w.spent += len(key) + 1
			continue
		}
		if len(written) > 0 {
			w.emit(",")
		}
		written[key] = true
		w.emit(canon.Marshal(key) + ":")
		if err := w.write(members.Value(), depth+1); err != nil {
			return err
		}
	}
	for _, node := range merged {
		w.spent++
		resolved, err := w.resolve(node, depth+1)
		if err != nil {
			return err
		}
		other, ok := resolved.(ast.MapNode)
		if !ok {
			return errorAt(node, "only a mapping can be merged with <<")
		}
		if err := w.writeMembers(other, written, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// decimal matches YAML's decimal numbers, which may have a plus sign or a bare point.
var decimal = regexp.MustCompile(`^(?:\+|(-))?(?:(0|[1-9][0-9]*)(?:(\.[0-9]+)|\.)?|(\.[0-9]+))([eE][-+]?[0-9]+)?$`)

func scalarJSON(node ast.Node) (string, error) {
	written := node.GetToken()
	quoted := written.Type == token.SingleQuoteType || written.Type == token.DoubleQuoteType
	if parts := decimal.FindStringSubmatch(written.Value); parts != nil && !quoted {
		if parts[4] != "" {
			parts[2] = "0"
		}
		return strings.Join(parts[1:], ""), nil
	}
	switch n := node.(type) {
	case *ast.LiteralNode:
		return canon.Marshal(n.Value.Value), nil
	case *ast.StringNode:
		return canon.Marshal(n.Value), nil
	case *ast.NullNode:
		return "null", nil
	case *ast.BoolNode:
		return fmt.Sprint(n.Value), nil
	case *ast.IntegerNode, *ast.FloatNode:
		return "", errorAt(node, "%s is ambiguous: write a plain decimal number, or put it in quotes", written.Value)
	}
	return "", errorAt(node, "JSON has no form for %s", written.Value)
}
