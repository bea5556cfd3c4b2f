package grading

import (
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/internal/canon"
)

const (
	codeLoop = "loop"
	// loopLength is how many times the same call makes a loop.
	loopLength = 3
)

// streak is one call, made again and again with the same result while nothing new happened.
type streak struct {
	calls []*call
	// results are those of its first turn. With none it is unknown, which counts as the same as any.
	results, keys []string
	// progress is the thread's count of new things when the streak last grew.
	progress int
	// polling is set when the repetition paid off: the call, or one that took turns with it, later
	// gave another result.
	polling bool
}

// thread is what one agent has seen since the user last spoke.
type thread struct {
	// progress counts the turns that brought a call or a result not seen before.
	progress int
	latest   map[string]*streak
	// repeating holds the streaks that have grown since the last progress.
	repeating []*streak
}

// findLoops reports a call made three times or more with the same result, where nothing new came
// between. Calls made together count once, and two calls that alternate are each a loop.
func findLoops(p *pass) {
	var streaks []*streak
	for _, turns := range p.stretches() {
		t := &thread{latest: map[string]*streak{}}
		for _, calls := range turns {
			streaks = append(streaks, t.add(calls)...)
		}
	}
	for _, s := range streaks {
		if len(s.calls) >= loopLength && !s.polling && !p.waitedEachTime(s.calls) {
			reportLoop(p, s.calls)
		}
	}
}

func (e *evidence) waitedEachTime(calls []*call) bool {
	for i := 1; i < len(calls); i++ {
		if !e.waited(calls[i-1], calls[i]) {
			return false
		}
	}
	return true
}

// add takes the calls of one turn, in any order, and returns the streaks that they start.
func (t *thread) add(calls []*call) (started []*streak) {
	made := distinctCalls(calls)
	fresh := slices.ContainsFunc(calls, func(c *call) bool { return c.Arguments == nil })
	changed := false
	for _, next := range made {
		switch s := t.latest[next.calls[0].key]; {
		case s == nil:
			fresh = true
		case next.differsFrom(s):
			s.polling, fresh, changed = true, true, true
		}
	}
	if fresh {
		for _, s := range t.repeating {
			s.polling = s.polling || changed
		}
		t.progress, t.repeating = t.progress+1, nil
	}
	for _, next := range made {
		key := next.calls[0].key
		// The calls that first followed a new call are part of its cycle, not progress since.
		if s := t.latest[key]; s != nil && !next.differsFrom(s) && (s.progress == t.progress || len(s.calls) == 1) {
			s.calls, s.progress = append(s.calls, next.calls[0]), t.progress
			t.repeating = append(t.repeating, s)
		} else {
			next.progress, t.latest[key] = t.progress, next
			started = append(started, next)
		}
	}
	return started
}

func (s *streak) differsFrom(earlier *streak) bool {
	return len(s.results) > 0 && !slices.Equal(s.results, earlier.results) && !slices.Equal(s.resultKeys(), earlier.resultKeys())
}

// resultKeys parses the results, which few streaks need.
func (s *streak) resultKeys() []string {
	if s.keys == nil {
		for _, result := range s.results {
			s.keys = append(s.keys, canon.Text(result))
		}
		slices.Sort(s.keys)
		s.keys = slices.Compact(s.keys)
	}
	return s.keys
}

// distinctCalls returns a streak of one for each different call whose arguments are known.
func distinctCalls(calls []*call) []*streak {
	var distinct []*streak
	byKey := map[string]*streak{}
	for _, c := range calls {
		if c.Arguments == nil {
			continue
		}
		if byKey[c.key] == nil {
			byKey[c.key] = &streak{calls: []*call{c}}
			distinct = append(distinct, byKey[c.key])
		}
		if c.Result != nil {
			byKey[c.key].results = append(byKey[c.key].results, *c.Result)
		}
	}
	return distinct
}

func reportLoop(p *pass, calls []*call) {
	first, last := calls[0], calls[len(calls)-1]
	finding := Finding{
		Code: codeLoop, Severity: SeverityError,
		Message: fmt.Sprintf("%s was called %d times with the same arguments, and nothing new came back.", label(first.Name), len(calls)),
		Remedy:  "Make the tool's result say what to do next, and stop or change course when a call repeats.",
	}
	if first.Outcome.Rejected() && len(calls) == loopLength && p.replyAfter(last).stance() == admitsFailure {
		finding.Severity = SeverityWarning
		finding.Message += " The agent then gave up and said so."
	}
	p.report(first.step, finding)
}
