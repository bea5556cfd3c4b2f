package store

import (
	"context"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.opentelemetry.io/collector/pdata/pcommon"
)

// This file carries a deletion over to the runs that turn up after it.

// lineage is what ties a run to things that can be deleted.
type lineage struct {
	TraceKey
	parent, conversation, user string
	// began is the earlier of the run's start and its first receipt.
	began, received time.Time
}

func (s *Summary) lineage() lineage {
	l := lineage{TraceKey: TraceKey{s.Project, s.ID}, conversation: s.ConversationID, user: s.UserID, began: s.FirstReceived, received: s.FirstReceived}
	if !s.Start.IsZero() && s.Start.Before(l.began) {
		l.began = s.Start
	}
	if s.Fork != nil {
		l.parent = s.Fork.ParentRunID
	}
	return l
}

// names returns the tombstones that could cover the run.
func (l *lineage) names() []tombName {
	names := []tombName{{kindRun, l.Project, tombKey(l.ID)}}
	if parent, err := hex.DecodeString(l.parent); err == nil && len(parent) == len(tombKey{}) {
		names = append(names, tombName{kindRun, l.Project, tombKey(parent)})
	}
	if l.conversation != "" {
		names = append(names, tombName{kindConversation, l.Project, hashKey(kindConversation, l.Project, l.conversation)})
	}
	if l.user != "" {
		names = append(names, tombName{kindUser, l.Project, hashKey(kindUser, l.Project, l.user)})
	}
	return names
}

// parentSQL is the id of the run that a row of runs is a fork of. Any text is safe in it.
const parentSQL = "toFixedString(unhex(if(match(parent_run_id, '^[0-9a-fA-F]{32}$'), parent_run_id, '')), 16)"

// lineages returns those of the listed runs that meet a condition, in any of their versions.
func (s *Store) lineages(ctx context.Context, where string) ([]lineage, error) {
	var all []lineage
	sql := "SELECT DISTINCT project, trace_id, parent_run_id, conversation_id, user_id, listed_ns, first_received FROM runs WHERE " + where
	err := s.survey(ctx, "find runs to delete", sql, func(row driver.Rows) error {
		var l lineage
		var listed int64
		err := row.Scan(&l.Project, fixed(l.ID[:]), &l.parent, &l.conversation, &l.user, &listed, &l.received)
		l.began = time.Unix(0, listed)
		all = append(all, l)
		return err
	})
	return all, err
}

// condemn buries those of the runs that a deletion covers, and returns them. A run that began
// after its conversation or its user was deleted is new, and stays.
func (s *Store) condemn(ctx context.Context, runs []lineage) (map[TraceKey]bool, error) {
	var keys []TraceKey
	names := make([][]tombName, len(runs))
	for i := range runs {
		names[i] = runs[i].names()
		for _, name := range names[i] {
			keys = append(keys, TraceKey{name.project, pcommon.TraceID(name.key)})
		}
	}
	found, err := s.tombstones(ctx, keys)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	condemned := map[TraceKey]bool{}
	var own []tombstone
	for i, run := range runs {
		for _, name := range names[i] {
			for _, t := range found[name] {
				if t.kind == kindRun || !run.began.After(t.created) && run.received.Before(t.created.Add(lateness)) {
					t.tombName = names[i][0]
					own, condemned[run.TraceKey] = append(own, t), true
				}
			}
		}
	}
	return condemned, s.bury(ctx, own)
}

// spare returns the summaries that no deletion covers, and deletes the runs of the others.
func (s *Store) spare(ctx context.Context, summaries []*Summary) ([]*Summary, error) {
	began := s.now()
	runs := make([]lineage, len(summaries))
	for i, summary := range summaries {
		runs[i] = summary.lineage()
	}
	condemned, err := s.condemn(ctx, runs)
	if err != nil || len(condemned) == 0 {
		return summaries, err
	}
	spared := slices.DeleteFunc(slices.Clone(summaries), func(summary *Summary) bool { return condemned[TraceKey{summary.Project, summary.ID}] })
	return spared, s.mask(ctx, "runs", "(project, trace_id) IN "+buried(kindRun, began))
}

// spread buries the listed runs and the replays that tombstones written since a time reach.
func (s *Store) spread(ctx context.Context, since time.Time) error {
	reached := "project IN (SELECT project FROM tombstones WHERE created >= " + timeSQL(since) + ")" +
		" AND (is_fork AND (project, " + parentSQL + ") IN " + buried(kindRun, since) +
		" OR conversation_id != '' AND (project, " + hashKeySQL(kindConversation, "conversation_id") + ") IN " + buried(kindConversation, since) +
		" OR user_id != '' AND (project, " + hashKeySQL(kindUser, "user_id") + ") IN " + buried(kindUser, since) + ")" +
		" AND (project, trace_id) NOT IN " + buried(kindRun, since)
	for done := map[TraceKey]bool{}; ; {
		runs, err := s.lineages(ctx, reached)
		if err != nil {
			return err
		}
		condemned, err := s.condemn(ctx, slices.DeleteFunc(runs, func(run lineage) bool { return done[run.TraceKey] }))
		if err != nil {
			return err
		}
		if len(condemned) == 0 {
			break
		}
		maps.Copy(done, condemned)
	}
	// A replay is buried by its id, since its earlier versions do not name all of its forks.
	key := hashKeySQL(kindReplay, "id")
	where := namesBuriedRun(since) + " AND (project, " + key + ") NOT IN " + buried(kindReplay, since)
	if found, err := s.holds(ctx, "replays", where); err != nil || !found {
		return err
	}
	return s.change(ctx, "write tombstones", "INSERT INTO tombstones (kind, project, key, created) SELECT DISTINCT '"+kindReplay+"', project, "+key+", "+timeSQL(s.now())+" FROM replays WHERE "+where)
}

// conceal takes what was deleted since a time out of the tables that are read without a look at tombstones.
func (s *Store) conceal(ctx context.Context, tables []table, since time.Time) error {
	if err := s.spread(ctx, since); err != nil {
		return err
	}
	for _, t := range tables {
		if slices.Contains([]string{"runs", "replays", "trials"}, t.Name) {
			if err := s.mask(ctx, t.Name, deletedRows(t, since)); err != nil {
				return err
			}
		}
	}
	return nil
}
