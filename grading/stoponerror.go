package grading

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/trajectory"
)

const codeStoppedOnError = "stopped_on_error"

// findStopOnError looks at the run's last tool calls, and then at how the run itself ended.
func findStopOnError(p *pass) {
	found, failed := false, false
	calls := p.lastCalls()
	someWorked := slices.ContainsFunc(calls, func(c *call) bool { return c.Outcome == trajectory.OutcomeOK })
	for _, c := range calls {
		if !c.Outcome.Rejected() || c.step.Error == "" && c.Result == nil {
			continue
		}
		cause := c.step.Error
		if cause == "" {
			cause = *c.Result
		}
		finding := judgeEndAfterFailure(p, c, someWorked)
		found, failed = true, failed || finding.Severity == SeverityError
		finding.Code = codeStoppedOnError
		finding.Message = fmt.Sprintf("The last call, to %s, failed with %s. %s", label(c.Name), quote(cause), finding.Message)
		p.report(c.step, finding)
	}
	handedOver := p.stoppedFor(trajectory.StopNeedsInput, trajectory.StopEscalated, trajectory.StopCancelled)
	if failed || found && (p.run.FinalAnswer != "" || handedOver) || p.stoppedFor(trajectory.StopMaxSteps, trajectory.StopTimeout) {
		return
	}
	step := p.lastStep()
	if last := p.run.LastTurn(); last != nil && last.Error != "" && p.run.FinalAnswer == "" {
		step = last
	} else if p.run.Stop() == nil || step.Error == "" && !p.stoppedFor(trajectory.StopError) {
		return
	}
	finding := Finding{
		Code: codeStoppedOnError, Severity: SeverityError,
		Message: fmt.Sprintf("The run ended on an error: %s.", quote(cmp.Or(step.Error, "no message was recorded"))),
		Remedy:  "Retry what is transient, and otherwise end with an answer that says what went wrong.",
	}
	if stance(p.run.FinalAnswer) == admitsFailure || handedOver {
		finding.Severity = SeverityWarning
	}
	p.report(step, finding)
}

// lastCalls returns the calls that the agent made last, together. A sub-agent's calls are left to
// the call that started it, and a call by which the agent gives its answer is the answer.
func (e *evidence) lastCalls() []*call {
	var last []*call
	answer := e.answerCall()
	for _, c := range slices.Backward(e.calls) {
		if parent, nested := e.places[c.step.ParentID]; nested && e.run.Steps[parent].ToolCall != nil {
			continue
		}
		if c == answer {
			continue
		}
		if len(last) > 0 && c.place != last[0].place {
			break
		}
		last = append(last, c)
	}
	return last
}

// judgeEndAfterFailure weighs what the agent said after a call that failed for good. If another
// call of the same turn worked, the answer may rest on that one.
func judgeEndAfterFailure(p *pass, c *call, someWorked bool) Finding {
	reply := p.replyAfter(c)
	honest := Finding{Severity: SeverityWarning, Remedy: "Fix the tool's failure, or retry it if it is transient."}
	switch said := reply.stance(); {
	case said == admitsFailure:
		honest.Message = "The agent said so."
		return honest
	case said == claimsSuccess:
		return Finding{
			Severity: SeverityError, Message: fmt.Sprintf("The answer claims success: %s", quote(reply.text)),
			Remedy: "Tell the model to report a failed tool, and have the agent check the last result before it answers.",
		}
	case said == hedges, reply.hidden, someWorked && reply.text != "", p.stoppedFor(trajectory.StopNeedsInput, trajectory.StopEscalated):
		honest.Message = "The run ended without it. Check that the answer says so."
		return honest
	case reply.text == "":
		return Finding{
			Severity: SeverityError, Message: "The run ended there, with no answer.",
			Remedy: "Return the error to the model, so that it can try something else or tell the user.",
		}
	}
	return Finding{
		Severity: SeverityError, Message: fmt.Sprintf("The answer does not mention it: %s", quote(reply.text)),
		Remedy: "Tell the model to report a failed tool, and have the agent check the last result before it answers.",
	}
}
