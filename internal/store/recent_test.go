package store

import (
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/testengine"
	"github.com/backstep-dev/backstep/trajectory"
)

// settleRecent settles trace 1 from the process's own copy, and returns nil if it has no whole one.
func (s *Store) settleRecent(t *testing.T) (trace *Trace) {
	t.Helper()
	due, _, err := s.Due(t.Context(), DueQuery{Now: time.Now().Add(time.Hour), Limit: 1})
	must(t, err)
	must(t, s.Recent(t.Context(), map[TraceKey]Due{due[0].TraceKey: due[0]}, func(d Due, got *Trace, err error) {
		must(t, err)
		trace = got
		summary := Summarize(DefaultProject, got, &trajectory.Run{}, grading.Report{})
		must(t, s.Settle(t.Context(), []Settlement{{Due: d, Summary: summary, Timer: &Timer{LastReceived: got.LastReceived}}}))
	}))
	return trace
}

func TestARecentTraceEqualsTheStoredOne(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	s.KeepRecent()
	encoded := func(trace *Trace) string {
		all := ptrace.NewTraces()
		list := all.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
		for _, span := range trace.Spans {
			span.CopyTo(list.AppendEmpty())
		}
		text, err := new(ptrace.JSONMarshaler).MarshalTraces(all)
		must(t, err)
		return trace.FirstReceived.String() + trace.LastReceived.String() + string(text)
	}
	for _, numbers := range [][]int{{2, 3}, {3, 4, 30}, {2}, {1}} {
		s.send(t, spans(1, numbers...))
		if got := s.settleRecent(t); got == nil || encoded(got) != encoded(s.readFirst(t)) {
			t.Fatalf("after the spans %v, the copy is %+v", numbers, got)
		}
	}
}

func TestARecentTraceIsNotUsedUnlessItIsWhole(t *testing.T) {
	t.Parallel()
	key := TraceKey{DefaultProject, traceID(1)}
	for name, meddle := range map[string]func(t *testing.T, other *Store){
		"another process has a batch pending": func(t *testing.T, other *Store) { other.send(t, spans(1, 2)) },
		"another process has settled a batch": func(t *testing.T, other *Store) {
			other.KeepRecent()
			other.send(t, spans(1, 2))
			other.settleRecent(t)
		},
		"it has a reference": func(t *testing.T, other *Store) { must(t, other.PutReference(t.Context(), key, "{}")) },
		"it is deleted": func(t *testing.T, other *Store) {
			must(t, other.bury(t.Context(), []tombstone{{tombName: tombName{kindRun, key.Project, tombKey(key.ID)}}}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dsn := testengine.DSN(t)
			s := open(t, dsn)
			s.KeepRecent()
			meddle(t, open(t, dsn))
			s.send(t, spans(1, 1))
			if got := s.settleRecent(t); got != nil || s.recent.bytes != 0 {
				t.Errorf("the copy is %+v, and %d bytes are held", got, s.recent.bytes)
			}
		})
	}
}

func TestAStampChangesWithAllThatGradesDependOn(t *testing.T) {
	t.Parallel()
	s, key := open(t, testengine.DSN(t)), TraceKey{DefaultProject, traceID(1)}
	seen := map[Stamp]bool{{}: true}
	for i, change := range []func(){
		func() { s.send(t, spans(1, 1)) },
		func() { s.send(t, spans(1, 2)) },
		func() { must(t, s.PutReference(t.Context(), key, "{}")) },
		func() { must(t, s.PutJudgement(t.Context(), summary(1, func(*Summary) {}), "{}")) },
		func() { must(t, s.PutReference(t.Context(), key, "{ }")) },
	} {
		change()
		s.send(t, spans(1, 1))
		stamp, err := s.Stamp(t.Context(), key)
		if must(t, err); seen[stamp] || stamp != s.readFirst(t).Stamp() {
			t.Errorf("after change %d, the stamp is %v", i, stamp)
		}
		seen[stamp] = true
	}
}
