package replay

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// rewrite carries an edit of a recorded request over to the requests of a fork.
type rewrite struct {
	Edit
	recorded *trajectory.ModelCall
}

func (r rewrite) checkIndexes() error {
	seen := map[int]bool{}
	for _, edit := range r.Messages {
		if edit.Index < 0 || edit.Index >= len(r.recorded.Input) {
			return fmt.Errorf("edit.messages names message %d, and the prompt's are 0 to %d", edit.Index, len(r.recorded.Input)-1)
		}
		if seen[edit.Index] {
			return fmt.Errorf("edit.messages names message %d twice", edit.Index)
		}
		seen[edit.Index] = true
	}
	return nil
}

func (r rewrite) changesRequests() bool {
	return r.SystemPrompt != nil || r.UserMessage != nil || len(r.Messages) > 0 || r.Model != nil || r.Settings != nil || r.Tools != nil
}

// apply edits a request that is known to be the recorded one, or to have its messages in the same places.
func (r rewrite) apply(call trajectory.ModelCall) trajectory.ModelCall {
	call.Input = r.editMessages(call.Input, func(int) bool { return true })
	call.Model = *cmp.Or(r.Model, new(cmp.Or(call.Model, call.ResponseModel)))
	return r.editAgent(call)
}

// applyWhereAlike edits what a program's request shares with the recorded one, so that its other
// agents, critics and models stay as they are.
func (r rewrite) applyWhereAlike(call trajectory.ModelCall, v volatile) trajectory.ModelCall {
	alike := func(a, b []*trajectory.Message) bool { return v.promptKey(a) == v.promptKey(b) }
	sameAgent := alike(systemMessages(call.Input), systemMessages(r.recorded.Input))
	input := call.Input
	call.Input = r.editMessages(input, func(i int) bool { return i < len(input) && alike(input[i:i+1], r.recorded.Input[i:i+1]) })
	if r.Model != nil && sameModel(r.recorded, call.Model) {
		call.Model = *r.Model
	}
	if sameAgent {
		call = r.editAgent(call)
	}
	return call
}

func (r rewrite) editMessages(prompt []*trajectory.Message, stillThere func(index int) bool) []*trajectory.Message {
	edits := r.Messages
	if last := lastUserMessage(r.recorded.Input); r.UserMessage != nil && last >= 0 {
		edits = append([]MessageEdit{{Index: last, Text: *r.UserMessage}}, edits...)
	}
	edited := slices.Clone(prompt)
	for _, edit := range edits {
		switch {
		case edit.Index >= len(prompt) || !stillThere(edit.Index):
		case edit.Remove:
			edited[edit.Index] = nil
		default:
			edited[edit.Index] = withText(prompt[edit.Index], edit.Text)
		}
	}
	return slices.DeleteFunc(edited, func(m *trajectory.Message) bool { return m == nil })
}

// editAgent changes what makes an agent: its system prompt, its tools and its settings.
func (r rewrite) editAgent(call trajectory.ModelCall) trajectory.ModelCall {
	if r.SystemPrompt != nil {
		system := &trajectory.Message{Role: trajectory.RoleSystem}
		if recorded := systemMessages(call.Input); len(recorded) > 0 {
			system = recorded[0]
		}
		call.Input = slices.DeleteFunc(slices.Clone(call.Input), isSystem)
		if *r.SystemPrompt != "" {
			call.Input = slices.Insert(call.Input, 0, withText(system, *r.SystemPrompt))
		}
	}
	if r.Tools != nil {
		call.Tools = *r.Tools
	}
	if r.Settings != nil {
		call.Settings = overlay(call.Settings, *r.Settings)
	}
	return call
}

func overlay(s, edit trajectory.Settings) trajectory.Settings {
	s.Temperature, s.TopP = cmp.Or(edit.Temperature, s.Temperature), cmp.Or(edit.TopP, s.TopP)
	s.MaxTokens, s.Seed = cmp.Or(edit.MaxTokens, s.MaxTokens), cmp.Or(edit.Seed, s.Seed)
	if len(edit.StopSequences) > 0 {
		s.StopSequences = edit.StopSequences
	}
	var changes map[string]json.RawMessage
	if json.Unmarshal([]byte(edit.Extra), &changes) != nil {
		return s
	}
	extra := map[string]json.RawMessage{}
	_ = json.Unmarshal([]byte(s.Extra), &extra) // A trace's field that is no object holds nothing to keep.
	if extra == nil {
		extra = map[string]json.RawMessage{}
	}
	maps.Copy(extra, changes)
	for name, value := range changes {
		if string(value) != "null" {
			continue
		}
		delete(extra, name)
		switch name {
		case "temperature":
			s.Temperature = nil
		case "top_p":
			s.TopP = nil
		case "max_tokens":
			s.MaxTokens = nil
		case "seed":
			s.Seed = nil
		case "stop_sequences":
			s.StopSequences = nil
		}
	}
	s.Extra = canon.Marshal(extra)
	return s
}

func isSystem(m *trajectory.Message) bool { return m.Role == trajectory.RoleSystem }

func systemMessages(prompt []*trajectory.Message) []*trajectory.Message {
	return slices.DeleteFunc(slices.Clone(prompt), func(m *trajectory.Message) bool { return !isSystem(m) })
}

func lastUserMessage(prompt []*trajectory.Message) int {
	for i, m := range slices.Backward(prompt) {
		if m.Role == trajectory.RoleUser {
			return i
		}
	}
	return -1
}

// editableText is what withText replaces.
func editableText(m *trajectory.Message) string {
	if results := m.PartsOf(trajectory.PartToolResult); len(results) > 0 {
		return results[0].Content
	}
	return m.Text()
}

// withText returns a message with another text, or another first result. Its other parts stay.
func withText(m *trajectory.Message, text string) *trajectory.Message {
	edited := *m
	edited.Parts = slices.Clone(m.Parts)
	if i := slices.IndexFunc(m.Parts, func(part trajectory.Part) bool { return part.Type == trajectory.PartToolResult }); i >= 0 {
		edited.Parts[i] = withResult(m.Parts[i], text, false)
		return &edited
	}
	isText := func(part trajectory.Part) bool { return part.Type == trajectory.PartText }
	at := slices.IndexFunc(m.Parts, isText)
	if at < 0 {
		// Providers want reasoning to open a reply.
		at = len(m.PartsOf(trajectory.PartReasoning))
	}
	edited.Parts = slices.Insert(slices.DeleteFunc(edited.Parts, isText), at, trajectory.Part{Type: trajectory.PartText, Content: text})
	return &edited
}

func withResult(part trajectory.Part, result string, failed bool) trajectory.Part {
	return trajectory.Part{Type: trajectory.PartToolResult, CallID: part.CallID, ToolName: part.ToolName, Content: result, IsError: failed}
}

// withPart returns a prompt in which one part is another.
func withPart(prompt []*trajectory.Message, at partAt, part trajectory.Part) []*trajectory.Message {
	prompt, edited := slices.Clone(prompt), *prompt[at.message]
	edited.Parts = slices.Clone(edited.Parts)
	edited.Parts[at.part], prompt[at.message] = part, &edited
	return prompt
}

// findQuote returns where a prompt holds a text, if it does so just once. Only then is it clear
// what editing that text means.
func findQuote(prompt []*trajectory.Message, text string) (at partAt, found bool) {
	quotes := 0
	for i, m := range prompt {
		for j, part := range m.Parts {
			if n := strings.Count(part.Content, text); n > 0 {
				at, quotes = partAt{i, j}, quotes+n
			}
		}
	}
	return at, quotes == 1 && text != ""
}

func replaceQuote(prompt []*trajectory.Message, old, replacement string) []*trajectory.Message {
	at, found := findQuote(prompt, old)
	if !found {
		return prompt
	}
	part := prompt[at.message].Parts[at.part]
	part.Content = strings.Replace(part.Content, old, replacement, 1)
	return withPart(prompt, at, part)
}

// editedInputs returns the new text of each edited user's message, by its old one.
func (r rewrite) editedInputs() map[string]string {
	edited := map[string]string{}
	if r.UserMessage != nil {
		edited[r.recorded.Input[lastUserMessage(r.recorded.Input)].Text()] = *r.UserMessage
	}
	for _, edit := range r.Messages {
		if m := r.recorded.Input[edit.Index]; m.Role == trajectory.RoleUser && !edit.Remove {
			edited[m.Text()] = edit.Text
		}
	}
	return edited
}
