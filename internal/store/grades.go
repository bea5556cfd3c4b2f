package store

import (
	"context"
	"errors"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/trajectory"
)

// This file keeps what a run's grades depend on, beyond its spans and the policy.

// Grade grades the run that was assembled from t, with what the judge said of it. It uses the trace's
// own reference unless the options have one.
func (t *Trace) Grade(run *trajectory.Run, options grading.Options) grading.Report {
	if options.Reference == nil && t.Reference != "" {
		options.Reference, _ = grading.ParseReference([]byte(t.Reference)) // It was checked before it was stored.
	}
	return judge.Evaluate(run, options, t.Judgement)
}

// PutReference gives a trace a valid reference in JSON, which comes back in [Trace].
func (s *Store) PutReference(ctx context.Context, key TraceKey, reference string) error {
	return s.write(ctx, "write a reference", func(ctx context.Context) error {
		return s.insert(ctx, "expectations (project, trace_id, created, body)", func(rows driver.Batch) error {
			return rows.Append(key.Project, key.ID[:], s.now(), reference)
		})
	})
}

// Relist lists a summary in place of any of the same records. It still loses to one of a trace that has grown since.
func (s *Store) Relist(ctx context.Context, summary *Summary) error {
	listed, err := s.Run(ctx, TraceKey{summary.Project, summary.ID})
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	if summary.Version++; listed != nil && listed.Version>>regradeBits == summary.Version>>regradeBits {
		summary.Supersede(listed)
	}
	return s.PutSummaries(ctx, []*Summary{summary})
}

func (s *Store) fetchGradeInputs(ctx context.Context, traces map[TraceKey]*packedTrace) error {
	const sql = "SELECT project, trace_id, true AS is_judgement, body FROM judgements FINAL WHERE " + isWanted +
		" UNION ALL SELECT project, trace_id, false, body FROM expectations FINAL WHERE " + isWanted
	return s.query(ctx, "read judgements and references", sql, func(row driver.Rows) error {
		var key TraceKey
		var isJudgement bool
		var body string
		if err := row.Scan(&key.Project, fixed(key.ID[:]), &isJudgement, &body); err != nil {
			return err
		}
		if isJudgement {
			traces[key].judgement = body
		} else {
			traces[key].reference = body
		}
		return nil
	})
}
