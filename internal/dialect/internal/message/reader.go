// Package message reads prompts, replies and tool definitions in the JSON shapes that providers
// and frameworks write. It knows nothing of where in a span they were found.
package message

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/memo"
	"github.com/backstep-dev/backstep/trajectory"
)

// maxDepth bounds how many lists and envelopes may enclose a message. Each level scans its text
// once more, so this also keeps reading linear.
const maxDepth = 8

// Document is what one value held: some messages, or a whole request or response.
type Document struct {
	Messages []*trajectory.Message
	Tools    []trajectory.Tool

	Model        string
	Settings     trajectory.Settings
	FinishReason string
	Usage        trajectory.Usage

	// Truncated is true when the value began as JSON messages and broke off.
	Truncated bool
	// Unknown is true when the value held an object of no known shape.
	Unknown bool
}

// A shape recognises one family's JSON by its keys. Each function is optional, and returns false
// for an object that is not its own.
type shape struct {
	// document reads a message, or an envelope around messages.
	document func(d *decoder, o Object) bool
	part     func(o Object) (trajectory.Part, bool)
	// tools reads a definition, or a group of them.
	tools func(o Object) ([]trajectory.Tool, bool)
}

// Reader reads the values of one trace. Every model call repeats the history and the tools, so it
// parses each distinct message and tool list once and shares the result.
type Reader struct {
	shapes []shape
	items  map[itemKey]*Document
	tools  map[string][]trajectory.Tool
	// latest holds the last list of messages that was read with each role.
	latest map[trajectory.Role]history
}

// history is a list of messages without its closing bracket, and what it holds.
type history struct {
	opening string
	Document
}

type itemKey struct {
	json string
	role trajectory.Role
}

// NewReader returns a Reader that knows every shape.
func NewReader() *Reader {
	return &Reader{shapes: shapes(), items: map[itemKey]*Document{}, tools: map[string][]trajectory.Tool{}, latest: map[trajectory.Role]history{}}
}

// Read parses a value. Plain text, and parts outside any message, are given the role. JSON of no
// known shape gives no messages.
func (r *Reader) Read(text string, role trajectory.Role) Document {
	d := decoder{Reader: r, role: role}
	trimmed := strings.TrimSpace(text)
	switch {
	case trimmed == "" || trimmed == "null":
	case opensJSON(trimmed):
		if strings.HasPrefix(trimmed, "[{") {
			d.history(trimmed)
		} else {
			d.value(gjson.Parse(trimmed))
		}
		if last := trimmed[len(trimmed)-1]; last != ']' && last != '}' {
			d.Truncated = true
		}
	case trimmed[0] == '"' && canon.Valid(trimmed):
		d.value(gjson.Parse(trimmed))
	default:
		d.add(role, "", []trajectory.Part{textPart(text)})
	}
	return d.Document
}

// opensJSON tells a list or object of messages from prose that starts with a bracket.
func opensJSON(text string) bool {
	if text == "" || text[0] != '[' && text[0] != '{' {
		return false
	}
	rest := strings.TrimLeft(text[1:], " \t\r\n")
	return rest == "" || strings.IndexByte(`"{[]}`, rest[0]) >= 0
}

// decoder gathers one Document.
type decoder struct {
	*Reader
	Document
	role  trajectory.Role
	depth int
}

// value reads messages from a list, an object or a string.
func (d *decoder) value(v gjson.Result) {
	if d.depth >= maxDepth {
		return
	}
	d.depth++
	defer func() { d.depth-- }()
	switch {
	case v.IsArray() && !d.pair(v):
		for _, element := range v.ForEach {
			d.element(element)
		}
	case v.IsObject():
		d.object(ParseObject(v))
	case v.Type == gjson.String && v.Str != "":
		d.add(d.role, "", []trajectory.Part{textPart(v.Str)})
	}
}

// history reads a list of objects. A prompt mostly opens with all of the one before, which is not read again.
func (d *decoder) history(list string) {
	rest := list
	if earlier := d.latest[d.role]; earlier.opening != "" && strings.HasPrefix(list, earlier.opening) && strings.HasPrefix(list[len(earlier.opening):], ",") {
		d.Document, rest = earlier.Document, "["+list[len(earlier.opening)+1:]
		d.Messages, d.Tools = slices.Clip(d.Messages), slices.Clip(d.Tools)
	}
	d.depth++
	end := 0
	for _, element := range gjson.Parse(rest).ForEach {
		d.element(element)
		end = element.Index + len(element.Raw)
	}
	if !d.Truncated && end > 0 && rest[min(end, len(rest))-1:] == "}]" {
		d.latest[d.role] = history{list[:len(list)-1], d.Document}
	}
}

// valueAs reads v with another role for what names none.
func (d *decoder) valueAs(role trajectory.Role, v gjson.Result) {
	outer := d.role
	d.role = role
	d.value(v)
	d.role = outer
}

func (d *decoder) element(v gjson.Result) {
	key := itemKey{v.Raw, d.role}
	read := d.items[key]
	if read == nil {
		inner := &decoder{Reader: d.Reader, role: d.role, depth: d.depth}
		if inner.Truncated = !canon.Valid(v.Raw); !inner.Truncated {
			inner.value(v)
		}
		read = &inner.Document
		d.items[key] = read
	}
	d.Messages, d.Tools = append(d.Messages, read.Messages...), append(d.Tools, read.Tools...)
	d.FinishReason, d.Model = cmp.Or(read.FinishReason, d.FinishReason), cmp.Or(read.Model, d.Model)
	d.Usage = cmp.Or(read.Usage, d.Usage)
	d.Truncated, d.Unknown = d.Truncated || read.Truncated, d.Unknown || read.Unknown
}

// pair reads LangChain's shorthand for a message, ["user", "Hello"].
func (d *decoder) pair(list gjson.Result) bool {
	if !strings.HasPrefix(strings.TrimLeft(list.Raw[1:], " \t\r\n"), `"`) {
		return false
	}
	items := list.Array()
	if len(items) != 2 || !isRole(roleOf(items[0].Str)) {
		return false
	}
	d.add(roleOf(items[0].Str), "", d.parts(items[1]))
	return true
}

func (d *decoder) object(o Object) {
	for _, shape := range d.shapes {
		if shape.document != nil && shape.document(d, o) {
			return
		}
	}
	if part, ok := d.part(o); ok {
		d.add(d.role, "", []trajectory.Part{part})
	} else if len(o) > 0 {
		d.Unknown = true
	}
}

func (r *Reader) part(o Object) (trajectory.Part, bool) {
	for _, shape := range r.shapes {
		if shape.part == nil {
			continue
		}
		if part, ok := shape.part(o); ok {
			return withOwnFields(part, o), true
		}
	}
	return trajectory.Part{}, false
}

// parts reads a message's content: a string, a part, or a list of either.
func (r *Reader) parts(content gjson.Result) []trajectory.Part {
	var parts []trajectory.Part
	for _, element := range content.Array() {
		part, known := textPart(element.String()), !element.IsObject()
		if !known {
			part, known = r.part(ParseObject(element))
		}
		if !known {
			part = trajectory.Part{Type: trajectory.PartOther, Content: element.Raw}
		}
		if part.Type != trajectory.PartText || part.Content != "" {
			parts = append(parts, part)
		}
	}
	return parts
}

// ReadContent reads a list of content blocks.
func (r *Reader) ReadContent(blocks string) []trajectory.Part { return r.parts(gjson.Parse(blocks)) }

// add appends a message. Tool results become tool messages, whatever role they came under.
func (d *decoder) add(role trajectory.Role, name string, parts []trajectory.Part) {
	if len(parts) == 0 {
		d.Messages = append(d.Messages, &trajectory.Message{Role: role, Name: name})
	}
	var current *trajectory.Message
	for _, part := range parts {
		partRole := role
		if part.Type == trajectory.PartToolResult {
			partRole = trajectory.RoleTool
		}
		if current == nil || current.Role != partRole {
			current = &trajectory.Message{Role: partRole, Name: name}
			d.Messages = append(d.Messages, current)
		}
		current.Parts = append(current.Parts, part)
	}
}

// ReadTools parses tool definitions: a list of them, or one.
func (r *Reader) ReadTools(text string) []trajectory.Tool {
	tools, seen := r.tools[text]
	if !seen {
		tools = slices.Clip(slices.Clone(knownTools(text)))
		r.tools[text] = tools
	}
	return tools
}

var knownTools func(text string) []trajectory.Tool

func init() {
	// Some shapes call ReadTools, so this cannot be the variable's own initialiser.
	knownTools = memo.Of(func(text string) (tools []trajectory.Tool) {
		r := NewReader()
		for _, definition := range gjson.Parse(text).Array() {
			tools = append(tools, r.tool(definition)...)
		}
		return tools
	})
}

func (r *Reader) tool(definition gjson.Result) []trajectory.Tool {
	if definition.Type == gjson.String {
		if !opensJSON(definition.Str) {
			return []trajectory.Tool{{Name: definition.Str}}
		}
		definition = gjson.Parse(definition.Str)
	}
	o := ParseObject(definition)
	for _, shape := range r.shapes {
		if shape.tools == nil {
			continue
		}
		if tools, ok := shape.tools(o); ok {
			return tools
		}
	}
	return nil
}
