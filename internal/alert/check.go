package alert

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/internal/search"
	"github.com/backstep-dev/backstep/internal/stats"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/internal/wire"
)

const (
	// A drop is tested again and again, so it has to be far less likely than one in twenty, and large enough to matter.
	dropChance, leastDrop = 0.00005, 0.02
	// mostNames bounds the tools or faults that one query returns.
	mostNames = 100_000
	// mostNewFaults is for one check. The rest wait for the next.
	mostNewFaults = 10
)

// firing is a rule's condition that holds.
type firing struct {
	// subject tells apart the episodes that one rule can have at once.
	subject, message, query string
}

// reading is a measure over one window, and the runs that it rests on. A share of runs is hits out of them.
type reading struct {
	value      float64
	hits, runs int
}

//nolint:gosec // They count rows.
func shareOf(hits, runs uint64) reading {
	return reading{value: float64(hits) / float64(runs), hits: int(hits), runs: int(runs)}
}

// dropped reports whether a share fell by more than chance explains.
func dropped(before, after reading) bool {
	pair := stats.Pair{Before: stats.Task{Passed: before.hits, Trials: before.runs}, After: stats.Task{Passed: after.hits, Trials: after.runs}}
	return before.value-after.value >= leastDrop-1e-12 && stats.ChanceOfDrop(pair) <= dropChance
}

func terms(some ...string) string {
	return strings.Join(slices.DeleteFunc(some, func(term string) bool { return term == "" }), " ")
}

func moment(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000000Z") }

// counted is a search for the runs that the rule reads in the window that ends at a time.
func (r *Rule) counted(end time.Time) string {
	narrowed := ""
	if r.Grader != "" {
		narrowed = "grade:" + search.Quote(r.Grader+":pass") + "," + search.Quote(r.Grader+":fail")
	} else if r.Tool != "" {
		narrowed = "tool:" + search.Quote(r.Tool)
	}
	return terms(r.Search, narrowed, "is:finished", "time>="+moment(end.Add(-r.window)), "time<"+moment(end))
}

func (r *Rule) query(selection string) (store.RunQuery, error) {
	query, err := search.Parse(selection, time.Now())
	query = query.Redacted(func(name, value string) []string { return r.redactor.Spellings(r.Project, name, value) })
	return store.RunQuery{Project: r.Project, Search: query}, err
}

// group sums up the runs that a search finds, with the calls of the rule's tool alone if it has one.
func (r *Rule) group(ctx context.Context, s *store.Store, selection string) (store.Group, error) {
	query, err := r.query(selection)
	if err != nil {
		return store.Group{}, err
	}
	var fields []string
	if r.Tool != "" {
		fields = []string{"tool"}
	}
	groups, err := s.Measure(ctx, query, store.Grouping{Fields: fields, Limit: mostNames, SkipExamples: true})
	if i := slices.IndexFunc(groups, func(g store.Group) bool { return r.Tool == "" || strings.EqualFold(g.Keys[0], r.Tool) }); i >= 0 {
		return groups[i], err
	}
	return store.Group{}, err
}

// share reads how many of the runs that a search finds also meet a second.
func (r *Rule) share(ctx context.Context, s *store.Store, selection, matching string) (reading, error) {
	all, err := r.query(selection)
	some, matchingErr := r.query(matching)
	if err = cmp.Or(err, matchingErr); err != nil {
		return reading{}, err
	}
	hits, runs, err := s.Share(ctx, all, some.Search)
	return shareOf(hits, runs), err
}

func (r *Rule) read(ctx context.Context, s *store.Store, end time.Time) (reading, error) {
	if r.Grader != "" {
		return r.share(ctx, s, r.counted(end), "grade:"+search.Quote(r.Grader+":pass"))
	} else if r.Matching != "" {
		return r.share(ctx, s, r.counted(end), r.Matching)
	}
	switch g, err := r.group(ctx, s, r.counted(end)); {
	case err != nil:
		return reading{}, err
	case r.Measure == "pass_rate":
		return shareOf(g.Passed, g.Passed+g.Failed), nil
	case r.Measure == "recovery_rate":
		return shareOf(g.Recovered, g.WithErrors), nil
	case strings.HasPrefix(r.Measure, "cost_"):
		return reading{value: wire.Measures(g)[r.Measure], runs: int(g.Priced)}, nil //nolint:gosec // It counts rows.
	default:
		return reading{value: wire.Measures(g)[r.Measure], runs: int(g.Runs)}, nil //nolint:gosec // It counts rows.
	}
}

// check returns what holds now. seen holds the faults that are known not to be new, and grows.
func (r *Rule) check(ctx context.Context, s *store.Store, now time.Time, seen map[string]bool) ([]firing, error) {
	if r.NewFault {
		return r.newFaults(ctx, s, now, seen)
	}
	got, err := r.read(ctx, s, now)
	if err != nil || got.runs < *r.MinRuns || math.IsNaN(got.value) || math.IsInf(got.value, 0) {
		return nil, err
	}
	message := r.state(got)
	switch {
	case r.Above != nil && got.value > *r.Above, r.Below != nil && got.value < *r.Below:
		message += ", which is " + r.bound() + "."
	case r.Drop:
		before, err := r.read(ctx, s, now.Add(-r.window))
		if err != nil || !dropped(before, got) {
			return nil, err
		}
		message += fmt.Sprintf(", down from %s in the period before (%s).", r.format(before.value), runsInWords(before.runs))
	default:
		return nil, nil
	}
	return []firing{{message: message, query: terms(r.counted(now), r.Matching)}}, nil
}

// faults returns the faults of the runs that a search finds, the commonest first.
func (r *Rule) faults(ctx context.Context, s *store.Store, selection string) ([]store.Facet, error) {
	query, err := r.query(selection)
	if err != nil {
		return nil, err
	}
	return s.Facets(ctx, query, []string{"fault"}, "", mostNames)
}

func (r *Rule) newFaults(ctx context.Context, s *store.Store, now time.Time, seen map[string]bool) (fired []firing, _ error) {
	recent, err := r.faults(ctx, s, r.counted(now))
	if err != nil || !slices.ContainsFunc(recent, func(f store.Facet) bool { return !seen[f.Value] }) {
		return nil, err
	}
	// This reads the project's whole history, so it waits until there is a fault to ask about.
	earlier, err := r.faults(ctx, s, terms(r.Search, "is:finished", "time<"+moment(now.Add(-r.window))))
	if err != nil {
		return nil, err
	}
	for _, f := range earlier {
		seen[f.Value] = true
	}
	for _, f := range recent {
		if !seen[f.Value] && len(fired) < mostNewFaults {
			words := text.Line(strings.Replace(f.Value, ":", " in ", 1), 200)
			fired = append(fired, firing{f.Value, "A new fault: " + words + ".", terms(r.Search, "fault:"+search.Quote(f.Value))})
		}
	}
	return fired, nil
}
