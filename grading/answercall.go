package grading

import (
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// answerCall returns the call by which the model's last turn gave the final answer, as its
// arguments or as one of them. It is nil where the model answered in text.
func (e *evidence) answerCall() *call {
	turn, answer := e.run.LastTurn(), strings.TrimSpace(e.run.FinalAnswer)
	if turn == nil || answer == "" || len(e.calls) == 0 {
		return nil
	}
	c := e.calls[len(e.calls)-1]
	arguments, _ := c.value.(map[string]any)
	if c.RequestedBy != turn.ID || c.Outcome != trajectory.OutcomeOK || len(arguments) == 0 {
		return nil
	}
	for _, value := range arguments {
		if text, isText := value.(string); isText && strings.TrimSpace(text) == answer {
			return c
		}
	}
	if canon.Text(answer) == canon.Text(*c.Arguments) {
		return c
	}
	return nil
}

// callsToCompare leaves out that call, unless it changes something or the reference names its tool.
func (e *evidence) callsToCompare() []*call {
	c := e.answerCall()
	if c == nil || e.reference == nil || e.effectOf(c) == effectWrites {
		return e.calls
	}
	named := func(expected ExpectedCall) bool { return expected.Name == c.Name }
	if slices.Contains(e.reference.OnlyTools, c.Name) || slices.ContainsFunc(e.reference.ToolCalls, func(expected ExpectedCall) bool {
		return named(expected) || slices.ContainsFunc(expected.Alternatives, named)
	}) {
		return e.calls
	}
	return e.calls[:len(e.calls)-1]
}
