package replay

import (
	"cmp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

// Description says what can be done at a step, whatever the edit and the mode.
type Description struct {
	// Forkable is false where the trace holds too little for any fork.
	Forkable bool
	// Recorded holds the present value of what can be edited.
	Recorded Edit
	Editable []Editable
	// NeedsToolResult is true for a call that has no result.
	NeedsToolResult bool
}

// Editable is a field of an edit, under the API's name, with the modes that can honour it.
type Editable struct {
	Field string
	Modes []Mode
}

// Describe says what can be edited at a step of a run.
func Describe(run *trajectory.Run, step *trajectory.Step) Description {
	p := locate(index(run), step)
	d := Description{
		Forkable:        p.turn != nil && checkContent(run, p.turn.ModelCall.Input) == nil,
		NeedsToolResult: p.afterTools && resultOf(step) == nil,
	}
	for _, f := range fields {
		if !f.appliesTo(step) {
			continue
		}
		if modes, _ := f.modes(p); len(modes) > 0 {
			d.Editable = append(d.Editable, Editable{f.name, modes})
			p.recordedValue(f.name, &d.Recorded)
		}
	}
	return d
}

func (p *point) recordedValue(field string, e *Edit) {
	step := p.step
	switch field {
	case "tool_result":
		if e.ToolResult = new(""); step.ToolCall != nil {
			e.ToolResult = cmp.Or(resultOf(step), e.ToolResult)
		} else {
			e.ToolResult = new(documentsText(step.Retrieval.Documents))
		}
	case "tool_arguments":
		e.ToolArguments = step.ToolCall.Arguments
	case "model_output":
		e.ModelOutput = cmp.Or(step.ModelCall.Output, &trajectory.Message{})
	case "plan":
		e.Plan = step.Plan
	case "critique":
		e.Critique = step.Critique
	case "routing_decision":
		e.RoutingDecision = &step.Routing.Decision
	case "approval_granted":
		e.ApprovalGranted = step.Approval.Granted
	case "state":
		e.State = &step.State
	case "user_message":
		prompt := p.prompt()
		e.UserMessage = new(prompt[lastUserMessage(prompt)].Text())
	case "messages":
		p.recordedRequest(e)
	}
}

func (p *point) recordedRequest(e *Edit) {
	request := p.request()
	var system []string
	for i, m := range request.Input {
		e.Messages = append(e.Messages, MessageEdit{Index: i, Role: m.Role, Text: editableText(m)})
		if isSystem(m) {
			system = append(system, m.Text())
		}
	}
	e.SystemPrompt, e.Model = new(strings.Join(system, "\n\n")), new(cmp.Or(request.Model, request.ResponseModel))
	e.Settings, e.Tools = &request.Settings, &request.Tools
}

// BlameSteps returns the steps that a search for blame resamples from by default: the model calls
// from which the mode can carry the run on.
func BlameSteps(run *trajectory.Run, mode Mode) []*trajectory.Step {
	r := index(run)
	return slices.DeleteFunc(slices.Clone(run.Steps), func(step *trajectory.Step) bool {
		return step.ModelCall == nil || step.ModelCall.Output == nil || mode != ModeProgram && r.ownCodeAround(step) != nil
	})
}

// ownCodeAround returns the step, such as a critique, that a model call serves and after which only
// the agent's own code can go on. It is nil for a turn of an agent or of a sub-agent.
func (r *indexedRun) ownCodeAround(turn *trajectory.Step) *trajectory.Step {
	outer := r.step(turn.ParentID)
	switch {
	case outer == nil:
		return nil
	case outer.Plan != nil && r.following[turn.ID] != nil:
		return r.ownCodeAround(outer)
	case outer.ToolCall != nil && r.step(outer.ToolCall.RequestedBy) != nil:
		return r.ownCodeAround(r.step(outer.ToolCall.RequestedBy))
	}
	return outer
}

// OpenStep returns the tool call, retrieval or approval at which a fork paused, or nil.
func OpenStep(fork *trajectory.Run) *trajectory.Step {
	r := index(fork)
	var open *trajectory.Step
	for _, step := range fork.Steps {
		switch {
		case step.Origin != trajectory.OriginLive && step.Origin != trajectory.OriginEdited, len(r.children[step.ID]) > 0:
		case step.Approval != nil && !hasAnswer(step):
			return step
		case step.ToolCall == nil && step.Retrieval == nil, hasAnswer(step):
		case open == nil, step.Resolvable && !open.Resolvable:
			open = step
		}
	}
	return open
}
