package llm

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/trajectory"
)

type object = map[string]any

// chatRequest writes the body itself: the client's typed parameters would round large numbers in
// schemas and reorder their properties, which changes what a model does.
func chatRequest(call *trajectory.ModelCall, limitField string) object {
	body := object{"model": call.Model, "messages": chatMessages(call.Input)}
	settings := call.Settings
	setKnown(body, "temperature", settings.Temperature)
	setKnown(body, "top_p", settings.TopP)
	setKnown(body, limitField, settings.MaxTokens)
	setKnown(body, "seed", settings.Seed)
	if len(settings.StopSequences) > 0 {
		body["stop"] = settings.StopSequences
	}
	// Only fields that this API has are taken from the trace.
	extras := []string{"response_format", "reasoning_effort", "frequency_penalty", "presence_penalty"}
	if len(call.Tools) > 0 {
		body["tools"] = chatTools(call.Tools)
		extras = append(extras, "parallel_tool_calls")
		if choice := gjson.Get(settings.Extra, "tool_choice"); choice.Type == gjson.String || choice.Get("function").Exists() {
			extras = append(extras, "tool_choice")
		}
	}
	for _, name := range extras {
		if value := gjson.Get(settings.Extra, name); value.Exists() {
			body[name] = json.RawMessage(value.Raw)
		}
	}
	return body
}

func setKnown[T any](o object, key string, value *T) {
	if value != nil {
		o[key] = *value
	}
}

func chatTools(tools []trajectory.Tool) []object {
	definitions := make([]object, len(tools))
	for i, tool := range tools {
		function := object{"name": tool.Name}
		if tool.Description != "" {
			function["description"] = tool.Description
		}
		if tool.Schema != "" {
			function["parameters"] = json.RawMessage(tool.Schema)
		}
		definitions[i] = object{"type": "function", "function": function}
	}
	return definitions
}

// chatMessages makes up ids for calls and results that were recorded without them.
func chatMessages(messages []*trajectory.Message) []object {
	var written []object
	var waiting []string
	for i, m := range messages {
		if m.Role == trajectory.RoleTool {
			for _, result := range m.PartsOf(trajectory.PartToolResult) {
				id := result.CallID
				if len(waiting) > 0 {
					answered := max(0, slices.Index(waiting, id))
					id = waiting[answered]
					waiting = append(waiting[:answered], waiting[answered+1:]...)
				}
				written = append(written, object{"role": "tool", "tool_call_id": id, "content": result.Content})
			}
			continue
		}
		message := object{"role": m.Role, "content": chatContent(m)}
		if m.Name != "" {
			message["name"] = m.Name
		}
		var calls []object
		for j, call := range m.PartsOf(trajectory.PartToolCall) {
			if call.CallID == "" {
				call.CallID = "call_" + strconv.Itoa(i) + "_" + strconv.Itoa(j)
			}
			waiting = append(waiting, call.CallID)
			calls = append(calls, object{"id": call.CallID, "type": "function", "function": object{"name": call.ToolName, "arguments": call.Content}})
		}
		if calls != nil && message["content"] == "" {
			message["content"] = nil
			// Some APIs give each call of one reply as a message of its own.
			if last := len(written) - 1; last >= 0 && written[last]["tool_calls"] != nil {
				written[last]["tool_calls"] = append(written[last]["tool_calls"].([]object), calls...) //nolint:forcetypeassert // Set below.
				continue
			}
		}
		if calls != nil {
			message["tool_calls"] = calls
		}
		written = append(written, message)
	}
	return written
}

// chatContent is a string, or a list of parts when the message holds media.
func chatContent(m *trajectory.Message) any {
	if len(m.PartsOf(trajectory.PartMedia)) == 0 {
		return m.Text()
	}
	var parts []object
	for _, part := range m.Parts {
		switch kind, format, _ := strings.Cut(part.MediaType, "/"); {
		case part.Type == trajectory.PartText:
			parts = append(parts, object{"type": "text", "text": part.Content})
		case part.Type != trajectory.PartMedia:
		case kind == "audio":
			_, data, _ := strings.Cut(part.Content, ",")
			parts = append(parts, object{"type": "input_audio", "input_audio": object{"data": data, "format": format}})
		case kind == "image" || kind == "":
			parts = append(parts, object{"type": "image_url", "image_url": object{"url": part.Content}})
		default:
			parts = append(parts, object{"type": "file", "file": object{"filename": "file." + format, "file_data": part.Content}})
		}
	}
	return parts
}
