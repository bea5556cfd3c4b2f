package replay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

// Edit is what changes at a fork. A nil field stays as recorded.
type Edit struct {
	ToolResult *string
	// SystemPrompt replaces every system message, and UserMessage the text of the last user message.
	SystemPrompt *string
	UserMessage  *string
	Model        *string
}

// Recorded returns the present value of everything that can be edited at the point.
func (p *Point) Recorded() Edit {
	request := p.request()
	recorded := Edit{Model: new(cmp.Or(request.Model, request.ResponseModel))}
	var system []string
	for _, m := range p.turn.ModelCall.Input {
		switch m.Role {
		case trajectory.RoleSystem:
			system = append(system, m.Text())
		case trajectory.RoleUser:
			recorded.UserMessage = new(m.Text())
		default:
		}
	}
	recorded.SystemPrompt = new(strings.Join(system, "\n\n"))
	if p.afterTools || p.resultIsQuoted() {
		recorded.ToolResult = cmp.Or(resultOf(p.step), new(""))
	}
	return recorded
}

// NeedsToolResult reports whether the step is a call with no result, so that an edit must give one.
func (p *Point) NeedsToolResult() bool { return p.afterTools && resultOf(p.step) == nil }

// Check returns the model that a fork with the edit would ask, or why there can be no such fork.
func (p *Point) Check(edit Edit) (model string, err error) {
	recorded := p.Recorded()
	switch {
	case edit.ToolResult != nil && p.step.ToolCall == nil:
		return "", fmt.Errorf("edit.tool_result needs a tool call, and this step's kind is %s", p.step.Kind)
	case edit.ToolResult != nil && recorded.ToolResult == nil:
		return "", errors.New("the agent's own code made this call, and the next prompt does not quote its result; edit the prompt instead")
	case edit.ToolResult == nil && p.NeedsToolResult():
		return "", errors.New("this call has no recorded result; give one in edit.tool_result")
	case edit.UserMessage != nil && recorded.UserMessage == nil:
		return "", errors.New("edit.user_message needs a user message, and the prompt has none")
	}
	if model = *cmp.Or(edit.Model, recorded.Model); model == "" {
		return "", errors.New("the trace does not name the model; give one in edit.model")
	}
	return model, nil
}

// applyToPrompt returns the prompt with the edit's system prompt and user message.
func (e Edit) applyToPrompt(prompt []*trajectory.Message) []*trajectory.Message {
	prompt = slices.Clone(prompt)
	if e.SystemPrompt != nil {
		prompt = slices.DeleteFunc(prompt, func(m *trajectory.Message) bool { return m.Role == trajectory.RoleSystem })
		if *e.SystemPrompt != "" {
			prompt = slices.Insert(prompt, 0, trajectory.TextMessage(trajectory.RoleSystem, *e.SystemPrompt))
		}
	}
	for i, m := range slices.Backward(prompt) {
		if m.Role == trajectory.RoleUser && e.UserMessage != nil {
			prompt[i] = trajectory.TextMessage(m.Role, *e.UserMessage)
			prompt[i].Name = m.Name
			prompt[i].Parts = append(prompt[i].Parts, m.PartsOf(trajectory.PartMedia)...)
			break
		}
	}
	return prompt
}

func replaceInPrompt(prompt []*trajectory.Message, old, replacement string) []*trajectory.Message {
	replaced := make([]*trajectory.Message, len(prompt))
	for i, m := range prompt {
		replaced[i] = &trajectory.Message{Role: m.Role, Name: m.Name, Parts: slices.Clone(m.Parts)}
		for j, part := range m.Parts {
			replaced[i].Parts[j].Content = strings.Replace(part.Content, old, replacement, 1)
		}
	}
	return replaced
}
