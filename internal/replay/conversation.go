package replay

import (
	"time"

	"github.com/backstep-dev/backstep/trajectory"
)

// This file follows conversations: chains of model calls, each sent the results of the one before.

// conversations maps each model call, and each call that it made, to the first model call of its conversation.
func (r *indexedRun) conversations() map[*trajectory.Step]*trajectory.Step {
	first := map[*trajectory.Step]*trajectory.Step{}
	for _, step := range r.Steps {
		if step.ModelCall == nil {
			continue
		}
		if first[step] == nil {
			first[step] = step
		}
		if next := r.following[step.ID]; next != nil {
			first[next] = first[step]
		}
		for _, call := range r.calls[step.ID] {
			first[call] = first[step]
		}
	}
	return first
}

// conversationsBeside returns the steps of the conversations that had been seen at work at the same
// moment as a step's own, by the time of that step.
func (r *indexedRun) conversationsBeside(anchor *trajectory.Step) map[*trajectory.Step]bool {
	first := r.conversations()
	own, parallel := first[anchor], map[*trajectory.Step]bool{}
	var ownEnd time.Time
	var working []*trajectory.Step
	for _, step := range r.Steps[:r.position[anchor.ID]+1] {
		switch {
		case first[step] == nil || step.Start.IsZero() || r.level(step) != r.level(anchor):
		case first[step] == own:
			for _, other := range working {
				parallel[first[other]] = parallel[first[other]] || other.End.After(step.Start)
			}
			if working = working[:0]; step.End.After(ownEnd) {
				ownEnd = step.End
			}
		default:
			working = append(working, step)
			parallel[first[step]] = parallel[first[step]] || step.Start.Before(ownEnd)
		}
	}
	steps := map[*trajectory.Step]bool{}
	for step, conversation := range first {
		steps[step] = parallel[conversation]
	}
	return steps
}

// beyondLoop returns the model calls after the fork that only the agent's own code would make: those
// that continue neither the fork's conversation nor one around it.
func (p *Plan) beyondLoop() []*trajectory.Step {
	if p.request.Mode != ModeLoop || p.turn == nil {
		return nil
	}
	first := p.run.conversations()
	reached := map[*trajectory.Step]bool{first[p.turn]: true}
	for id := range p.run.around(p.turn) {
		reached[first[p.run.step(id)]] = true
	}
	var beyond []*trajectory.Step
	// open is true after a reached call whose results went to a prompt that the agent rewrote.
	open := p.afterTools && p.followed() == nil
	for _, step := range p.run.Steps[p.cut:] {
		if step.Kind == trajectory.KindInput && step.ParentID == "" {
			break
		}
		if step.ModelCall == nil || step.ModelCall.Output == nil || p.run.level(step) != "" {
			continue
		}
		if reached[first[step]] = reached[first[step]] || open; reached[first[step]] {
			open = len(p.run.calls[step.ID]) > 0 && p.run.following[step.ID] == nil
		} else {
			beyond = append(beyond, step)
		}
	}
	return beyond
}
