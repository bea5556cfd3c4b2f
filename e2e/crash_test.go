package e2e

import (
	"maps"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// ledger counts the spans of each trace that the server acknowledged.
type ledger struct {
	traces       atomic.Int64
	mu           sync.Mutex
	acknowledged map[string]int32
}

func (l *ledger) size() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.acknowledged)
}

// load sends runs until the server is gone: the steps, the steps again, and for most the root.
func (l *ledger) load(t *testing.T, s *server) {
	send := func(body string) bool {
		response, err := http.Post(s.OTLP+"/v1/traces", "application/json", strings.NewReader(body))
		if err != nil {
			return false
		}
		response.Body.Close()
		if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusServiceUnavailable {
			t.Errorf("got %s, which an exporter would not retry", response.Status)
		}
		return response.StatusCode == http.StatusOK
	}
	for range 10_000 {
		number := int(l.traces.Add(1))
		steps := newTrace(number).addLookup(strings.Repeat("in transit ", 100), "It is on the way.")
		requests := []*trace{steps, steps, newTrace(number).addRoot()}
		for i, request := range requests[:2+min(number%5, 1)] {
			if !send(request.json(t)) {
				return
			}
			l.mu.Lock()
			l.acknowledged[steps.id.String()] = []int32{3, 3, 4}[i]
			l.mu.Unlock()
		}
	}
}

func TestNothingAcknowledgedIsLostWhenTheServerEnds(t *testing.T) {
	t.Parallel()
	flags := []string{"--data", t.TempDir(), "--idle-timeout", "1s"}
	l := &ledger{acknowledged: map[string]int32{}}
	for _, end := range []func(*server){(*server).kill, (*server).kill, func(s *server) { s.stop(t) }, (*server).kill} {
		s := serve(t, flags...)
		var senders sync.WaitGroup
		for range 16 {
			senders.Go(func() { l.load(t, s) })
		}
		target := l.size() + 60
		eventually(t, "the server is under load", func() bool { return l.size() >= target })
		end(s)
		senders.Wait()
	}

	s := serve(t, flags...)
	var listed []*pb.Run
	eventually(t, "every acknowledged run is graded", func() bool {
		waiting := maps.Clone(l.acknowledged)
		listed = s.runs(t, "")
		for _, run := range listed {
			if !run.GetRunning() && run.GetSpanCount() >= waiting[run.GetId()] {
				delete(waiting, run.GetId())
			}
		}
		return len(waiting) == 0
	})
	seen := map[string]bool{}
	for _, run := range listed {
		// A request that was cut off may have been stored without being acknowledged.
		if l.acknowledged[run.GetId()] == 0 {
			continue
		}
		if seen[run.GetId()] || run.GetSpanCount() > 4 || run.GetModelCalls() != 2 || run.GetInputTokens() != 30 || run.GetVerdict() != pb.Verdict_VERDICT_PASS {
			t.Errorf("the run is %v", run)
		}
		seen[run.GetId()] = true
	}
	t.Logf("%d acknowledged runs survived three kills and one shutdown", len(seen))
}
