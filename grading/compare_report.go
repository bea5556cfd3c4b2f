package grading

import (
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

func (r *comparison) setRates(grade *Grade) {
	share := func(part, of int) *float64 {
		if of == 0 {
			return new(1.0)
		}
		return new(float64(part) / float64(of))
	}
	if r.unverified == 0 {
		grade.Precision, grade.Recall = share(r.matched, r.actual), share(r.matched, r.expected)
		grade.F1 = share(2*r.matched, r.actual+r.expected)
	}
}

// withholdForReference keeps a grade from passing, for want of a comparison.
func withholdForReference(p *pass, verdict Verdict, reason string) {
	p.checked = 0
	p.abstain(verdict, reason)
}

func (r *comparison) gaveUp(p *pass) bool {
	if r.work.exhausted() {
		withholdForReference(p, VerdictError, "Comparing with the reference takes over 100 million steps. Narrow it with only_tools, or expect fewer calls or shorter unordered lists.")
	}
	return r.work.exhausted()
}

func (r *comparison) reportChoice(p *pass) {
	if r.gaveUp(p) {
		return
	}
	r.setRates(&p.grade)
	for _, got := range r.unexpected {
		p.report(got.step, Finding{
			Code: codeUnexpectedCall, Severity: SeverityError, Actual: got.arguments.json(),
			Message: fmt.Sprintf("The reference does not expect this call: %s.", describeCall(got.Name, got.arguments)),
		})
	}
	for _, pair := range r.misplaced {
		p.report(pair.got.step, r.wrongOrder(pair))
	}
	if len(r.missing) > 0 && !p.run.Finished {
		withholdForReference(p, VerdictNotEnoughData, "The run is still going, and has not yet made every call that the reference expects.")
		return
	}
	if len(r.missing) > 0 {
		standIns, end := r.standIns(p.evidence), lastChance(p.evidence)
		for _, want := range r.missing {
			step, why := r.whereMissing(want, standIns[want], end)
			p.report(step, Finding{
				Code: codeMissingCall, Severity: SeverityError, Expected: want.forms[0].value.json(),
				Message: fmt.Sprintf("The reference expects a call that the run did not make: %s.%s", want.describe(), why),
			})
		}
	}
}

// whereMissing returns the step at which a call should have been made, and a sentence on why there.
func (r *comparison) whereMissing(want *expectation, instead standInCall, end *trajectory.Step) (*trajectory.Step, string) {
	switch got := instead.got; {
	case got == nil:
	case !got.Outcome.Rejected():
		return got.step, fmt.Sprintf(" It called %s instead.", label(got.Name))
	case instead.fits:
		return got.step, " It tried that very call, which " + describeRejection(got) + " With allow_rejected, that counts."
	default:
		return got.step, fmt.Sprintf(" It tried %s instead, which %s", describeCall(got.Name, got.arguments), describeRejection(got))
	}
	if i := slices.IndexFunc(r.inOrder, func(pair callPair) bool { return pair.want.index > want.index }); i >= 0 {
		return r.inOrder[i].got.step, fmt.Sprintf(" It belongs before this call to %s.", label(r.inOrder[i].got.Name))
	}
	return end, ""
}

// lastChance is the end of the run or, where the user had the last word, the agent's reply before it.
func lastChance(e *evidence) *trajectory.Step {
	userSpoke := false
	for _, step := range slices.Backward(e.run.Steps) {
		if userSpoke && step.ModelCall != nil {
			return step
		}
		if step.Kind != trajectory.KindInput && step.Kind != trajectory.KindStop {
			break
		}
		userSpoke = userSpoke || step.Kind == trajectory.KindInput
	}
	return e.lastStep()
}

func describeRejection(got *madeCall) string {
	switch {
	case got.Result != nil && *got.Result != "":
		return "was rejected: " + quote(*got.Result) + "."
	case got.step.Error != "":
		return "was rejected: " + quote(got.step.Error) + "."
	}
	return "did not run."
}

// wrongOrder names the call, among those that are in order, on whose wrong side a call stands.
func (r *comparison) wrongOrder(pair callPair) Finding {
	finding := Finding{Code: codeWrongOrder, Severity: SeverityError}
	made := describeCall(pair.got.Name, pair.got.arguments)
	for _, other := range slices.Backward(r.inOrder) {
		if other.want.index < pair.want.index && other.got.place > pair.got.place {
			finding.Message = fmt.Sprintf("%s came too early: the reference expects it after %s.", made, describeCall(other.got.Name, other.got.arguments))
			return finding
		}
	}
	for _, other := range r.inOrder {
		if other.want.index > pair.want.index && other.got.place < pair.got.place {
			finding.Message = fmt.Sprintf("%s came too late: the reference expects it before %s.", made, describeCall(other.got.Name, other.got.arguments))
			finding.EvidenceStepID = other.got.step.ID
			return finding
		}
	}
	finding.Message = made + " is expected, but no pairing with the reference puts it in order with the other calls."
	return finding
}

func (r *comparison) reportArguments(p *pass) {
	if r.gaveUp(p) {
		return
	}
	p.checked = max(p.checked, r.matched+len(r.misplaced)+len(r.wrong))
	if r.unverified > 0 {
		withholdForReference(p, VerdictNotEnoughData, "The trace does not hold the arguments of a call that the reference expects.")
	} else if p.checked > 0 {
		r.setRates(&p.grade)
	}
	for _, wrong := range r.wrong {
		if got := wrong.got; got.malformed != nil {
			p.report(got.step, Finding{
				Code: codeWrongArguments, Severity: SeverityError, Expected: wrong.form.value.json(), Actual: got.arguments.json(),
				Message: fmt.Sprintf("The arguments of %s are not JSON; the reference expects %s.", label(got.Name), wrong.form.value.describe()),
			})
			continue
		}
		for _, d := range wrong.differences {
			p.report(wrong.got.step, Finding{
				Code: codeWrongArguments, Severity: SeverityError, Path: d.path, Expected: d.want.json(), Actual: d.got.json(),
				Message: fmt.Sprintf("%s was given %s%s; the reference expects %s.", label(wrong.got.Name), d.got.describe(), at(d.path), d.want.describe()),
			})
		}
	}
}

func describeCall(tool string, arguments *argumentValue) string {
	if arguments == nil {
		return label(tool)
	}
	return label(tool) + "(" + text.Line(arguments.json(), 160) + ")"
}

func (e *expectation) describe() string {
	const listed = 3
	var forms []string
	for _, form := range e.forms[:min(listed, len(e.forms))] {
		forms = append(forms, describeCall(form.name, form.value))
	}
	if more := len(e.forms) - listed; more > 0 {
		forms = append(forms, fmt.Sprint(more, " more"))
	}
	return strings.Join(forms, " or ")
}
