package message

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// geminiDocument reads a Gemini request or response. Python writes the same keys in snake_case.
func geminiDocument(d *decoder, o Object) bool {
	switch {
	case o.Get("contents").IsArray() && !o.Has("role"):
		config := slices.Concat(o.Object("config", "generationConfig", "generation_config"), o)
		system := config.Get("systemInstruction", "system_instruction")
		if parts := system.Get("parts"); system.IsObject() && parts.Exists() {
			system = parts
		}
		d.valueAs(trajectory.RoleSystem, system)
		d.valueAs(trajectory.RoleUser, o.Get("contents"))
		d.request(config)
	case o.Get("candidates").IsArray():
		geminiCandidate(d, slices.Concat(ParseObject(o.Get("candidates").Get("0")), o))
	case o.Has("usageMetadata") || o.Has("usage_metadata") && !o.Has("role") || o.Object("content").Has("parts") && !o.Has("role"):
		geminiCandidate(d, o)
	default:
		return false
	}
	return true
}

func geminiCandidate(d *decoder, o Object) {
	if content := o.Object("content"); content.Has("role") {
		d.message(roleOf(content.Text("role")), content)
	} else if content != nil {
		d.message(d.role, content)
	}
	d.Model, d.FinishReason = o.Text("modelVersion", "model_version"), o.Text("finishReason", "finish_reason")
	d.Usage = ReadUsage(o.Object("usageMetadata", "usage_metadata"))
}

func geminiPart(o Object) (trajectory.Part, bool) {
	if call := o.Object("functionCall", "function_call"); call != nil && !o.Has("role") {
		return implyArguments(callPart(call.Text("id"), call.Text("name"), call.Get("args"))), true
	}
	if result := o.Object("functionResponse", "function_response"); result != nil {
		return resultPart(result.Text("id"), result.Text("name"), result.Get("response")), true
	}
	if blob := o.Object("inlineData", "inline_data"); blob != nil {
		return inlineMediaPart(blob.Text("mimeType", "mime_type"), blob.Text("data")), true
	}
	if file := o.Object("fileData", "file_data"); file != nil {
		return mediaPart(file.Text("mimeType", "mime_type"), file.Text("fileUri", "file_uri")), true
	}
	return trajectory.Part{}, false
}

// implyArguments is for shapes that leave out the arguments of a call that has none.
func implyArguments(call trajectory.Part) trajectory.Part {
	if call.Omitted {
		call.Content, call.Omitted = "{}", false
	}
	return call
}

func geminiTools(o Object) ([]trajectory.Tool, bool) {
	declarations := o.Get("functionDeclarations", "function_declarations")
	var tools []trajectory.Tool
	for _, declaration := range declarations.Array() {
		fields := ParseObject(declaration)
		tool := trajectory.Tool{Name: fields.Text("name"), Description: fields.Text("description"), Schema: fields.Text("parametersJsonSchema", "parameters_json_schema")}
		if schema, err := canon.Parse(fields.Text("parameters")); err == nil && tool.Schema == "" {
			standardise(schema)
			tool.Schema = canon.Marshal(schema)
		}
		tools = append(tools, tool)
	}
	return tools, declarations.IsArray()
}

// geminiKeywords maps the snake_case of Python's dumps to JSON Schema.
var geminiKeywords = map[string]string{
	"any_of": "anyOf", "additional_properties": "additionalProperties", "min_items": "minItems", "max_items": "maxItems",
	"min_length": "minLength", "max_length": "maxLength", "min_properties": "minProperties", "max_properties": "maxProperties",
}

// standardise rewrites Gemini's schema dialect as JSON Schema. That has types in capitals, a
// nullable flag, and counts as strings.
func standardise(value any) {
	schema, _ := value.(map[string]any)
	for theirs, standard := range geminiKeywords {
		if constraint, present := schema[theirs]; present {
			schema[standard] = constraint
			delete(schema, theirs)
		}
		if text, ok := schema[standard].(string); ok && ParseInt(text) != nil && json.Valid([]byte(text)) {
			schema[standard] = json.Number(text)
		}
	}
	if kind, ok := schema["type"].(string); ok {
		switch kind = strings.ToLower(kind); {
		case kind == "type_unspecified":
			delete(schema, "type")
		case schema["nullable"] == true:
			schema["type"] = []any{kind, "null"}
			if values, ok := schema["enum"].([]any); ok {
				schema["enum"] = append(values, nil)
			}
		default:
			schema["type"] = kind
		}
	}
	if schema == nil {
		return
	}
	properties, _ := schema["properties"].(map[string]any)
	for _, property := range properties {
		standardise(property)
	}
	alternatives, _ := schema["anyOf"].([]any)
	for _, alternative := range alternatives {
		standardise(alternative)
	}
	standardise(schema["items"])
}
