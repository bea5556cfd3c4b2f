package dialect

import (
	"strings"

	"github.com/backstep-dev/backstep/dialect/internal/message"
	"github.com/backstep-dev/backstep/dialect/internal/react"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// writtenAction returns the call that a reply makes in plain text, or nil.
func writtenAction(reply *trajectory.Message) *react.Action {
	if len(reply.PartsOf(trajectory.PartToolCall)) > 0 {
		return nil
	}
	return react.Read(reply.Text()).Action
}

// writtenCall makes a call of an action. Plain text is the tool's one argument, and is named after
// the tool's only parameter, or else "input".
func writtenCall(action *react.Action, tools []trajectory.Tool) trajectory.Part {
	call := trajectory.Part{Type: trajectory.PartToolCall, ToolName: action.Tool, Content: action.Input}
	if action.Input == "" || strings.HasPrefix(action.Input, "{") {
		return call
	}
	parameter := "input"
	var value any = message.Unquote(action.Input)
	for _, tool := range tools {
		if properties := message.Parse(tool.Schema).Object("properties"); tool.Name == action.Tool && len(properties) == 1 {
			for name, property := range properties.All {
				if parameter = name; property.Get("type").Str != "string" && wholeJSON(action.Input) != nil {
					value = wholeJSON(action.Input)
				}
			}
		}
	}
	call.Content = canon.Marshal(map[string]any{parameter: value})
	return call
}

// observation returns an action's result from the end of a later prompt, or nil.
func observation(action *react.Action, prompt []*trajectory.Message) *trajectory.Part {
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
	if result, found := action.Observation(strings.Join(texts, "\n")); found {
		return &trajectory.Part{Type: trajectory.PartToolResult, ToolName: action.Tool, Content: result}
	}
	return nil
}
