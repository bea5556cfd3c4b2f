package grading

import (
	"slices"
	"strings"
	"unicode"
)

// standIns are the calls that a run may have made in place of an expected one: those that were
// unexpected or rejected.
type standIns struct {
	evidence *evidence
	work     matchingWork
	calls    []*madeCall
	// byTool and byScalar list indexes into calls, earliest first.
	byTool, byScalar map[string][]int
}

// maxStandIns bounds the calls that are looked at for each tool and for each scalar.
const maxStandIns = 50

func newStandIns(e *evidence, r *comparison) *standIns {
	s := &standIns{evidence: e, calls: slices.Concat(r.unexpected, r.rejected), byTool: map[string][]int{}, byScalar: map[string][]int{}}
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
	return s
}

// find returns the call that evidently took an expected one's place, or nil, and whether it is that
// very call. Else it is the earliest that has the most values in common, provided that it has the
// same tool, an identifier in common, or most of the expected values.
func (s *standIns) find(want *expectation) (found *madeCall, fits bool) {
	form := want.forms[0]
	shared, related, seen := map[int]int{}, map[int]bool{}, map[string]bool{}
	for _, i := range s.byTool[form.name] {
		if got := s.calls[i]; form.takesAnything() || s.work.fits(form.value, got.arguments, form.scope) {
			return got, true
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
	best := -1
	for i, count := range shared {
		// A rejected call that the run went on to get right was an attempt at that later call.
		if got := s.calls[i]; !related[i] && 2*count <= len(seen) || got.Outcome.Rejected() && s.evidence.corrected(got.call, got.Name) {
			continue
		}
		if best < 0 || count > shared[best] || count == shared[best] && i < best {
			best = i
		}
	}
	if best < 0 {
		return nil, false
	}
	return s.calls[best], false
}

// identifies reports whether a scalar is unlikely to occur in two calls by chance.
func (v *argumentValue) identifies() bool {
	const shortest = 3
	digits, _, _ := strings.Cut(v.key, "e")
	if v.kind == argumentNumber {
		return len(digits) > shortest
	}
	return len(v.key) >= shortest && strings.ContainsFunc(v.key, unicode.IsDigit) && !strings.ContainsFunc(v.key, unicode.IsSpace)
}
