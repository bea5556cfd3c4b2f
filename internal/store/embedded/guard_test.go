package embedded

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"
)

func TestGuard(t *testing.T) {
	t.Parallel()
	e := start(t, Options{})
	conn := connect(t, e.DSN())
	execute(t, conn, "CREATE TABLE t (n UInt64) ENGINE = MergeTree ORDER BY n")
	insert := func(ctx context.Context) error { return conn.Exec(ctx, "INSERT INTO t SELECT 1") }

	t.Run("confirms concurrent writes", func(t *testing.T) {
		var writers errgroup.Group
		for range 3 * maxChecks {
			writers.Go(func() error { return e.Guard(t.Context(), insert) })
		}
		must(t, writers.Wait())
		if got := value[uint64](t, conn, "SELECT count() FROM t"); got != 3*maxChecks {
			t.Errorf("got %d rows, want %d", got, 3*maxChecks)
		}
	})

	t.Run("returns the write's error", func(t *testing.T) {
		failure := errors.New("rejected")
		if err := e.Guard(t.Context(), func(context.Context) error { return failure }); !errors.Is(err, failure) {
			t.Errorf("got %v", err)
		}
	})

	t.Run("fails a write that a restart followed", func(t *testing.T) {
		err := e.Guard(t.Context(), func(ctx context.Context) error {
			must(t, insert(ctx))
			p := e.process()
			p.kill()
			awaitRestart(t, e, p)
			return nil
		})
		if !errors.Is(err, errRestarted) {
			t.Errorf("got %v", err)
		}
	})

	t.Run("waits for a restart", func(t *testing.T) {
		e.process().kill()
		must(t, e.Guard(t.Context(), insert))
	})
}

func TestGuardRefusesBelowTheFloor(t *testing.T) {
	t.Parallel()
	const floor = 1 << 60
	e := start(t, Options{MinFreeDisk: floor})
	err := e.Guard(t.Context(), func(context.Context) error {
		t.Error("the write ran")
		return nil
	})
	wantError(t, err, string(e.folder), "bytes free", strconv.Itoa(floor))

	conn := connect(t, e.DSN())
	execute(t, conn, "CREATE TABLE t (n UInt64) ENGINE = MergeTree ORDER BY n")
	wantError(t, conn.Exec(t.Context(), "INSERT INTO t SELECT 1"), "code: 243")
}

func BenchmarkGuard(b *testing.B) {
	e := start(b, Options{})
	for b.Loop() {
		must(b, e.Guard(b.Context(), func(context.Context) error { return nil }))
	}
}
