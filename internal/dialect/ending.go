package dialect

import (
	"cmp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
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
	returned := a.returned(outer)
	answer, outOfSteps := a.settleAnswer(returned)
	run.FinalAnswer = answer
	run.Fragment = a.isFragment() && stop == nil
	if stop == nil {
		stop = stopStep(run)
	}
	errorType := ""
	for _, n := range outer {
		fill(&stop.Stop.Reason, n.stopReason)
		fill(&stop.Error, n.failure())
		fill(&stop.ErrorClass, n.errorClass)
		if n.failure() != "" {
			fill(&errorType, n.errorType)
		}
	}
	blameLastCalls(run, stop.Error)
	if stop.Stop.Reason == "" && stop.Error == "" && len(run.Steps) == 0 {
		return
	}
	if stop.Stop.Reason == "" {
		stop.Stop = &trajectory.Stop{Inferred: true}
		switch {
		case stop.Error == "" && endsOnPause(run):
			stop.Stop.Reason = trajectory.StopNeedsInput
		case stop.Error == "" && outOfSteps:
			stop.Stop.Reason = trajectory.StopMaxSteps
		default:
			stop.Stop.Reason = inferStopReason(run, errorType+" "+stop.Error)
		}
	} else if stop.Stop.Reason != trajectory.StopMaxSteps {
		run.FinalAnswer = returned
		fill(&run.FinalAnswer, answer)
	}
	fill(&run.FinalAnswer, stop.Output)
	stop.Output = cmp.Or(run.FinalAnswer, returned)
	run.Steps = append(run.Steps, stop)
}

// blameLastCalls settles a call with no result where the failure that ended the run quotes it: some
// frameworks abort on a call that they reject.
func blameLastCalls(run *trajectory.Run, failure string) {
	if failure == "" || reasonForFailure(failure) != trajectory.StopError {
		return
	}
	const shortestQuote, longestFailure = 4, 4096
	opening := failure[:min(len(failure), longestFailure)]
	for _, step := range lastCalls(run) {
		call := step.ToolCall
		if call.Outcome != trajectory.OutcomeUnknown {
			continue
		}
		quoted := strings.Contains(opening, call.Name)
		if call.Arguments != nil {
			for _, value := range message.Parse(*call.Arguments).All {
				quoted = quoted || len(value.Str) >= shortestQuote && strings.Contains(opening, value.Raw)
			}
		}
		if quoted {
			call.Outcome = trajectory.OutcomeNotExecuted
		}
	}
}

// endsOnPause reports whether the run has asked a person something since its last model call, and
// has no answer.
func endsOnPause(run *trajectory.Run) bool {
	for _, step := range slices.Backward(run.Steps) {
		if step.Approval != nil {
			return step.Approval.Granted == nil && step.Output == ""
		}
		if step.ModelCall != nil {
			break
		}
	}
	return false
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
	case mentions("recursion limit", "max turns", "maxturns", "max steps", "max iterations", "maximum tool call iterations",
		"need more steps", "iteration limit", "step limit", "request_limit", "max number of llm calls"):
		return trajectory.StopMaxSteps
	case mentions("guardrailtripwire"):
		return trajectory.StopRefused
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
