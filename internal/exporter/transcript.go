package exporter

import (
	"cmp"
	"errors"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// ErrNoMessages is returned for a run whose trace holds nothing that was said.
var ErrNoMessages = errors.New("its trace holds no messages")

// Transcript returns a run as one line of JSON, with messages and tools in the shapes of OpenAI's
// Chat Completions. What happened inside a step, such as a sub-agent's work, is left out.
func Transcript(run *trajectory.Run) (string, error) {
	c := conversationOf(run)
	var messages []chatMessage
	for _, m := range c.messages {
		messages = append(messages, chatMessages(m)...)
	}
	if len(messages) == 0 {
		return "", ErrNoMessages
	}
	return canon.Marshal(struct {
		ID             string        `json:"id"`
		Agent          string        `json:"agent,omitempty"`
		Model          string        `json:"model,omitempty"`
		ConversationID string        `json:"conversation_id,omitempty"`
		UserID         string        `json:"user_id,omitempty"`
		Experiment     string        `json:"experiment,omitempty"`
		TaskID         string        `json:"task_id,omitempty"`
		Trial          string        `json:"trial,omitempty"`
		Tools          []chatTool    `json:"tools,omitempty"`
		Messages       []chatMessage `json:"messages"`
	}{
		run.ID, run.Agent, c.model, run.ConversationID, run.UserID, run.Experiment, run.TaskID, run.Trial, c.tools, messages,
	}) + "\n", nil
}

// conversation is what a run's agent heard and said, in order.
type conversation struct {
	model    string
	messages []*trajectory.Message
	tools    []chatTool
	offered  map[string]bool
	last     *trajectory.ModelCall
	// since holds what the steps say came after the last model call. The next prompt, if it goes
	// on from that call, is the better record.
	since []*trajectory.Message
}

func conversationOf(run *trajectory.Run) *conversation {
	c := &conversation{offered: map[string]bool{}}
	lastTurn := run.LastTurn()
	for _, step := range run.Steps {
		switch {
		case step.ParentID != "" && (lastTurn == nil || step.ParentID != lastTurn.ParentID):
		case step.Kind == trajectory.KindInput:
			c.since = append(c.since, trajectory.TextMessage(trajectory.RoleUser, step.Input))
		case step.ModelCall != nil:
			c.addModelCall(step.ModelCall)
		case step.ToolCall != nil:
			c.addToolCall(step)
		}
	}
	c.messages = append(c.messages, c.since...)
	if run.FinalAnswer != "" && (c.last == nil || c.last.Output.Text() == "") {
		c.messages = append(c.messages, trajectory.TextMessage(trajectory.RoleAssistant, run.FinalAnswer))
	}
	return c
}

func (c *conversation) addModelCall(call *trajectory.ModelCall) {
	switch repeated := call.Repeated(c.last); {
	case c.last == nil && len(call.Input) > 0:
		c.since = call.Input
	case c.last != nil && repeated > len(c.last.Input):
		c.since = call.Input[repeated:]
	}
	c.messages = append(c.messages, c.since...)
	if call.Output != nil {
		c.messages = append(c.messages, call.Output)
	}
	for _, tool := range call.Tools {
		if !c.offered[tool.Name] {
			c.offered[tool.Name], c.tools = true, append(c.tools, chatToolOf(tool))
		}
	}
	c.model, c.last, c.since = cmp.Or(c.model, call.Model, call.ResponseModel), call, nil
}

func (c *conversation) addToolCall(step *trajectory.Step) {
	call, id := step.ToolCall, step.ToolCall.CallID
	if call.RequestedBy == "" {
		// A chat has no place for a call that the agent's own code made, but as the assistant's.
		id = cmp.Or(id, step.ID)
		asked := trajectory.Part{Type: trajectory.PartToolCall, CallID: id, ToolName: call.Name, Omitted: call.Arguments == nil}
		if call.Arguments != nil {
			asked.Content = *call.Arguments
		}
		c.since = append(c.since, &trajectory.Message{Role: trajectory.RoleAssistant, Parts: []trajectory.Part{asked}})
	}
	if result := cmp.Or(call.Result, &step.Error); call.Result != nil || step.Error != "" {
		c.since = append(c.since, &trajectory.Message{Role: trajectory.RoleTool, Parts: []trajectory.Part{{
			Type: trajectory.PartToolResult, CallID: id, ToolName: call.Name, Content: *result, IsError: call.Outcome.Rejected(),
		}}})
	}
}
