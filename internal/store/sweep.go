package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	// A sweep looks again at tombstones this much older than the last one. That covers writes which
	// were under way, and clocks that differ between processes.
	sweepOverlap = time.Hour
	// fullSweepGap is how often a sweep looks at every tombstone.
	fullSweepGap = 24 * time.Hour
	// ownCleanup is the longest that ClickHouse, left to itself, keeps a part that it has replaced:
	// old_parts_lifetime, max_cleanup_delay_period and its jitter.
	ownCleanup = (480 + 300 + 10) * time.Second
	upkeepPoll = 100 * time.Millisecond

	inDatabase = "database = currentDatabase()"
)

// upkeep is a store's state for deleting, sweeping and backing up.
type upkeep struct {
	deleted deletedTraces
	// mu lets one sweep, backup or restore run at a time, and guards the times at which sweeps last began.
	mu                sync.Mutex
	swept, sweptFully time.Time
}

// lock takes mu, unless ctx ends first.
func (u *upkeep) lock(ctx context.Context) error {
	for !u.mu.TryLock() {
		if err := pause(ctx, upkeepPoll); err != nil {
			return err
		}
	}
	return nil
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}

// Sweep removes what has expired or been deleted. ClickHouse then drops the files that held it
// within grace, which is at least two seconds. It rewrites only the parts that have such rows. Only
// the process that serves backups may call it.
func (s *Store) Sweep(ctx context.Context, retention Retention, grace time.Duration) error {
	if err := s.upkeep.lock(ctx); err != nil {
		return err
	}
	defer s.upkeep.mu.Unlock()
	tables, err := s.tables(ctx)
	if err != nil {
		return err
	}
	// Each step goes on after another has failed: on a full disk, expiry is what makes room.
	expired := map[*Store]bool{}
	return errors.Join(
		s.onHolders(func(s *Store) error { return s.setGrace(ctx, grace) }),
		s.clearRestoring(ctx),
		s.onHolders(func(s *Store) (err error) {
			expired[s], err = s.expire(ctx, tables, retention)
			return err
		}),
		s.purge(ctx, tables),
		s.onHolders(func(s *Store) error {
			return errors.Join(s.applyMasks(ctx, tables), s.dropSetAside(ctx, tables, expired[s]))
		}),
	)
}

// purge removes the rows that tombstones cover.
func (s *Store) purge(ctx context.Context, tables []table) error {
	began, since := s.now(), s.upkeep.swept.Add(-sweepOverlap)
	if began.Sub(s.upkeep.sweptFully) > fullSweepGap {
		since = always
	}
	due, err := s.holds(ctx, "tombstones", "created >= "+timeSQL(since))
	if err != nil {
		return err
	}
	if due {
		if err := s.spread(ctx, since); err != nil {
			return err
		}
		for _, t := range tables {
			err = errors.Join(err, s.onHolders(func(s *Store) error { return s.purgeTable(ctx, t, since) }))
		}
	}
	if err != nil {
		return err
	}
	if s.upkeep.swept = began; since.Equal(always) {
		s.upkeep.sweptFully = began
	}
	return nil
}

func (s *Store) purgeTable(ctx context.Context, t table, since time.Time) error {
	command, where := "DELETE", deletedRows(t, since)
	switch t.Name {
	case "judge_calls":
		// What was spent still counts against the budget.
		command, where = "UPDATE answer = ''", where+" AND answer != ''"
	case "datasets", "experiments":
		// Copies are removed by writing these rows anew, and only a merge drops the earlier ones.
		if stale, err := s.holds(ctx, "system.one", "(SELECT count() FROM "+t.Name+") > (SELECT count() FROM "+t.Name+" FINAL)"); err != nil || !stale {
			return err
		}
		return s.free(ctx, t.Name, "OPTIMIZE TABLE "+t.Name+" FINAL SETTINGS optimize_throw_if_noop = 1")
	}
	if where == "" {
		return nil
	}
	if found, err := s.holds(ctx, t.Name, where); err != nil || !found {
		return err
	}
	return s.rewrite(ctx, t.Name, command+" WHERE "+where)
}

// applyMasks removes the rows that [Store.mask] has hidden.
func (s *Store) applyMasks(ctx context.Context, tables []table) error {
	masked, err := s.texts(ctx, "list parts", "SELECT DISTINCT table FROM system.parts WHERE "+among(tables)+" AND active AND has_lightweight_delete")
	for _, name := range masked {
		err = errors.Join(err, s.rewrite(ctx, name, "APPLY DELETED MASK"))
	}
	return err
}

// among is the condition on a system table that selects Backstep's tables.
func among(tables []table) string {
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = quoted(t.Name)
	}
	return inDatabase + " AND table IN (" + strings.Join(names, ", ") + ")"
}

// dropSetAside drops the broken parts that ClickHouse has detached, if they may hold something deleted
// or expired: no statement reaches into them. Parts that a person detached have no reason, and stay.
func (s *Store) dropSetAside(ctx context.Context, tables []table, expired bool) error {
	where := among(tables) + " AND reason != ''"
	if !expired {
		where += fmt.Sprintf(" AND modification_time <= (SELECT max(created) FROM tombstones) + %d", int(sweepOverlap.Seconds()))
	}
	parts, err := s.texts(ctx, "list detached parts", "SELECT concat(table, ' ', name) FROM system.detached_parts WHERE "+where)
	for _, part := range parts {
		table, name, _ := strings.Cut(part, " ")
		err = errors.Join(err, s.free(ctx, table, "ALTER TABLE "+table+" DROP DETACHED PART "+quoted(name)+" SETTINGS allow_drop_detached = 1"))
	}
	return err
}

// setGrace has ClickHouse drop replaced parts in time, and leaves it to its own settings if those will do.
func (s *Store) setGrace(ctx context.Context, grace time.Duration) error {
	tables, err := s.tables(ctx)
	if err != nil {
		return err
	}
	half := max(int(grace.Seconds())/2, 1)
	wanted := fmt.Sprintf("old_parts_lifetime = %d, cleanup_delay_period = %[1]d, max_cleanup_delay_period = %[1]d, cleanup_delay_period_random_add = 0", half)
	for _, t := range tables {
		var command string
		switch {
		case grace < ownCleanup && !strings.Contains(t.engine, wanted):
			command = "MODIFY SETTING " + wanted
		case grace >= ownCleanup && strings.Contains(t.engine, "cleanup_delay_period_random_add = 0"):
			command = "RESET SETTING old_parts_lifetime, cleanup_delay_period, max_cleanup_delay_period, cleanup_delay_period_random_add"
		default:
			continue
		}
		// The table's cleaner would sleep out its former period, unless it is woken.
		for _, sql := range []string{"ALTER TABLE " + t.Name + " " + command, "SYSTEM START CLEANUP " + t.Name} {
			if err := s.change(ctx, "set how long "+t.Name+" keeps old parts", sql); err != nil {
				return err
			}
		}
	}
	return nil
}

// rewrite runs a mutation to its end. One that an earlier sweep left running is waited for first, so
// that they never pile up.
func (s *Store) rewrite(ctx context.Context, table, command string) error {
	const patience = 5 * time.Minute
	for began := time.Now(); ; {
		failures, err := s.texts(ctx, "list mutations", "SELECT latest_fail_reason FROM system.mutations WHERE "+inDatabase+" AND table = "+quoted(table)+" AND NOT is_done")
		switch {
		case err != nil:
			return err
		case len(failures) == 0:
			return s.free(ctx, table, "ALTER TABLE "+table+" "+command+" SETTINGS mutations_sync = 2")
		case failures[0] != "":
			return fmt.Errorf("sweep %s: an earlier mutation is failing: %.300s", table, failures[0])
		case time.Since(began) > patience:
			return fmt.Errorf("sweep %s: an earlier mutation is still running, or waits for free disk space", table)
		}
		if err := pause(ctx, upkeepPoll+time.Since(began)/10); err != nil {
			return err
		}
	}
}

// free runs a statement that makes room, and so bypasses the guard, which refuses writes on a full disk.
func (s *Store) free(ctx context.Context, table, sql string) error {
	return s.failure(ctx, "sweep "+table, s.writer.Exec(ctx, s.scoped(sql)))
}
