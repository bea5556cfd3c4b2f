package replay

import (
	"cmp"
	"slices"

	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/react"
	"github.com/backstep-dev/backstep/trajectory"
)

// point is a place at which a run is forked.
type point struct {
	run  *indexedRun
	step *trajectory.Step
	// turn is the model call that is made again or, with afterTools, the one whose reply and results
	// are sent back. It is nil in a run with no model call.
	turn       *trajectory.Step
	afterTools bool
	// subject is the tool call that the step is, or is about.
	subject *trajectory.Step
	// cut is how many of the run's steps come before the fork.
	cut int
}

// locate finds where a fork at the step continues. From a tool call, the model is sent the
// results. From a model call, that call is made again. From any other step, it is the next model
// call or, after the last, that one.
func locate(run *indexedRun, step *trajectory.Step) *point {
	p := &point{run: run, step: step}
	if call := step.ToolCall; call != nil && run.step(call.RequestedBy) != nil {
		p.afterCall(step)
	} else if p.turn = p.nextTurn(); p.turn != nil {
		p.cut = run.position[p.turn.ID]
	}
	return p
}

// forEdit returns where the server's modes continue for an edit that moves the point: to the call
// that an approval is about, or past a stop.
func (p *point) forEdit(edit Edit) *point {
	moved := *p
	switch {
	case edit.ApprovalGranted != nil:
		moved.afterCall(p.run.callOf(p.step))
		moved.cut = max(moved.cut, p.run.position[p.step.ID]+1)
	case edit.KeepGoing != nil:
		moved.turn, moved.afterTools, moved.cut = p.lastTurn(), true, p.run.position[p.step.ID]
	}
	return &moved
}

// afterCall moves the point to after a call, those made together with it, and whatever ran inside them.
func (p *point) afterCall(subject *trajectory.Step) {
	p.subject, p.turn, p.afterTools, p.cut = subject, p.run.step(subject.ToolCall.RequestedBy), true, 0
	for _, call := range p.calls() {
		for _, step := range append(p.run.inside(call), call) {
			p.cut = max(p.cut, p.run.position[step.ID]+1)
		}
	}
}

// nextTurn prefers a model call of the step's own agent, or of one around it, to one made inside
// another step.
func (p *point) nextTurn() *trajectory.Step {
	around := p.run.around(p.step)
	var nested *trajectory.Step
	for _, step := range p.run.Steps[p.run.position[p.step.ID]:] {
		level := p.run.level(step)
		switch {
		case step.ModelCall == nil:
		case step.ParentID == "" || around[step.ParentID]:
			return step
		case step.ParentID != p.step.ID && (level == "" || around[level]) && p.run.following[step.ID] != nil:
			// It makes a plan, and is a turn of the conversation too.
			return step
		case nested == nil:
			nested = step
		}
	}
	if last := p.run.LastTurn(); nested == nil || last.ParentID == "" {
		return last
	}
	return nested
}

// lastTurn returns the last model call before the step at the step's own level, or nil.
func (p *point) lastTurn() *trajectory.Step {
	for _, step := range slices.Backward(p.run.Steps[:p.run.position[p.step.ID]]) {
		if step.ModelCall != nil && p.run.level(step) == p.step.ParentID {
			return step
		}
	}
	return nil
}

// calls returns the tool calls whose results open the fork.
func (p *point) calls() []*trajectory.Step {
	if !p.afterTools {
		return nil
	}
	return p.run.calls[p.turn.ID]
}

// askedAt returns the index of the part of the turn's reply that asked for a call, or -1.
func (p *point) askedAt(call *trajectory.Step) int {
	before := slices.Index(p.calls(), call)
	for i, part := range p.turn.ModelCall.Output.Parts {
		if part.Type != trajectory.PartToolCall {
			continue
		}
		if before--; before < 0 {
			return i
		}
	}
	return -1
}

// followed returns the model call that really followed the point's results, or nil. An agent may
// change its tools, its settings and even its prompt from turn to turn.
func (p *point) followed() *trajectory.Step {
	if len(p.calls()) == 0 {
		return nil
	}
	return p.run.following[p.turn.ID]
}

// reusesFollowed reports whether the fork can open with the very prompt that followed.
func (p *point) reusesFollowed() bool {
	return p.followed() != nil && !slices.ContainsFunc(p.calls(), func(call *trajectory.Step) bool { return resultOf(call) == nil })
}

// replaceResult returns the prompt that followed with another result for a recorded call, or nil if
// it is not clear where that prompt holds the old one.
func (p *point) replaceResult(prompt []*trajectory.Message, recorded, edited *trajectory.Step) []*trajectory.Message {
	old := *resultOf(recorded)
	alike := func(id, result string) bool { return result == old && (id == recorded.ToolCall.CallID || id == "") }
	before := 0
	for _, call := range p.calls()[:slices.Index(p.calls(), recorded)] {
		if alike(call.ToolCall.CallID, *resultOf(call)) {
			before++
		}
	}
	original := p.followed().ModelCall.Input
	for _, at := range lastResults(original) {
		if part := original[at.message].Parts[at.part]; alike(part.CallID, part.Content) {
			if before--; before < 0 {
				return withPart(prompt, at, withResult(part, *resultOf(edited), edited.ToolCall.Result == nil))
			}
		}
	}
	if _, quoted := findQuote(prompt, old); quoted {
		return replaceQuote(prompt, old, *resultOf(edited))
	}
	return nil
}

// continued returns the turn's prompt with a reply and results, under the system prompt that followed.
func (p *point) continued(reply *trajectory.Message, calls []*trajectory.Step) []*trajectory.Message {
	prompt := withResults(p.turn.ModelCall.Input, reply, calls)
	if next := p.followed(); next != nil && !slices.Equal(next.AgentPath, p.turn.AgentPath) {
		return underSystemOf(next.ModelCall, prompt)
	}
	return prompt
}

func underSystemOf(call *trajectory.ModelCall, prompt []*trajectory.Message) []*trajectory.Message {
	return append(systemMessages(call.Input), slices.DeleteFunc(slices.Clone(prompt), isSystem)...)
}

// request returns the fork's first request, unedited. A result that is not recorded is empty in it.
func (p *point) request() *trajectory.ModelCall {
	request := *cmp.Or(p.followed(), p.turn).ModelCall
	if p.afterTools && !p.reusesFollowed() {
		request.Input = p.continued(p.turn.ModelCall.Output, p.calls())
	}
	if p.afterTools && p.followed() == nil {
		request.Settings.Extra = modelapi.WithoutForcedTool(request.Settings.Extra)
	}
	return &request
}

func (p *point) prompt() []*trajectory.Message { return p.request().Input }

// quotes reports whether the step comes before the fork's first prompt, and that holds the text just once.
func (p *point) quotes(text string) bool {
	if p.turn == nil || p.run.position[p.step.ID] >= p.cut {
		return false
	}
	_, found := findQuote(p.prompt(), text)
	return found
}

// withResults continues a prompt with a reply and the results of its calls.
func withResults(prompt []*trajectory.Message, reply *trajectory.Message, calls []*trajectory.Step) []*trajectory.Message {
	prompt = append(slices.Clip(prompt), reply)
	asked := reply.PartsOf(trajectory.PartToolCall)
	for i, call := range calls {
		result := *cmp.Or(resultOf(call), new(""))
		if i >= len(asked) {
			prompt = append(prompt, react.Observed(result))
			continue
		}
		part := withResult(asked[i], result, call.Error != "" && call.ToolCall.Result == nil)
		prompt = append(prompt, &trajectory.Message{Role: trajectory.RoleTool, Parts: []trajectory.Part{part}})
	}
	return prompt
}
