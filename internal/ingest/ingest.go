// Package ingest receives OTLP traces and logs over HTTP and gRPC, and replies with success only
// once they are committed.
package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/otlp"
	"github.com/backstep-dev/backstep/internal/store"
)

// Options configure [New]. All are optional.
type Options struct {
	Logger     *slog.Logger
	Registerer prometheus.Registerer
	// OnCommit is called after each commit, and must not block.
	OnCommit func()
	// Authorize returns the project that a request may write to, or an error with a status code.
	// Both projects are empty for the default one.
	Authorize func(ctx context.Context, requested string) (project string, _ error)
	// Redactor changes records before they are stored.
	Redactor Redactor

	// Rate returns what a project may send. Nil means any amount.
	Rate func(project string) Rate
	// MaxRequestBytes limits a request after decompression. Zero means 64 MiB.
	MaxRequestBytes int64
	// MaxInFlightBytes limits the requests that are being read or are waiting for their commit,
	// all together. Zero means 256 MiB, and it is at least twice MaxRequestBytes. Projects that
	// hold little share a reserve of MaxRequestBytes beyond it.
	MaxInFlightBytes int64
	// ReadTimeout is how long a client has to send a request's body. Zero means 30 seconds.
	ReadTimeout time.Duration
}

// Redactor takes out of a project's records what must not be stored.
type Redactor interface {
	Traces(project string, traces ptrace.Traces)
	Logs(project string, logs plog.Logs)
}

// Receiver is the OTLP/HTTP handler, and the service behind [Receiver.GRPCServer].
type Receiver struct {
	options   Options
	budget    *budget
	limiter   limiter
	committer *committer
	// waiting is the bytes of the requests that have been read and not yet answered.
	waiting atomic.Int64
	// busyAt is when those last passed a commit's worth, in Unix milliseconds.
	busyAt atomic.Int64

	accepted *prometheus.CounterVec
	rejected *prometheus.CounterVec
	refused  *prometheus.CounterVec
}

// New returns a receiver that commits to s until it is closed.
func New(s *store.Store, o Options) *Receiver {
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.MaxRequestBytes = cmp.Or(o.MaxRequestBytes, 64<<20)
	o.MaxInFlightBytes = max(cmp.Or(o.MaxInFlightBytes, 256<<20), 2*o.MaxRequestBytes)
	o.ReadTimeout = cmp.Or(o.ReadTimeout, 30*time.Second)
	metrics := promauto.With(o.Registerer)
	r := &Receiver{
		options: o, budget: newBudget(o.MaxInFlightBytes, o.MaxRequestBytes), committer: startCommitter(s, o),
		limiter: limiter{rate: o.Rate, now: time.Now, paidAt: map[string]time.Time{}},
		accepted: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "backstep_ingest_accepted_records_total", Help: "Spans and log records that were committed.",
		}, []string{"signal"}),
		rejected: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "backstep_ingest_refused_records_total", Help: "Spans and log records that were decoded and not stored. Exporters send them again, unless they are unusable.",
		}, []string{"signal", "reason"}),
		refused: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "backstep_ingest_refused_requests_total", Help: "Requests that were answered with an error.",
		}, []string{"reason"}),
	}
	// A rule on the increase of a series sees its first count only if it was there before.
	for _, signal := range []*signal{traces, logs} {
		r.accepted.WithLabelValues(signal.name)
		r.rejected.WithLabelValues(signal.name, unusable)
	}
	for _, why := range []reason{malformed, noKey, forbidden, tooLarge, busy, overRate, storeDown} {
		r.refused.WithLabelValues(why.label)
	}
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "backstep_ingest_in_flight_bytes", Help: "Bytes of requests that are being read or are waiting for their commit.",
	}, func() float64 { return float64(r.budget.used.Load()) })
	return r
}

// Close waits for the commits that are queued. Requests that come later are told to retry.
func (r *Receiver) Close() {
	r.committer.close()
}

// Busy reports whether requests come faster than they are committed.
func (r *Receiver) Busy() bool {
	const linger = 100 * time.Millisecond
	return r.waiting.Load() > groupBytes || time.Since(time.UnixMilli(r.busyAt.Load())) < linger
}

// export commits a request, and returns the body of its reply. It gives body back to the pool.
func (r *Receiver) export(ctx context.Context, signal *signal, body *[]byte, isJSON bool, c *claim) (_ []byte, refused *refusal) {
	var batch *store.Batch
	var dropped otlp.Dropped
	var err error
	size := int64(len(*body))
	r.waiting.Add(size)
	defer func() {
		if r.waiting.Add(-size)+size > groupBytes {
			r.busyAt.Store(time.Now().UnixMilli())
		}
	}()
	decoded := c.inTurn(ctx, longestWait, func() { batch, dropped, err = signal.encode(c.project, *body, isJSON, r.options.Redactor) })
	buffers.Put(body)
	if !decoded {
		return nil, errBusy
	}
	if errors.Is(err, otlp.ErrTooMany) {
		return nil, refuse(tooLarge, "%v; send smaller batches", err)
	} else if err != nil {
		return nil, refuse(malformed, "%v", err)
	}
	defer func() {
		if refused != nil && batch.Len() > 0 {
			r.rejected.WithLabelValues(signal.name, refused.label).Add(float64(batch.Len()))
		}
	}()
	if limit := min(store.MaxBatchBytes, r.budget.limit); batch.Size() > limit {
		return nil, refuse(tooLarge, "with its resource repeated for each trace, the request is over %s; send smaller batches", formatBytes(limit))
	}
	if !c.resize(max(size, batch.Size())) {
		return nil, errBusy
	}
	if refused := r.limiter.admit(c.project, int64(batch.Len()), size); refused != nil {
		return nil, refused
	}

	rejected, reason := batch.Rejected()
	rejected, reason = rejected+dropped.Count, cmp.Or(dropped.Reason, reason)
	var message string
	if rejected > 0 {
		message = validText(fmt.Sprintf("%d of %d %s were rejected, the first because %s", rejected, rejected+batch.Len(), signal.records, reason))
	}
	if batch.Len() > 0 {
		if refused := r.committer.commit(ctx, c.project, batch); refused != nil {
			return nil, refused
		}
	}
	r.accepted.WithLabelValues(signal.name).Add(float64(batch.Len()))
	r.rejected.WithLabelValues(signal.name, unusable).Add(float64(rejected))
	if rejected > 0 && batch.Len() == 0 {
		return nil, refuse(malformed, "%s", message)
	}
	return signal.reply(int64(rejected), message, isJSON), nil
}
