package grading

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strconv"
)

// argumentIndex finds the values that fit an expected one without trying them all: one that fits
// holds every scalar that is compared, the rarest included.
type argumentIndex struct {
	values []*argumentValue
	// holders lists, by a scalar's loose key, the values that hold it. It is built when first needed.
	holders map[string][]int
	// numbers are sorted, and numberHolders gives the value that holds each.
	numbers       []float64
	numberHolders []int
}

// eachFit calls visit, once or more, with the index of each value that fits.
func (x *argumentIndex) eachFit(work *matchingWork, want *argumentValue, scope *ruleScope, visit func(int)) {
	try := func(i int) {
		if work.fits(want, x.values[i], scope) {
			visit(i)
		}
	}
	const fewValues = 8
	if len(x.values) > fewValues && !work.exhausted() {
		if x.holders == nil {
			x.build(work)
		}
		if candidates, narrowed := x.candidates(work, want, scope); narrowed && len(candidates) < len(x.values) {
			for _, i := range candidates {
				try(i)
			}
			return
		}
	}
	for i := 0; i < len(x.values) && !work.exhausted(); i++ {
		try(i)
	}
}

func (x *argumentIndex) build(work *matchingWork) {
	type held struct {
		number float64
		holder int
	}
	var numbers []held
	x.holders = map[string][]int{}
	for i, value := range x.values {
		value.eachScalar(func(scalar *argumentValue) {
			const indexingWork = 10
			work.spend(indexingWork)
			if holders := x.holders[scalar.looseKey]; len(holders) == 0 || holders[len(holders)-1] != i {
				x.holders[scalar.looseKey] = append(holders, i)
			}
			if scalar.kind == argumentNumber {
				numbers = append(numbers, held{scalar.number, i})
			}
		})
	}
	slices.SortFunc(numbers, func(a, b held) int { return cmp.Compare(a.number, b.number) })
	for _, n := range numbers {
		x.numbers, x.numberHolders = append(x.numbers, n.number), append(x.numberHolders, n.holder)
	}
}

// candidates returns the only values that may fit, or false if any may.
func (x *argumentIndex) candidates(work *matchingWork, want *argumentValue, scope *ruleScope) (found []int, narrowed bool) {
	switch {
	case want == nil || scope.skipped || !work.spend(1):
		return nil, false
	case want.kind == argumentChoice:
		for _, option := range want.items {
			more, narrowed := x.candidates(work, option, scope)
			if !narrowed || len(found)+len(more) > len(x.values) {
				return nil, false
			}
			found = append(found, more...)
		}
		return found, true
	case want.kind == argumentObject || want.kind == argumentList:
		for i, item := range want.items {
			token := strconv.Itoa(i)
			if want.kind == argumentObject {
				token = want.names[i]
			}
			if fewer, ok := x.candidates(work, item, scope.child(token)); ok && (!narrowed || len(fewer) < len(found)) {
				found, narrowed = fewer, true
			}
		}
		return found, narrowed
	case scope.ignored:
		return nil, false
	}
	margin := scope.margin(want)
	if margin == 0 {
		return x.holders[want.looseKey], true
	}
	margin += floatError * (math.Abs(want.number) + margin)
	from := sort.SearchFloat64s(x.numbers, want.number-margin)
	to := sort.Search(len(x.numbers), func(i int) bool { return x.numbers[i] > want.number+margin })
	return x.numberHolders[from:to], true
}
