package settle

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/testengine"
)

// run starts a settler, and returns the function that stops it.
func (f *fixture) run(s *Settler) (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- s.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		f.must(<-stopped)
	})
	f.Cleanup(stop)
	return stop
}

// hang keeps the grading of the traces up to last from returning until release is called.
func (f *fixture) hang(last byte) (release func()) {
	released := make(chan struct{})
	f.onJudge = func(t *dialect.Trace) {
		if t.ID[0] <= last {
			<-released
		}
	}
	release = sync.OnceFunc(func() { close(released) })
	f.Cleanup(release)
	return release
}

func (f *fixture) listed(verdict grading.Verdict) []*store.Summary {
	return f.runs(store.RunQuery{Verdict: verdict}).Runs
}

func TestHugeAndSlowTracesHoldUpNoOthers(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	release := f.hang(4)
	f.commit(spans(1, 1, 1), spans(2, 1, hugeRecords), spans(3, 1, hugeRecords), spans(4, 1, hugeRecords), spans(10, 1, 1))
	s := f.settler()
	f.run(s)
	f.eventually(func() bool { return len(f.listed(grading.VerdictPass)) == 1 })
	f.commit(spans(11, 1, 1), spans(1, 2, 2))
	const begun = 1 + hugeAtOnce + 2
	f.eventually(func() bool { return len(f.listed(grading.VerdictPass)) == 2 && f.judged.Load() >= begun })
	if judged := f.judged.Load(); judged != begun {
		t.Errorf("grading began %d times, want %d: no trace twice, and no third huge one", judged, begun)
	}

	release()
	f.eventually(func() bool {
		total := 0
		for _, run := range f.listed(grading.VerdictPass) {
			total += run.SpanCount
		}
		return total == 2+3*hugeRecords+2
	})
}

func TestAGraderThatDoesNotReturn(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	release := f.hang(1)
	f.commit(spans(1, 1, 1))
	s := f.settler()
	s.slowAfter, s.gradeLimit = time.Millisecond, time.Millisecond
	stop := f.run(s)
	f.eventually(func() bool { return len(f.listed(grading.VerdictError)) == 1 })
	if reason := f.listed(grading.VerdictError)[0].Report.Grades[0].Reason; !strings.Contains(reason, "more than 1ms") {
		t.Errorf("the reason is %q", reason)
	}
	stop() // which does not wait for the grader

	release()
	f.round(0)
	if len(f.listed(grading.VerdictPass)) != 1 {
		t.Error("the next settler did not grade it")
	}
}

func TestASummaryThatIsRefusedCostsOnlyItsRun(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.must(testengine.OnEachServer(f.dsn, "ALTER TABLE runs ADD CONSTRAINT poison CHECK span_count != 3 OR verdict = 'error'"))
	for trace := 1; trace <= 5; trace++ {
		f.commit(spans(trace, 1, trace))
	}
	f.round(0)
	f.wantNothingPending()
	refused := f.listed(grading.VerdictError)
	if len(f.listed(grading.VerdictPass)) != 4 || len(refused) != 1 || refused[0].ID != traceID(3) || !strings.Contains(refused[0].Report.Grades[0].Reason, "refused its summary") {
		t.Errorf("these are listed as errors: %+v", refused)
	}

	// A fault that is no run's own is blamed on none.
	f.exec("DETACH TABLE documents")
	f.commit(spans(6, 1, 1), spans(7, 1, 1))
	s := f.settler()
	s.slowAfter = time.Hour
	if _, err := s.round(t.Context()); err == nil {
		t.Error("the round succeeded without its table")
	}
	f.exec("ATTACH TABLE documents")
	f.round(0)
	if passed := len(f.listed(grading.VerdictPass)); passed != 6 {
		t.Errorf("%d runs passed", passed)
	}
}
