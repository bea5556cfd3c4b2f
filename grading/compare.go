package grading

import (
	"fmt"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/text"
)

// comparison is the best pairing of a run's calls with a reference's.
type comparison struct {
	expected, actual, matched int
	// wrong pairs calls of the right tool with other arguments.
	wrong      []pair
	missing    []*expectation
	unexpected []*call
	// unverified counts calls of the right tool whose arguments the trace does not hold.
	unverified int
	allowExtra bool
}

type pair struct {
	want *expectation
	got  *call
}

type expectation struct {
	ExpectedCall
	value any
	key   string
}

// compare returns nil when there is nothing to compare with.
func compare(calls []*call, reference *Reference) *comparison {
	if reference == nil || reference.IgnoreToolCalls {
		return nil
	}
	only := map[string]bool{}
	for _, name := range reference.OnlyTools {
		only[name] = true
	}
	result := &comparison{allowExtra: reference.AllowExtraArguments}
	wanted, made := map[string][]*expectation{}, map[string][]*call{}
	names := map[string]bool{}
	for _, expected := range reference.ToolCalls {
		if len(only) == 0 || only[expected.Name] {
			value, _ := canon.ParseArguments(expected.Arguments) // Validate has seen it.
			wanted[expected.Name] = append(wanted[expected.Name], &expectation{expected, value, expected.Name + "\x00" + canon.Value(value)})
			names[expected.Name] = true
			result.expected++
		}
	}
	for _, c := range calls {
		if (len(only) == 0 || only[c.Name]) && !c.Outcome.Rejected() {
			made[c.Name] = append(made[c.Name], c)
			names[c.Name] = true
			result.actual++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		result.pairUp(wanted[name], made[name])
	}
	return result
}

// pairUp compares the calls of one tool.
func (r *comparison) pairUp(wanted []*expectation, made []*call) {
	partner := maximumMatching(len(wanted), len(made), func(w, m int) bool { return r.accepts(wanted[w], made[m]) })
	var spare []*call
	matched := make([]bool, len(wanted))
	for m, w := range partner {
		if w < 0 {
			spare = append(spare, made[m])
		} else {
			matched[w] = true
			r.matched++
		}
	}
	for w, want := range wanted {
		switch {
		case matched[w]:
		case len(spare) == 0:
			r.missing = append(r.missing, want)
		default:
			i := r.closest(want, spare)
			if spare[i].Arguments == nil {
				r.unverified++
			} else {
				r.wrong = append(r.wrong, pair{want, spare[i]})
			}
			spare = slices.Delete(spare, i, i+1)
		}
	}
	r.unexpected = append(r.unexpected, spare...)
}

func (r *comparison) accepts(want *expectation, got *call) bool {
	if want.Arguments == "" || want.key == got.key {
		return true
	}
	return r.allowExtra && got.Arguments != nil && got.malformed == nil && len(differences(want.value, got.value, true, 1)) == 0
}

// closest returns the index of the call that differs least, among the first few.
func (r *comparison) closest(want *expectation, calls []*call) int {
	const considered, enough = 50, 20
	best, fewest := 0, enough+1
	for i, c := range calls[:min(len(calls), considered)] {
		if n := len(differences(want.value, c.value, r.allowExtra, enough)); n < fewest {
			best, fewest = i, n
		}
	}
	return best
}

func (r *comparison) setRates(grade *Grade) {
	share := func(of int) *float64 {
		if of == 0 {
			return new(1.0)
		}
		return new(float64(r.matched) / float64(of))
	}
	if r.unverified == 0 {
		grade.Precision, grade.Recall = share(r.actual), share(r.expected)
	}
}

func (r *comparison) reportChoice(p *pass) {
	r.setRates(&p.grade)
	for _, want := range r.missing {
		p.report(p.lastStep(), Finding{
			Code: codeMissingCall, Severity: SeverityError,
			Message: fmt.Sprintf("The reference expects a call that the run did not make: %s(%s).", label(want.Name), text.Line(want.Arguments, 160)),
			Remedy:  "Find where the agent should have made it, and check that the prompt and the tool's description lead there.",
		})
	}
	for _, c := range r.unexpected {
		p.report(c.step, Finding{
			Code: codeUnexpectedCall, Severity: SeverityError,
			Message: fmt.Sprintf("The reference does not expect this call to %s.", label(c.Name)),
			Remedy:  "If such calls are harmless, name the tools that matter in only_tools.",
		})
	}
}

func (r *comparison) reportArguments(p *pass) {
	if r.unverified > 0 {
		p.checked = 0
		p.abstain(VerdictNotEnoughData, "The trace does not hold the arguments of a call that the reference expects.")
	} else if p.checked > 0 {
		r.setRates(&p.grade)
	}
	for _, wrong := range r.wrong {
		finding := Finding{
			Code: codeWrongArguments, Severity: SeverityError,
			Message: fmt.Sprintf("The arguments of %s are not JSON; the reference expects %s.", label(wrong.got.Name), show(wrong.want.value)),
			Remedy:  "Trace the value back to the message or result that it came from.",
		}
		if wrong.got.malformed != nil {
			p.report(wrong.got.step, finding)
			continue
		}
		const mostFields = 10
		for _, d := range differences(wrong.want.value, wrong.got.value, r.allowExtra, mostFields) {
			finding.Path = canon.Pointer(d.path...)
			finding.Message = fmt.Sprintf("%s was given %s%s; the reference expects %s.", label(wrong.got.Name), show(d.got), at(finding.Path), show(d.want))
			p.report(wrong.got.step, finding)
		}
	}
}
