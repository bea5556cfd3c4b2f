package message

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// This file gathers the Extra of messages, parts and tools: what a replay needs to send them
// again. Only fields that providers take are kept, since frameworks add many of their own.
// A key that starts with $ is a note on spelling, which internal/modelapi reads.

var (
	partFields = map[trajectory.PartType][]string{
		trajectory.PartText:       {"cache_control", "prompt_cache_breakpoint", "citations", "annotations", "logprobs"},
		trajectory.PartReasoning:  {"signature", "data", "id", "encrypted_content"},
		trajectory.PartToolCall:   {"cache_control", "caller", "toolset_name", "extra_content"},
		trajectory.PartToolResult: {"cache_control", "toolset_name"},
		trajectory.PartMedia:      {"cache_control", "prompt_cache_breakpoint", "detail", "filename", "title", "context", "citations", "transformations"},
	}
	functionFields = []string{
		"strict", "cache_control", "defer_loading", "allowed_callers", "input_examples", "eager_input_streaming", "output_schema", "async", "format",
	}
	// echoedFields come back, empty, from agents that append a whole reply to their history.
	echoedFields = []string{"refusal", "annotations", "audio", "function_call", "tool_calls", "reasoning_content", "reasoning"}
)

// only returns the named fields, null ones too.
func (o Object) only(keys ...string) Object {
	return o.where(func(f field) bool { return slices.Contains(keys, f.key) })
}

func (o Object) where(keep func(field) bool) Object {
	var kept Object
	for _, f := range o {
		if keep(f) {
			kept = append(kept, f)
		}
	}
	return kept
}

// with adds a field whose value is given as JSON.
func (o Object) with(key, value string) Object {
	return append(slices.Clip(o), field{key, gjson.Parse(value)})
}

// JSON writes the fields compactly and in the order of their keys, or nothing if there are none.
// Of two with one key, the first stays. A value that broke off is left out.
func (o Object) JSON() string {
	if len(o) == 0 {
		return ""
	}
	sorted := o.where(func(f field) bool { return canon.Valid(f.value.Raw) })
	slices.SortStableFunc(sorted, func(a, b field) int { return cmp.Compare(a.key, b.key) })
	var fields []string
	for _, f := range slices.CompactFunc(sorted, func(a, b field) bool { return a.key == b.key }) {
		value := f.value.Raw
		if f.value.Type == gjson.JSON {
			value = f.value.Get("@ugly").Raw
		}
		fields = append(fields, canon.Marshal(f.key)+":"+value)
	}
	if fields == nil {
		return ""
	}
	return "{" + strings.Join(fields, ",") + "}"
}

// JoinExtra adds to an Extra the fields that only the others have.
func JoinExtra(extra string, others ...string) string {
	for _, other := range others {
		if other != "" && other != extra {
			extra = slices.Concat(Parse(extra), Parse(other)).JSON()
		}
	}
	return extra
}

func isNote(f field) bool { return strings.HasPrefix(f.key, "$") }

func isEmpty(value gjson.Result) bool {
	return value.Type == gjson.Null || value.Raw == "[]" || value.Raw == `""`
}

func withFields(part trajectory.Part, fields Object) trajectory.Part {
	if len(fields) > 0 {
		part.Extra = slices.Concat(Parse(part.Extra), fields).JSON()
	}
	return part
}

// withOwnFields keeps what the part's own object holds beyond its content.
func withOwnFields(part trajectory.Part, o Object) trajectory.Part {
	names := partFields[part.Type]
	return withFields(part, o.where(func(f field) bool { return isNote(f) || slices.Contains(names, f.key) }))
}

// noted adds a note whose value is JSON, unless that is empty.
func noted(part trajectory.Part, key, value string) trajectory.Part {
	if value == "" {
		return part
	}
	return withFields(part, Object{}.with(key, value))
}

// spelled notes which of several spellings of its type the part had.
func spelled(part trajectory.Part, as string) trajectory.Part {
	return noted(part, "$as", `"`+as+`"`)
}

// blocksNote tells how a result came in content blocks: the lengths of the texts that were joined,
// or true where the blocks themselves are the result's text. It is empty for any other result.
func blocksNote(result gjson.Result, text string) string {
	if !result.IsArray() {
		return ""
	}
	var lengths []string
	for _, block := range result.ForEach {
		switch block.Get("type").Str {
		case "text", "input_text", "image", "image_url", "input_image", "document", "input_file", "search_result", "tool_reference":
			lengths = append(lengths, strconv.Itoa(len(block.Get("text").Str)))
		default:
			return ""
		}
	}
	switch {
	case lengths == nil:
		return ""
	case text == result.Raw:
		return "true"
	}
	return "[" + strings.Join(lengths, ",") + "]"
}

// messageFields returns the Extra of m, the first message that o was read as.
func (d *decoder) messageFields(o Object, m *trajectory.Message) Object {
	// How a reply was spelled says nothing of how it is sent back.
	isReply := d.role == trajectory.RoleAssistant
	fields := o.where(func(f field) bool {
		if isEmpty(f.value) {
			return !isReply && o.Has("role") && slices.Contains(echoedFields, f.key)
		}
		return isNote(f) || f.key == "reasoning_details" || f.key == "cache_control"
	})
	if o.Text("role") == "developer" {
		fields = fields.with("$role", `"developer"`)
	}
	if isReply || o.Has("parts") || !o.Has("role") {
		return fields
	}
	switch content := o.only("content"); {
	case content == nil:
		return fields.with("$content", `"absent"`)
	case content[0].value.IsArray():
		return fields.with("$content", `"list"`)
	case content[0].value.Raw == `""` && len(m.Parts) > 0:
		return fields.with("$content", `"empty"`)
	}
	return fields
}

// toolFields returns the Extra of a flat definition.
func toolFields(o Object) Object {
	switch kind := o.Text("type"); {
	case kind == "custom":
		return o.only(append([]string{"type"}, functionFields...)...)
	case strings.HasPrefix(kind, "mcp") && !o.Has("parameters", "inputSchema", "input_schema"):
		// The rest is a server's address and credentials, which a replay never uses.
		return o.only("type", "server_label", "mcp_server_name")
	case kind == "", kind == "function", kind != "tool_search" && o.Has("parameters", "inputSchema", "input_schema", "parameters_json_schema"):
		return o.only(functionFields...)
	}
	options := o.where(func(f field) bool { return f.key != "name" && f.key != "description" && f.key != "parameters" })
	if strings.Contains(o.Text("container", "environment"), "allowed_domains") {
		// The policy may hold credentials for those domains.
		return o.only("type").with("$network", "true")
	}
	return options
}
