// Package traffic plays recorded conversations as the OTLP requests of many agents. It shares the
// machine with what is measured, so it writes protobuf directly, from text that is laid out once.
package traffic

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/labelled"
)

// Script is a conversation laid out as spans.
type Script struct {
	agent, model string
	// system is a message and tools a list, both in JSON. They are the same in every copy.
	system, tools string
	// text has each other message in JSON, followed by a comma, and then the values of tool spans.
	text   []byte
	spans  []scriptedSpan
	places places
}

// stretch is a part of a script's text.
type stretch struct{ start, end int }

// scriptedSpan is a tool call if it names a tool, and otherwise a model call.
type scriptedSpan struct {
	prompt, reply             stretch
	finish                    string
	tool                      string
	callID, arguments, result stretch
}

type chatMessage struct {
	Role, Content string
	CallID        string `json:"tool_call_id"`
	Calls         []struct {
		ID       string
		Function struct{ Name, Arguments string }
	} `json:"tool_calls"`
}

type conversation struct {
	agent, model, system, tools string
	messages                    []chatMessage
}

// Scripts are the workloads that one set of runs gives.
type Scripts struct {
	conversations []conversation
	words         vocabulary
}

// Read takes in the runs.
func Read(runs []labelled.Run) (*Scripts, error) {
	s := &Scripts{}
	for _, run := range runs {
		c := conversation{agent: run.Set, model: run.Model}
		var tools []struct{ Function map[string]any }
		if err := cmp.Or(json.Unmarshal(run.Messages, &c.messages), json.Unmarshal(run.Tools, &tools)); err != nil {
			return nil, fmt.Errorf("run %s: %w", run.ID, err)
		}
		definitions := make([]any, len(tools))
		for i, tool := range tools {
			tool.Function["type"] = "function"
			definitions[i] = tool.Function
		}
		if c.tools = canon.Marshal(definitions); c.messages[0].Role == "system" {
			c.system, c.messages = c.messages[0].genAI()+",", c.messages[1:]
		}
		for _, m := range c.messages {
			if m.Role != "tool" {
				s.words.learn(m.Content)
			}
		}
		s.conversations = append(s.conversations, c)
	}
	return s, nil
}

// Agents are the whole conversations. Each model call carries all that came before it, and the tools.
func (s *Scripts) Agents() (scripts []*Script) {
	for _, c := range s.conversations {
		scripts = append(scripts, s.layOut(c, 0))
	}
	return scripts
}

// SingleCalls are each user message with its answer, as one span with no system prompt and no tools.
func (s *Scripts) SingleCalls() (scripts []*Script) {
	for _, c := range s.conversations {
		for i, m := range c.messages[1:] {
			if c.messages[i].Role == "user" && m.Role == "assistant" && m.Calls == nil {
				scripts = append(scripts, s.layOut(conversation{agent: c.agent, model: c.model, messages: c.messages[i : i+2]}, 0))
			}
		}
	}
	return scripts
}

// Long is one conversation of at least so many messages, joined from those of one agent. Its prompts
// hold the latest window messages, or all for 0.
func (s *Scripts) Long(messages, window int) *Script {
	long := s.conversations[0]
	long.messages = nil
	for i := 0; len(long.messages) < messages; i++ {
		if c := s.conversations[i%len(s.conversations)]; c.agent == long.agent {
			for _, m := range c.messages {
				long.messages = append(long.messages, m.ofRound(i))
			}
		}
	}
	long.messages = long.messages[:messages]
	return s.layOut(long, window)
}

// ofRound keeps a message apart from its like in another round of one conversation.
func (m chatMessage) ofRound(round int) chatMessage {
	mark := fmt.Sprint("r", round)
	m.CallID += mark
	m.Calls = append(m.Calls[:0:0], m.Calls...)
	for i := range m.Calls {
		m.Calls[i].ID += mark
	}
	if m.Role != "tool" && m.Content != "" {
		m.Content += " " + mark
	}
	return m
}

func (m chatMessage) genAI() string {
	var parts []string
	if m.Role == "tool" {
		parts = append(parts, `{"type":"tool_call_response","id":`+canon.Marshal(m.CallID)+`,"response":`+canon.Marshal(m.Content)+`}`)
	} else if m.Content != "" {
		parts = append(parts, `{"type":"text","content":`+canon.Marshal(m.Content)+`}`)
	}
	for _, call := range m.Calls {
		arguments := call.Function.Arguments
		if !json.Valid([]byte(arguments)) {
			arguments = canon.Marshal(arguments)
		}
		parts = append(parts, `{"type":"tool_call","id":`+canon.Marshal(call.ID)+`,"name":`+canon.Marshal(call.Function.Name)+`,"arguments":`+arguments+`}`)
	}
	return `{"role":"` + m.Role + `","parts":[` + strings.Join(parts, ",") + `]}`
}

func (s *Scripts) layOut(c conversation, window int) *Script {
	script := &Script{agent: c.agent, model: c.model, system: c.system, tools: c.tools}
	write := func(text string) stretch {
		script.text = append(script.text, text...)
		return stretch{len(script.text) - len(text), len(script.text)}
	}
	written := make([]stretch, len(c.messages))
	for i, m := range c.messages {
		if written[i] = write(m.genAI() + ","); m.Role != "tool" && m.Content != "" {
			start := written[i].start + strings.Index(m.genAI(), `"content":`) + len(`"content":`)
			script.places.findWords(script.text, stretch{start, start + len(canon.Marshal(m.Content))}, &s.words)
		}
	}
	for i, m := range c.messages {
		if m.Role != "assistant" {
			continue
		}
		call := scriptedSpan{prompt: stretch{0, written[i].start}, reply: written[i], finish: "stop"}
		if window > 0 && i > window {
			call.prompt.start = written[i-window].start
		}
		if m.Calls != nil {
			call.finish = "tool_call"
		}
		script.spans = append(script.spans, call)
		for j, asked := range m.Calls {
			if at := i + 1 + j; at < len(c.messages) && c.messages[at].Role == "tool" {
				script.spans = append(script.spans, scriptedSpan{
					tool: asked.Function.Name, callID: write(asked.ID + " "), arguments: write(asked.Function.Arguments + " "), result: write(c.messages[at].Content + " "),
				})
			}
		}
	}
	script.places.findCodes(script.text)
	return script
}

// Spans counts those of one copy. A lone call has no span around it.
func (s *Script) Spans() int {
	if len(s.spans) == 1 {
		return 1
	}
	return len(s.spans) + 1
}
