package store

import (
	"context"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// A run is listed in the day of its first receipt, and FINAL compares rows only within a day. But a commit
// from just before midnight can land after one from just after it, and a restore can bring an earlier
// receipt. The run then has a stray row in the other day, which is deleted here.

// nearMidnight allows for slow commits, and for clocks that differ between collectors.
func nearMidnight(received time.Time) bool {
	const margin = 15 * time.Minute
	return received.UTC().Add(-margin).Day() != received.UTC().Add(margin).Day()
}

func (s *Store) dropStraysOf(ctx context.Context, summaries []*Summary) error {
	keys := make([]TraceKey, len(summaries))
	for i, summary := range summaries {
		keys[i] = TraceKey{summary.Project, summary.ID}
	}
	wanting, err := withWanted(ctx, keys)
	if err != nil {
		return err
	}
	strays, err := s.strays(wanting, isWanted)
	if err != nil {
		return err
	}
	return s.dropStrays(ctx, strays)
}

// strays returns the rows, of the runs that meet a condition, that are not in the day of the latest version.
func (s *Store) strays(ctx context.Context, where string) (rows []string, _ error) {
	sql := `
		SELECT project, trace_id, toString(arrayJoin(arrayFilter(day -> day != kept, days))) FROM (
			SELECT project, trace_id, groupUniqArray(toDate(first_received)) AS days, argMax(toDate(first_received), (version, -toInt64(first_received))) AS kept
			FROM runs WHERE ` + where + ` GROUP BY project, trace_id HAVING length(days) > 1)`
	err := s.survey(ctx, "find stray rows", sql, func(row driver.Rows) error {
		var key TraceKey
		var day string
		err := row.Scan(&key.Project, fixed(key.ID[:]), &day)
		rows = append(rows, quoted(key.Project+" "+hex.EncodeToString(key.ID[:])+" "+day))
		return err
	})
	return rows, err
}

func (s *Store) dropStrays(ctx context.Context, rows []string) error {
	for some := range slices.Chunk(rows, maxPageSize) {
		where := "concat(project, ' ', lower(hex(trace_id)), ' ', toString(toDate(first_received))) IN (" + strings.Join(some, ", ") + ")"
		if err := s.mask(ctx, "runs", where); err != nil {
			return err
		}
	}
	return nil
}
