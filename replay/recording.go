package replay

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// ErrNotRecorded means that the model made a tool call that the recording cannot answer.
var ErrNotRecorded = errors.New("replay the fork from that call with a tool result")

const noResult = "the recording has no result for it"

func notRecorded(step *trajectory.Step, reason string) error {
	arguments := ""
	if step.ToolCall.Arguments != nil {
		arguments = *step.ToolCall.Arguments
	}
	return fmt.Errorf("the model called %s(%s), and %s; %w", text.Line(step.Name, 80), text.Line(arguments, 200), reason, ErrNotRecorded)
}

// recording answers tool calls from runs that already happened. A call is matched by its agent,
// its name, its arguments and how often it has been made, never by its position in the run.
type recording struct {
	// agent stands in for an empty path. A stored fork names its agent even if its parent did not.
	agent string
	// takes holds the calls of each run by key: the parent's first, then those of its ancestors.
	takes []map[string][]*trajectory.Step
	made  map[string]int
	// needsApproval holds the calls that someone ruled on after the fork's point.
	needsApproval map[*trajectory.Step]bool
}

func newRecording(p *Point, ancestors []*trajectory.Run) *recording {
	r := &recording{agent: p.run.Agent, made: map[string]int{}, needsApproval: map[*trajectory.Step]bool{}}
	r.markApprovals(p.run.Steps[p.cut:])
	for _, run := range ancestors {
		r.markApprovals(run.Steps)
	}
	for _, run := range append([]*trajectory.Run{p.run}, ancestors...) {
		take := map[string][]*trajectory.Step{}
		for _, step := range run.Steps {
			if step.ToolCall != nil {
				key := r.keyOf(step)
				take[key] = append(take[key], step)
			}
		}
		r.takes = append(r.takes, take)
	}
	return r
}

// markApprovals finds the calls that the approvals among the steps are about. One that names no
// tool is about the call that it ran in, and those of the model call before it.
func (r *recording) markApprovals(steps []*trajectory.Step) {
	named, around := map[string]bool{}, map[string]bool{}
	turn := ""
	for _, step := range steps {
		switch approval := step.Approval; {
		case step.ModelCall != nil:
			turn = step.ID
		case approval == nil:
		case approval.Tool == "":
			around[step.ParentID], around[turn] = true, true
		case approval.Arguments == "":
			named[approval.Tool] = true
		default:
			named[canon.Call(approval.Tool, &approval.Arguments)] = true
		}
	}
	delete(around, "")
	for _, step := range steps {
		if call := step.ToolCall; call != nil {
			r.needsApproval[step] = around[step.ID] || around[call.RequestedBy] || named[call.Name] || named[canon.Call(call.Name, call.Arguments)]
		}
	}
}

func (r *recording) keyOf(step *trajectory.Step) string {
	return cmp.Or(strings.Join(step.AgentPath, "\x00"), r.agent) + "\x01" + canon.Call(step.ToolCall.Name, step.ToolCall.Arguments)
}

// next counts a call as made, and returns the recorded step that answers it, or nil. A result is
// served once: a call made more often than it was recorded has no answer.
func (r *recording) next(call *trajectory.Step) *trajectory.Step {
	key := r.keyOf(call)
	occurrence := r.made[key]
	r.made[key]++
	for _, take := range r.takes {
		if steps := take[key]; occurrence < len(steps) && resultOf(steps[occurrence]) != nil {
			return steps[occurrence]
		}
	}
	return nil
}
