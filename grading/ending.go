package grading

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

const (
	codeEmptyAnswer      = "empty_answer"
	codeLimitReached     = "limit_reached"
	codeContradictedStop = "contradicted_stop"
	codeIgnoredCritique  = "ignored_critique"
	codeSkippedStep      = "skipped_step"
)

// handedOver reports whether the run ended by giving the matter to someone else, or was ended by them.
func (e *evidence) handedOver() bool {
	return e.stoppedFor(trajectory.StopNeedsInput, trajectory.StopEscalated, trajectory.StopCancelled, trajectory.StopRefused)
}

// limitApology matches what frameworks return in place of an answer when they run out of steps.
var limitApology = regexp.MustCompile(`(?i)need more steps to process|(?:stopped|terminated|aborted) (?:due to|because of|after) [\w ]{0,30}(?:iteration|step|turn|time) limit` +
	`|\b(?:reached|exceeded|hit) (?:the |its |my )?max(?:imum|\.)? ?(?:number of |allowed )?(?:iterations|steps|turns|tool calls)|\bmax(?:imum)?[ _](?:iterations|steps|turns)(?: \(?\d+\)?)? (?:reached|exceeded)`)

func findLimit(p *pass) {
	const longestApology = 300
	last, answer := p.run.LastTurn(), p.run.FinalAnswer
	finding := Finding{Code: codeLimitReached, Severity: SeverityError}
	switch cutOff := last != nil && last.ModelCall.FinishReason == trajectory.FinishLength; {
	case len(answer) <= longestApology && limitApology.MatchString(answer) && !limitApology.MatchString(p.run.Input):
		finding.Message = "The answer is only a notice that the agent ran out of steps: " + quote(answer)
	case p.stoppedFor(trajectory.StopMaxSteps, trajectory.StopTimeout) || p.stoppedFor(trajectory.StopBudget) && !cutOff:
		stop := p.lastStep()
		limit := map[trajectory.StopReason]string{trajectory.StopMaxSteps: "steps", trajectory.StopTimeout: "time", trajectory.StopBudget: "spending"}[stop.Stop.Reason]
		finding.Message = fmt.Sprintf("The run ended at its limit on %s, before the work was done.", limit)
		if said := cmp.Or(stop.Error, stop.Output); answer == "" && said != "" {
			finding.Message += " The framework said: " + quote(said)
		} else if answer != "" && stance(answer) == admitsFailure {
			finding.Severity = SeverityWarning
			finding.Message += " The agent said so."
		}
	default:
		return
	}
	p.report(p.lastStep(), finding)
}

func findEmptyAnswers(p *pass) {
	last := p.run.LastTurn()
	for i, step := range p.run.Steps {
		model := step.ModelCall
		if model == nil || step.Error != "" || step.ParentID != "" || !isEmptyReply(model) {
			continue
		}
		finding := Finding{Code: codeEmptyAnswer, Severity: SeverityWarning, Message: "The model replied with neither text nor a call. The run went on."}
		if step == last {
			// After an action, there may be nothing left to say.
			if previous := p.run.Steps[max(0, i-1)]; p.run.FinalAnswer != "" || p.handedOver() || previous.ToolCall != nil && effectOfName(previous.ToolCall.Name) != effectReads && previous.Error == "" {
				finding.Message = "The model's last reply was empty."
			} else {
				finding.Severity, finding.Message = SeverityError, "The model's last reply was empty, and the run ended with no answer."
			}
		}
		p.report(step, finding)
	}

	calls := p.lastCalls()
	unread := len(calls) > 0 && last != nil && calls[0].RequestedBy == last.ID && p.run.FinalAnswer == "" && p.run.Stop() != nil && p.run.Stop().Reason == "" &&
		!slices.ContainsFunc(calls, func(c *call) bool { return c.Outcome != trajectory.OutcomeOK || p.effectOf(c) != effectReads })
	if unread && !slices.ContainsFunc(p.run.Gaps, func(gap trajectory.Gap) bool { return gap.Code == "no_root_span" }) && p.run.Fork == nil {
		p.report(p.lastStep(), Finding{
			Code: codeEmptyAnswer, Severity: SeverityError,
			Message: "The run ended with no answer, right after a look-up whose result the model never saw. A limit on steps ends a run this way.",
		})
	}
}

// isEmptyReply tells an empty reply from one that the trace leaves out, which has no prompt either,
// or has tokens that show that something was written.
func isEmptyReply(model *trajectory.ModelCall) bool {
	const fewTokens = 5
	return model.Output != nil && len(model.Input) > 0 && len(model.Input[0].Parts) > 0 &&
		!slices.ContainsFunc(model.Output.Parts, func(part trajectory.Part) bool {
			return part.Type != trajectory.PartReasoning && (part.Type != trajectory.PartText || strings.TrimSpace(part.Content) != "")
		}) &&
		(model.FinishReason == "" || model.FinishReason == trajectory.FinishStop) &&
		(model.Usage.Output == nil || *model.Usage.Output-valueOr(model.Usage.Reasoning) <= fewTokens)
}

func valueOr(count *int64) int64 {
	if count == nil {
		return 0
	}
	return *count
}

// findContradictedStop holds the agent's own stop reason against the trace. It runs last, since most
// of the evidence is what the other rules found.
func findContradictedStop(p *pass) {
	stop := p.run.Stop()
	if stop == nil || stop.Inferred {
		return
	}
	finding := Finding{Code: codeContradictedStop, Severity: SeverityError}
	unfinished := []string{codeStoppedOnError, codeUnansweredCall, codeTruncatedOutput, codeEmptyAnswer, codeLimitReached, codeIgnoredCritique}
	i := slices.IndexFunc(p.grade.Findings, func(f Finding) bool { return f.Severity == SeverityError && slices.Contains(unfinished, f.Code) })
	asked := slices.ContainsFunc(p.run.Steps, func(step *trajectory.Step) bool { return step.Approval != nil && step.Approval.Granted == nil })
	switch last := p.run.LastTurn(); {
	case stop.Reason == trajectory.StopCompleted && i >= 0:
		against := p.grade.Findings[i]
		finding.EvidenceStepID = against.StepID
		finding.Message = fmt.Sprintf("The agent reported that it completed, but the run ended with %s.", against.Code)
	case stop.Reason == trajectory.StopNeedsInput && p.run.Fork == nil && !asked && p.run.FinalAnswer == "" && last != nil && isEmptyReply(last.ModelCall):
		finding.Message = "The agent reported that it needs input, but asked for none."
	case stop.Reason == trajectory.StopError && stance(p.run.FinalAnswer) == claimsSuccess:
		finding.Message = "The agent reported an error, but its answer claims success: " + quote(p.run.FinalAnswer)
	default:
		return
	}
	p.report(p.lastStep(), finding)
}

// findIgnoredCritique reports a run that finished although a critic's last word was no.
func findIgnoredCritique(p *pass) {
	if p.handedOver() || p.run.FinalAnswer == "" && !p.stoppedFor(trajectory.StopCompleted) {
		return
	}
	heard, revised := map[string]bool{}, false
	for _, step := range slices.Backward(p.run.Steps) {
		if step.Kind == trajectory.KindInput && step.ID != p.run.Steps[0].ID {
			return
		}
		critique := step.Critique
		if critique == nil || critique.Passed == nil || heard[step.Name] {
			revised = revised || step.ParentID == "" && (step.ModelCall != nil || step.ToolCall != nil)
			continue
		}
		if heard[step.Name] = true; *critique.Passed {
			continue
		}
		finding := Finding{Code: codeIgnoredCritique, Severity: SeverityError, Message: fmt.Sprintf("The critique %s failed", label(step.Name))}
		if critique.Feedback != "" {
			finding.Message += " with " + quote(critique.Feedback)
		}
		switch {
		case stance(p.run.FinalAnswer) == admitsFailure:
			finding.Severity, finding.Message = SeverityWarning, finding.Message+", and the agent finished with an answer that admits a failure."
		case revised:
			finding.Severity, finding.Message = SeverityWarning, finding.Message+". The agent did more work, and finished without asking it again."
		default:
			finding.Message += ", and the agent finished with nothing changed."
		}
		p.report(step, finding)
	}
}

// findSkippedSteps reports what the policy requires of a completed run, and the run lacks.
func findSkippedSteps(p *pass) {
	required := p.rules(nil).Required
	if len(required) == 0 || !p.stoppedFor(trajectory.StopCompleted) || !p.callsAreKnown() {
		return
	}
	done := p.earlierTurnsTools()
	for _, step := range p.run.Steps {
		if step.ToolCall == nil || !step.ToolCall.Outcome.Rejected() {
			done[string(step.Kind)], done[step.Name] = 0, 0
		}
		if step.Routing != nil {
			done[step.Routing.Decision] = 0
		}
	}
	for _, name := range required {
		p.checked++
		if _, happened := done[name]; happened {
			continue
		}
		finding := Finding{Code: codeSkippedStep, Severity: SeverityError, Message: fmt.Sprintf("The run completed without %s, which the policy requires.", label(name))}
		if answer := strings.TrimSpace(p.run.FinalAnswer); strings.HasSuffix(answer, "?") && stance(answer) != claimsSuccess || stance(answer) == admitsFailure {
			finding.Severity = SeverityWarning
			finding.Message += " Its answer asks a question or admits a failure."
		}
		p.report(p.lastStep(), finding)
	}
}
