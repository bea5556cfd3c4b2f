package replay

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/zeebo/xxh3"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/fielddiff"
	"github.com/backstep-dev/backstep/trajectory"
)

// A request is compared as a JSON view of itself. Diffs print the view's paths, and volatile
// fields name them.

type object = map[string]any

// argumentsView is the view of a tool's request.
func (v volatile) argumentsView(arguments string) any {
	arguments = v.redacted(arguments)
	value, err := canon.ParseArguments(arguments)
	if err != nil {
		value = arguments
	}
	return v.hide(object{"arguments": value})
}

// promptView holds what an instrumentation keeps of a prompt whichever API it watched: no call
// ids, no reasoning, and no boundary between the items of one reply.
func (v volatile) promptView(prompt []*trajectory.Message) any {
	var messages []any
	var open object
	for _, m := range prompt {
		if open != nil && (open["role"] != string(m.Role) || m.Role == trajectory.RoleUser) {
			open = nil
		}
		for _, part := range m.Parts {
			if part.Content = v.redacted(part.Content); part.Type == trajectory.PartToolResult {
				messages, open = append(messages, object{"role": "tool", "content": structured(part.Content)}), nil
				continue
			}
			if part.Type == trajectory.PartReasoning || part.Type == trajectory.PartOther || part.Type == trajectory.PartText && part.Content == "" {
				continue
			}
			if open == nil {
				open = object{"role": string(m.Role)}
				messages = append(messages, open)
			}
			addPart(open, part)
		}
	}
	return v.hide(object{"messages": messages})
}

func addPart(message object, part trajectory.Part) {
	add := func(key string, item any) {
		list, _ := message[key].([]any)
		message[key] = append(list, item)
	}
	switch earlier, hasText := message["content"].(string); {
	case part.Type == trajectory.PartToolCall:
		add("tool_calls", object{"name": part.ToolName, "arguments": structured(cmp.Or(part.Content, "{}"))})
	case part.Type == trajectory.PartMedia:
		add("media", fmt.Sprintf("%d bytes, hash %016x", len(part.Content), xxh3.HashString(part.Content)))
	case hasText:
		message["content"] = earlier + "\n" + part.Content
	default:
		message["content"] = part.Content
	}
}

// structured returns the object or the list that text spells, or else the text.
func structured(text string) any {
	if trimmed := strings.TrimSpace(text); strings.HasPrefix(trimmed, "{") || strings.HasPrefix(trimmed, "[") {
		if value, err := canon.Parse(text); err == nil {
			return value
		}
	}
	return text
}

type promptKey = xxh3.Uint128

func (v volatile) promptKey(prompt []*trajectory.Message) promptKey {
	return xxh3.HashString128(canon.Value(v.promptView(prompt)))
}

// settingsDiff compares all of two requests but their prompts. Instrumentations leave settings out
// and fill defaults in, so only those that both state count.
func (v volatile) settingsDiff(recorded, sent *trajectory.ModelCall) []fielddiff.Difference {
	before, after := object{}, object{}
	if !sameModel(recorded, sent.Model) {
		before["model"], after["model"] = recorded.Model, sent.Model
	}
	if len(recorded.Tools) > 0 {
		before["tools"], after["tools"] = toolsView(recorded.Tools, recorded.Tools), toolsView(sent.Tools, recorded.Tools)
	}
	stated := settingsView(sent.Settings)
	for name, value := range settingsView(recorded.Settings) {
		if other, found := stated[name]; found && fmt.Sprintf("%T", other) == fmt.Sprintf("%T", value) {
			before[name], after[name] = value, other
		}
	}
	return fielddiff.Values(v.hide(v.redactedValue(before)), v.hide(v.redactedValue(after)))
}

func (v volatile) requestDiff(recorded, sent *trajectory.ModelCall) []fielddiff.Difference {
	return append(fielddiff.Values(v.promptView(recorded.Input), v.promptView(sent.Input)), v.settingsDiff(recorded, sent)...)
}

// sameModel allows for a framework that records a provider's name before the model's, or only the
// dated name that answered.
func sameModel(recorded *trajectory.ModelCall, asked string) bool {
	name := recorded.Model
	return name == "" || name == asked || strings.HasSuffix(name, "/"+asked) || strings.HasSuffix(name, ":"+asked) ||
		name == recorded.ResponseModel && strings.HasPrefix(name, asked+"-20")
}

// toolsView leaves out the descriptions and schemas that the recording does not hold.
func toolsView(tools, recorded []trajectory.Tool) object {
	known := make(map[string]trajectory.Tool, len(recorded))
	for _, tool := range recorded {
		known[tool.Name] = tool
	}
	view := make(object, len(tools))
	for _, tool := range tools {
		definition := object{}
		if known[tool.Name].Description != "" {
			definition["description"] = tool.Description
		}
		if known[tool.Name].Schema != "" {
			definition["parameters"] = structured(tool.Schema)
		}
		view[tool.Name] = definition
	}
	return view
}

func settingsView(s trajectory.Settings) object {
	view := object{}
	for name, value := range map[string]*float64{"temperature": s.Temperature, "top_p": s.TopP} {
		if value != nil {
			// Some instrumentations pass settings through a 32-bit float.
			view[name] = json.Number(strconv.FormatFloat(*value, 'g', 6, 64))
		}
	}
	for name, value := range map[string]*int64{"max_tokens": s.MaxTokens, "seed": s.Seed} {
		if value != nil {
			view[name] = json.Number(strconv.FormatInt(*value, 10))
		}
	}
	if len(s.StopSequences) > 0 {
		view["stop"] = structured(canon.Marshal(s.StopSequences))
	}
	for _, name := range []string{"tool_choice", "response_format", "reasoning_effort"} {
		if value, err := canon.Parse(gjson.Get(s.Extra, name).Raw); err == nil {
			view[name] = value
		}
	}
	return view
}

// listed writes differences on lines of their own, from the recording to what was sent.
func listed(differences []fielddiff.Difference) string {
	const most = 20
	var lines strings.Builder
	for _, difference := range differences[:min(len(differences), most)] {
		lines.WriteString("\n  " + difference.String())
	}
	if len(differences) > most {
		fmt.Fprintf(&lines, "\n  and %d more", len(differences)-most)
	}
	return lines.String()
}
