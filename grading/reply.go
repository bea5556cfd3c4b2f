package grading

import (
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/trajectory"
)

// reply is what an agent said when it next gave the word back to the user.
type reply struct {
	text   string
	stance func() answerStance
	// hidden is set when there is no text, and the trace leaves out what a model replied.
	hidden bool
}

func newReply(text string) reply {
	return reply{text: text, stance: sync.OnceValue(func() answerStance { return stance(text) })}
}

func (e *evidence) replyAfter(c *call) reply { return e.replies()[c.step] }

// findReplies returns the reply that follows each tool call. It walks the run backwards, once.
func findReplies(run *trajectory.Run) map[*trajectory.Step]reply {
	type said struct {
		reply
		inputsAfter int
	}
	final := newReply(run.FinalAnswer)
	replies := map[*trajectory.Step]reply{}
	// Both are by ParentID, which keeps a sub-agent's words apart from its caller's.
	next, hidden := map[string]said{}, map[string]bool{}
	inputsAfter := 0
	for _, step := range slices.Backward(run.Steps) {
		later, spoke := next[step.ParentID]
		switch {
		case step.Kind == trajectory.KindInput:
			inputsAfter++
		case step.ModelCall != nil && step.ModelCall.Output == nil:
			hidden[step.ParentID] = hidden[step.ParentID] || step.Error == ""
		case step.ModelCall != nil:
			if text := step.ModelCall.Output.Text(); text != "" && (!spoke || later.inputsAfter != inputsAfter) {
				next[step.ParentID] = said{newReply(text), inputsAfter}
			}
		case step.ToolCall == nil:
		case spoke && (later.inputsAfter > 0 || final.text == ""):
			replies[step] = later.reply
		default:
			replies[step] = reply{final.text, final.stance, final.text == "" && hidden[step.ParentID]}
		}
	}
	return replies
}
