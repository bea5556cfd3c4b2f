package grading

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"unicode"
)

// standInCall is an unexpected or rejected call that a run evidently made in place of an expected one.
type standInCall struct {
	got *madeCall
	// fits is set for the expected call itself, rejected.
	fits bool
}

// maxStandIns bounds the calls that are looked at for each tool and for each scalar.
const maxStandIns = 50

// standIns finds the call, if any, that took each missing call's place. The closest claims are
// settled first, and a call stands for one missing call, however often it was made.
func (r *comparison) standIns(e *evidence) map[*expectation]standInCall {
	finder := newStandInFinder(e, r)
	var claims []standInClaim
	for i, want := range r.missing {
		claims = append(claims, finder.claims(i, want.forms[0])...)
	}
	slices.SortFunc(claims, func(a, b standInClaim) int {
		return cmp.Or(cmp.Compare(b.closeness, a.closeness), cmp.Compare(a.call, b.call), cmp.Compare(a.missing, b.missing))
	})
	found, used := map[*expectation]standInCall{}, map[string]bool{}
	for _, claim := range claims {
		if want, got := r.missing[claim.missing], finder.calls[claim.call]; found[want].got == nil && !used[got.key] {
			found[want], used[got.key] = standInCall{got, claim.closeness == math.MaxInt}, true
		}
	}
	return found
}

type standInClaim struct {
	missing, call int
	// closeness counts the values in common, and the tool as one more. It is MaxInt for a call that fits.
	closeness int
}

type standInFinder struct {
	evidence *evidence
	work     matchingWork
	// calls are in the run's order. byTool and byScalar list indexes into them.
	calls            []*madeCall
	byTool, byScalar map[string][]int
	missingTools     map[string]bool
}

func newStandInFinder(e *evidence, r *comparison) *standInFinder {
	s := &standInFinder{
		evidence: e, calls: slices.Concat(r.unexpected, r.rejected),
		byTool: map[string][]int{}, byScalar: map[string][]int{}, missingTools: map[string]bool{},
	}
	slices.SortStableFunc(s.calls, (*madeCall).before)
	note := func(lists map[string][]int, key string, i int) {
		if list := lists[key]; len(list) < maxStandIns && !slices.Contains(list, i) {
			lists[key] = append(list, i)
		}
	}
	for i, got := range s.calls {
		note(s.byTool, got.Name, i)
		got.arguments.eachScalar(func(scalar *argumentValue) { note(s.byScalar, scalar.looseKey, i) })
	}
	for _, want := range r.missing {
		s.missingTools[want.forms[0].name] = true
	}
	return s
}

// claims lists the calls that have a missing call's tool, one of its identifiers, or most of its values.
func (s *standInFinder) claims(missing int, form *expectedForm) []standInClaim {
	var claims []standInClaim
	shared, related, seen := map[int]int{}, map[int]bool{}, map[string]bool{}
	for _, i := range s.byTool[form.name] {
		if form.takesAnything() || s.work.fits(form.value, s.calls[i].arguments, form.scope) {
			claims = append(claims, standInClaim{missing, i, math.MaxInt})
		}
		shared[i], related[i] = 1, true
	}
	form.value.eachScalar(func(scalar *argumentValue) {
		if seen[scalar.looseKey] || scalar.kind == argumentConstant {
			return
		}
		seen[scalar.looseKey] = true
		for _, i := range s.byScalar[scalar.looseKey] {
			shared[i]++
			related[i] = related[i] || scalar.identifies()
		}
	})
	for i, count := range shared {
		got := s.calls[i]
		// A rejected call may have been a try at a later call that worked, or at another missing one.
		triedAnother := got.Outcome.Rejected() && (s.evidence.corrected(got.call, got.Name) || got.Name != form.name && s.missingTools[got.Name])
		if (related[i] || 2*count > len(seen)) && !triedAnother {
			claims = append(claims, standInClaim{missing, i, count})
		}
	}
	return claims
}

// identifies reports whether a scalar is unlikely to occur in two calls by chance.
func (v *argumentValue) identifies() bool {
	const shortest = 3
	if v.kind == argumentNumber {
		digits, _, _ := strings.Cut(v.key, "e")
		return len(digits) > shortest
	}
	return len(v.key) >= shortest && strings.ContainsFunc(v.key, unicode.IsDigit) && !strings.ContainsFunc(v.key, unicode.IsSpace)
}
