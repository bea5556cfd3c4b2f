package dialect

import (
	"cmp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// addEnding sets the final answer and, for a finished run, makes its stop the last step.
func (a *assembly) addEnding() {
	run := a.run
	stop := takeReportedStop(run)
	if !run.Finished {
		return
	}
	outer := a.outerSpans()
	run.FinalAnswer = a.finalAnswer(outer)
	run.Fragment = a.isFragment() && stop == nil
	if stop == nil {
		stop = stopStep(run)
	}
	errorType := ""
	for _, n := range outer {
		fill(&stop.Stop.Reason, n.stopReason)
		fill(&stop.Error, n.failure())
		fill(&stop.ErrorClass, n.errorClass)
		fill(&errorType, n.errorType)
	}
	if stop.Stop.Reason == "" && stop.Error == "" && len(run.Steps) == 0 {
		return
	}
	if stop.Stop.Reason == "" {
		stop.Stop = &trajectory.Stop{Reason: inferStopReason(run, errorType+" "+stop.Error), Inferred: true}
	}
	fill(&run.FinalAnswer, stop.Output)
	stop.Output = run.FinalAnswer
	run.Steps = append(run.Steps, stop)
}

// takeReportedStop removes and returns the outermost agent's last stop step. One that more work
// follows is a sub-agent's, or an earlier turn's, and stays where it is.
func takeReportedStop(run *trajectory.Run) *trajectory.Step {
	depth := maxAgentDepth
	for _, step := range run.Steps {
		depth = min(depth, len(step.AgentPath))
	}
	for i, step := range slices.Backward(run.Steps) {
		if step.Stop != nil && (i == len(run.Steps)-1 || step.ParentID == "" && len(step.AgentPath) == depth) {
			run.Steps = slices.Delete(run.Steps, i, i+1)
			return step
		}
		if step.ModelCall != nil && step.ParentID == "" {
			break
		}
	}
	return nil
}

func stopStep(run *trajectory.Run) *trajectory.Step {
	stop := &trajectory.Step{ID: "stop", Kind: trajectory.KindStop, Name: "stop", Start: run.End, End: run.End, Stop: &trajectory.Stop{}}
	if len(run.Steps) > 0 && len(run.Steps[0].AgentPath) > 0 {
		stop.AgentPath = run.Steps[0].AgentPath[:1]
	}
	return stop
}

// finalAnswer prefers what the agent returned to what its model last wrote.
func (a *assembly) finalAnswer(outer []*node) string {
	last := a.run.LastTurn()
	for _, n := range outer {
		messages := a.read(n.output, trajectory.RoleAssistant).Messages
		if messages == nil && last == nil && n.output != nil {
			return n.output[0]
		}
		if len(messages) > 0 {
			if answer := answerIn(messages[len(messages)-1]); answer != "" {
				return answer
			}
		}
	}
	if last == nil {
		return ""
	}
	return answerIn(last.ModelCall.Output)
}

// answerIn returns the text of a reply that asks for no tool.
func answerIn(reply *trajectory.Message) string {
	if reply == nil || reply.Role != trajectory.RoleAssistant || len(reply.PartsOf(trajectory.PartToolCall)) > 0 {
		return ""
	}
	return reply.Text()
}

// isFragment reports whether the trace is a lone model call, or a fork that was to end with one.
func (a *assembly) isFragment() bool {
	if a.run.Fork != nil {
		return a.run.Fork.Mode == "call" && a.run.FinalAnswer == ""
	}
	return a.nodes[0].kind == trajectory.KindModelCall &&
		!slices.ContainsFunc(a.nodes[1:], func(n *node) bool { return n.kind != "" })
}

// inferStopReason works out why a run ended that did not say. It returns nothing rather than guess.
func inferStopReason(run *trajectory.Run, failure string) trajectory.StopReason {
	if strings.TrimSpace(failure) != "" {
		return reasonForFailure(failure)
	}
	last := run.LastTurn()
	if last == nil {
		if run.FinalAnswer != "" {
			return trajectory.StopCompleted
		}
		return ""
	}
	switch finish := last.ModelCall.FinishReason; {
	case last.Error != "" || finish == trajectory.FinishError:
		return reasonForFailure(last.Error)
	case finish == trajectory.FinishContentFilter:
		return trajectory.StopRefused
	case finish == trajectory.FinishLength:
		return trajectory.StopBudget
	case run.FinalAnswer != "" || finish == trajectory.FinishStop:
		return trajectory.StopCompleted
	}
	return reasonForEndingOnCalls(run, last)
}

func reasonForFailure(failure string) trajectory.StopReason {
	failure = strings.ToLower(failure)
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(failure, word) })
	}
	switch {
	case mentions("recursion limit", "max turns", "maxturns", "max steps", "max iterations", "maximum tool call iterations"):
		return trajectory.StopMaxSteps
	case mentions("timeouterror", "deadline exceeded"):
		return trajectory.StopTimeout
	case mentions("cancellederror", "context canceled", "aborterror", "keyboardinterrupt"):
		return trajectory.StopCancelled
	}
	return trajectory.StopError
}

// reasonForEndingOnCalls explains a run whose model never saw its last results. A cap on steps
// rarely shows as such, but nothing else ends a run in the middle of repeating itself.
func reasonForEndingOnCalls(run *trajectory.Run, last *trajectory.Step) trajectory.StopReason {
	var reason trajectory.StopReason
	earlier := map[string]bool{}
	for _, step := range run.Steps {
		call := step.ToolCall
		switch {
		case call == nil:
		case call.RequestedBy != last.ID:
			earlier[canon.Call(call.Name, call.Arguments)] = true
		case step.Error != "":
			return trajectory.StopError
		case call.Arguments != nil && earlier[canon.Call(call.Name, call.Arguments)]:
			reason = cmp.Or(reason, trajectory.StopMaxSteps)
		}
	}
	return reason
}
