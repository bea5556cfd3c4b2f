package modelapi

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// The types of the tools that providers define themselves.
var (
	responsesTool = regexp.MustCompile(`^(?:file_search|web_search(?:_preview)?(?:_\d{4}_\d\d_\d\d)?|computer(?:_use_preview)?|code_interpreter|` +
		`programmatic_tool_calling|image_generation|local_shell|shell|namespace|tool_search|apply_patch)$`)
	anthropicTool = regexp.MustCompile(`_\d{8}$|^tool_search_tool_`)
)

// toolFields are the further fields that each API takes on a function.
var toolFields = map[API][]string{
	Chat:      {"strict"},
	Responses: {"strict", "defer_loading", "allowed_callers", "output_schema", "async"},
	Anthropic: {"strict", "defer_loading", "allowed_callers", "cache_control", "input_examples", "eager_input_streaming"},
}

// tools writes the definitions, and returns the type of each tool that was sent, by its name.
func (w *writer) tools(body object) map[string]string {
	var definitions []object
	sent := map[string]string{}
	for _, tool := range w.call.Tools {
		extra := parseFields(tool.Extra)
		kind := extra["type"].Str
		var definition object
		switch {
		case kind == "custom" && tool.Schema == "" && w.api != Anthropic:
			definition = w.customTool(tool, extra)
		case responsesTool.MatchString(kind), anthropicTool.MatchString(kind), strings.HasPrefix(kind, "mcp"), kind == tool.Name:
			definition = w.hostedTool(tool, extra)
		default:
			kind, definition = "function", w.function(tool, extra)
		}
		if definition != nil {
			definitions, sent[tool.Name] = append(definitions, definition), kind
		}
	}
	if definitions != nil {
		body["tools"] = definitions
	}
	return sent
}

func (w *writer) function(tool trajectory.Tool, extra fields) object {
	definition := object{"name": tool.Name}
	setText(definition, "description", tool.Description)
	if w.native {
		extra.copyTo(definition, toolFields[w.api]...)
	}
	for _, key := range slices.Sorted(maps.Keys(extra)) {
		_, sent := definition[key]
		// The two vendors allow different schemas in strict mode, and name different callers.
		shared := key == "strict" || key == "defer_loading" || key == "allowed_callers"
		switch value := extra[key]; {
		case sent, key == "type", isEmpty(value), key == "cache_control" && w.native:
		case slices.Contains(toolFields[w.api], key) && (!shared || w.sameVendor()):
			definition[key] = raw(value)
		case value.Type != gjson.False && !strings.HasPrefix(key, "$"):
			w.lose("The field %s of a tool is left out, since it would not mean the same to %s.", name(key), w.api.Title())
		}
	}
	var schema any
	if canon.Valid(tool.Schema) && gjson.Parse(tool.Schema).IsObject() {
		schema = json.RawMessage(tool.Schema)
	} else if tool.Schema != "" {
		w.lose("The schema of %s is left out, since it is not a JSON object.", name(tool.Name))
	}
	switch w.api {
	case Anthropic:
		definition["input_schema"] = objectSchema(schema)
		if extra["type"].Str == "custom" && w.native {
			definition["type"] = "custom"
		} else if extra["type"].Str == "custom" && schema == nil {
			w.lose(`The tool %s takes its text as {"input": text}, since %s has no tools with free text as input.`, name(tool.Name), w.api.Title())
			definition["input_schema"] = json.RawMessage(`{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`)
		}
		return definition
	case Responses:
		if definition["type"] = "function"; schema != nil || !w.native {
			definition["parameters"] = objectSchema(schema)
		}
		// Here alone, a function is strict unless it says otherwise.
		if _, has := definition["strict"]; !has && !w.native {
			definition["strict"] = false
		}
		return definition
	default:
	}
	if schema != nil {
		definition["parameters"] = schema
	}
	wrapped := object{"type": "function", "function": definition}
	if w.native {
		extra.copyTo(wrapped, "cache_control")
	}
	return wrapped
}

// sameVendor reports whether the call was recorded on an API of the target's vendor. A call of
// unknown origin is most likely OpenAI's.
func (w *writer) sameVendor() bool { return (w.origin == Anthropic) == (w.api == Anthropic) }

// objectSchema gives a schema the type that arguments must have, and keeps the order of its keys.
func objectSchema(schema any) json.RawMessage {
	text, _ := schema.(json.RawMessage)
	if gjson.GetBytes(text, "type").Exists() {
		return text
	}
	if len(gjson.ParseBytes(text).Map()) == 0 {
		return json.RawMessage(`{"type":"object","properties":{}}`)
	}
	return json.RawMessage(`{"type":"object",` + strings.TrimSpace(string(text))[1:])
}

// customTool writes one of OpenAI's tools whose input is free text.
func (w *writer) customTool(tool trajectory.Tool, extra fields) object {
	definition := extra.copyTo(object{"name": tool.Name}, "format")
	setText(definition, "description", tool.Description)
	format := extra["format"]
	switch grammar := format.Get("grammar"); {
	case w.api == Responses && grammar.IsObject():
		definition["format"] = parseFields(grammar.Raw).copyTo(object{"type": "grammar"}, "syntax", "definition")
	case w.api == Chat && format.Get("definition").Exists():
		definition["format"] = object{"type": "grammar", "grammar": parseFields(format.Raw).copyTo(object{}, "syntax", "definition")}
	}
	if w.api == Chat {
		return object{"type": "custom", "custom": definition}
	}
	definition["type"] = "custom"
	return extra.copyTo(definition, "defer_loading", "allowed_callers", "async")
}

// hostedTool writes a tool that the provider defines, or gives nil. A replay must not make the
// provider act on the user's systems, so a type that is not known to be harmless is left out.
func (w *writer) hostedTool(tool trajectory.Tool, extra fields) object {
	kind := extra["type"].Str
	if reason := sideEffect(kind, tool.Extra); reason != "" {
		w.lose("The tool %s is left out, since the provider would %s.", name(tool.Name), reason)
		return nil
	}
	if (w.api != Responses || !responsesTool.MatchString(kind)) && (w.api != Anthropic || !anthropicTool.MatchString(kind)) {
		w.lose("The provider's own tool %s is left out, since Backstep knows no such tool on %s.", name(tool.Name), w.api.Title())
		return nil
	}
	definition := extra.object()
	if tool.Name != kind {
		definition["name"] = tool.Name
	}
	setText(definition, "description", tool.Description)
	if isObject(tool.Schema) {
		definition["parameters"] = json.RawMessage(tool.Schema)
	}
	return definition
}

func sideEffect(kind, definition string) string {
	options := gjson.Parse(definition)
	switch {
	case namesMCP(definition):
		return "run the real tools of an MCP server"
	case strings.HasPrefix(kind, "web_fetch"):
		return "call addresses that it finds in the prompt"
	case options.Get("container").Type == gjson.String, options.Get("environment.container_id").Exists():
		return "run code in the recorded run's container"
	case note(definition, "$network").Bool():
		return "run code that can call the addresses that it lists"
	}
	return ""
}
