package store

import (
	"context"
	"strconv"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/backstep-dev/backstep/internal/judge"
)

// PutJudgement keeps what the judge said of a run, which comes back in [Trace], and lists the summary
// that shows it.
func (s *Store) PutJudgement(ctx context.Context, judged *Summary, body string) error {
	// The summary goes first: if the judgement is then lost, the run is picked again, and the cache answers.
	if err := s.Relist(ctx, judged); err != nil {
		return err
	}
	return s.write(ctx, "write a judgement", func(ctx context.Context) error {
		return s.insert(ctx, "judgements (project, trace_id, created, run_version, body)", func(rows driver.Batch) error {
			return rows.Append(judged.Project, judged.ID[:], s.now(), judged.Version>>regradeBits, body)
		})
	})
}

// ToJudge returns finished runs that came since a time and wait for the judge, newest first: a share of
// those that a query selects, and any that has grown since it was judged.
func (s *Store) ToJudge(ctx context.Context, q RunQuery, share float64, since time.Time, limit int) ([]TraceKey, error) {
	const parts = 1_000_000
	const judged = " FROM judgements WHERE project = @project)"
	c := q.conditions()
	sql := "SELECT trace_id FROM runs FINAL WHERE project = @project AND finished AND first_received >= fromUnixTimestamp(" + c.bind(since.Unix()) + ")" +
		" AND (" + c.where()[len(" WHERE "):] + " AND cityHash64(trace_id, 'judge') % " + strconv.Itoa(parts) + " < " + c.bind(int(share*parts)) + " OR trace_id IN (SELECT trace_id" + judged + ")" +
		" AND (trace_id, bitShiftRight(version, " + strconv.Itoa(regradeBits) + ")) NOT IN (SELECT trace_id, run_version" + judged +
		newestFirst + " LIMIT " + c.bind(limit)
	var keys []TraceKey
	err := s.query(ctx, "find runs to judge", sql, func(row driver.Rows) error {
		key := TraceKey{Project: q.Project}
		err := row.Scan(fixed(key.ID[:]))
		keys = append(keys, key)
		return err
	}, c.args...)
	return keys, err
}

// ActiveProjects returns the projects that have had a run since a time.
func (s *Store) ActiveProjects(ctx context.Context, since time.Time) ([]string, error) {
	var projects []string
	err := s.query(ctx, "list projects", "SELECT DISTINCT project FROM runs WHERE first_received >= fromUnixTimestamp(@since) ORDER BY project", func(row driver.Rows) error {
		projects = append(projects, "")
		return row.Scan(&projects[len(projects)-1])
	}, clickhouse.Named("since", since.Unix()))
	return projects, err
}

// PutJudgeCall keeps a paid call of the judge.
func (s *Store) PutJudgeCall(ctx context.Context, call judge.Call) error {
	return s.write(ctx, "write a call of the judge", func(ctx context.Context) error {
		return s.insert(ctx, "judge_calls (project, trace_id, request, created, cost_usd, unpriced_tokens, answer)", func(rows driver.Batch) error {
			return rows.Append(call.Project, call.TraceID[:], call.Request, call.Time, call.CostUSD, call.UnpricedTokens, call.Answer)
		})
	})
}

// JudgeAnswer returns the valid answer that a request once got in a project, or nothing.
func (s *Store) JudgeAnswer(ctx context.Context, project, request string) (string, error) {
	var answer string
	err := s.query(ctx, "read the judge's cache", "SELECT answer FROM judge_calls WHERE project = @project AND request = @request AND answer != '' ORDER BY created LIMIT 1",
		func(row driver.Rows) error { return row.Scan(&answer) }, clickhouse.Named("project", project), clickhouse.Named("request", request))
	return answer, err
}

// JudgeSpend returns what the judge has spent, in all projects, on the day in UTC of a time.
func (s *Store) JudgeSpend(ctx context.Context, day time.Time) (judge.Spend, error) {
	var spend judge.Spend
	err := s.query(ctx, "read the judge's spending", "SELECT sum(cost_usd), sum(unpriced_tokens) FROM judge_calls FINAL WHERE toDate(created) = toDate(@day)",
		func(row driver.Rows) error { return row.Scan(&spend.CostUSD, &spend.UnpricedTokens) }, clickhouse.Named("day", day.UTC().Format(time.DateOnly)))
	return spend, err
}
