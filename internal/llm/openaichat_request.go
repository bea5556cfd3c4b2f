package llm

import (
	"encoding/json"
	"fmt"
	"slices"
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
		if choice := gjson.Get(settings.Extra, "tool_choice"); slices.Contains([]string{"auto", "none", "required"}, choice.Str) || choice.Get("function").Exists() {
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

// conversation writes messages in the order that the API demands: each reply's calls in one
// message, and their results straight after it.
type conversation struct {
	messages []object
	// calls are those of the latest message, and waiting those with no result yet.
	calls   []object
	waiting []callID
	used    map[string]bool
}

// callID is a call's id as it was recorded and as it is sent. They differ when the recorded one is
// empty or used twice, which providers refuse.
type callID struct{ recorded, sent string }

func chatMessages(messages []*trajectory.Message) []object {
	c := conversation{used: map[string]bool{}}
	for _, m := range messages {
		if m.Role == trajectory.RoleAssistant {
			c.addMessage(m)
		}
		for _, result := range m.PartsOf(trajectory.PartToolResult) {
			c.addResult(result)
		}
		if m.Role != trajectory.RoleAssistant && m.Role != trajectory.RoleTool {
			c.addMessage(m)
		}
	}
	return c.messages
}

func (c *conversation) addMessage(m *trajectory.Message) {
	content, calls := chatContent(m), m.PartsOf(trajectory.PartToolCall)
	switch {
	case content == "" && calls == nil && (m.Role == trajectory.RoleAssistant || m.PartsOf(trajectory.PartToolResult) != nil):
		// It holds only reasoning, or only results.
		return
	case content == "" && calls != nil && c.calls != nil:
		// Some APIs give each call of one reply as a message of its own.
	default:
		if content == "" && calls != nil {
			content = nil
		}
		message := object{"role": m.Role, "content": content}
		if m.Name != "" {
			message["name"] = m.Name
		}
		c.messages, c.calls = append(c.messages, message), nil
	}
	for _, call := range calls {
		id := call.CallID
		for n := len(c.used); id == "" || c.used[id]; n++ {
			id = fmt.Sprintf("call%05d", n) // Mistral takes only nine letters and digits.
		}
		c.used[id], c.waiting = true, append(c.waiting, callID{call.CallID, id})
		c.calls = append(c.calls, object{"id": id, "type": "function", "function": object{"name": call.ToolName, "arguments": call.Content}})
		c.messages[len(c.messages)-1]["tool_calls"] = c.calls
	}
}

func (c *conversation) addResult(result trajectory.Part) {
	id := result.CallID
	if len(c.waiting) > 0 {
		answered := max(0, slices.IndexFunc(c.waiting, func(call callID) bool { return call.recorded == id }))
		id = c.waiting[answered].sent
		c.waiting = slices.Delete(c.waiting, answered, answered+1)
	}
	c.messages, c.calls = append(c.messages, object{"role": "tool", "tool_call_id": id, "content": result.Content}), nil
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
			parts = append(parts, object{"type": "input_audio", "input_audio": object{"data": data, "format": strings.Replace(format, "mpeg", "mp3", 1)}})
		case kind == "image" || kind == "":
			parts = append(parts, object{"type": "image_url", "image_url": object{"url": part.Content}})
		default:
			parts = append(parts, object{"type": "file", "file": object{"filename": "file." + format, "file_data": part.Content}})
		}
	}
	return parts
}
