package store

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/backstep-dev/backstep/internal/search"
)

// Group is some finished runs, summed up.
type Group struct {
	Keys []string
	// Period is when the group's period starts, and First when its first run did.
	Period, First time.Time
	Examples      []string

	Runs, Passed, Failed, WithErrors, Recovered uint64
	// ToolOutcomes counts the calls whose outcome is known.
	Steps, ToolCalls, ToolOutcomes, ToolErrors uint64
	// Priced counts the runs whose cost is known, and PricedPassed those of them that passed.
	Priced, PricedPassed uint64
	CostUSD              float64
	// These count the tokens of the runs that report both.
	CacheInput, CacheRead float64
	// These are the median and the 95th percentile, which are NaN if no time is known.
	RunSeconds, ToolSeconds []float64
}

// Grouping says how [Store.Measure] sums runs up.
type Grouping struct {
	// Fields must pass [CheckGrouping].
	Fields []string
	// Period is 0 for all time.
	Period time.Duration
	Limit  int
	// These leave out the parts of a group that take longest.
	SkipRunTimes, SkipToolTimes, SkipExamples bool
}

// Measure returns the largest groups of the finished runs that a query selects.
func (s *Store) Measure(ctx context.Context, q RunQuery, by Grouping) ([]Group, error) {
	c := q.conditions()
	c.add("finished")
	start := "toInt64(0)"
	if by.Period > 0 {
		start = fmt.Sprintf("toInt64(intDiv(listed_ns, %d) * %[1]d)", by.Period.Nanoseconds())
	}
	calls, outcomes, failures, seconds := "tool_calls", "tool_outcomes", "tool_errors", "arrayFlatten(seconds_by_tool)"
	var joins, keys string
	var names []string
	qualify := "1"
	for _, field := range by.Fields {
		g := groupBy(field)
		if c.add(g.where); field == "tool" {
			g.join += ", calls_by_tool AS own_calls, outcomes_by_tool AS own_outcomes, errors_by_tool AS own_errors, seconds_by_tool AS own_seconds"
			calls, outcomes, failures, seconds = "own_calls", "own_outcomes", "own_errors", "own_seconds"
		}
		joins, keys, names, qualify = joins+g.join, keys+g.key+", ", append(names, g.shown), qualify+" AND "+g.qualify
	}
	const reportsCache = "isNotNull(input_tokens) AND isNotNull(cache_read_tokens)"
	var g Group
	var periodStart, first int64
	var selected []string
	var targets []any
	for _, column := range []struct {
		sql     string
		into    any
		skipped bool
	}{
		{"CAST([" + strings.Join(names, ", ") + "], 'Array(String)') AS keys", &g.Keys, false},
		{start + " AS period", &periodStart, false},
		{"min(listed_ns)", &first, false},
		// The function sorts upwards only, so both parts of a list's order are turned over.
		{"arrayMap(newest -> lower(hex(bitNot(newest.2))), groupArraySorted(3)((-listed_ns, bitNot(trace_id))))", &g.Examples, by.SkipExamples},
		{"count() AS size", &g.Runs, false},
		{"countIf(verdict = 'pass')", &g.Passed, false},
		{"countIf(verdict = 'fail')", &g.Failed, false},
		{"countIf(tool_errors > 0)", &g.WithErrors, false},
		{"countIf(tool_errors > 0 AND verdict = 'pass')", &g.Recovered, false},
		{"toUInt64(sum(step_count))", &g.Steps, false},
		{"toUInt64(sum(" + calls + "))", &g.ToolCalls, false},
		{"sum(" + outcomes + ")", &g.ToolOutcomes, false},
		{"sum(" + failures + ")", &g.ToolErrors, false},
		{"countIf(isNotNull(cost_usd))", &g.Priced, false},
		{"countIf(isNotNull(cost_usd) AND verdict = 'pass')", &g.PricedPassed, false},
		{"sum(ifNull(cost_usd, 0))", &g.CostUSD, false},
		{"sumIf(toFloat64(ifNull(input_tokens, 0)), " + reportsCache + ")", &g.CacheInput, false},
		{"sumIf(toFloat64(ifNull(cache_read_tokens, 0)), " + reportsCache + ")", &g.CacheRead, false},
		{"quantilesExactInclusiveIf(0.5, 0.95)((end_ns - start_ns) / 1e9, start_ns > 0 AND end_ns > start_ns)", &g.RunSeconds, by.SkipRunTimes},
		{"quantilesExactInclusiveArray(0.5, 0.95)(" + seconds + ")", &g.ToolSeconds, by.SkipToolTimes},
	} {
		if !column.skipped {
			selected, targets = append(selected, column.sql), append(targets, column.into)
		}
	}
	sql := "SELECT " + strings.Join(selected, ", ") + " FROM runs FINAL" + joins + c.where() +
		" GROUP BY " + keys + "period QUALIFY " + qualify + " ORDER BY size DESC, keys, period LIMIT " + c.bind(by.Limit)
	var groups []Group
	err := s.query(ctx, "measure runs", sql, func(row driver.Rows) error {
		g = Group{}
		err := row.Scan(targets...)
		g.Period, g.First = fromNanos(periodStart), fromNanos(first)
		groups = append(groups, g)
		return err
	}, c.args...)
	return groups, err
}

// Share counts the runs that a query selects, and the hits among them that also meet a search, at one moment.
func (s *Store) Share(ctx context.Context, q RunQuery, matching search.Query) (hits, runs uint64, _ error) {
	c := q.conditions()
	where := c.where()
	c.terms = []string{"1"}
	for _, term := range matching {
		c.search(term)
	}
	err := s.query(ctx, "count a share of runs", "SELECT countIf("+strings.Join(c.terms, " AND ")+"), count() FROM runs FINAL"+where,
		func(row driver.Rows) error { return row.Scan(&hits, &runs) }, c.args...)
	return hits, runs, err
}
