// Package settle turns committed traces into graded summaries.
//
// All that a settler must not forget is in the store's pending table, so it may be stopped at
// any moment, and settling a trace twice is harmless.
package settle

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	defaultIdleTimeout = time.Minute
	pollInterval       = 500 * time.Millisecond
	// roundGap lets work gather between rounds, each of which has a fixed cost in queries.
	roundGap    = 100 * time.Millisecond
	gapPerTrace = 5 * time.Millisecond
	maxBackoff  = 10 * time.Second
)

// Options configure [New]. Only Judge is required.
type Options struct {
	// IdleTimeout is the silence after which a run is finished. Zero means a minute.
	IdleTimeout time.Duration
	// Shard, from 0 to Shards-1, is this settler's share of the traces. Zero Shards means all.
	Shard, Shards int
	Logger        *slog.Logger
	Registerer    prometheus.Registerer
	// IngestIsBusy reports whether requests are queuing up in this process.
	IngestIsBusy func() bool
	// Judge assembles and grades a trace that has at least one span. idle says that the trace has
	// been silent for IdleTimeout. It is called for several traces at once, and may outlast [Settler.Run].
	Judge func(t *store.Trace, idle bool) (*trajectory.Run, grading.Report)
}

// Settler settles the traces of one shard.
type Settler struct {
	store   *store.Store
	options Options
	wake    chan struct{}
	jobs    chan func()
	now     func() time.Time
	// postponed holds traces that failed in a way that may pass, or that wait for a place, with when to try again.
	postponed map[store.TraceKey]time.Time
	// aside holds the traces that goroutines of working are settling, each with a place in huge or slow.
	aside                 map[store.TraceKey]chan error
	huge, slow            chan struct{}
	working               sync.WaitGroup
	slowAfter, gradeLimit time.Duration
	// unfinished limits the summaries of runs that go on.
	unfinished *rate.Limiter
	// yielded is how long it has stood back for ingest since it was last up to date.
	yielded time.Duration

	settled  *prometheus.CounterVec
	failures prometheus.Counter
	backlog  prometheus.Gauge
	delay    prometheus.Histogram
}

// New returns a settler, which does nothing until [Settler.Run].
func New(s *store.Store, o Options) *Settler {
	o.IdleTimeout = cmp.Or(o.IdleTimeout, defaultIdleTimeout)
	o.Shards = cmp.Or(o.Shards, 1)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.IngestIsBusy == nil {
		o.IngestIsBusy = func() bool { return false }
	}
	// With several shards, few of the traces that this process commits are its own.
	if o.Shards == 1 {
		s.KeepRecent()
	}
	metrics := promauto.With(o.Registerer)
	settler := &Settler{
		store: s, options: o, wake: make(chan struct{}, 1), jobs: make(chan func()), now: time.Now, postponed: map[store.TraceKey]time.Time{},
		aside: map[store.TraceKey]chan error{}, huge: make(chan struct{}, hugeAtOnce), slow: make(chan struct{}, slowAtOnce),
		slowAfter: slowAfter, gradeLimit: gradeLimit, unfinished: rate.NewLimiter(rate.Limit(unfinishedPerCore*runtime.GOMAXPROCS(0)), behind),
		backlog: metrics.NewGauge(prometheus.GaugeOpts{Name: "backstep_settle_backlog_runs", Help: "Runs that had ended and waited for their grades, at the last round."}),
		settled: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "backstep_settle_runs_total", Help: "Summaries written, by the run's verdict, or running.",
		}, []string{"result"}),
		failures: metrics.NewCounter(prometheus.CounterOpts{
			Name: "backstep_settle_failures_total", Help: "Rounds and reads of a trace that failed and will be tried again.",
		}),
		delay: metrics.NewHistogram(prometheus.HistogramOpts{
			Name: "backstep_settle_delay_seconds", Help: "Time from a trace's last receipt to its summary as a finished run.",
			Buckets: prometheus.ExponentialBuckets(0.05, 2, 14),
		}),
	}
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "backstep_settle_aside_traces", Help: "Huge or slow traces that are being settled apart from the others.",
	}, func() float64 { return float64(len(settler.huge) + len(settler.slow)) })
	return settler
}

// Wake says that something was committed, so that Run need not wait for its next poll. It never blocks.
func (s *Settler) Wake() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run settles until ctx is done, and then returns nil. It outlasts any failure of the store,
// and returns an error only for options that are not valid. Call it once.
func (s *Settler) Run(ctx context.Context) error {
	if o := s.options; o.Shard < 0 || o.Shard >= o.Shards {
		return fmt.Errorf("there is no shard %d of %d: shards are numbered from 0", o.Shard, o.Shards)
	} else if o.IdleTimeout < 0 {
		return fmt.Errorf("the idle timeout %s is negative", o.IdleTimeout)
	}
	defer s.working.Wait()
	var backoff time.Duration
	for {
		s.yield(ctx)
		gap, err := s.round(ctx)
		if ctx.Err() != nil {
			return nil // Being told to stop is no failure.
		}
		if err != nil {
			backoff = min(max(2*backoff, roundGap), maxBackoff)
			s.failures.Inc()
			s.options.Logger.Warn("settling failed and will be tried again", "in", backoff, "error", err)
			wait(ctx, backoff, nil)
			continue
		}
		backoff = 0
		if gap > 0 {
			wait(ctx, gap, nil)
			wait(ctx, pollInterval-gap, s.wake)
		}
	}
}

// yield leaves the machine to ingest in a burst: an exporter that is kept waiting drops spans, and grades can wait.
func (s *Settler) yield(ctx context.Context) {
	const step, longest = 20 * time.Millisecond, 15 * time.Second
	for ; s.yielded < longest && s.options.IngestIsBusy(); s.yielded += step {
		wait(ctx, step, nil)
	}
}

func wait(ctx context.Context, d time.Duration, orUntil <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-orUntil:
	case <-time.After(d):
	}
}
