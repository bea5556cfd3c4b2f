package grading

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

// columnSet is a set of columns, a bit for each.
type columnSet []uint64

func newColumnSet(columns int) columnSet { return make(columnSet, (columns+63)/64) }

func (s columnSet) add(column int)      { s[column>>6] |= 1 << (column & 63) }
func (s columnSet) has(column int) bool { return s[column>>6]>>(column&63)&1 == 1 }

// firstOutside returns the lowest column that is in s and not in other, or -1.
func (s columnSet) firstOutside(other columnSet) int {
	for i, word := range s {
		if word &^= other[i]; word != 0 {
			return i<<6 + bits.TrailingZeros64(word)
		}
	}
	return -1
}

// all yields the columns in rising order.
func (s columnSet) all(yield func(int) bool) {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			if !yield(i<<6 + bits.TrailingZeros64(word)) {
				return
			}
		}
	}
}

// fitTable holds, for each row (something actual), the columns (things expected) that it meets.
type fitTable []columnSet

func newFitTable(rows, columns int) fitTable {
	width := (columns + 63) / 64
	table, words := make(fitTable, rows), make(columnSet, rows*width)
	for row := range table {
		table[row] = words[row*width : (row+1)*width]
	}
	return table
}

type matchedCell struct{ row, column int }

// matching pairs rows with columns that they meet, one to one.
type matching struct {
	table fitTable
	// rowOf and columnOf hold -1 for what has no partner.
	rowOf, columnOf []int
	taken, visited  columnSet
}

func newMatching(table fitTable, columns int) *matching {
	return &matching{
		table: table, rowOf: slices.Repeat([]int{-1}, columns), columnOf: slices.Repeat([]int{-1}, len(table)),
		taken: newColumnSet(columns), visited: newColumnSet(columns),
	}
}

func (m *matching) join(row, column int) {
	m.rowOf[column], m.columnOf[row] = row, column
	m.taken.add(column)
}

// extend makes as many pairs as can be, by augmenting paths. Whatever has a partner keeps one, so
// where rows compete the earlier win.
func (m *matching) extend(work *matchingWork) {
	for row := range m.table {
		// A search that failed leaves its columns marked, since they lead nowhere until a pair changes.
		if m.columnOf[row] < 0 && m.place(work, row) {
			clear(m.visited)
		}
	}
}

func (m *matching) place(work *matchingWork, row int) bool {
	if !work.spend(1 + len(m.taken)/8) {
		return false
	}
	column := m.table[row].firstOutside(m.taken)
	for column < 0 {
		held := m.table[row].firstOutside(m.visited)
		if held < 0 || work.exhausted() {
			return false
		}
		if m.visited.add(held); m.place(work, m.rowOf[held]) {
			column = held
		}
	}
	m.join(row, column)
	return true
}

// leftOver returns the columns and the rows that have no partner.
func (m *matching) leftOver() (columns, rows []int) {
	single := func(partners []int) (found []int) {
		for i, partner := range partners {
			if partner < 0 {
				found = append(found, i)
			}
		}
		return found
	}
	return single(m.rowOf), single(m.columnOf)
}

// nearestPairs gives each of the fewer a partner among the others, so that the distances add up to
// the least, and returns the pairs by row. Past maxCells distances it does so block by block.
func nearestPairs(rows, columns []int, distance func(row, column int) int) []matchedCell {
	const maxCells, blockSide = 4096, 64
	few, many, cell := rows, slices.Clone(columns), func(f, m int) matchedCell { return matchedCell{f, m} }
	if len(rows) > len(columns) {
		few, many, cell = columns, slices.Clone(rows), func(f, m int) matchedCell { return matchedCell{m, f} }
	}
	var pairs []matchedCell
	for block := range slices.Chunk(few, blockSide) {
		costs := make([][]int, len(block))
		for i, f := range block {
			for _, m := range many[:min(len(many), maxCells/len(block))] {
				c := cell(f, m)
				costs[i] = append(costs[i], distance(c.row, c.column))
			}
		}
		for j, i := range cheapestAssignment(costs) {
			if i >= 0 {
				pairs, many[j] = append(pairs, cell(block[i], many[j])), -1
			}
		}
		many = slices.DeleteFunc(many, func(m int) bool { return m < 0 })
	}
	slices.SortFunc(pairs, func(a, b matchedCell) int { return cmp.Compare(a.row, b.row) })
	return pairs
}

// cheapestAssignment is the Hungarian method, for no more rows than columns. It returns the row of
// each column, or -1.
func cheapestAssignment(costs [][]int) []int {
	// The extra column, start, holds the row that is being placed.
	start := len(costs[0])
	rowOf := slices.Repeat([]int{-1}, start+1)
	rowPrice, columnPrice, cameFrom := make([]int, len(costs)), make([]int, start+1), make([]int, start+1)
	for row := range costs {
		slack, reached := slices.Repeat([]int{math.MaxInt}, start+1), make([]bool, start+1)
		column := start
		for rowOf[start] = row; rowOf[column] >= 0; {
			reached[column] = true
			from, next := rowOf[column], start
			for c := range start {
				if reached[c] {
					continue
				}
				if reduced := costs[from][c] - rowPrice[from] - columnPrice[c]; reduced < slack[c] {
					slack[c], cameFrom[c] = reduced, column
				}
				if next == start || slack[c] < slack[next] {
					next = c
				}
			}
			step := slack[next]
			for c := range reached {
				if reached[c] {
					rowPrice[rowOf[c]] += step
					columnPrice[c] -= step
				} else {
					slack[c] -= step
				}
			}
			column = next
		}
		for ; column != start; column = cameFrom[column] {
			rowOf[column] = rowOf[cameFrom[column]]
		}
	}
	return rowOf[:start]
}
