package store

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

type pendingRow struct {
	key                 TraceKey
	batch               uint64
	sign                int64
	received, holdUntil int64
	finished            bool
}

// DueQuery selects the traces that a settler should work on.
type DueQuery struct {
	Now         time.Time
	IdleTimeout time.Duration
	// Shard is from 0 to Shards-1. Zero Shards means all traces.
	Shard, Shards int
	Limit         int
}

// Due is a trace that needs settling, with the rows of pending that say so.
type Due struct {
	TraceKey
	// LastReceived is the newest receipt among those rows.
	LastReceived time.Time
	// UpToDate is true when nothing has come since the run was settled as finished, so that
	// there is only a timer to clear.
	UpToDate bool
	// Ending is true if the trace has gone idle, or has just got a parentless span.
	Ending bool
	rows   []pendingRow
}

// Due returns the traces that have gone idle, that have new batches and no hold on them, or that
// have just got their first parentless span. Those that are ending come first, and then those that have
// waited longest. ending counts the former, whatever the limit.
func (s *Store) Due(ctx context.Context, q DueQuery) (due []Due, ending int, _ error) {
	// A total below zero is a row that two settlers both cleared. It is returned only to be
	// brought back to zero, where a merge drops it.
	const sql = `
		SELECT project, trace_id, groupArray(batch), groupArray(total), groupArray(at), groupArray(hold), groupArray(ended),
			toBool(max(at) <= @idle_since OR (max(fresh AND ended) AND NOT max(timer AND ended))) AS ending, toInt64(countIf(ending) OVER ())
		FROM (
			SELECT project, trace_id, batch, sum(sign) AS total,
				any(received) AS at, any(hold_until) AS hold, any(finished) AS ended,
				total > 0 AND hold = 0 AS fresh, total > 0 AND hold != 0 AS timer
			FROM pending
			WHERE cityHash64(trace_id) % @shards = @shard
			GROUP BY project, trace_id, batch
			HAVING total != 0)
		GROUP BY project, trace_id
		HAVING ending OR (max(fresh) AND maxIf(hold, timer) <= @now)
		ORDER BY ending DESC, min(at)
		LIMIT @limit`
	var count int64
	err := s.query(ctx, "read pending traces", sql, func(row driver.Rows) error {
		d := Due{UpToDate: true}
		var batch []uint64
		var sign, received, holdUntil []int64
		var finished []bool
		if err := row.Scan(&d.Project, fixed(d.ID[:]), &batch, &sign, &received, &holdUntil, &finished, &d.Ending, &count); err != nil {
			return err
		}
		var last int64
		for i := range batch {
			d.rows = append(d.rows, pendingRow{d.TraceKey, batch[i], sign[i], received[i], holdUntil[i], finished[i]})
			last = max(last, received[i])
			if sign[i] > 0 && (holdUntil[i] == 0 || !finished[i]) {
				d.UpToDate = false
			}
		}
		d.LastReceived = time.UnixMicro(last)
		due = append(due, d)
		return nil
	},
		clickhouse.Named("shards", max(q.Shards, 1)), clickhouse.Named("shard", q.Shard), clickhouse.Named("limit", q.Limit),
		clickhouse.Named("now", q.Now.UnixMicro()), clickhouse.Named("idle_since", q.Now.Add(-q.IdleTimeout).UnixMicro()))
	return due, int(count), err
}

// Settlement is the outcome of settling one trace.
type Settlement struct {
	// Due must have been read before the trace was.
	Due Due
	// Summary is nil when there is nothing new to list.
	Summary *Summary
	// Labels are those that the trace's events give.
	Labels []Label
	// Timer, if set, makes the trace due again once it is idle.
	Timer *Timer
}

// Timer keeps a settled trace in pending.
type Timer struct {
	LastReceived time.Time
	// HoldUntil is how long new batches wait, unless they finish the run.
	HoldUntil time.Time
	Finished  bool
}

// Settle writes the summaries, and then clears exactly the batches that each Due was read with.
// After an error, start again from [Store.Due].
func (s *Store) Settle(ctx context.Context, settlements []Settlement) error {
	var summaries []*Summary
	var labels []Label
	var rows []pendingRow
	var unlisted []TraceKey
	for _, settled := range settlements {
		labels = append(labels, settled.Labels...)
		if settled.Summary != nil {
			summaries = append(summaries, settled.Summary)
		} else if !settled.Due.UpToDate {
			unlisted = append(unlisted, settled.Due.TraceKey)
		}
		for _, row := range settled.Due.rows {
			row.sign = -row.sign
			rows = append(rows, row)
		}
		if timer := settled.Timer; timer != nil {
			rows = append(rows, pendingRow{
				key: settled.Due.TraceKey, batch: rand.Uint64(), sign: 1, finished: timer.Finished, //nolint:gosec // The id only has to differ from others.
				received: timer.LastReceived.UnixMicro(), holdUntil: max(timer.HoldUntil.UnixMicro(), 1),
			})
		}
	}
	// The writes are guarded apart: nothing is cleared until the guard has vouched for the summaries.
	if err := s.PutSummaries(ctx, summaries); err != nil {
		return err
	}
	if err := s.PutLabels(ctx, labels); err != nil {
		return err
	}
	if err := s.renewTombstones(ctx, unlisted); err != nil {
		return err
	}
	s.recent.settled(settlements)
	return s.write(ctx, "clear pending traces", func(ctx context.Context) error { return s.insertPending(ctx, rows) })
}

// PutSummaries lists each summary, unless its run has one with a higher version, or a deletion covers it.
func (s *Store) PutSummaries(ctx context.Context, summaries []*Summary) error {
	summaries, err := s.spare(ctx, summaries)
	if err != nil || len(summaries) == 0 {
		return err
	}
	err = s.write(ctx, "write summaries", func(ctx context.Context) error {
		if err := s.insertDocuments(ctx, summaries); err != nil {
			return err
		}
		return s.insertRuns(ctx, summaries)
	})
	if err != nil {
		return err
	}
	// A deletion writes its tombstones and then looks for rows. This writes rows and then looks for
	// tombstones, so one of the two sees the other.
	if _, err = s.spare(ctx, summaries); err != nil {
		return err
	}
	if slices.ContainsFunc(summaries, func(summary *Summary) bool { return nearMidnight(summary.FirstReceived) }) {
		return s.dropStraysOf(ctx, summaries)
	}
	return nil
}

// Waiting returns up to limit of a project's traces that have records which no summary covers yet, oldest first.
func (s *Store) Waiting(ctx context.Context, project string, limit int) ([]TraceKey, error) {
	const sql = `
		SELECT trace_id FROM (
			SELECT trace_id, any(received) AS at FROM pending WHERE project = @project AND hold_until = 0
			GROUP BY trace_id, batch HAVING sum(sign) > 0)
		GROUP BY trace_id ORDER BY min(at) LIMIT @limit`
	var keys []TraceKey
	err := s.query(ctx, "read pending traces", sql, func(row driver.Rows) error {
		keys = append(keys, TraceKey{Project: project})
		return row.Scan(fixed(keys[len(keys)-1].ID[:]))
	}, clickhouse.Named("project", project), clickhouse.Named("limit", limit))
	return keys, err
}

// requeue has the stored traces that meet a condition settled again. also is a further condition, on
// the project, the trace_id and the count of distinct records.
func (s *Store) requeue(ctx context.Context, where, also string) error {
	return s.change(ctx, "queue traces for settling", `
		INSERT INTO pending (project, trace_id, batch, sign, received, hold_until, finished)
		SELECT project, trace_id, rand64(), 1, toUnixTimestamp64Micro(last), 0, false FROM (
			SELECT project, trace_id, max(received) AS last, uniqExact(is_span, span_id, hash) AS records
			FROM (
				SELECT project, trace_id, true AS is_span, span_id, hash, received FROM spans WHERE `+where+`
				UNION ALL
				SELECT project, trace_id, false, span_id, hash, received FROM logs WHERE `+where+`)
			GROUP BY project, trace_id)
		WHERE trace_id != `+noTrace+` AND `+also)
}

// Unsettled reports whether a settler has yet to act on a batch of the project that came before a
// time. Batches of long runs, which wait out a hold, do not count unless they finish the run.
func (s *Store) Unsettled(ctx context.Context, project string, before time.Time) (bool, error) {
	const sql = `
		SELECT 1 FROM (
			SELECT trace_id, sum(sign) AS total, any(received) AS at, any(hold_until) AS hold, any(finished) AS ended
			FROM pending WHERE project = @project GROUP BY trace_id, batch HAVING total > 0)
		GROUP BY trace_id
		HAVING max(hold = 0 AND at <= @before) AND (max(hold) = 0 OR max(hold = 0 AND ended))
		LIMIT 1`
	found := false
	err := s.query(ctx, "read pending traces", sql, func(driver.Rows) error {
		found = true
		return nil
	}, clickhouse.Named("project", project), clickhouse.Named("before", before.UnixMicro()))
	return found, err
}

func (s *Store) insertPending(ctx context.Context, pending []pendingRow) error {
	if len(pending) == 0 {
		return nil
	}
	return s.insert(ctx, "pending (project, trace_id, batch, sign, received, hold_until, finished)", func(rows driver.Batch) error {
		var row pendingRow
		args := []any{nil, row.key.ID[:], &row.batch, &row.sign, &row.received, &row.holdUntil, &row.finished}
		for _, row = range pending {
			args[0] = row.key.Project
			if err := rows.Append(args...); err != nil {
				return err
			}
		}
		return nil
	})
}
