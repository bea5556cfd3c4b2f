package ingest

import (
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/otlp"
	"github.com/backstep-dev/backstep/internal/store"
)

func TestTheRateAllowsABurstAndThenItsPace(t *testing.T) {
	now := time.Unix(1, 0)
	l := limiter{rate: func(string) Rate { return Rate{Records: 100, Bytes: 1000} }, now: func() time.Time { return now }, paidAt: map[string]time.Time{}}
	want := func(project string, records, bytes int64, delay time.Duration) {
		t.Helper()
		var got time.Duration
		if refused := l.admit(project, records, bytes); refused != nil {
			got = refused.delay
		}
		if got != delay {
			t.Errorf("got a delay of %s, want %s", got, delay)
		}
	}
	want("a", 1000, 0, 0)
	want("a", 250, 0, 0)
	want("a", 1, 0, 3*time.Second)
	want("b", 1, 1e6, 0)
	want("b", 0, 0, longestDelay)
	now = now.Add(3 * time.Second)
	want("a", 100, 0, 0)
	want("a", 0, 0, time.Second)

	now = now.Add(time.Hour)
	want("c", 1, 1, 0)
	if len(l.paidAt) != 1 {
		t.Errorf("quiet projects are still remembered: %v", l.paidAt)
	}
}

func TestProjectsTakeTurnsInAGroup(t *testing.T) {
	c, batch := &committer{}, store.NewSpanBatch("any", oneSpan(1, groupBytes/2))
	for _, project := range strings.Fields("flood flood flood flood quiet") {
		c.queue = append(c.queue, &job{project: project, batch: batch})
	}
	if group := c.nextGroup(); len(group) != 2 || group[1].project != "quiet" || len(c.queue) != 3 {
		t.Errorf("the group has %d jobs, the last of %s", len(group), group[len(group)-1].project)
	}
}

func TestARequestDoesNotWaitLongForItsCommitToBegin(t *testing.T) {
	f := setUp(t, Options{})
	f.gate.Lock()
	first := make(chan reply, 1)
	go func() { first <- f.post(protobufType, protoOf(oneSpan(1, 10))) }()
	f.eventually(func() bool { return f.writing.Load() == 1 })
	f.committer.mu.Lock()
	f.committer.patience = time.Millisecond
	f.committer.mu.Unlock()
	f.wantError(f.post(protobufType, protoOf(oneSpan(2, 10))), 503, protobufType, "behind")
	if f.queued() != 0 {
		t.Error("the refused request is still in memory")
	}
	f.gate.Unlock()
	f.wantOK(<-first)
}

func TestAValueOverTheLimitIsFoundWhereverItIs(t *testing.T) {
	half := strings.Repeat("x", maxValueBytes/2)
	overfill := func(value pcommon.Value) {
		list := value.SetEmptySlice()
		list.AppendEmpty().SetStr(half)
		list.AppendEmpty().SetEmptyMap().PutStr("k", half)
	}
	for place := range 6 {
		traces := oneSpan(1, maxValueBytes-len("text"))
		resource := traces.ResourceSpans().AppendEmpty()
		scope := resource.ScopeSpans().AppendEmpty()
		span := scope.Spans().AppendEmpty()
		places := []pcommon.Map{resource.Resource().Attributes(), scope.Scope().Attributes(), span.Attributes(), span.Events().AppendEmpty().Attributes(), span.Links().AppendEmpty().Attributes(), ptrace.NewSpan().Attributes()}
		overfill(places[place].PutEmpty("big"))
		var dropped otlp.Dropped
		sieve{&dropped}.spans(traces)
		if want := min(5-place, 1); dropped.Count != want || traces.SpanCount() != 2-want {
			t.Errorf("place %d of a span: %+v", place, dropped)
		}
	}
	for place := range 4 {
		logs := plog.NewLogs()
		resource := logs.ResourceLogs().AppendEmpty()
		scope := resource.ScopeLogs().AppendEmpty()
		log := scope.LogRecords().AppendEmpty()
		overfill([]pcommon.Value{resource.Resource().Attributes().PutEmpty("a"), scope.Scope().Attributes().PutEmpty("a"), log.Attributes().PutEmpty("a"), log.Body()}[place])
		var dropped otlp.Dropped
		sieve{&dropped}.logs(logs)
		if logs.LogRecordCount() != 0 || !strings.Contains(dropped.Reason, "32 MiB") {
			t.Errorf("place %d of a log record: %+v", place, dropped)
		}
	}
}
