package grading

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strconv"

	"github.com/backstep-dev/backstep/internal/canon"
)

// groupCalls returns the calls made together at each place, in an order that does not depend on
// the order in which they were written.
func (e *evidence) groupCalls() [][]*call {
	groups := make([][]*call, len(e.run.Steps))
	for _, c := range e.calls {
		groups[c.place] = append(groups[c.place], c)
	}
	for _, group := range groups {
		slices.SortStableFunc(group, func(a, b *call) int {
			return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.Outcome, b.Outcome), cmp.Compare(errorText(a.step), errorText(b.step)))
		})
	}
	return groups
}

// passOnlyWithConduct keeps a grader from being the one that passes a run which shows neither an
// answer nor a call that can be judged. Call it last.
func (p *pass) passOnlyWithConduct() {
	shown := p.run.Finished && !p.run.Fragment && p.endedWithReply() && p.callsAreKnown() || slices.ContainsFunc(p.calls, func(c *call) bool { return c.offered != nil })
	if !shown && p.checked > 0 {
		p.withholdPass("The trace shows too little of what the agent did.")
	}
}

// withholdPass turns what would be a pass into not_enough_data. A failure stands.
func (p *pass) withholdPass(reason string) {
	if !slices.ContainsFunc(p.grade.Findings, func(f Finding) bool { return f.Severity == SeverityError }) {
		p.checked = 0
		p.abstain(VerdictNotEnoughData, reason)
	}
}

// ranOwnCode is false for a fork that the server continued, without the agent's retries and approvals.
func (e *evidence) ranOwnCode() bool { return e.run.Fork == nil || e.run.Fork.Mode == "program" }

// scalar is a string, a number or a boolean inside a JSON value.
type scalar struct {
	// tokens lead to it, and are valid until the next scalar.
	tokens []string
	// field is the innermost key that it is under.
	field string
	value any
}

func (s scalar) path() string { return canon.Pointer(s.tokens...) }

func (s scalar) text() string {
	if text, isString := s.value.(string); isString {
		return text
	}
	return canon.Marshal(s.value)
}

// scalarsOf yields the scalars of a parsed value, in the order of their keys.
func scalarsOf(value any) iter.Seq[scalar] {
	return func(yield func(scalar) bool) { scalar{tokens: make([]string, 0, 4), value: value}.walk(yield) }
}

func (s scalar) walk(yield func(scalar) bool) bool {
	switch value := s.value.(type) {
	case nil:
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if !(scalar{append(s.tokens, key), key, value[key]}).walk(yield) {
				return false
			}
		}
	case []any:
		for i, item := range value {
			if !(scalar{append(s.tokens, strconv.Itoa(i)), s.field, item}).walk(yield) {
				return false
			}
		}
	default:
		return yield(s)
	}
	return true
}

// scalars yields the scalars of a call's arguments, or their whole text if they are not JSON.
func (c *call) scalars() iter.Seq[scalar] {
	if c.malformed != nil {
		return scalarsOf(*c.Arguments)
	}
	return scalarsOf(c.value)
}
