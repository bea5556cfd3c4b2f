package grading

import (
	"slices"
	"sort"
)

// orderedStretch says that a group of rows meets columns in [from, end), after the stretches before.
type orderedStretch struct {
	before    *orderedStretch
	group     []int
	from, end int
}

// longestInOrder returns the most pairs in which no row of a later group has a lower column than a
// row of an earlier one. Within a group order does not count. With groups of one, this is the
// longest common subsequence.
func longestInOrder(work *matchingWork, table fitTable, groups [][]int, columns int) []matchedCell {
	// best[n] makes n pairs from the groups so far, within the fewest leading columns.
	best := []*orderedStretch{{}}
	pairsBefore := func(column int) int {
		return sort.Search(len(best), func(n int) bool { return best[n].end > column }) - 1
	}
	type gain struct {
		pairs   int
		stretch *orderedStretch
	}
	var gains []gain
	met, none := newColumnSet(columns), newColumnSet(columns)
	for _, group := range groups {
		group = slices.DeleteFunc(slices.Clone(group), func(row int) bool { return table[row].firstOutside(none) < 0 })
		if len(group) == 0 {
			continue
		}
		clear(met)
		for _, row := range group {
			for i, word := range table[row] {
				met[i] |= word
			}
		}
		latest, most := newLatestColumns(table, group), 0
		gains = gains[:0]
		for column := range met.all {
			latest.admit(work, column)
			if !work.spend(len(latest.columns)) {
				return nil
			}
			for i, from := range latest.columns {
				before := pairsBefore(from)
				if pairs := before + len(latest.columns) - i; pairs > most {
					most = pairs
					if pairs >= len(best) || column+1 < best[pairs].end {
						gains = append(gains, gain{pairs, &orderedStretch{best[before], group, from, column + 1}})
					}
				}
			}
		}
		for _, g := range gains {
			if g.pairs == len(best) {
				best = append(best, nil)
			}
			best[g.pairs] = g.stretch
		}
	}
	var pairs []matchedCell
	for s := best[len(best)-1]; s.before != nil; s = s.before {
		pairs = append(pairs, s.pairs(work, table)...)
	}
	slices.SortFunc(pairs, func(a, b matchedCell) int { return a.column - b.column })
	return pairs
}

func (s *orderedStretch) pairs(work *matchingWork, table fitTable) []matchedCell {
	within := newFitTable(len(s.group), s.end-s.from)
	for i, row := range s.group {
		for column := s.from; column < s.end; column++ {
			if table[row].has(column) {
				within[i].add(column - s.from)
			}
		}
	}
	m := newMatching(within, s.end-s.from)
	m.extend(work)
	var pairs []matchedCell
	for column, i := range m.rowOf {
		if i >= 0 {
			pairs = append(pairs, matchedCell{s.group[i], s.from + column})
		}
	}
	return pairs
}

// latestColumns keeps the highest columns that a group's rows can all meet at once, as columns are
// admitted in rising order. So the most pairs that the group can make from any column onwards is
// the number of kept columns from there, and one pass serves every starting point.
type latestColumns struct {
	table fitTable
	group []int
	// columns is sorted. held gives the column of each of the group's rows, or -1.
	columns, held []int
	// These serve each search in turn, and hold indexes into group.
	reached, unreached, cameFrom []int
}

func newLatestColumns(table fitTable, group []int) *latestColumns {
	return &latestColumns{table: table, group: group, held: slices.Repeat([]int{-1}, len(group)), cameFrom: make([]int, len(group))}
}

// admit takes a column that some row meets. It goes to a free row if rows can shift to make one, and
// else displaces the lowest column that it can.
func (l *latestColumns) admit(work *matchingWork, column int) {
	l.reached, l.unreached = l.reached[:0], l.unreached[:0]
	for i := range l.group {
		l.unreached = append(l.unreached, i)
	}
	target := -1
	reach := func(column, from int) {
		work.spend(1 + len(l.unreached)/4)
		rest := l.unreached[:0]
		for _, i := range l.unreached {
			if !l.table[l.group[i]].has(column) {
				rest = append(rest, i)
				continue
			}
			l.reached, l.cameFrom[i] = append(l.reached, i), from
			if target < 0 || l.held[i] < l.held[target] {
				target = i
			}
		}
		l.unreached = rest
	}
	reach(column, -1)
	for next := 0; next < len(l.reached) && len(l.unreached) > 0 && l.held[target] >= 0; next++ {
		reach(l.held[l.reached[next]], l.reached[next])
	}
	if i, displaced := slices.BinarySearch(l.columns, l.held[target]); displaced {
		l.columns = slices.Delete(l.columns, i, i+1)
	}
	for ; l.cameFrom[target] >= 0; target = l.cameFrom[target] {
		l.held[target] = l.held[l.cameFrom[target]]
	}
	l.held[target], l.columns = column, append(l.columns, column)
}
