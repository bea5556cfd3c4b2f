package grading

import (
	"cmp"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/internal/canon"
)

// comparison is the best pairing of a run's calls with a reference's.
type comparison struct {
	match Match
	work  matchingWork
	// matched counts the pairs that agree in name, in arguments and, where it counts, in order.
	expected, actual, matched int
	// inOrder holds those pairs where order counts, in the reference's order.
	inOrder []callPair
	// misplaced pairs agree in all but order.
	misplaced []callPair
	// wrong pairs calls of the right tool with other arguments.
	wrong []wrongCall
	// missing and unexpected hold only what the way of matching does not allow.
	missing    []*expectation
	unexpected []*madeCall
	// rejected holds the calls that were left out for having had no effect.
	rejected []*madeCall
	// unverified counts the pairs that agree only if arguments that the trace lacks were right.
	unverified int
}

type callPair struct {
	want *expectation
	got  *madeCall
}

type wrongCall struct {
	got         *madeCall
	form        *expectedForm
	differences []difference
}

// expectation is an expected call. Its forms are the call itself, then its alternatives.
type expectation struct {
	// index is its place in the reference's tool_calls.
	index int
	forms []*expectedForm
	// key is equal for expectations that say the same.
	key string
}

type expectedForm struct {
	name string
	// value is nil where the call gives no arguments.
	value *argumentValue
	scope *ruleScope
}

func (f *expectedForm) takesAnything() bool { return f.value == nil || f.scope.skipped }

// takesAnything reports whether any call of the tool meets the expectation.
func (e *expectation) takesAnything(tool string) bool {
	return slices.ContainsFunc(e.forms, func(f *expectedForm) bool { return f.name == tool && f.takesAnything() })
}

// madeCall is a call that takes part in a comparison.
type madeCall struct {
	*call
	// arguments is nil where the trace lacks them. Arguments that are not JSON count as one text.
	arguments *argumentValue
}

// compare returns nil when there is nothing to compare with.
func compare(calls []*call, reference *Reference) *comparison {
	if reference == nil || reference.IgnoreToolCalls {
		return nil
	}
	r := &comparison{match: reference.Match}
	wanted := expectationsOf(reference)
	made := r.admit(calls, reference)
	table := r.fitTable(wanted, made)
	m := newMatching(table, len(wanted))
	m.extend(&r.work)
	if r.match.ordered() {
		m = r.pairInOrder(m, wanted, made)
	}
	r.expected = len(wanted)
	var spare []*madeCall
	for row, got := range made {
		switch column := m.columnOf[row]; {
		case column >= 0:
			r.actual++
			r.matched++
			if got.arguments == nil && !wanted[column].takesAnything(got.Name) {
				r.unverified++
			}
		case got.Outcome.Rejected():
			r.rejected = append(r.rejected, got)
		default:
			r.actual++
			spare = append(spare, got)
		}
	}
	r.matched -= len(r.misplaced)
	var unmet []*expectation
	for column, want := range wanted {
		if m.rowOf[column] < 0 {
			unmet = append(unmet, want)
		}
	}
	r.pairNearMisses(unmet, spare)
	return r
}

// expectationsOf returns the expected calls that are compared. Where their order does not count they
// are sorted, so that it cannot change the result, with those that take any arguments last.
func expectationsOf(reference *Reference) []*expectation {
	var wanted []*expectation
	compares, scopes := reference.toolFilter(), scopesOfTools(reference.ArgumentRules)
	for i, expected := range reference.ToolCalls {
		if !compares(expected.Name) {
			continue
		}
		want := &expectation{index: i}
		for _, c := range append([]ExpectedCall{expected}, expected.Alternatives...) {
			form := &expectedForm{name: c.Name, scope: cmp.Or(scopes[c.Name], scopes[""])}
			want.key += "\x00" + c.Name + "\x00"
			if c.Arguments != "" {
				value, _ := canon.ParseArguments(c.Arguments) // Validate has seen it.
				form.value = newArgumentValue(value, true)
				want.key += canon.Value(value)
			}
			want.forms = append(want.forms, form)
		}
		wanted = append(wanted, want)
	}
	if !reference.Match.ordered() {
		slices.SortStableFunc(wanted, func(a, b *expectation) int {
			return cmp.Or(trueLast(a.forms[0].takesAnything(), b.forms[0].takesAnything()), cmp.Compare(a.key, b.key))
		})
	}
	return wanted
}

// admit returns the calls that may be paired, from the first choice to the last. The order of calls
// that were made together does not show in it.
func (r *comparison) admit(calls []*call, reference *Reference) []*madeCall {
	var made []*madeCall
	compares, values := reference.toolFilter(), map[string]*argumentValue{}
	for _, c := range calls {
		if !compares(c.Name) {
			continue
		}
		if c.Arguments != nil && values[c.key] == nil {
			value := c.value
			if c.malformed != nil {
				value = *c.Arguments
			}
			values[c.key] = newArgumentValue(value, false)
		}
		if got := (&madeCall{c, values[c.key]}); !c.Outcome.Rejected() || reference.AllowRejected && got.arguments != nil {
			made = append(made, got)
		} else {
			r.rejected = append(r.rejected, got)
		}
	}
	slices.SortStableFunc(made, func(a, b *madeCall) int {
		return cmp.Or(trueLast(a.Outcome.Rejected(), b.Outcome.Rejected()), trueLast(a.arguments == nil, b.arguments == nil), a.before(b))
	})
	return made
}

func (c *madeCall) before(other *madeCall) int {
	if c.place != other.place {
		return cmp.Compare(c.place, other.place)
	}
	return cmp.Or(cmp.Compare(c.key, other.key), cmp.Compare(c.Outcome, other.Outcome))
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

// fitTable has a row for each call and a column for each expectation. A call whose arguments are
// unknown may meet any expectation of its tool.
func (r *comparison) fitTable(wanted []*expectation, made []*madeCall) fitTable {
	// Equal calls are compared once, and share their row.
	type toolCalls struct {
		index   argumentIndex
		rows    []columnSet
		unknown columnSet
		// any holds the expectations that every call of the tool meets.
		any columnSet
	}
	tools, rows := map[string]*toolCalls{}, map[string]columnSet{}
	table := make(fitTable, len(made))
	for i, got := range made {
		if tools[got.Name] == nil {
			tools[got.Name] = &toolCalls{unknown: newColumnSet(len(wanted)), any: newColumnSet(len(wanted))}
		}
		tool := tools[got.Name]
		if got.arguments == nil {
			table[i] = tool.unknown
			continue
		}
		if rows[got.key] == nil {
			rows[got.key] = newColumnSet(len(wanted))
			tool.rows, tool.index.values = append(tool.rows, rows[got.key]), append(tool.index.values, got.arguments)
		}
		table[i] = rows[got.key]
	}
	for column, want := range wanted {
		for _, form := range want.forms {
			tool := tools[form.name]
			if tool == nil {
				continue
			}
			if tool.unknown.add(column); form.takesAnything() {
				tool.any.add(column)
			} else {
				tool.index.eachFit(&r.work, form.value, form.scope, func(i int) { tool.rows[i].add(column) })
			}
		}
	}
	for _, tool := range tools {
		for _, row := range tool.rows {
			for i, word := range tool.any {
				row[i] |= word
			}
		}
	}
	return table
}

// pairInOrder makes the most pairs that keep the reference's order, then as many more as can be.
// Of the rejected calls it uses only those that the unordered pairing could not do without.
func (r *comparison) pairInOrder(unordered *matching, wanted []*expectation, made []*madeCall) *matching {
	table, byPlace := slices.Clone(unordered.table), map[int][]int{}
	for row, got := range made {
		if got.Outcome.Rejected() && unordered.columnOf[row] < 0 {
			table[row] = newColumnSet(len(wanted))
		}
		byPlace[got.place] = append(byPlace[got.place], row)
	}
	var groups [][]int
	for _, place := range slices.Sorted(maps.Keys(byPlace)) {
		groups = append(groups, byPlace[place])
	}
	m, inOrder := newMatching(table, len(wanted)), make([]bool, len(made))
	for _, cell := range longestInOrder(&r.work, table, groups, len(wanted)) {
		m.join(cell.row, cell.column)
		r.inOrder, inOrder[cell.row] = append(r.inOrder, callPair{wanted[cell.column], made[cell.row]}), true
	}
	m.extend(&r.work)
	for row, column := range m.columnOf {
		if column >= 0 && !inOrder[row] {
			r.misplaced = append(r.misplaced, callPair{wanted[column], made[row]})
		}
	}
	return m
}

// pairNearMisses pairs what is left over, tool by tool, so that the fewest fields differ. An
// expectation's alternatives in other tools get their turn after every expectation's own tool.
func (r *comparison) pairNearMisses(unmet []*expectation, spare []*madeCall) {
	for _, alternatives := range []bool{false, true} {
		rows, columns := map[string][]int{}, map[string][]int{}
		for row, got := range spare {
			rows[got.Name] = append(rows[got.Name], row)
		}
		for column, want := range unmet {
			for i, form := range want.forms {
				if (i == 0 || alternatives) && !slices.Contains(columns[form.name], column) {
					columns[form.name] = append(columns[form.name], column)
				}
			}
		}
		for _, tool := range slices.Sorted(maps.Keys(columns)) {
			open := slices.DeleteFunc(columns[tool], func(column int) bool { return unmet[column] == nil })
			for _, cell := range nearestPairs(rows[tool], open, func(row, column int) int {
				_, distance := r.nearestForm(unmet[column], spare[row])
				return distance
			}) {
				const mostFields = 10
				got := spare[cell.row]
				form, _ := r.nearestForm(unmet[cell.column], got)
				r.wrong = append(r.wrong, wrongCall{got, form, r.work.differences(form.value, got.arguments, form.scope, mostFields)})
				unmet[cell.column], spare[cell.row] = nil, nil
			}
		}
		unmet = slices.DeleteFunc(unmet, func(want *expectation) bool { return want == nil })
		spare = slices.DeleteFunc(spare, func(got *madeCall) bool { return got == nil })
	}
	if !r.match.allowsMissing() {
		r.missing = unmet
	}
	if !r.match.allowsExtra() {
		r.unexpected = spare
	}
}

// nearestForm picks among the forms that have the call's tool.
func (r *comparison) nearestForm(want *expectation, got *madeCall) (nearest *expectedForm, least int) {
	for _, form := range want.forms {
		if form.name != got.Name {
			continue
		}
		if distance := r.work.distance(form.value, got.arguments, form.scope); nearest == nil || distance < least {
			nearest, least = form, distance
		}
	}
	return nearest, least
}
