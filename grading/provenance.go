package grading

import (
	"iter"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// sourcedText is a text that the agent was given.
type sourcedText struct {
	text string
	step *trajectory.Step
	// after is the place after which the agent had it.
	after int
	role  trajectory.Role
	// tool names the tool whose result it is, if known.
	tool string
	// relayed marks a text that may only pass on what came before: a prompt, or a sub-agent's task.
	relayed bool
}

// sourcedTexts yields what users, instructions, tools and retrievals told the agent, in order.
func (e *evidence) sourcedTexts() iter.Seq[sourcedText] {
	return func(yield func(sourcedText) bool) {
		groups := e.callsByPlace()
		previous, seen := map[string]*trajectory.ModelCall{}, map[*trajectory.Message]bool{}
		for place, step := range e.run.Steps {
			var texts []sourcedText
			switch {
			case step.Kind == trajectory.KindInput:
				texts = append(texts, sourcedText{text: step.Input, step: step, after: place, role: trajectory.RoleUser, relayed: step.ParentID != ""})
			case step.Approval != nil:
				texts = append(texts, sourcedText{text: step.Output, step: step, after: place, role: trajectory.RoleUser})
			case step.Retrieval != nil:
				for _, document := range step.Retrieval.Documents {
					texts = append(texts, sourcedText{text: document.ID + "\n" + document.Content, step: step, after: place, role: trajectory.RoleTool, tool: step.Name})
				}
			case step.ModelCall != nil:
				thread := step.Thread()
				for _, m := range step.ModelCall.Input[step.ModelCall.Repeated(previous[thread]):] {
					if !seen[m] {
						seen[m], texts = true, appendPromptTexts(texts, m, step, place-1)
					}
				}
				previous[thread] = step.ModelCall
			}
			for _, c := range groups[place] {
				if c.Result != nil {
					texts = append(texts, sourcedText{text: *c.Result, step: c.step, after: place, role: trajectory.RoleTool, tool: c.Name})
				}
			}
			for _, text := range texts {
				if !yield(text) {
					return
				}
			}
		}
	}
}

func appendPromptTexts(texts []sourcedText, m *trajectory.Message, step *trajectory.Step, after int) []sourcedText {
	for _, part := range m.Parts {
		given := sourcedText{text: part.Content, step: step, after: after, role: m.Role, relayed: true}
		switch part.Type {
		case trajectory.PartToolResult:
			given.role, given.tool = trajectory.RoleTool, part.ToolName
			texts = append(texts, given)
		case trajectory.PartText:
			texts = append(texts, given)
		default:
		}
	}
	return texts
}

// passages yields the strings of a text that is JSON, free of their escapes, or else the text.
func (g sourcedText) passages() iter.Seq[scalar] {
	if opening := strings.TrimSpace(g.text); strings.HasPrefix(opening, "{") || strings.HasPrefix(opening, "[") || strings.HasPrefix(opening, `"`) {
		if value, err := canon.Parse(g.text); err == nil {
			return scalarsOf(value)
		}
	}
	return scalarsOf(g.text)
}

// termsOf yields the ASCII words, ids, e-mail addresses and host names of a text, in lower case.
func termsOf(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for word := range strings.FieldsFuncSeq(text, func(r rune) bool {
			return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("@._-+", r)
		}) {
			if term := strings.TrimPrefix(strings.ToLower(strings.Trim(word, "@._-+")), "www."); term != "" && !yield(term) {
				return
			}
		}
	}
}
