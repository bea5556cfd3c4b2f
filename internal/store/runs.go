package store

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"golang.org/x/sync/errgroup"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/search"
)

const (
	defaultPageSize = 50
	maxPageSize     = 1000

	newestFirst = " ORDER BY listed_ns DESC, trace_id DESC"
)

// RunQuery selects a page of a project's runs. A filter left at its zero value selects all.
type RunQuery struct {
	Project string

	Verdict        grading.Verdict
	Running        *bool
	Agent          string
	ConversationID string
	// ParentRunID selects the forks of a run, whatever IncludeForks says.
	ParentRunID  string
	IncludeForks bool
	Search       search.Query
	// Order is one that passes [CheckOrder]. Only [Store.Runs] follows it.
	Order string

	// PageSize is 50 if it is not positive, and at most 1,000.
	PageSize  int
	PageToken string
	SkipTotal bool
}

// orders holds an Int64 for each order of a list, by which it descends. Unknown values come last.
var orders = map[string]string{ //nolint:gosec // These tokens are no credentials.
	"newest": "listed_ns", "oldest": "(-listed_ns)", "slowest": "if(start_ns > 0, end_ns - start_ns, -1)",
	"costliest": "toInt64(least(ifNull(cost_usd, -1), 1e9) * 1e9)", "most_steps": "step_count", "most_tokens": "ifNull(input_tokens + ifNull(output_tokens, 0), -1)",
}

// CheckOrder refuses an order that lists do not have. An empty one is newest first.
func CheckOrder(order string) error {
	if order != "" && orders[order] == "" {
		return fmt.Errorf("the order is %.40q; use %s", order, strings.Join(slices.Sorted(maps.Keys(orders)), ", "))
	}
	return nil
}

// RunPage is a page of runs.
type RunPage struct {
	Runs []*Summary
	// NextPageToken is empty on the last page.
	NextPageToken string
	// Total counts the runs on all pages.
	Total int
}

// Runs lists settled runs. Their age is from their start, or from their first receipt if that is
// earlier: a clock that runs ahead cannot keep a run on top.
func (s *Store) Runs(ctx context.Context, q RunQuery) (RunPage, error) {
	size := min(q.PageSize, maxPageSize)
	if size <= 0 {
		size = defaultPageSize
	}
	q.Order = cmp.Or(q.Order, "newest")
	after, err := parsePageToken(q.PageToken, q.Order)
	if err != nil {
		return RunPage{}, err
	}
	var page RunPage
	var total uint64
	group, ctx := errgroup.WithContext(ctx)
	if c := q.conditions(); !q.SkipTotal {
		group.Go(func() error {
			return s.query(ctx, "count runs", "SELECT count() FROM runs FINAL"+c.where(), func(row driver.Rows) error { return row.Scan(&total) }, c.args...)
		})
	}
	group.Go(func() error {
		places, err := s.firstPlaces(ctx, q, after, size+1)
		if len(places) > size {
			places, page.NextPageToken = places[:size], places[size-1].token(q.Order)
		}
		if err == nil {
			page.Runs, err = s.runsAt(ctx, q.Project, places)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return RunPage{}, err
	}
	if !q.SkipTotal {
		page.Total = max(int(total), len(page.Runs))
	}
	return page, nil
}

// EachRun visits the runs that a query selects, up to a limit and newest first, whatever its page.
func (s *Store) EachRun(ctx context.Context, q RunQuery, limit int, visit func(*Summary)) error {
	c := q.conditions()
	return s.eachRun(ctx, c.where()+newestFirst+" LIMIT "+c.bind(limit), c.args, visit)
}

func (s *Store) eachRun(ctx context.Context, clauses string, args []any, visit func(*Summary)) error {
	return s.query(ctx, "read runs", "SELECT * FROM runs FINAL"+clauses, func(row driver.Rows) error {
		var stored runRow
		if err := row.ScanStruct(&stored); err != nil {
			return err
		}
		summary, err := stored.summary()
		if err == nil {
			visit(summary)
		}
		return err
	}, args...)
}

// Run returns the summary that is listed for a run, or [ErrNotFound].
func (s *Store) Run(ctx context.Context, key TraceKey) (listed *Summary, _ error) {
	c := key.conditions()
	if err := s.eachRun(ctx, c.where(), c.args, func(summary *Summary) { listed = summary }); err != nil || listed != nil {
		return listed, err
	}
	return nil, ErrNotFound
}

func (k TraceKey) conditions() conditions {
	var c conditions
	c.add("project = @project AND trace_id = toFixedString(unhex(@id), 16)", clickhouse.Named("project", k.Project), clickhouse.Named("id", hex.EncodeToString(k.ID[:])))
	return c
}

func (q RunQuery) conditions() conditions { return q.addTo(conditions{}) }

func (q RunQuery) addTo(c conditions) conditions {
	c.add("project = @project", clickhouse.Named("project", cutName(q.Project)))
	c.equalIfSet("verdict", cutName(string(q.Verdict)))
	c.equalIfSet("agent", cutName(q.Agent))
	c.equalIfSet("conversation_id", cutName(q.ConversationID))
	c.equalIfSet("parent_run_id", cutName(q.ParentRunID))
	if q.Running != nil {
		c.add("finished != @running", clickhouse.Named("running", *q.Running))
	}
	if !q.IncludeForks && q.ParentRunID == "" && !q.Search.WantsForks() {
		c.add("NOT is_fork")
	}
	for _, term := range q.Search {
		if term.Field == "time" && !term.Negated && term.Range != nil && term.Range.Low < math.MaxUint32 {
			c.since = max(c.since, int64(max(term.Range.Low, 0)))
		}
	}
	if c.since > 0 {
		c.add("first_received >= fromUnixTimestamp(" + c.bind(c.since) + ")")
	}
	for _, term := range q.Search {
		c.search(term)
	}
	return c
}

// conditions is a WHERE clause with its arguments.
type conditions struct {
	terms []string
	args  []any
	// since is a Unix time before which no selected run is listed. None is listed later than its receipt, so
	// the days before need not be read.
	since int64
	// repeated says that one query has the clause several times.
	repeated bool
}

func (c *conditions) add(term string, args ...any) {
	c.terms, c.args = append(c.terms, term), append(c.args, args...)
}

// bind returns the placeholder of a new argument.
func (c *conditions) bind(value any) string {
	name := "value" + strconv.Itoa(len(c.args))
	c.args = append(c.args, clickhouse.Named(name, value))
	return "@" + name
}

func (c *conditions) equalIfSet(column, value string) {
	if value != "" {
		c.add(column+" = @"+column, clickhouse.Named(column, value))
	}
}

func (c *conditions) where() string {
	if len(c.terms) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(c.terms, " AND ")
}
