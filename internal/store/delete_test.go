package store

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/internal/testengine"
	"github.com/backstep-dev/backstep/trajectory"
)

func (s *Store) delete(t *testing.T, sel Selection) {
	t.Helper()
	sel.Project = DefaultProject
	found, err := s.Find(t.Context(), sel, nil)
	must(t, err)
	must(t, s.Delete(t.Context(), found))
}

func (s *Store) wantRows(t *testing.T, want map[string]int) {
	t.Helper()
	for from, rows := range want {
		if got := s.count(t, from); got != rows {
			t.Errorf("%s has %d rows, want %d", from, got, rows)
		}
	}
}

func TestADeletionBeatsASettlerInAnotherProcess(t *testing.T) {
	t.Parallel()
	dsn := testengine.DSN(t)
	s, settler := open(t, dsn), open(t, dsn)
	// The deletion comes after the settler has looked for tombstones, and ends before it writes.
	settler.guard = func(ctx context.Context, write func(context.Context) error) error {
		settler.guard = s.guard
		s.delete(t, Selection{Users: []string{awkward}})
		return write(ctx)
	}
	must(t, settler.PutSummaries(t.Context(), []*Summary{summary(1, func(s *Summary) { s.UserID = awkward }), summary(2, func(*Summary) {})}))
	s.list(t, RunQuery{}, 2)

	// A slow clock does not lose a user's runs for good.
	must(t, settler.PutSummaries(t.Context(), []*Summary{
		summary(3, func(s *Summary) { s.UserID, s.FirstReceived = awkward, time.Now().Add(lateness-time.Hour) }),
		summary(4, func(s *Summary) { s.UserID, s.FirstReceived = awkward, time.Now().Add(lateness+time.Hour) }),
		summary(5, func(s *Summary) { s.Fork = &trajectory.Fork{ParentRunID: traceID(1).String()} }),
	}))
	s.list(t, RunQuery{IncludeForks: true}, 4, 2)
}

func TestASweepFindsLateSpansAndKeepsTheJudgesBudget(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, newDSN func(testing.TB) string) {
		dsn := newDSN(t)
		s, collector := open(t, dsn), open(t, dsn)
		sweep := func(after time.Duration) {
			t.Helper()
			s.setClock(noon.Add(after))
			collector.setClock(noon.Add(after))
			must(t, s.Sweep(t.Context(), Retention{}, time.Hour))
		}
		sweep(0)
		for trace := 1; trace <= 2; trace++ {
			collector.send(t, spans(trace, 1))
			must(t, s.PutJudgeCall(t.Context(), judge.Call{Project: DefaultProject, TraceID: traceID(trace), Request: strconv.Itoa(trace), Time: noon, Spend: judge.Spend{CostUSD: 1}, Answer: "It holds."}))
			must(t, s.PutJudgement(t.Context(), summary(trace, func(*Summary) {}), "{}"))
		}
		s.delete(t, Selection{Runs: []pcommon.TraceID{traceID(1)}})
		s.send(t, spans(1, 2))
		s.wantRows(t, map[string]int{"spans": 2})
		sweep(3 * time.Hour)
		s.wantRows(t, map[string]int{"spans": 1, "judgements": 1, "judge_calls WHERE answer != ''": 1})
		if spend, err := s.JudgeSpend(t.Context(), noon); err != nil || spend.CostUSD != 2 {
			t.Errorf("the judge has spent %v: %v", spend, err)
		}

		// By now sweeps no longer look at the tombstone, until the settler renews it.
		collector.send(t, spans(1, 3))
		if _, err := collector.Trace(t.Context(), DefaultProject, traceID(1)); !errors.Is(err, ErrNotFound) {
			t.Errorf("reading the late span: %v", err)
		}
		sweep(4 * time.Hour)
		s.wantRows(t, map[string]int{"spans": 2})
		due := collector.dueAfter(t, 4*time.Hour, 2)
		must(t, collector.Settle(t.Context(), []Settlement{{Due: due[0]}, {Due: due[1]}}))
		sweep(5 * time.Hour)
		s.wantRows(t, map[string]int{"spans": 1, "(SELECT DISTINCT trace_id FROM content)": 1})
	})
}

func TestExpiryIsOnTimeAndLeavesNoTraceWithoutItsContent(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	const day = 24 * time.Hour
	s.setClock(noon)
	for trace := 1; trace <= 2; trace++ {
		s.send(t, spans(trace, 1, 2))
		must(t, s.PutJudgement(t.Context(), summary(trace, func(*Summary) {}), "{}"))
		must(t, s.PutLabels(t.Context(), []Label{{TraceKey: TraceKey{DefaultProject, traceID(trace)}, Created: noon, Note: "wrong"}}))
	}
	must(t, s.PutReplay(t.Context(), Replay{Project: DefaultProject, ID: "r", Created: noon}))
	must(t, s.Commit(t.Context(), NewSpanBatch("longer", spans(3, 1))))
	s.setClock(noon.Add(day))
	s.send(t, spans(1, 3))
	s.onEach(t, "TRUNCATE TABLE pending")

	retention := Retention{Default: 2, Projects: map[string]int{"longer": 3, "kept": 0}}
	sweep := func(at time.Time, want map[string]int) {
		t.Helper()
		s.setClock(at)
		must(t, s.Sweep(t.Context(), retention, time.Hour))
		s.wantRows(t, want)
	}
	midnight := noon.Add(2*day + 12*time.Hour)
	sweep(midnight.Add(-time.Second), map[string]int{"spans": 6, "runs": 2, "labels": 2, "replays": 1})
	sweep(midnight, map[string]int{"spans": 2, "runs": 0, "labels": 1, "judgements": 1, "replays": 0})
	if due := s.dueAfter(t, 3*day, 1); due[0].ID != traceID(1) || s.readFirst(t).SpanCount != 1 {
		t.Errorf("the trace that outlived its first day is not queued, or has other spans than its later one: %v", due)
	}
	must(t, s.PutSummaries(t.Context(), []*Summary{summary(1, func(s *Summary) { s.FirstReceived = noon.Add(day) })}))
	// Expiry goes on while writes are refused, since it is what makes room.
	guard := s.guard
	s.guard = func(context.Context, func(context.Context) error) error { return errors.New("the disk is nearly full") }
	sweep(midnight.Add(day), map[string]int{"spans": 0, "content": 0, "runs": 0, "labels": 0, "judgements": 0})
	s.guard = guard
	s.send(t, spans(1, 1, 2))
	if got := s.readFirst(t).SpanCount; got != 2 {
		t.Errorf("sent again, it has %d spans", got)
	}
}

func TestAShortGraceIsUndone(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	const shortened = "system.tables WHERE database = currentDatabase() AND name = 'spans' AND engine_full LIKE '%old_parts_lifetime%'"
	for i, grace := range []time.Duration{time.Minute, time.Hour} {
		must(t, s.Sweep(t.Context(), Retention{}, grace))
		s.holders()[0].wantRows(t, map[string]int{shortened: 1 - i})
	}
}
