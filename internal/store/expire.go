package store

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"
)

// Retention says for how many days after the day of their receipt, in UTC, traces are kept. Zero is
// for ever. Today never expires, so what a process remembers as written today is still there.
type Retention struct {
	Default  int
	Projects map[string]int
}

// expired is the condition on a table's rows, given their day, or nothing if all is kept.
func (r Retention) expired(day string, now time.Time) string {
	var terms, named []string
	add := func(projects string, days int) {
		if days > 0 {
			terms = append(terms, projects+day+" < "+dateSQL(now.UTC().AddDate(0, 0, -days)))
		}
	}
	byDays := map[int][]string{}
	for project, days := range r.Projects {
		named, byDays[days] = append(named, quoted(project)), append(byDays[days], quoted(project))
	}
	for _, days := range slices.Sorted(maps.Keys(byDays)) {
		add("project IN ("+strings.Join(byDays[days], ", ")+") AND ", days)
	}
	if len(named) == 0 {
		add("", r.Default)
	} else {
		add("project NOT IN ("+strings.Join(named, ", ")+") AND ", r.Default)
	}
	if len(terms) == 0 {
		return ""
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

// dayOf gives the day by which a table's rows expire. Any other table of runs follows its trace.
var dayOf = map[string]string{
	"spans": "toDate(received)", "logs": "toDate(received)", "content": "day", "documents": "day",
	"runs": "toDate(first_received)", "judge_calls": "toDate(created)", "replays": "toDate(created)",
}

// expire removes the days that are past their retention, and reports whether there were any.
// Records go before their content, and runs last, since they show what is left to do after a failure.
func (s *Store) expire(ctx context.Context, tables []table, retention Retention) (removed bool, _ error) {
	now := s.now()
	if retention.expired("", now) == "" {
		return false, nil
	}
	expired := func(table string) string { return retention.expired(dayOf[table], now) }
	for _, name := range []string{"spans", "logs", "content", "documents", "judge_calls", "replays", "runs"} {
		partitions, err := s.texts(ctx, "look in "+name, "SELECT DISTINCT toString(_partition_id) FROM "+name+" WHERE "+expired(name))
		if err == nil && name == "runs" && len(partitions) > 0 {
			err = s.followExpiry(ctx, tables, "(project, trace_id) IN (SELECT project, trace_id FROM runs WHERE "+expired(name)+")")
		}
		if err != nil {
			return removed, err
		}
		for _, partition := range partitions {
			removed = true
			if err := s.expirePartition(ctx, name, partition, expired); err != nil {
				return removed, err
			}
		}
	}
	return removed, nil
}

// expirePartition drops a day whole if it can, which needs no room on the disk.
func (s *Store) expirePartition(ctx context.Context, table, partition string, expired func(table string) string) error {
	shared := partition == "all"
	// A project with spans on that day may yet get a row in this table.
	for _, name := range []string{table, "spans"} {
		kept, err := s.holds(ctx, name, "_partition_id = "+quoted(partition)+" AND NOT "+expired(name))
		if err != nil {
			return err
		}
		shared = shared || kept
	}
	if shared {
		return s.rewrite(ctx, table, "DELETE IN PARTITION ID "+quoted(partition)+" WHERE "+expired(table))
	}
	return s.free(ctx, table, "ALTER TABLE "+table+" DROP PARTITION ID "+quoted(partition)+" SETTINGS max_partition_size_to_drop = 0")
}

// followExpiry handles the runs whose first day has gone. One with spans of a later day is listed anew
// from those, and keeps its labels.
func (s *Store) followExpiry(ctx context.Context, tables []table, isExpired string) error {
	gone := isExpired + " AND (project, trace_id) NOT IN (SELECT project, trace_id FROM spans WHERE " + isExpired + ")"
	for _, t := range tables {
		if !t.ofRuns() || dayOf[t.Name] != "" {
			continue
		}
		found, err := s.holds(ctx, t.Name, gone)
		if found {
			err = s.rewrite(ctx, t.Name, "DELETE WHERE "+gone)
		}
		if err != nil {
			return err
		}
	}
	if outlived, err := s.holds(ctx, "spans", isExpired); err != nil || !outlived {
		return err
	}
	return s.requeue(ctx, isExpired, "true")
}
