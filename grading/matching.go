package grading

import "slices"

// maximumMatching pairs as many left items with right items as can be, by augmenting paths. It
// returns the left partner of each right item, or -1.
func maximumMatching(left, right int, fits func(l, r int) bool) []int {
	edges := make([][]int, left)
	for l := range left {
		// With as many candidates as there are left items, one is always free.
		for r := 0; r < right && len(edges[l]) < left; r++ {
			if fits(l, r) {
				edges[l] = append(edges[l], r)
			}
		}
	}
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
	for l := range left {
		place(l, l+1)
	}
	return partner
}
