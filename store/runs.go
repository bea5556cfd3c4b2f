package store

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"golang.org/x/sync/errgroup"

	"github.com/backstep-dev/backstep/grading"
)

const (
	defaultPageSize = 50
	maxPageSize     = 1000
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

	// PageSize is 50 if it is not positive, and at most 1,000.
	PageSize  int
	PageToken string
}

// RunPage is a page of runs, newest first.
type RunPage struct {
	Runs []*Summary
	// NextPageToken is empty on the last page.
	NextPageToken string
	// Total counts the runs on all pages.
	Total int
}

// Runs lists settled runs by their start, or by their first receipt if that is earlier: a clock
// that runs ahead cannot keep a run on top.
func (s *Store) Runs(ctx context.Context, q RunQuery) (RunPage, error) {
	size := min(q.PageSize, maxPageSize)
	if size <= 0 {
		size = defaultPageSize
	}
	all := q.conditions()
	rest := q.conditions()
	if q.PageToken != "" {
		token, err := base64.RawURLEncoding.DecodeString(q.PageToken)
		if err != nil || len(token) != 8+len(pcommon.TraceID{}) {
			return RunPage{}, ErrBadPageToken
		}
		rest.add("(listed_ns, trace_id) < (@listed, toFixedString(unhex(@id), 16))",
			clickhouse.Named("listed", int64(binary.BigEndian.Uint64(token))), clickhouse.Named("id", hex.EncodeToString(token[8:]))) //nolint:gosec // The token holds the bits of an int64.
	}

	var page RunPage
	var total uint64
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return s.query(ctx, "count runs", "SELECT count() FROM runs FINAL"+all.where(),
			func(row driver.Rows) error { return row.Scan(&total) }, all.args...)
	})
	group.Go(func() (err error) {
		page, err = s.runPage(ctx, rest, size)
		return err
	})
	if err := group.Wait(); err != nil {
		return RunPage{}, err
	}
	page.Total = max(int(total), len(page.Runs))
	return page, nil
}

func (s *Store) runPage(ctx context.Context, c conditions, size int) (RunPage, error) {
	// The inner query sorts narrow columns, so that texts are read for one page only.
	const order = " ORDER BY listed_ns DESC, trace_id DESC"
	sql := "SELECT * FROM runs FINAL" + c.where() +
		" AND trace_id IN (SELECT trace_id FROM runs FINAL" + c.where() + order + " LIMIT @limit)" + order
	var page RunPage
	var last runRow
	err := s.query(ctx, "list runs", sql, func(row driver.Rows) error {
		if len(page.Runs) == size {
			token := append(binary.BigEndian.AppendUint64(nil, uint64(last.Listed)), last.TraceID...) //nolint:gosec // The token holds the bits of an int64.
			page.NextPageToken = base64.RawURLEncoding.EncodeToString(token)
			return nil
		}
		last = runRow{}
		if err := row.ScanStruct(&last); err != nil {
			return err
		}
		summary, err := last.summary()
		page.Runs = append(page.Runs, summary)
		return err
	}, append(c.args, clickhouse.Named("limit", size+1))...)
	return page, err
}

func (q RunQuery) conditions() conditions {
	var c conditions
	c.add("project = @project", clickhouse.Named("project", cutName(q.Project)))
	c.equalIfSet("verdict", cutName(string(q.Verdict)))
	c.equalIfSet("agent", cutName(q.Agent))
	c.equalIfSet("conversation_id", cutName(q.ConversationID))
	c.equalIfSet("parent_run_id", cutName(q.ParentRunID))
	if q.Running != nil {
		c.add("finished != @running", clickhouse.Named("running", *q.Running))
	}
	if !q.IncludeForks && q.ParentRunID == "" {
		c.add("NOT is_fork")
	}
	return c
}

// conditions is a WHERE clause with its arguments.
type conditions struct {
	terms []string
	args  []any
}

func (c *conditions) add(term string, args ...any) {
	c.terms, c.args = append(c.terms, term), append(c.args, args...)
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
