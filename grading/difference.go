package grading

import (
	"slices"
	"strconv"

	"github.com/backstep-dev/backstep/internal/canon"
)

// difference is one place where arguments are not as expected.
type difference struct {
	// path is a JSON Pointer into the actual arguments.
	path      string
	want, got *argumentValue
}

// maxMatchingWork bounds one run's comparison. A unit is about one pair of values compared.
const maxMatchingWork = 100_000_000

// matchingWork counts the work done. Past the limit every step gives up at once, and the results
// mean nothing.
type matchingWork struct{ done int }

func (w *matchingWork) spend(units int) bool {
	w.done += units
	return !w.exhausted()
}

func (w *matchingWork) exhausted() bool { return w.done > maxMatchingWork }

// fits reports whether got is as the rules want it.
func (w *matchingWork) fits(want, got *argumentValue, scope *ruleScope) bool {
	d := differ{work: w}
	return d.walk(want, got, scope)
}

// differences returns at most limit places where got is not as the rules want it.
func (w *matchingWork) differences(want, got *argumentValue, scope *ruleScope, limit int) []difference {
	d := differ{work: w, limit: limit}
	d.walk(want, got, scope)
	return d.found
}

// distance says how unlike two values are, for choosing between near misses.
func (w *matchingWork) distance(want, got *argumentValue, scope *ruleScope) int {
	const farthest = 20
	d := differ{work: w, limit: farthest, countOnly: true}
	d.walk(want, got, scope)
	return d.count
}

// differ walks two values until it has met limit differences, or the first when limit is 0.
type differ struct {
	work         *matchingWork
	limit, count int
	countOnly    bool
	path         []string
	found        []difference
}

func (d *differ) full() bool { return d.count >= max(d.limit, 1) || d.work.exhausted() }

func (d *differ) recording() bool { return d.limit > 0 && !d.countOnly }

func (d *differ) differ(want, got *argumentValue) bool {
	d.count++
	if d.recording() {
		d.found = append(d.found, difference{canon.Pointer(d.path...), want, got})
	}
	return false
}

func (d *differ) walk(want, got *argumentValue, scope *ruleScope) bool {
	switch {
	case !d.work.spend(1):
		return false
	case scope.skipped, want == nil && got == nil:
		return true
	case want.is(argumentChoice):
		// The absence that $optional allows is no leave for any value, even in a partial comparison.
		return slices.ContainsFunc(want.items, func(option *argumentValue) bool {
			return option == nil && got == nil || option != nil && d.work.fits(option, got, scope)
		}) || d.differ(want, got)
	case want == nil && scope.partial:
		return true
	case scope.ignored:
		// Only places below are compared, and a side of another kind lacks them all.
		same := d.walkFields(want, got, scope)
		return !d.full() && d.walkItems(want, got, scope) && same
	case want == nil || got == nil || want.kind != got.kind:
		return d.differ(want, got)
	case want.kind == argumentObject:
		return d.walkFields(want, got, scope)
	case want.kind == argumentList:
		return d.walkItems(want, got, scope)
	}
	return scope.sameScalar(want, got) || d.differ(want, got)
}

func (d *differ) descend(token string, want, got *argumentValue, scope *ruleScope) {
	depth := len(d.path)
	if d.recording() {
		d.path = append(d.path, token)
	}
	d.walk(want, got, scope)
	d.path = d.path[:depth]
}

func (d *differ) walkFields(want, got *argumentValue, scope *ruleScope) bool {
	wantNames, wantFields := want.parts(argumentObject)
	gotNames, gotFields := got.parts(argumentObject)
	before := d.count
	for i, j := 0, 0; (i < len(wantNames) || j < len(gotNames)) && !d.full(); {
		var name string
		var wantField, gotField *argumentValue
		if j == len(gotNames) || i < len(wantNames) && wantNames[i] <= gotNames[j] {
			name, wantField, i = wantNames[i], wantFields[i], i+1
		}
		if j < len(gotNames) && (wantField == nil || gotNames[j] == name) {
			name, gotField, j = gotNames[j], gotFields[j], j+1
		}
		d.descend(name, wantField, gotField, scope.child(name))
	}
	return d.count == before
}

func (d *differ) walkItems(want, got *argumentValue, scope *ruleScope) bool {
	_, wantItems := want.parts(argumentList)
	_, gotItems := got.parts(argumentList)
	// Where only some indexes are compared, the others need not exist.
	byIndex := scope.ignored && scope.child(anyToken).skipped
	switch {
	case byIndex:
	case len(wantItems) != len(gotItems):
		return d.differ(want, got)
	case scope.unordered && len(wantItems) > 1:
		return d.walkUnordered(want, got, scope)
	}
	before := d.count
	for i := 0; i < max(len(wantItems), len(gotItems)) && !d.full(); i++ {
		var wantItem, gotItem *argumentValue
		if i < len(wantItems) {
			wantItem = wantItems[i]
		}
		if i < len(gotItems) {
			gotItem = gotItems[i]
		}
		token := strconv.Itoa(i)
		d.descend(token, wantItem, gotItem, scope.child(token))
	}
	return d.count == before
}

// walkUnordered pairs the items of two lists of one length, and walks those that are left over.
func (d *differ) walkUnordered(want, got *argumentValue, scope *ruleScope) bool {
	n := len(want.items)
	if !d.work.spend(listPairingWork + n*n/8) {
		return false
	}
	scopeOf := func(i int) *ruleScope { return scope.child(strconv.Itoa(i)) }
	fitting, index := newFitTable(n, n), argumentIndex{values: got.items}
	for i, item := range want.items {
		index.eachFit(d.work, item, scopeOf(i), func(j int) { fitting[j].add(i) })
	}
	m := newMatching(fitting, n)
	m.extend(d.work)
	unmet, spare := m.leftOver()
	if len(unmet) == 0 {
		return true
	}
	if d.limit == 0 {
		return d.differ(want, got)
	}
	for _, p := range nearestPairs(spare, unmet, func(j, i int) int { return d.work.distance(want.items[i], got.items[j], scopeOf(i)) }) {
		if !d.full() {
			d.descend(strconv.Itoa(p.row), want.items[p.column], got.items[p.row], scopeOf(p.column))
		}
	}
	return false
}

// listPairingWork is what setting up the pairing of two lists costs, beside comparing two scalars.
const listPairingWork = 30
