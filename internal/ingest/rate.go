package ingest

import (
	"maps"
	"sync"
	"time"
)

const (
	// burst is how much of its rate a project that has been quiet may send at once.
	burst = 10 * time.Second
	// longestDelay keeps a refused exporter's next try within the minute for which it retries.
	longestDelay = 30 * time.Second
)

// Rate is what a project may send each second. Both numbers are positive.
type Rate struct {
	// Records counts spans and log records, and Bytes requests after decompression.
	Records, Bytes int64
}

// limiter keeps each project to its rate. A request is let in while its project owes less than a
// burst, whatever its own size, so that no request is too large ever to pass.
type limiter struct {
	rate func(project string) Rate
	now  func() time.Time

	mu sync.Mutex
	// paidAt is when a project's rate will have made up for all that it has sent.
	paidAt map[string]time.Time
	swept  time.Time
}

// admit counts a request against its project's rate, or refuses it. With no records and no bytes,
// it only asks.
func (l *limiter) admit(project string, records, bytes int64) *refusal {
	if l.rate == nil {
		return nil
	}
	rate, now := l.rate(project), l.now()
	l.mu.Lock()
	defer l.mu.Unlock()
	owed := max(l.paidAt[project].Sub(now), 0)
	if owed > burst {
		refused := refuse(overRate, "the project %s is over its rate of %d records or %s a second; retry after the delay, or raise limits.rate in the server's config",
			project, rate.Records, formatBytes(rate.Bytes))
		refused.delay = min((owed-burst).Truncate(time.Second)+time.Second, longestDelay)
		return refused
	}
	seconds := max(float64(records)/float64(rate.Records), float64(bytes)/float64(rate.Bytes))
	l.paidAt[project] = now.Add(owed + time.Duration(seconds*float64(time.Second)))
	if now.Sub(l.swept) > burst {
		maps.DeleteFunc(l.paidAt, func(_ string, paid time.Time) bool { return paid.Before(now) })
		l.swept = now
	}
	return nil
}
