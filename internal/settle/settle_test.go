package settle

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/testengine"
	"github.com/backstep-dev/backstep/trajectory"
)

func TestMain(m *testing.M) { testengine.Main(m) }

type fixture struct {
	*testing.T
	dsn   string
	store *store.Store
	// writesFail stands for a full disk.
	writesFail atomic.Bool
	judged     atomic.Int64
	onJudge    func(*dialect.Trace)
}

func setUp(t *testing.T) *fixture {
	f := &fixture{T: t, dsn: testengine.DSN(t)}
	var err error
	f.store, err = store.Open(t.Context(), store.Options{DSN: f.dsn, Guard: func(ctx context.Context, write func(context.Context) error) error {
		if f.writesFail.Load() {
			return errors.New("the disk is full")
		}
		return write(ctx)
	}})
	f.must(err)
	t.Cleanup(func() { f.must(f.store.Close()) })
	f.must(f.store.Migrate(t.Context()))
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) exec(statement string) {
	f.Helper()
	options, err := testengine.Options(f.dsn)
	f.must(err)
	conn, err := clickhouse.Open(options)
	f.must(err)
	defer conn.Close()
	f.must(conn.Exec(f.Context(), statement))
}

func (f *fixture) settler() *Settler {
	return New(f.store, Options{Logger: slog.New(slog.DiscardHandler), Judge: func(t *store.Trace, idle bool) (*trajectory.Run, grading.Report) {
		f.judged.Add(1)
		if f.onJudge != nil {
			f.onJudge(&t.Trace)
		}
		run := &trajectory.Run{SpanCount: len(t.Spans), Finished: idle}
		for _, span := range t.Spans {
			run.Finished = run.Finished || span.ParentSpanID().IsEmpty()
		}
		return run, grading.Report{Verdict: grading.VerdictPass}
	}})
}

// round runs one round as if some time had passed. Each has a new settler, as after a crash.
func (f *fixture) round(ahead time.Duration) {
	f.Helper()
	s := f.settler()
	s.now = func() time.Time { return time.Now().Add(ahead) }
	_, err := s.round(f.Context())
	f.must(err)
	s.working.Wait()
}

func traceID(n int) pcommon.TraceID { return pcommon.TraceID{byte(n), byte(n >> 8)} }

// spans returns the spans of a trace that are numbered from first to last. Number 1 is the root.
func spans(trace, first, last int) *store.Batch {
	traces := ptrace.NewTraces()
	list := traces.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
	for n := first; n <= last; n++ {
		span := list.AppendEmpty()
		span.SetTraceID(traceID(trace))
		span.SetSpanID(pcommon.SpanID{byte(n), byte(n >> 8)})
		if n != 1 {
			span.SetParentSpanID(pcommon.SpanID{1})
		}
	}
	return store.NewSpanBatch(store.DefaultProject, traces)
}

func (f *fixture) commit(batches ...*store.Batch) {
	f.Helper()
	f.must(f.store.Commit(f.Context(), batches...))
}

func (f *fixture) runs(q store.RunQuery) store.RunPage {
	f.Helper()
	q.Project = store.DefaultProject
	page, err := f.store.Runs(f.Context(), q)
	f.must(err)
	return page
}

func (f *fixture) wantRun(spanCount int, finished bool, judged int) {
	f.Helper()
	runs := f.runs(store.RunQuery{}).Runs
	if len(runs) != 1 {
		f.Fatalf("%d runs are listed", len(runs))
	}
	if run := runs[0]; run.SpanCount != spanCount || run.Finished != finished || f.judged.Load() != int64(judged) {
		f.Fatalf("got %d spans, finished %t, judged %d times; want %d, %t, %d", run.SpanCount, run.Finished, f.judged.Load(), spanCount, finished, judged)
	}
}

func (f *fixture) wantNothingPending() {
	f.Helper()
	due, _, err := f.store.Due(f.Context(), store.DueQuery{Now: time.Now().Add(time.Hour), Limit: 10})
	if err != nil || len(due) > 0 {
		f.Fatalf("still pending: %+v (%v)", due, err)
	}
}

func TestARunIsRunningUntilItsRootComes(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.commit(spans(1, 2, 3))
	f.round(0)
	f.wantRun(2, false, 1)
	f.commit(spans(1, 1, 2))
	f.round(0)
	f.wantRun(3, true, 2)
	f.wantNothingPending()

	f.commit(spans(1, 4, 4))
	f.round(0)
	f.wantRun(4, true, 3)
}

func TestARunWithNoRootFinishesWhenIdle(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.commit(spans(1, 2, 3))
	f.round(0)
	f.round(30 * time.Second)
	f.wantRun(2, false, 1)
	f.round(time.Minute)
	f.wantRun(2, true, 2)
	f.wantNothingPending()

	// A resend does not reopen it, and a new span does.
	f.commit(spans(1, 2, 3))
	f.round(0)
	f.wantRun(2, true, 3)
	f.commit(spans(1, 4, 4))
	f.round(30 * time.Second)
	f.wantRun(3, false, 4)
}

func TestALargeTraceIsHeldBetweenSettlings(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.commit(spans(1, 1, largeRecords))
	f.round(20 * time.Second)
	f.commit(spans(1, 1, largeRecords+1))
	f.round(0)
	f.wantRun(largeRecords, true, 1)
	f.round(40 * time.Second)
	f.wantRun(largeRecords+1, true, 2)
	f.round(time.Minute)
	f.wantRun(largeRecords+1, true, 2)
	f.wantNothingPending()
}

func TestSettlingsGrowWithTheLogarithmOfARunsLength(t *testing.T) {
	settlings := func(length time.Duration) (n int) {
		for age := time.Duration(0); age < length; n++ {
			age += hold(&store.Trace{LastReceived: time.Time{}.Add(age), Records: int(age.Seconds())})
		}
		return n
	}
	if hour, tenHours := settlings(time.Hour), settlings(10*time.Hour); hour > 35 || tenHours > hour+11 {
		t.Errorf("%d settlings in an hour, and %d in ten", hour, tenHours)
	}
}

func TestABatchCommittedDuringARoundIsNotLost(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.commit(spans(1, 1, 1))
	f.onJudge = func(*dialect.Trace) { f.commit(spans(1, 2, 2)) }
	f.round(0)
	f.onJudge = nil
	f.wantRun(1, true, 1)
	f.round(0)
	f.wantRun(2, true, 2)
	f.wantNothingPending()
}

func TestABatchCommittedAfterPendingWasReadKeepsARunFromBeingIdle(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.commit(spans(1, 2, 2))
	trace, err := f.store.Trace(t.Context(), store.DefaultProject, traceID(1))
	f.must(err)
	now := time.Now()
	got := f.settler().settle(now, store.Due{LastReceived: now.Add(-time.Hour)}, trace, nil)
	if got.Summary.Finished || got.Timer == nil || !got.Timer.LastReceived.Equal(trace.LastReceived) {
		t.Errorf("got %+v with the timer %+v", got.Summary, got.Timer)
	}
}

func TestLogsAloneAreNotListed(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	logs := plog.NewLogs()
	logs.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords().AppendEmpty().SetTraceID(traceID(1))
	f.commit(store.NewLogBatch(store.DefaultProject, logs))
	f.round(0)
	f.round(time.Minute)
	f.wantNothingPending()
	if total := f.runs(store.RunQuery{}).Total; total != 0 {
		t.Fatalf("%d runs are listed", total)
	}
	f.commit(spans(1, 1, 1))
	f.round(0)
	f.wantRun(1, true, 1)
}

func TestATraceThatCannotBeGradedIsListedWithTheReason(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.commit(spans(1, 1, 1))
	f.must(testengine.OnEachServer(f.dsn, "TRUNCATE TABLE content"))
	f.commit(spans(2, 1, 1), spans(3, 1, 1), spans(4, 1, 1))
	f.exec("INSERT INTO spans (project, trace_id, hash, received, size) SELECT project, trace_id, 1, received, 3e9 FROM spans WHERE startsWith(trace_id, char(2))")
	f.onJudge = func(t *dialect.Trace) {
		if t.ID == traceID(3) {
			panic("out of range")
		}
	}
	f.round(0)
	if passed := f.runs(store.RunQuery{Verdict: grading.VerdictPass}).Runs; len(passed) != 1 || passed[0].ID != traceID(4) {
		t.Errorf("passed: %+v", passed)
	}
	f.round(time.Minute)
	f.wantNothingPending()

	reasons := map[pcommon.TraceID]string{traceID(1): "is missing", traceID(2): "the limit is 2048 MiB", traceID(3): "out of range"}
	broken := f.runs(store.RunQuery{Verdict: grading.VerdictError, Running: new(false)}).Runs
	if len(broken) != len(reasons) {
		t.Errorf("%d runs are listed as errors", len(broken))
	}
	for _, run := range broken {
		if reason := run.Report.Grades[0].Reason; !strings.Contains(reason, reasons[run.ID]) {
			t.Errorf("%s: got %q", run.ID, reason)
		}
	}
}

func TestAReadThatFailsForNowIsPostponedAndNotListedAsAnError(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.commit(spans(1, 1, 1))
	f.exec("DETACH TABLE content")
	s := f.settler()
	for range 2 {
		_, err := s.round(t.Context())
		f.must(err)
	}
	if failures, listed := testutil.ToFloat64(s.failures), f.runs(store.RunQuery{}).Total; failures == 0 || listed != 0 {
		t.Errorf("%v failures, %d runs listed", failures, listed)
	}
	f.exec("ATTACH TABLE content")
	s.now = func() time.Time { return time.Now().Add(postponeFor) }
	_, err := s.round(t.Context())
	f.must(err)
	s.working.Wait()
	f.wantRun(1, true, 1)
}

func (f *fixture) eventually(condition func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatal("timed out")
		}
	}
}

func TestRunOutlastsAnOutageAndWorksOffABacklog(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	const backlog = 2*roundTraces + 1
	var batches []*store.Batch
	for trace := 1; trace <= backlog; trace++ {
		batches = append(batches, spans(trace, 1, 2))
	}
	f.commit(batches...)
	f.writesFail.Store(true)

	s := f.settler()
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- s.Run(ctx) }()
	f.eventually(func() bool { return testutil.ToFloat64(s.failures) >= 2 })
	f.writesFail.Store(false)
	f.eventually(func() bool { return f.runs(store.RunQuery{}).Total == backlog })

	// Nothing wakes it, as with a collector in another process.
	f.commit(spans(backlog+1, 1, 1))
	f.eventually(func() bool { return testutil.ToFloat64(s.settled.WithLabelValues("pass")) == backlog+1 })
	stop()
	f.must(<-stopped)
	f.wantNothingPending()
}

func TestAShardOutOfRangeIsAnError(t *testing.T) {
	if err := New(nil, Options{Shard: 2, Shards: 2}).Run(t.Context()); err == nil {
		t.Error("shard 2 of 2 ran")
	}
}
