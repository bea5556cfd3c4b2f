package store

import (
	"context"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// Queue is the finished runs on which no reviewer has given a verdict.
type Queue struct {
	// Flagged are in order of how much a person can add, and then newest first. Passing are in an order
	// that is random but always the same.
	Flagged, Passing           []QueuedRun
	FlaggedCount, PassingCount int
}

// QueuedRun is a run, with why it is in the queue.
type QueuedRun struct {
	*Summary
	Reason string
}

// ReviewRequested is the name of a label that puts its run first in the queue.
const ReviewRequested = "review_requested"

var queueReasons = []string{"requested", "judge_split", "judge_low", "user_feedback", "failed", "grader_error", "sample"}

// Queue returns up to limit runs of each kind, among those that a query selects.
func (s *Store) Queue(ctx context.Context, q RunQuery, limit int) (Queue, error) {
	c := q.conditions()
	c.add("finished AND trace_id NOT IN (" + labelled(isRunVerdict) + ")")
	sql := `
		SELECT trace_id, reason, count() OVER (PARTITION BY reason = 6)
		FROM (
			SELECT trace_id, listed_ns, multiIf(trace_id IN (` + labelled("name = '"+ReviewRequested+"'") + `), 0, judged = 'split', 1, judged = 'low', 2,
				trace_id IN (` + labelled("by_user AND verdict = 'fail'") + `), 3, verdict = 'fail', 4, verdict = 'error', 5, verdict = 'pass', 6, 7) AS reason
			FROM runs FINAL` + c.where() + `)
		WHERE reason < 7
		ORDER BY reason, if(reason = 6, reinterpretAsInt64(sipHash64(trace_id)), -listed_ns), trace_id
		LIMIT ` + c.bind(limit) + ` BY reason = 6`
	var queue Queue
	var keys []TraceKey
	summaries := map[pcommon.TraceID]*Summary{}
	err := s.query(ctx, "read the review queue", sql, func(row driver.Rows) error {
		key := TraceKey{Project: q.Project}
		var reason uint8
		var count uint64
		if err := row.Scan(fixed(key.ID[:]), &reason, &count); err != nil {
			return err
		}
		keys, summaries[key.ID] = append(keys, key), &Summary{Project: q.Project, ID: key.ID}
		if run := (QueuedRun{summaries[key.ID], queueReasons[reason]}); run.Reason == "sample" {
			queue.Passing, queue.PassingCount = append(queue.Passing, run), int(count)
		} else {
			queue.Flagged, queue.FlaggedCount = append(queue.Flagged, run), int(count)
		}
		return nil
	}, c.args...)
	if err == nil {
		ctx, err = withWanted(ctx, keys)
	}
	if err != nil {
		return Queue{}, err
	}
	return queue, s.eachRun(ctx, " WHERE "+isWanted, nil, func(summary *Summary) { *summaries[summary.ID] = *summary })
}
