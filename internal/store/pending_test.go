package store

import (
	"testing"
	"time"

	"github.com/backstep-dev/backstep/internal/testengine"
)

func (s *Store) dueAfter(t *testing.T, elapsed time.Duration, want int) []Due {
	t.Helper()
	due, _, err := s.Due(t.Context(), DueQuery{Now: noon.Add(elapsed), IdleTimeout: time.Minute, Limit: 100})
	must(t, err)
	if len(due) != want {
		t.Fatalf("after %s, %d traces are due, want %d", elapsed, len(due), want)
	}
	return due
}

func TestWhenATraceIsDue(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, newDSN func(testing.TB) string) {
		s := open(t, newDSN(t))
		s.setClock(noon)
		settle := func(due []Due, timer *Timer) {
			t.Helper()
			must(t, s.Settle(t.Context(), []Settlement{{Due: due[0], Timer: timer}}))
		}
		timer := &Timer{LastReceived: noon, HoldUntil: noon.Add(10 * time.Second)}

		s.send(t, spans(1, 2))
		settle(s.dueAfter(t, 0, 1), timer)
		s.dueAfter(t, 59*time.Second, 0)
		if due := s.dueAfter(t, time.Minute, 1)[0]; due.UpToDate || due.ID != traceID(1) || !due.LastReceived.Equal(noon) {
			t.Errorf("when idle: %+v", due)
		}

		s.send(t, spans(1, 3))
		s.dueAfter(t, 9*time.Second, 0)
		s.dueAfter(t, 10*time.Second, 1)

		// The first parentless span ends the hold, and a second does not.
		s.send(t, spans(1, 1))
		timer.Finished = true
		settle(s.dueAfter(t, 0, 1), timer)
		if !s.dueAfter(t, time.Minute, 1)[0].UpToDate {
			t.Error("a finished run with nothing new would be read again")
		}
		s.send(t, spans(1, 1))
		s.dueAfter(t, 0, 0)
		settle(s.dueAfter(t, 10*time.Second, 1), nil)

		s.dueAfter(t, time.Hour, 0)
		s.onEach(t, "OPTIMIZE TABLE pending FINAL")
		if rows := s.count(t, "pending"); rows != 0 {
			t.Errorf("%d rows are left", rows)
		}
	})
}

func TestOnlyTheBatchesThatWereReadAreCleared(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	s.setClock(noon)
	s.send(t, spans(1, 1))
	first := []Settlement{{Due: s.dueAfter(t, 0, 1)[0]}}
	s.send(t, spans(1, 1))
	// Two settlers that overlap both clear the first batch.
	must(t, s.Settle(t.Context(), first))
	must(t, s.Settle(t.Context(), first))
	s.onEach(t, "OPTIMIZE TABLE pending FINAL")

	must(t, s.Settle(t.Context(), []Settlement{{Due: s.dueAfter(t, 0, 1)[0]}}))
	s.dueAfter(t, time.Hour, 0)
	s.onEach(t, "OPTIMIZE TABLE pending FINAL")
	if rows := s.count(t, "pending"); rows != 0 {
		t.Errorf("%d rows are left", rows)
	}
}

func TestShardsDivideTheTraces(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	traces, _ := agentTraffic()
	s.send(t, traces)
	seen := map[TraceKey]bool{}
	for shard := range 3 {
		due, _, err := s.Due(t.Context(), DueQuery{Now: time.Now(), Shard: shard, Shards: 3, Limit: 100})
		if err != nil || len(due) == 0 {
			t.Fatalf("shard %d has %d traces (%v)", shard, len(due), err)
		}
		for _, d := range due {
			if seen[d.TraceKey] {
				t.Errorf("%s is in two shards", d.ID)
			}
			seen[d.TraceKey] = true
		}
	}
	if len(seen) != 16 {
		t.Errorf("got %d traces", len(seen))
	}
}
