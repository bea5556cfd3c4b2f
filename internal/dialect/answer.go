package dialect

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/internal/react"
	"github.com/backstep-dev/backstep/trajectory"
)

// printedObject matches the text of a Python object, which is no answer to show a person.
var printedObject = regexp.MustCompile(`^(?:[A-Z]\w*\(\w+=|<\w[\w.]* object |\w+=['"\[A-Z])`)

// returned is what the agent gave back. It prefers that to what the model last wrote, unless it is
// a structure in which the answer cannot be told.
func (a *assembly) returned(outer []*node) string {
	var written string
	if last := a.run.LastTurn(); last != nil {
		written = answerIn(last.ModelCall.Output)
	}
	for _, n := range outer {
		if n.output == nil {
			continue
		}
		messages := a.read(n.output, trajectory.RoleAssistant).Messages
		var answer string
		if len(messages) > 0 {
			answer = answerIn(messages[len(messages)-1])
		} else if whole := n.output[0]; written == "" && whole != "{}" && whole != "[]" && whole != "null" && !n.paused {
			answer = cmp.Or(mainText(whole, "final_output", "answer", "output", "result", "response", "raw"), whole)
		} else if inner := mainText(whole, "final_output", "answer", "output", "response", "raw"); canon.Text(whole) != canon.Text(written) {
			answer = inner
		}
		if answer != "" && (written == "" || !printedObject.MatchString(answer)) {
			return answer
		}
	}
	return written
}

// answerIn returns the text of a reply that asks for no tool.
func answerIn(reply *trajectory.Message) string {
	if reply == nil || reply.Role != trajectory.RoleAssistant || len(reply.PartsOf(trajectory.PartToolCall)) > 0 {
		return ""
	}
	text := reply.Text()
	read := react.Read(text)
	if read.Action != nil {
		return ""
	}
	return cmp.Or(read.Answer, text)
}

// lastCalls returns the tool calls of the agent's last model call.
func lastCalls(run *trajectory.Run) []*trajectory.Step {
	last := run.LastTurn()
	var calls []*trajectory.Step
	for _, step := range run.Steps {
		if last != nil && step.ToolCall != nil && step.ToolCall.RequestedBy == last.ID {
			calls = append(calls, step)
		}
	}
	return calls
}

// settleAnswer decides what to make of the text that an agent returned. Where the model's last
// turn was a call, the text is the answer if that call gave it. But a framework that runs out of
// steps may return an apology of its own, which is no answer.
func (a *assembly) settleAnswer(returned string) (answer string, outOfSteps bool) {
	calls := lastCalls(a.run)
	for _, step := range calls {
		call := step.ToolCall
		declared := a.answerTools[call.Name] && call.Arguments != nil && step.Error == ""
		if declared || returned != "" && gives(call, returned) {
			if step.Error == "" {
				call.Outcome = trajectory.OutcomeOK
			}
			if declared {
				fill(&returned, *call.Arguments)
			}
			return returned, false
		}
	}
	if returned == "" || len(calls) == 0 {
		return returned, false
	}
	if reasonForFailure(returned) == trajectory.StopMaxSteps || reasonForEndingOnCalls(a.run, a.run.LastTurn()) == trajectory.StopMaxSteps {
		return "", true
	}
	return returned, false
}

// gives reports whether a text is a call's result, its arguments, or one of them.
func gives(call *trajectory.ToolCall, text string) bool {
	key := canon.Text(strings.TrimSpace(text))
	same := func(other *string) bool { return other != nil && canon.Text(strings.TrimSpace(*other)) == key }
	if slices.ContainsFunc([]*string{call.Result, call.Arguments}, same) {
		return true
	}
	if call.Arguments != nil {
		for _, value := range message.Parse(*call.Arguments).All {
			if same(new(message.TextOf(value))) {
				return true
			}
		}
	}
	return false
}
