// Package replay forks a run: it copies the steps before a chosen one, applies an edit, and
// continues the model and tool loop with tools answered from the recording. No tool ever runs.
package replay

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// Point is a place at which a run can be forked.
type Point struct {
	run  *trajectory.Run
	step *trajectory.Step
	// turn is the model call that is made again or, with afterTools, the one whose results are sent back.
	turn       *trajectory.Step
	afterTools bool
	// cut is how many of the run's steps come before the fork.
	cut int
}

// Locate finds where a fork at the step continues. From a tool call, the model is sent the
// results. From a model call, that call is made again. From any other step, it is the next model
// call or, after the last, that one. An error says why the step cannot be forked.
func Locate(run *trajectory.Run, step *trajectory.Step) (*Point, error) {
	p := &Point{run: run, step: step}
	if call := step.ToolCall; call != nil && call.RequestedBy != "" {
		p.turn, p.afterTools = run.Step(call.RequestedBy), true
		p.cut = endOfCalls(run.Steps, p.turn)
	} else if p.turn = nextTurn(run, step); p.turn != nil {
		p.cut = slices.Index(run.Steps, p.turn)
	} else {
		return nil, errors.New("the run has no model call to continue from")
	}
	if err := checkPrompt(run, p.turn.ModelCall.Input); err != nil {
		return nil, err
	}
	for _, sibling := range p.calls() {
		if sibling.ToolCall.Arguments == nil {
			return nil, fmt.Errorf("the trace leaves out the arguments of the call to %s; turn on content capture", text.Line(sibling.Name, 80))
		}
		if resultOf(sibling) == nil && resultOf(step) != nil {
			return nil, fmt.Errorf("the call to %s that was made together with this one has no recorded result; fork at that call and give it one", text.Line(sibling.Name, 80))
		}
	}
	return p, nil
}

// nextTurn prefers a model call of the step's own agent, or of one around it, to one made inside
// another step.
func nextTurn(run *trajectory.Run, from *trajectory.Step) *trajectory.Step {
	at := slices.Index(run.Steps, from)
	around := map[string]bool{"": true, from.ParentID: true}
	for _, step := range slices.Backward(run.Steps[:at]) {
		if around[step.ID] {
			around[step.ParentID] = true
		}
	}
	var nested *trajectory.Step
	for _, step := range run.Steps[at:] {
		switch {
		case step.ModelCall == nil:
		case around[step.ParentID]:
			return step
		case nested == nil:
			nested = step
		}
	}
	if last := run.LastTurn(); nested == nil || last.ParentID == "" {
		return last
	}
	return nested
}

// endOfCalls returns the index after a turn's tool calls and whatever ran inside them.
func endOfCalls(steps []*trajectory.Step, turn *trajectory.Step) int {
	end, inside := 0, map[string]bool{}
	for i, step := range steps {
		if step.ToolCall != nil && step.ToolCall.RequestedBy == turn.ID || inside[step.ParentID] {
			end, inside[step.ID] = i+1, true
		}
	}
	return end
}

// calls returns the tool calls whose results open the fork.
func (p *Point) calls() []*trajectory.Step {
	if !p.afterTools {
		return nil
	}
	return callsOf(p.run.Steps, p.turn)
}

func callsOf(steps []*trajectory.Step, turn *trajectory.Step) []*trajectory.Step {
	var calls []*trajectory.Step
	for _, step := range steps {
		if step.ToolCall != nil && step.ToolCall.RequestedBy == turn.ID {
			calls = append(calls, step)
		}
	}
	return calls
}

// resultOf returns what a model is told of a call: its result, or the error that it threw.
func resultOf(step *trajectory.Step) *string {
	if step.ToolCall.Result == nil && step.Error != "" {
		return new("Error: " + step.Error)
	}
	return step.ToolCall.Result
}

// checkPrompt refuses a prompt that a provider would refuse, or that is not the one that was sent.
func checkPrompt(run *trajectory.Run, prompt []*trajectory.Message) error {
	if !slices.ContainsFunc(prompt, func(m *trajectory.Message) bool { return len(m.Parts) > 0 }) {
		return errors.New("the trace does not hold this model call's prompt; turn on content capture in the agent's instrumentation")
	}
	if slices.ContainsFunc(run.Gaps, func(gap trajectory.Gap) bool { return gap.Code == "truncated_content" }) {
		return errors.New("the trace's messages were cut off by the exporter; raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")
	}
	var waiting []trajectory.Part
	unanswered := func() error {
		return fmt.Errorf("the prompt holds a call to %s with no result, which a provider would refuse; fork at that call and give it a result", text.Line(waiting[0].ToolName, 80))
	}
	for i, m := range prompt {
		continuesReply := i > 0 && m.Role == trajectory.RoleAssistant && prompt[i-1].Role == m.Role && m.Text() == ""
		if m.Role != trajectory.RoleTool && !continuesReply && len(waiting) > 0 {
			return unanswered()
		}
		for _, part := range m.Parts {
			switch {
			case part.Omitted:
				return errors.New("the trace leaves out the arguments or the result of a tool call in this prompt; turn on content capture")
			case part.Type == trajectory.PartToolCall:
				waiting = append(waiting, part)
			case part.Type == trajectory.PartToolResult && len(waiting) == 0:
				return errors.New("the prompt holds a tool result without its call; the provider probably kept the earlier messages")
			case part.Type == trajectory.PartToolResult:
				answered := max(0, slices.IndexFunc(waiting, func(call trajectory.Part) bool {
					return call.CallID == part.CallID && (part.CallID != "" || call.ToolName == part.ToolName)
				}))
				waiting = slices.Delete(waiting, answered, answered+1)
			}
		}
	}
	if len(waiting) > 0 {
		return unanswered()
	}
	return nil
}

// request returns the settings and tools for the fork's first model call. After tools, they are
// those of the call that really followed, since an agent may change them from turn to turn.
func (p *Point) request() *trajectory.ModelCall {
	if p.afterTools {
		for _, step := range p.run.Steps[p.cut:] {
			if step.ModelCall != nil && step.Thread() == p.turn.Thread() && step.ModelCall.Repeated(p.turn.ModelCall) > len(p.turn.ModelCall.Input) {
				return step.ModelCall
			}
		}
	}
	return p.turn.ModelCall
}

// resultIsQuoted reports whether the result of a call that the agent's own code made stands, word
// for word and just once, in the prompt. Only then is it clear what editing it means.
func (p *Point) resultIsQuoted() bool {
	call := p.step.ToolCall
	if call == nil || call.Result == nil || *call.Result == "" || slices.Index(p.run.Steps, p.step) >= p.cut {
		return false
	}
	quotes := 0
	for _, m := range p.turn.ModelCall.Input {
		for _, part := range m.Parts {
			quotes += strings.Count(part.Content, *call.Result)
		}
	}
	return quotes == 1
}
