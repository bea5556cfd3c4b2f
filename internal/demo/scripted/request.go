package scripted

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

var errNoSuchModel = errors.New("no such model")

type request struct {
	Model    string    `json:"model"`
	Messages []message `json:"messages"`
	Tools    []struct {
		Function function `json:"function"`
	} `json:"tools"`
	MaxTokens           int  `json:"max_tokens"`
	MaxCompletionTokens int  `json:"max_completion_tokens"`
	Stream              bool `json:"stream"`
}

type message struct {
	Role       string     `json:"role"`
	Content    content    `json:"content"`
	ToolCalls  []toolCall `json:"tool_calls"`
	ToolCallID string     `json:"tool_call_id"`
}

type toolCall struct {
	ID       string   `json:"id"`
	Function function `json:"function"`
}

type function struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// content is a message's text, sent as a string or as a list of parts.
type content string

func (c *content) UnmarshalJSON(data []byte) error {
	var parts []struct{ Text string }
	if json.Unmarshal(data, &parts) != nil {
		return json.Unmarshal(data, (*string)(c))
	}
	var texts []string
	for _, part := range parts {
		texts = append(texts, part.Text)
	}
	*c = content(strings.Join(texts, "\n"))
	return nil
}

// validate refuses what a real provider would.
func (r request) validate() error {
	switch {
	case r.Model != Small && r.Model != Large:
		return fmt.Errorf("%w: %q; the scripted models are %s and %s", errNoSuchModel, r.Model, Small, Large)
	case len(r.Messages) == 0:
		return errors.New("messages must not be empty")
	case r.Stream:
		return errors.New("the scripted model does not stream")
	}
	for i, tool := range r.Tools {
		if tool.Function.Name == "" {
			return fmt.Errorf("tools[%d] has no function name", i)
		}
	}
	awaited := map[string]bool{}
	for i, m := range r.Messages {
		switch {
		case !slices.Contains([]string{"system", "developer", "user", "assistant", "tool"}, m.Role):
			return fmt.Errorf("messages[%d] has the unknown role %q", i, m.Role)
		case m.Role == "tool" && !awaited[m.ToolCallID]:
			return fmt.Errorf("messages[%d] answers %q, which is not an open tool call", i, m.ToolCallID)
		case m.Role != "tool" && len(awaited) > 0:
			return unanswered(awaited)
		}
		delete(awaited, m.ToolCallID)
		for _, call := range m.ToolCalls {
			awaited[call.ID] = true
		}
	}
	if len(awaited) > 0 {
		return unanswered(awaited)
	}
	return nil
}

func unanswered(calls map[string]bool) error {
	return fmt.Errorf("each tool call must be followed by a tool message; these are not: %q", slices.Sorted(maps.Keys(calls)))
}

// dialogue is a request as the rules see it.
type dialogue struct {
	careful bool
	system  string
	tools   []string
	// userTexts has the latest message first.
	userTexts []string
	// exchanges are the tool calls since the user last spoke.
	exchanges []exchange
}

type exchange struct {
	function
	result result
}

func (r request) dialogue() dialogue {
	d := dialogue{careful: r.Model == Large}
	for _, tool := range r.Tools {
		d.tools = append(d.tools, tool.Function.Name)
	}
	calls := map[string]function{}
	var system []string
	for _, m := range r.Messages {
		switch m.Role {
		case "system", "developer":
			system = append(system, string(m.Content))
		case "user":
			d.userTexts, d.exchanges = append(d.userTexts, string(m.Content)), nil
		case "tool":
			d.exchanges = append(d.exchanges, exchange{calls[m.ToolCallID], result(strings.TrimSpace(string(m.Content)))})
		}
		for _, call := range m.ToolCalls {
			calls[call.ID] = call.Function
		}
	}
	d.system = strings.Join(system, "\n")
	slices.Reverse(d.userTexts)
	return d
}

func (d dialogue) offers(tool string) bool { return slices.Contains(d.tools, tool) }

// last returns the latest call of tool, and how many there were.
func (d dialogue) last(tool string) (latest exchange, count int) {
	for _, e := range d.exchanges {
		if e.Name == tool {
			latest, count = e, count+1
		}
	}
	return latest, count
}

// reply is text, a tool call, or both.
type reply struct {
	text, tool, arguments string
	// mislabelled sends a tool call under the finish reason "stop", as some real servers do.
	mislabelled bool
}

func say(format string, args ...any) reply { return reply{text: fmt.Sprintf(format, args...)} }

func (d dialogue) call(tool string, arguments object) reply {
	if !d.offers(tool) {
		return say("I'm sorry, I can't do that without the %s tool.", tool)
	}
	text, err := json.Marshal(arguments)
	if err != nil {
		return say("I'm sorry, I couldn't call %s: %v.", tool, err)
	}
	return reply{tool: tool, arguments: string(text)}
}
