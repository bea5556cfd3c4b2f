package grading

import (
	"cmp"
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

// pairUp compares the calls of one tool. Sorting makes the result the same for any order of the
// reference, and of calls that were made together.
func (r *comparison) pairUp(wanted []*expectation, made []*call) {
	slices.SortFunc(wanted, func(a, b *expectation) int {
		return cmp.Or(trueLast(a.Arguments == "", b.Arguments == ""), cmp.Compare(a.key, b.key), cmp.Compare(a.Arguments, b.Arguments))
	})
	slices.SortStableFunc(made, func(a, b *call) int {
		return cmp.Or(trueLast(a.Arguments == nil, b.Arguments == nil), cmp.Compare(a.place, b.place), cmp.Compare(a.key, b.key))
	})
	partner := maximumMatching(fittingCalls(wanted, made, r.allowExtra), len(made))
	var spare []*call
	for m, w := range partner {
		if w < 0 {
			spare = append(spare, made[m])
		} else {
			wanted[w] = nil
			r.matched++
		}
	}
	unmet := slices.DeleteFunc(wanted, func(want *expectation) bool { return want == nil })
	// The shorter side chooses, so that a near miss is shown beside the call that it was meant to be.
	for len(unmet) > 0 && len(spare) > 0 {
		w, m := 0, 0
		if len(unmet) <= len(spare) {
			m = closest(spare, func(got *call) int { return r.distance(unmet[0], got) })
		} else {
			w = closest(unmet, func(want *expectation) int { return r.distance(want, spare[0]) })
		}
		if spare[m].Arguments == nil {
			r.unverified++
		} else {
			r.wrong = append(r.wrong, pair{unmet[w], spare[m]})
		}
		unmet, spare = slices.Delete(unmet, w, w+1), slices.Delete(spare, m, m+1)
	}
	r.missing, r.unexpected = append(r.missing, unmet...), append(r.unexpected, spare...)
}

func trueLast(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

func (r *comparison) distance(want *expectation, got *call) int {
	const farthest = 20
	return len(differences(want.value, got.value, r.allowExtra, farthest))
}

// closest returns the index of the nearest item, among the first few.
func closest[T any](items []T, distance func(T) int) int {
	distances := make([]int, min(len(items), 50))
	for i := range distances {
		distances[i] = distance(items[i])
	}
	return slices.Index(distances, slices.Min(distances))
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
