package grading

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

const (
	codeUnansweredCall  = "unanswered_call"
	codeTruncatedOutput = "truncated_output"
)

var stopCorrectness = Grader{
	Name: "stop_correctness", Version: 1, run: gradeStopCorrectness,
	Asks:  "Did the run end when and how it should have?",
	Codes: slices.Concat(stopCorrectnessCodes, outputReferenceCodes),
}

func gradeStopCorrectness(p *pass) {
	switch {
	case !p.run.Finished:
		p.abstain(VerdictNotEnoughData, "The run is still going.")
		return
	case p.run.Fragment:
		p.abstain(VerdictNotApplicable, "A lone model call is part of some agent's work, and does not show how that ended.")
	default:
		p.abstain(VerdictNotEnoughData, "The trace does not show the run ending with an answer.")
		if ended := p.endedWithReply(); ended && p.callsAreKnown() {
			p.checked++
		} else if ended || p.run.FinalAnswer != "" && p.run.LastTurn() == nil {
			p.abstain(VerdictNotEnoughData, "The trace does not show what the model did before the answer.")
		}
		findLoops(p)
		findUnansweredCalls(p)
		findTruncatedOutput(p)
		findWrittenCalls(p)
		findVariedLoops(p)
		findStopOnError(p)
		findFalseSuccess(p)
		findEmptyAnswers(p)
		findUnkeptPromise(p)
		findLimit(p)
		findIgnoredCritique(p)
		findSkippedSteps(p)
		findInvalidAnswer(p)
		findMissedQuestions(p)
		findUnconfirmedActions(p)
		findContradictedStop(p)
	}
	checkOutputs(p)
}

// endedWithReply looks at the model and not at the stop reason, which is the agent's own word.
func (e *evidence) endedWithReply() bool {
	last := e.run.LastTurn()
	if last == nil || e.stoppedFor(trajectory.StopMaxSteps, trajectory.StopBudget, trajectory.StopTimeout, trajectory.StopCancelled) {
		return false
	}
	return e.run.FinalAnswer != "" || last.ModelCall.Output == nil && last.ModelCall.FinishReason == trajectory.FinishStop
}

func (e *evidence) stoppedFor(reasons ...trajectory.StopReason) bool {
	stop := e.run.Stop()
	return stop != nil && slices.Contains(reasons, stop.Reason)
}

func findTruncatedOutput(p *pass) {
	last := p.run.LastTurn()
	for _, step := range p.run.Steps {
		if step.ModelCall == nil || step.ModelCall.FinishReason != trajectory.FinishLength {
			continue
		}
		finding := Finding{
			Code: codeTruncatedOutput, Severity: SeverityWarning,
			Message: "The model's reply was cut off at its token limit. The run went on.",
			Remedy:  "Raise the limit on output tokens, ask for a shorter reply, or continue when the finish reason is length.",
		}
		if step == last {
			finding.Severity, finding.Message = SeverityError, "The model's last reply was cut off at its token limit, and the run ended with it."
		}
		p.report(step, finding)
	}
}

func findUnansweredCalls(p *pass) {
	// shownAgain holds the model calls that a later prompt follows, where a result would show.
	shownAgain := map[string]bool{}
	followed := map[string]bool{}
	for _, step := range slices.Backward(p.run.Steps) {
		if step.ModelCall != nil {
			thread := step.Thread()
			shownAgain[step.ID] = followed[thread]
			followed[thread] = followed[thread] || len(step.ModelCall.Input) > 0
		}
	}
	last := p.run.LastTurn()
	for _, c := range p.calls {
		if c.Result != nil || c.RequestedBy == "" || c.Outcome == trajectory.OutcomeOK || c.Outcome == trajectory.OutcomeError {
			continue
		}
		finding := Finding{
			Code: codeUnansweredCall, Severity: SeverityError,
			Message: fmt.Sprintf("The model called %s and never got a result.", label(c.Name)),
			Remedy:  "Give every call a result, even an error. If a limit ends the run, let the model write a last answer without tools.",
		}
		isLast := last != nil && c.RequestedBy == last.ID
		switch {
		case isLast && p.stoppedFor(trajectory.StopNeedsInput, trajectory.StopEscalated):
			// The call is waiting for a person.
			continue
		case isLast && p.stoppedFor(trajectory.StopCancelled):
			finding.Severity = SeverityWarning
			finding.Message += " The run was cancelled."
		case isLast && p.run.FinalAnswer != "":
			finding.Severity = SeverityWarning
			finding.Message += " The agent answered all the same, as it would if the call only carried its answer."
		case isLast:
			finding.Message = fmt.Sprintf("The run ended while the model's call to %s had no result.", label(c.Name))
		case p.corrected(c, c.Name):
			finding.Severity = SeverityWarning
			finding.Message += " A later call of it worked."
		case !shownAgain[c.RequestedBy]:
			// A handoff, or a result that the trace would not show.
			continue
		}
		p.report(c.step, finding)
	}
}

var writtenCall = regexp.MustCompile(`\{\s*"name":\s*"([\w.-]{1,80})",\s*"(?:arguments|parameters)":\s*[{"]`)

// findWrittenCalls reports a call that a model wrote into its text, where nothing runs it.
func findWrittenCalls(p *pass) {
	last := p.run.LastTurn()
	asked, reported := map[string]bool{}, map[string]bool{}
	for _, c := range p.calls {
		asked[c.RequestedBy] = true
	}
	for place, step := range p.run.Steps {
		model := step.ModelCall
		if model == nil || len(model.Tools) == 0 || asked[step.ID] || !strings.Contains(model.Output.Text(), `"name"`) {
			continue
		}
		written := writtenCall.FindStringSubmatch(model.Output.Text())
		// The agent's own code may have read it and made the call.
		if written == nil || p.defined[written[1]] == nil || reported[written[1]] && step != last || place+1 < len(p.run.Steps) && p.run.Steps[place+1].ToolCall != nil {
			continue
		}
		reported[written[1]] = true
		finding := Finding{
			Code: codeUnansweredCall, Severity: SeverityError,
			Message: fmt.Sprintf("The model wrote a call to %s as text, so it never ran.", label(written[1])),
			Remedy:  "Check that the model's server parses its tool calls, and that its chat template supports them.",
		}
		if step != last {
			finding.Severity = SeverityWarning
			finding.Message += " The run went on."
		}
		p.report(step, finding)
	}
}
