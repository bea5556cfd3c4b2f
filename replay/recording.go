package replay

import (
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// recording answers tool calls from runs that already happened. A call is matched by its agent,
// its name, its arguments and how often it has been made, never by its position in the run.
type recording struct {
	// takes holds the calls of each run by key: the parent's first, then those of its ancestors.
	takes []map[string][]*trajectory.Step
	made  map[string]int
}

func newRecording(runs []*trajectory.Run) *recording {
	r := &recording{made: map[string]int{}}
	for _, run := range runs {
		take := map[string][]*trajectory.Step{}
		for _, step := range run.Steps {
			if step.ToolCall != nil {
				key := keyOf(step)
				take[key] = append(take[key], step)
			}
		}
		r.takes = append(r.takes, take)
	}
	return r
}

func keyOf(step *trajectory.Step) string {
	return strings.Join(step.AgentPath, "\x00") + "\x01" + canon.Call(step.ToolCall.Name, step.ToolCall.Arguments)
}

// next counts a call as made, and returns the recorded step that answers it, or nil. A result is
// served once: a call made more often than it was recorded has no answer.
func (r *recording) next(call *trajectory.Step) *trajectory.Step {
	key := keyOf(call)
	occurrence := r.made[key]
	r.made[key]++
	for _, take := range r.takes {
		if steps := take[key]; occurrence < len(steps) && resultOf(steps[occurrence]) != nil {
			return steps[occurrence]
		}
	}
	return nil
}
