package ingest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/attribute"

	"github.com/backstep-dev/backstep/internal/observe"
	"github.com/backstep-dev/backstep/internal/store"
)

const (
	// groupBytes ends a group, which bounds the copies that the driver and the server make of it.
	groupBytes    = 32 << 20
	commitTimeout = 30 * time.Second
	// longestWait is how long a request waits to be decoded, and for its commit to begin. It is
	// well within the 10 s after which exporters give up, so that they hear the refusal.
	longestWait = 4 * time.Second
)

// committer commits one group of requests at a time. A group is whatever came during the commit
// before it, so a lone request waits for nothing, and groups grow with the load. Projects take
// turns to fill a group, so that none waits behind the whole queue of another.
type committer struct {
	store    *store.Store
	options  Options
	duration prometheus.Histogram
	patience time.Duration

	mu      sync.Mutex
	changed sync.Cond
	queue   []*job
	closed  bool
	stopped chan struct{}
}

type job struct {
	project string
	batch   *store.Batch
	done    chan *refusal
}

func startCommitter(s *store.Store, o Options) *committer {
	c := &committer{store: s, options: o, patience: longestWait, stopped: make(chan struct{})}
	c.changed.L = &c.mu
	c.duration = promauto.With(o.Registerer).NewHistogram(prometheus.HistogramOpts{
		Name: "backstep_ingest_commit_seconds", Help: "Time taken by each group commit.",
		Buckets: prometheus.ExponentialBuckets(0.005, 2, 13),
	})
	go c.run()
	return c
}

// commit returns nil once batch is stored. Once its commit has begun it outlasts ctx, so that the
// caller's claim on the budget lasts as long as the batch is in memory.
func (c *committer) commit(ctx context.Context, project string, batch *store.Batch) *refusal {
	j := &job{project, batch, make(chan *refusal, 1)}
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return errClosing
	}
	c.queue = append(c.queue, j)
	c.changed.Signal()
	late := time.After(c.patience)
	c.mu.Unlock()
	select {
	case result := <-j.done:
		return result
	case <-ctx.Done():
	case <-late:
	}
	if c.withdraw(j) {
		return errBehind
	}
	return <-j.done
}

// withdraw reports whether j was still in the queue.
func (c *committer) withdraw(j *job) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.Index(c.queue, j)
	if i >= 0 {
		c.queue = slices.Delete(c.queue, i, i+1)
	}
	return i >= 0
}

func (c *committer) close() {
	c.mu.Lock()
	c.closed = true
	c.changed.Signal()
	c.mu.Unlock()
	<-c.stopped
}

func (c *committer) run() {
	defer close(c.stopped)
	var lastLogged time.Time
	for group := c.nextGroup(); len(group) > 0; group = c.nextGroup() {
		var result *refusal
		if err := c.write(group); err != nil {
			if result = errStoreDown; errors.Is(err, store.ErrDiskFull) {
				result = errDiskFull
			}
			if time.Since(lastLogged) > 5*time.Second {
				lastLogged = time.Now()
				c.options.Logger.Error("commits are failing, and clients are told to retry", "error", err)
			}
		} else if c.options.OnCommit != nil {
			c.options.OnCommit()
		}
		for _, j := range group {
			j.done <- result
		}
	}
}

// nextGroup waits for work, and returns none once the committer is closed and drained.
func (c *committer) nextGroup() []*job {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.queue) == 0 && !c.closed {
		c.changed.Wait()
	}
	// Every project's first job comes before any project's second.
	jobs, turn := map[string]int{}, make(map[*job]int, len(c.queue))
	for _, j := range c.queue {
		jobs[j.project]++
		turn[j] = jobs[j.project]
	}
	slices.SortStableFunc(c.queue, func(a, b *job) int { return turn[a] - turn[b] })
	taken := 0
	for size := int64(0); size < groupBytes && taken < len(c.queue); taken++ {
		size += c.queue[taken].batch.Size()
	}
	group := slices.Clone(c.queue[:taken])
	c.queue = slices.Delete(c.queue, 0, taken)
	return group
}

func (c *committer) write(group []*job) error {
	defer prometheus.NewTimer(c.duration).ObserveDuration()
	ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
	defer cancel()
	batches := make([]*store.Batch, len(group))
	for i, j := range group {
		batches[i] = j.batch
	}
	ctx, end := observe.Start(ctx, "group commit", attribute.Int("backstep.requests", len(group)))
	err := c.store.Commit(ctx, batches...)
	end(err)
	return err
}
