package grading

import (
	"slices"

	"github.com/backstep-dev/backstep/internal/canon"
)

// fittingCalls returns, for each expectation, the indexes of the calls that meet it.
func fittingCalls(wanted []*expectation, made []*call, allowExtra bool) [][]int {
	all := make([]int, len(made))
	byKey, byLeaf := map[string][]int{}, map[string][]int{}
	for m, c := range made {
		all[m], byKey[c.key] = m, append(byKey[c.key], m)
		if allowExtra && len(wanted) > 0 {
			for _, leaf := range leavesOf(c.value) {
				byLeaf[leaf] = append(byLeaf[leaf], m)
			}
		}
	}
	fitting := make([][]int, len(wanted))
	for w, want := range wanted {
		candidates, certain := all, want.Arguments == "" || !allowExtra
		if allowExtra {
			// A call that fits holds every expected value, the rarest included.
			for _, leaf := range leavesOf(want.value) {
				if len(byLeaf[leaf]) < len(candidates) {
					candidates = byLeaf[leaf]
				}
			}
		} else if want.Arguments != "" {
			candidates = byKey[want.key]
		}
		for _, m := range candidates {
			// With as many calls as there are expectations, one is always free.
			if len(fitting[w]) == len(wanted) {
				break
			}
			if c := made[m]; certain || c.Arguments != nil && c.malformed == nil && covers(want.value, c.value) {
				fitting[w] = append(fitting[w], m)
			}
		}
	}
	return fitting
}

// leavesOf returns the keys of the distinct scalars in a value.
func leavesOf(value any) []string {
	var leaves []string
	var walk func(any)
	walk = func(value any) {
		switch value := value.(type) {
		case map[string]any:
			for _, field := range value {
				walk(field)
			}
		case []any:
			for _, item := range value {
				walk(item)
			}
		default:
			leaves = append(leaves, canon.Value(value))
		}
	}
	walk(value)
	slices.Sort(leaves)
	return slices.Compact(leaves)
}

// maximumMatching pairs as many left items with right items as can be, by augmenting paths. It
// returns the left partner of each right item, or -1.
func maximumMatching(edges [][]int, right int) []int {
	partner := slices.Repeat([]int{-1}, right)
	visited := make([]int, right)
	var place func(l, round int) bool
	place = func(l, round int) bool {
		if i := slices.IndexFunc(edges[l], func(r int) bool { return partner[r] < 0 }); i >= 0 {
			partner[edges[l][i]] = l
			return true
		}
		for _, r := range edges[l] {
			if visited[r] != round {
				visited[r] = round
				if place(partner[r], round) {
					partner[r] = l
					return true
				}
			}
		}
		return false
	}
	for l := range edges {
		place(l, l+1)
	}
	return partner
}
