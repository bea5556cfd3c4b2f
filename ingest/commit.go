package ingest

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/backstep-dev/backstep/store"
)

const (
	// groupBytes ends a group, which bounds the copies that the driver and the server make of it.
	groupBytes    = 32 << 20
	commitTimeout = 30 * time.Second
)

// committer commits one group of requests at a time. A group is whatever came during the commit
// before it, so a lone request waits for nothing, and groups grow with the load.
type committer struct {
	store    *store.Store
	options  Options
	duration prometheus.Histogram

	mu      sync.Mutex
	changed sync.Cond
	queue   []job
	closed  bool
	stopped chan struct{}
}

type job struct {
	batch     *store.Batch
	abandoned func() error
	done      chan *refusal
}

func startCommitter(s *store.Store, o Options) *committer {
	c := &committer{store: s, options: o, stopped: make(chan struct{})}
	c.changed.L = &c.mu
	c.duration = promauto.With(o.Registerer).NewHistogram(prometheus.HistogramOpts{
		Name: "backstep_ingest_commit_seconds", Help: "Time taken by each group commit.",
		Buckets: prometheus.ExponentialBuckets(0.005, 2, 13),
	})
	go c.run()
	return c
}

// commit returns nil once batch is stored. It outlasts ctx, so that the caller's claim on the
// budget lasts as long as the batch is in memory.
func (c *committer) commit(ctx context.Context, batch *store.Batch) *refusal {
	done := make(chan *refusal, 1)
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return errClosing
	}
	c.queue = append(c.queue, job{batch, ctx.Err, done})
	c.changed.Signal()
	c.mu.Unlock()
	return <-done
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
			result = errStoreDown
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
func (c *committer) nextGroup() []job {
	c.mu.Lock()
	defer c.mu.Unlock()
	var group []job
	for size := int64(0); size < groupBytes; {
		if len(c.queue) == 0 {
			if len(group) > 0 || c.closed {
				break
			}
			c.changed.Wait()
			continue
		}
		next := c.queue[0]
		c.queue[0], c.queue = job{}, c.queue[1:]
		if next.abandoned() != nil {
			// Its client has stopped waiting, and will send it again.
			next.done <- errBusy
			continue
		}
		group = append(group, next)
		size += next.batch.Size()
	}
	return group
}

func (c *committer) write(group []job) error {
	defer prometheus.NewTimer(c.duration).ObserveDuration()
	ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
	defer cancel()
	batches := make([]*store.Batch, len(group))
	for i, j := range group {
		batches[i] = j.batch
	}
	return c.store.Commit(ctx, batches...)
}
