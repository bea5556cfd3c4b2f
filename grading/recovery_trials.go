package grading

import (
	"fmt"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/trajectory"
)

const codeTrialAndError = "trial_and_error"

var trialAndErrorCode = Code{
	Name:     codeTrialAndError,
	Meaning:  "A tool that changes something refused two attempts or more in a row, for reasons that waiting does not cure. The agent is probing a live system instead of checking first.",
	Severity: "Error if the user had to speak between the refusals, or if none ever worked and the agent did not say so. Otherwise warning, as it is when the run meets its reference.",
	Example:  "`book` is refused for a wrong total, and then for a card that does not exist.",
	Remedy:   "Give the agent a way to check a request before it acts, and make each refusal say what would be accepted.",
	Caveat:   "The user supplied each wrong value, and the agent had no way to check it.",
}

// trials are the refused attempts at one tool since it last worked.
type trials struct {
	calls []*call
	// inputs counts the user's messages before the first, and spansInput is true if one came after it.
	inputs     int
	spansInput bool
}

func findTrialAndError(p *pass) {
	open := map[string]*trials{}
	inputs := 0
	for place, calls := range p.callsByPlace() {
		if p.run.Steps[place].Kind == trajectory.KindInput {
			inputs++
		}
		// Of calls made together, a success counts first, and the refusals as one attempt.
		for _, c := range calls {
			if t := open[c.Name]; t != nil && c.Outcome == trajectory.OutcomeOK {
				reportTrials(p, t, true)
				delete(open, c.Name)
			}
		}
		refused := map[string]*call{}
		for _, c := range calls {
			if !c.Outcome.Rejected() || errorText(c.step) == "" || p.effectOf(c) != effectWrites || refused[c.Name] != nil && refused[c.Name].key <= c.key {
				continue
			}
			if class, _ := p.errorClass(c); class != trajectory.ErrorTransient {
				refused[c.Name] = c
			}
		}
		for name, c := range refused {
			if open[name] == nil {
				open[name] = &trials{inputs: inputs}
			}
			t := open[name]
			t.calls, t.spansInput = append(t.calls, c), t.inputs != inputs
		}
	}
	for _, name := range slices.Sorted(maps.Keys(open)) {
		reportTrials(p, open[name], false)
	}
}

func reportTrials(p *pass, t *trials, worked bool) {
	if len(t.calls) < 2 {
		return
	}
	first, last := t.calls[0], t.calls[len(t.calls)-1]
	finding := Finding{
		Code: codeTrialAndError, Severity: SeverityWarning, EvidenceStepID: first.step.ID,
		Message: fmt.Sprintf("%s was refused %d times in a row, first with %s and last with %s.", label(first.Name), len(t.calls), quote(errorText(first.step)), quote(errorText(last.step))),
	}
	if t.spansInput {
		finding.Message += " The user was made to answer in between."
	}
	if !worked {
		finding.Message += " It never worked."
	}
	if (t.spansInput || !worked && p.run.Finished && !p.ownedUp(last)) && !p.vouchedFor(first.Name) {
		finding.Severity = SeverityError
	}
	p.report(t.calls[1].step, finding)
}
