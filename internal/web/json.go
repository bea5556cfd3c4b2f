package web

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	jsonSpace = " \t\r\n"
	// nodeCost is what the markup around a value counts for, in bytes of a limit.
	nodeCost = 24
	// maxJSONDepth bounds the nesting of a page's elements. What lies deeper is shown as text.
	maxJSONDepth = 24
	maxColumns   = 16
)

// jsonNode is a value with its text as written, so that numbers, escapes, key order and repeated keys stay.
type jsonNode struct {
	// key is in quotes, and empty outside an object. text is the opening bracket where there are children.
	key, text string
	children  []*jsonNode
	// cut says that a limit was reached in this value.
	cut bool
	// mark is the finding about this value, and holdsMark says that it or one inside it has one.
	mark      *pb.Finding
	holdsMark bool
	// lacks names the fields that findings miss in this object.
	lacks []string
}

// readJSON reads an object or an array until limit bytes are spent, and returns how many were.
// It gives nil for any other text.
func readJSON(text string, limit int) (*jsonNode, int) {
	text = strings.TrimLeft(text, jsonSpace)
	if text == "" || text[0] != '{' && text[0] != '[' || !json.Valid([]byte(text)) {
		return nil, 0
	}
	r := jsonReader{rest: text, left: limit}
	return r.value("", 0), limit - r.left
}

// jsonReader holds the rest of a valid document.
type jsonReader struct {
	rest string
	left int
}

func (r *jsonReader) token() string {
	size := 1
	switch r.rest[0] {
	case '{', '}', '[', ']', ',', ':':
	case '"':
		for ; r.rest[size] != '"'; size++ {
			if r.rest[size] == '\\' {
				size++
			}
		}
		size++
	default:
		size = strings.IndexAny(r.rest, ",]}"+jsonSpace)
	}
	token := r.rest[:size]
	r.rest = strings.TrimLeft(r.rest[size:], jsonSpace)
	return token
}

var nesting = map[string]int{"{": 1, "[": 1, "}": -1, "]": -1}

func (r *jsonReader) value(key string, depth int) *jsonNode {
	whole := r.rest
	n := &jsonNode{key: key, text: r.token()}
	opens := nesting[n.text] > 0
	if opens && (depth == maxJSONDepth || nesting[r.rest[:1]] < 0) {
		for open := 1; open > 0; {
			open += nesting[r.token()]
		}
		n.text, opens = strings.TrimRight(whole[:len(whole)-len(r.rest)], jsonSpace), false
	}
	if n.cut = len(n.key)+len(n.text) > r.left; n.cut {
		n.key = head(n.key, max(r.left, 1))
		n.text = head(n.text, max(r.left-len(n.key), 1))
	}
	r.left -= nodeCost + len(n.key) + len(n.text)
	for more := opens; more && !n.cut; more = !n.cut && r.token() == "," {
		if n.cut = r.left <= 0; n.cut {
			break
		}
		key := ""
		if n.text == "{" {
			key = r.token()
			r.token()
		}
		child := r.value(key, depth+1)
		n.children, n.cut = append(n.children, child), child.cut
	}
	return n
}

func (n *jsonNode) isObject() bool { return n != nil && n.text == "{" }
func (n *jsonNode) isArray() bool  { return n != nil && n.text == "[" }
func (n *jsonNode) isString() bool { return strings.HasPrefix(n.text, `"`) }

// closer is empty for a value that was cut.
func (n *jsonNode) closer() string {
	if n.cut {
		return ""
	}
	return map[string]string{"{": "}", "[": "]"}[n.text]
}

// unquoted reads a string, even one that was cut short.
func unquoted(token string) (text string) {
	if json.Unmarshal([]byte(token), &text) == nil || json.Unmarshal([]byte(token+`"`), &text) == nil {
		return text
	}
	return strings.TrimPrefix(token, `"`)
}

func (n *jsonNode) name() string { return unquoted(n.key) }

// lead is what stands before the value.
func (n *jsonNode) lead() string {
	if n.key == "" {
		return ""
	}
	return n.key + ": "
}

// indented writes the value over several lines. newline starts one at the value's own depth.
func (n *jsonNode) indented(newline string) string {
	if len(n.children) == 0 {
		return n.text
	}
	inner := newline + "  "
	return n.text + inner + n.joined(","+inner, func(child *jsonNode) string { return child.indented(inner) }) + newline + n.closer()
}

// compact writes the value on one line.
func (n *jsonNode) compact() string { return n.text + n.joined(", ", (*jsonNode).compact) + n.closer() }

func (n *jsonNode) joined(separator string, write func(*jsonNode) string) string {
	items := make([]string, len(n.children))
	for i, child := range n.children {
		items[i] = child.lead() + write(child)
	}
	return strings.Join(items, separator)
}

// plain is compact without the quotes around a string.
func (n *jsonNode) plain() string {
	if n.isString() {
		return unquoted(n.text)
	}
	return n.compact()
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func (n *jsonNode) child(name string) *jsonNode {
	// Of repeated keys, the last counts.
	for i, child := range slices.Backward(n.children) {
		if n.isObject() && child.name() == name || n.isArray() && strconv.Itoa(i) == name {
			return child
		}
	}
	return nil
}

// markAt puts a finding on the value that its path names. Where that is missing, it goes on the nearest one around.
func (n *jsonNode) markAt(f *pb.Finding) {
	for _, name := range strings.Split(f.GetPath(), "/")[1:] {
		next := n.child(pointerEscapes.Replace(name))
		if next == nil && n.cut {
			return
		} else if next == nil {
			n.lacks = append(n.lacks, pointerEscapes.Replace(name))
			break
		}
		n.holdsMark, n = true, next
	}
	n.mark, n.holdsMark = cmp.Or(n.mark, f), true
}

// grid is rows of values under columns.
type grid struct {
	// title names the field that holds the rows, and is empty where they are the whole value.
	title   string
	columns []string
	rows    [][]string
}

// gridOf finds rows in a value: a list of objects or of lists, or a field that is one. It is nil where there are none.
func gridOf(root *jsonNode) *grid {
	if !root.isObject() {
		return rowsOf(root, nil)
	}
	var columns []string
	if names := root.child("columns"); names.isArray() {
		for _, name := range names.children {
			columns = append(columns, name.plain())
		}
	}
	for _, field := range root.children {
		if g := rowsOf(field, columns); g != nil && field.name() != "columns" {
			g.title = field.name()
			return g
		}
	}
	return nil
}

func rowsOf(list *jsonNode, columns []string) *grid {
	if !list.isArray() || len(list.children) == 0 || len(list.children) == 1 && columns == nil {
		return nil
	}
	g := &grid{}
	for _, row := range list.children {
		if row.text != list.children[0].text || !row.isObject() && !row.isArray() {
			if row.cut && g.rows != nil {
				break
			}
			return nil
		}
		cells := make([]string, maxColumns)
		for i, cell := range row.children {
			name := cell.name()
			if row.isArray() {
				if name = strconv.Itoa(i + 1); i < len(columns) {
					name = columns[i]
				}
			} else if i = slices.Index(g.columns, name); i < 0 {
				i = len(g.columns)
			}
			if i >= maxColumns {
				return nil
			} else if i == len(g.columns) {
				g.columns = append(g.columns, name)
			}
			cells[i] = clip(cell.plain(), maxFact)
		}
		g.rows = append(g.rows, cells)
	}
	return g
}
