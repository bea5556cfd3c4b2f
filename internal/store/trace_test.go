package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/testengine"
)

func TestSpansComeBackOnceWithTheirFirstReceipt(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, newDSN func(testing.TB) string) {
		s := open(t, newDSN(t))
		s.setClock(noon)
		s.send(t, spans(1, 3, 2, 2))
		s.setClock(noon.Add(time.Minute))
		s.send(t, spans(1, 1, 3))
		if got := s.count(t, "content"); got != 4 {
			t.Errorf("got %d pieces, want 3 messages and the emitter", got)
		}
		s.setClock(noon.Add(24 * time.Hour))
		s.send(t, spans(1, 2))
		if got := s.count(t, "content WHERE day = '2026-03-02'"); got != 3 {
			t.Errorf("the next day has %d pieces, want its own 3", got)
		}
		must(t, s.Commit(t.Context(), NewSpanBatch("other", spans(1, 4))))

		for range 2 {
			got := s.readFirst(t)
			if got.ID != traceID(1) || len(got.Spans) != 3 || got.Records != 3 ||
				!got.FirstReceived.Equal(noon) || !got.LastReceived.Equal(noon.Add(time.Minute)) {
				t.Fatalf("got %+v", got)
			}
			for _, span := range got.Spans {
				want := firstSpan(spans(1, int(span.SpanID()[7])))
				if !span.Attributes().Equal(want.Attributes()) || span.Scope.Name() != "test" || span.Resource.Attributes().Len() != 1 {
					t.Errorf("span %s changed", span.SpanID())
				}
			}
			s.onEach(t, "OPTIMIZE TABLE spans FINAL")
		}
		if got := s.count(t, "spans WHERE received = '2026-03-01 12:00:00'"); got != 2 {
			t.Errorf("after merging, %d spans have the first receipt", got)
		}
		if len(mustTrace(t, s, "other", 1).Spans) != 1 {
			t.Error("projects are mixed")
		}
		if _, err := s.Trace(t.Context(), DefaultProject, traceID(2)); !errors.Is(err, ErrNotFound) {
			t.Errorf("got %v", err)
		}
	})
}

func mustTrace(t *testing.T, s *Store, project string, trace int) *Trace {
	t.Helper()
	got, err := s.Trace(t.Context(), project, traceID(trace))
	must(t, err)
	return got
}

func TestDifferentSpansWithOneIDAreAllKept(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	renamed, moved := spans(1, 1), spans(1, 1)
	firstSpan(renamed).SetName("other")
	moved.ResourceSpans().At(0).Resource().Attributes().PutStr("service.name", "other")
	for _, traces := range []ptrace.Traces{spans(1, 1), renamed, moved} {
		s.send(t, traces)
	}
	s.onEach(t, "OPTIMIZE TABLE spans FINAL")
	if got := len(s.readFirst(t).Spans); got != 3 {
		t.Errorf("got %d spans", got)
	}
}

func logBatch(trace pcommon.TraceID, bodies ...string) *Batch {
	logs := plog.NewLogs()
	records := logs.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords()
	for _, body := range bodies {
		record := records.AppendEmpty()
		record.SetTraceID(trace)
		record.Body().SetStr(body)
	}
	return NewLogBatch(DefaultProject, logs)
}

func TestLogsKeepTheirOrderAndRepeats(t *testing.T) {
	t.Parallel()
	overBothProtocols(t, func(t *testing.T, newDSN func(testing.TB) string) {
		s := open(t, newDSN(t))
		want := []string{"yes", history(1, 2), "yes", "no"}
		for range 2 {
			must(t, s.Commit(t.Context(), logBatch(traceID(1), want...), logBatch(pcommon.TraceID{}, "started")))
		}
		must(t, s.Commit(t.Context(), logBatch(traceID(1), "later")))
		logs := s.readFirst(t).Logs
		var got []string
		for i, log := range logs {
			got = append(got, log.Body().Str())
			if int(log.Position) != i%4 || (log.Request == logs[0].Request) != (i < 4) {
				t.Errorf("record %d has position %d in request %x", i, log.Position, log.Request)
			}
		}
		if !slices.Equal(got, append(want, "later")) {
			t.Errorf("got %.20q", got)
		}
		if s.count(t, "logs FINAL WHERE empty(trace_id)") != 1 || s.count(t, "pending WHERE empty(trace_id)") != 0 {
			t.Error("a record with no trace id should be stored and not queued")
		}
	})
}

func TestUnusableSpansAreRejectedAlone(t *testing.T) {
	traces := spans(1, 1, 2, 0)
	firstSpan(traces).SetTraceID(pcommon.TraceID{})
	b := NewSpanBatch(DefaultProject, traces)
	if count, reason := b.Rejected(); b.Len() != 1 || count != 2 || !strings.Contains(reason, "trace id") {
		t.Errorf("kept %d, rejected %d: %s", b.Len(), count, reason)
	}
}

func TestABadTraceIsNeverPartialAndSparesTheOthers(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	s.send(t, spans(1, 1, 2))
	s.onEach(t, "DELETE FROM content WHERE body LIKE '%1 of 1:%'")
	s.send(t, spans(2, 1, 2, 3, 4))
	s.send(t, spans(3, 40))
	hugeResource := spans(4, 1)
	hugeResource.ResourceSpans().At(0).Resource().Attributes().PutStr("big", strings.Repeat("x", 11_000))
	s.send(t, hugeResource)
	want := map[TraceKey]error{}
	for i, err := range []error{ErrDamaged, ErrTooLarge, ErrTooLarge, ErrTooLarge, ErrNotFound, nil, nil, nil} {
		want[TraceKey{DefaultProject, traceID(i + 1)}] = err
		if err == nil {
			s.send(t, spans(i+1, 1, 2))
		}
	}
	var keys []TraceKey
	for key := range want {
		keys = append(keys, key)
	}
	for _, groupBytes := range []int64{4000, 1 << 20} {
		s.limits = traceLimits{records: 3, bytes: 10_000, groupBytes: groupBytes}
		visits := 0
		must(t, s.Traces(t.Context(), keys, func(key TraceKey, trace *Trace, err error) {
			visits++
			if !errors.Is(err, want[key]) || (len(trace.Spans) == 2) != (err == nil) || err != nil && len(trace.Spans) > 0 {
				t.Errorf("%s: got %d spans and %v, want %v", key.ID, len(trace.Spans), err, want[key])
			}
		}))
		if visits != len(keys) {
			t.Errorf("got %d visits", visits)
		}
	}
}

func TestALargeTraceComesBackWhole(t *testing.T) {
	t.Parallel()
	s := open(t, testengine.DSN(t))
	image := `[{"image":"` + strings.Repeat("iVBORw0K", 1<<20) + `"}]`
	traces := spans(1, 1)
	list := traces.ResourceSpans().At(0).ScopeSpans().At(0).Spans()
	for n := 2; n <= 20_000; n++ {
		span := list.AppendEmpty()
		list.At(0).CopyTo(span)
		span.SetSpanID(pcommon.SpanID{6: byte(n >> 8), byte(n)})
		if n%4000 == 0 {
			span.Attributes().PutStr("messages", image)
		}
	}
	s.send(t, traces)
	got := s.readFirst(t)
	if last, _ := got.Spans[len(got.Spans)-1].Attributes().Get("messages"); len(got.Spans) != 20_000 || last.Str() != image {
		t.Errorf("got %d spans, the last with %d bytes", len(got.Spans), len(last.Str()))
	}
	if pieces := s.count(t, "content"); pieces != 3 {
		t.Errorf("got %d pieces", pieces)
	}
}

func TestThePieceCacheIsBounded(t *testing.T) {
	var cache pieceCache
	for i := range uint64(3 * cacheGeneration) {
		cache.add(contentID{Lo: i})
	}
	if size := len(cache.recent) + len(cache.old); size != 2*cacheGeneration {
		t.Errorf("it holds %d", size)
	}
}

// agentTraffic returns a request of 16 traces with 32 spans each, and its size.
func agentTraffic() (ptrace.Traces, int64) {
	numbers := make([]int, 32)
	for i := range numbers {
		numbers[i] = i + 1
	}
	traces := ptrace.NewTraces()
	for trace := range 16 {
		spans(trace, numbers...).ResourceSpans().MoveAndAppendTo(traces.ResourceSpans())
	}
	return traces, int64(new(ptrace.ProtoMarshaler).TracesSize(traces))
}

func cloned(traces ptrace.Traces) ptrace.Traces {
	clone := ptrace.NewTraces()
	traces.CopyTo(clone)
	return clone
}

func BenchmarkNewSpanBatch(b *testing.B) {
	traces, size := agentTraffic()
	b.SetBytes(size)
	b.ReportAllocs()
	for b.Loop() {
		NewSpanBatch(DefaultProject, cloned(traces))
	}
}

func BenchmarkCommit(b *testing.B) {
	s := open(b, testengine.DSN(b))
	traces, size := agentTraffic()
	batch := NewSpanBatch(DefaultProject, traces)
	b.SetBytes(size)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		batch.project = fmt.Sprint(i) // so that no piece is known
		must(b, s.Commit(b.Context(), batch))
	}
}

func BenchmarkTrace(b *testing.B) {
	s := open(b, testengine.DSN(b))
	traces, _ := agentTraffic()
	s.send(b, traces)
	b.ReportAllocs()
	for b.Loop() {
		s.readFirst(b)
	}
}
