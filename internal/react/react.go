// Package react reads tool use that is written as plain text: ReAct's Thought, Action and
// Observation lines, and DSPy's marked fields.
package react

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/pyrepr"
)

// Action is a call that a model wrote out.
type Action struct {
	Tool string
	// Input is a JSON object, or plain text.
	Input string
	// inFields is true for DSPy's form.
	inFields bool
}

// Reply is what a model's text asks for. Prose has neither an action nor an answer.
type Reply struct {
	Action *Action
	Answer string
}

var (
	// label matches a keyword that opens a line, also when it is numbered or in bold.
	label = regexp.MustCompile(`(?m)^[ \t]*\**(Thought|Action Input|Action|Observation|Final Answer|Answer|PAUSE)(?: \d+)?\**(?::\**|\r?$)[ \t]*`)
	field = regexp.MustCompile(`(?m)^\[\[ ## (\w+) ## \]\]`)

	toolName   = regexp.MustCompile(`^\w[\w. -]{0,79}$`)
	inlineCall = regexp.MustCompile(`(?s)^([\w.-]{1,80})(?:\[(.*)\]|\((.*)\)|: *(.*))$`)
)

type section struct{ name, text string }

// sections cuts text at each match of a marker.
func sections(marker *regexp.Regexp, text string) []section {
	matches := marker.FindAllStringSubmatchIndex(text, -1)
	found := make([]section, len(matches))
	for i, match := range matches {
		end := len(text)
		if i+1 < len(matches) {
			end = matches[i+1][0]
		}
		found[i] = section{text[match[2]:match[3]], strings.TrimSpace(text[match[1]:end])}
	}
	return found
}

// Read finds the first action in a model's text, or else its final answer. What follows an action
// is the model's own invention, since the tool has not run yet.
func Read(text string) Reply {
	if strings.Contains(text, "[[ ## ") {
		return readFields(text)
	}
	if !strings.Contains(text, "Action") && !strings.Contains(text, "Answer") {
		return Reply{}
	}
	all, thought := sections(label, text), false
	for i, s := range all {
		switch s.name {
		case "Thought":
			thought = true
		case "Action":
			if reply := readAction(all[i:], thought); reply != (Reply{}) {
				return reply
			}
		case "Final Answer", "Answer":
			if thought || s.name == "Final Answer" {
				return Reply{Answer: s.text}
			}
		}
	}
	return Reply{}
}

// readAction reads the action that opens some sections.
func readAction(all []section, thought bool) Reply {
	if name := strings.Trim(all[0].text, "`*[]\"' "); len(all) > 1 && all[1].name == "Action Input" && toolName.MatchString(name) {
		return act(name, all[1].text)
	}
	return readInline(all[0].text, thought)
}

// readInline reads an action that names its tool and its input together. Prose may have an Action
// line too, so all but the JSON form need a thought before them.
func readInline(action string, thought bool) Reply {
	if blob := gjson.Parse(unfence(action)); blob.IsObject() {
		name, input := cmp.Or(blob.Get("action").Str, blob.Get("name").Str), blob.Get("action_input")
		if !input.Exists() {
			input = blob.Get("arguments")
		}
		if name != "" && input.Exists() {
			return act(name, input.String())
		}
		return Reply{}
	}
	if call := inlineCall.FindStringSubmatch(strings.Trim(action, "`")); call != nil && thought {
		input := call[2] + call[3] + call[4]
		if named, ok := pyrepr.JSON("f(" + call[3] + ")"); ok && call[3] != "" && !gjson.Get(named, "0").Exists() {
			input = "{" + strings.TrimPrefix(named, `{"`+pyrepr.ClassKey+`":"f",`)
		}
		return act(call[1], input)
	}
	return Reply{}
}

func act(tool, input string) Reply {
	input = pyrepr.OrJSON(unfence(input))
	switch strings.ToLower(tool) {
	case "finish", "final answer":
		return Reply{Answer: input}
	case "none":
		return Reply{}
	}
	return Reply{Action: &Action{Tool: tool, Input: input}}
}

func unfence(text string) string {
	text = strings.TrimPrefix(strings.TrimPrefix(text, "```json"), "```")
	text, _, _ = strings.Cut(text, "\n```")
	return strings.TrimSpace(strings.TrimSuffix(text, "```"))
}

func readFields(text string) Reply {
	fields := map[string]string{}
	var outputs []string
	for _, s := range sections(field, text) {
		fields[s.name] = s.text
		if s.name != "reasoning" && s.name != "completed" {
			outputs = append(outputs, s.text)
		}
	}
	switch tool := strings.Trim(fields["next_tool_name"], `"'`); {
	case tool == "" && len(outputs) == 1:
		return Reply{Answer: outputs[0]}
	case tool == "" || tool == "finish":
		return Reply{}
	default:
		return Reply{Action: &Action{Tool: tool, Input: pyrepr.OrJSON(unfence(fields["next_tool_args"])), inFields: true}}
	}
}

// observation returns the action's result, from the text that ends a later prompt.
func (a *Action) observation(prompt string) (string, bool) {
	if a.inFields {
		return lastObservedField(prompt)
	}
	// Frameworks rewrite the action's input, so its copy is told by its tool and by being the last.
	all := sections(label, prompt)
	for i, s := range slices.Backward(all) {
		if s.name != "Action" {
			continue
		}
		if copied := readAction(all[i:], true).Action; copied != nil {
			after := all[i+1:]
			if len(after) > 0 && (after[0].name == "Action Input" || after[0].name == "PAUSE") {
				after = after[1:]
			}
			if copied.Tool != a.Tool || len(after) == 0 || after[0].name != "Observation" {
				break
			}
			return after[0].text, true
		}
	}
	return "", false
}

func lastObservedField(prompt string) (result string, found bool) {
	for _, s := range sections(field, prompt) {
		if strings.HasPrefix(s.name, "observation_") {
			result, _, _ = strings.Cut(s.text, "\n\nRespond with the corresponding output fields")
			found = true
		}
	}
	return result, found
}
