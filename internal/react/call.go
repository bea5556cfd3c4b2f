package react

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// ActionIn returns the call that a reply makes in plain text, or nil. A reply with real tool calls
// makes none.
func ActionIn(reply *trajectory.Message) *Action {
	if len(reply.PartsOf(trajectory.PartToolCall)) > 0 {
		return nil
	}
	return Read(reply.Text()).Action
}

// Call returns the action as a tool call. Plain text is the tool's one argument, and is named after
// its only parameter, or else "input".
func (a *Action) Call(tools []trajectory.Tool) trajectory.Part {
	call := trajectory.Part{Type: trajectory.PartToolCall, ToolName: a.Tool, Content: a.Input}
	if a.Input == "" || strings.HasPrefix(a.Input, "{") {
		return call
	}
	parameter, isJSON := "input", json.Valid([]byte(a.Input))
	keepsType := strings.HasPrefix(a.Input, `"`)
	for _, tool := range tools {
		if tool.Name != a.Tool {
			continue
		}
		if properties := gjson.Get(tool.Schema, "properties").Map(); len(properties) == 1 {
			for name, property := range properties {
				parameter, keepsType = name, keepsType || property.Get("type").Str != "string"
			}
		}
	}
	var value any = a.Input
	if isJSON && keepsType {
		value = json.RawMessage(a.Input)
	}
	call.Content = canon.Marshal(map[string]any{parameter: value})
	return call
}

// Result returns an action's result from the end of a later prompt, or nil.
func (a *Action) Result(prompt []*trajectory.Message) *trajectory.Part {
	// The action and its result are one message or two, and a reminder may follow them.
	const lastMessages = 3
	var texts []string
	for _, m := range prompt[max(0, len(prompt)-lastMessages):] {
		if m.Role == trajectory.RoleSystem && len(texts) == 0 {
			continue
		}
		for _, part := range m.Parts {
			if part.Type == trajectory.PartText || part.Type == trajectory.PartToolResult {
				texts = append(texts, part.Content)
			}
		}
	}
	if result, found := a.observation(strings.Join(texts, "\n")); found {
		return &trajectory.Part{Type: trajectory.PartToolResult, ToolName: a.Tool, Content: result}
	}
	return nil
}

// Observed returns the message that tells a model the result of its action.
func Observed(result string) *trajectory.Message {
	return trajectory.TextMessage(trajectory.RoleUser, "Observation: "+result)
}
