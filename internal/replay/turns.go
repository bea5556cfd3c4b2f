package replay

import (
	"slices"

	"github.com/backstep-dev/backstep/trajectory"
)

// userTurn is something that the user said in the recorded conversation.
type userTurn struct {
	text     string
	messages []*trajectory.Message
}

func isUserTurn(step *trajectory.Step) bool {
	return step.Kind == trajectory.KindInput && step.ParentID == "" && step.Name != keepGoingName
}

// laterTurns returns the user's turns that the fork has not had yet. They come from the original
// run and those after it, since a fork of a paused fork holds only the turns so far.
func (f *fork) laterTurns() []userTurn {
	if !f.request.LaterTurns {
		return nil
	}
	var turns []userTurn
	for _, run := range slices.Concat(f.lineage[len(f.lineage)-1:], f.later) {
		for i, step := range run.Steps {
			if isUserTurn(step) {
				turns = append(turns, userTurn{step.Input, messagesOfTurn(step, run.Steps[i:])})
			}
		}
	}
	for _, step := range f.Steps {
		if isUserTurn(step) && len(turns) > 0 {
			turns = turns[1:]
		}
	}
	return turns
}

// messagesOfTurn prefers the messages that the model was sent, which keep images, to the step's text.
func messagesOfTurn(input *trajectory.Step, rest []*trajectory.Step) []*trajectory.Message {
	if i := slices.IndexFunc(rest[1:], func(step *trajectory.Step) bool { return step.ModelCall != nil || isUserTurn(step) }); i >= 0 && rest[i+1].ModelCall != nil {
		if prompt := rest[i+1].ModelCall.Input; len(prompt) > 0 && prompt[len(prompt)-1].Role == trajectory.RoleUser && prompt[len(prompt)-1].Text() == input.Input {
			return prompt[len(prompt)-1:]
		}
	}
	return []*trajectory.Message{trajectory.TextMessage(trajectory.RoleUser, input.Input)}
}
