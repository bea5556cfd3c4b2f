package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"golang.org/x/time/rate"

	"github.com/backstep-dev/backstep/bench/internal/peer"
	"github.com/backstep-dev/backstep/bench/internal/traffic"
)

// workload is a kind of traffic, with the sizes that suit it.
type workload struct {
	name      string
	scripts   []*traffic.Script
	burstRuns int
	holdTime  time.Duration
	// backlog is about what Backstep grades in a few seconds.
	backlog int64
	// batching is the fastest that -only tune found for the peer.
	batching peer.Batching
}

const (
	burstRate = "spans acknowledged a second, in a burst"
	heldRate  = "spans stored and graded a second, held"
)

// burst sends a fixed number of runs as fast as they are taken, and then weighs what was stored.
func (b *bench) burst(ctx context.Context, w workload, c contender, round int) error {
	return b.fresh(ctx, c, func(s *system) error {
		l := &load{scripts: w.scripts, runs: w.burstRuns, seed: uint64(round)} //nolint:gosec // A round is not negative.
		began := time.Now()
		if err := l.send(ctx, s); err != nil {
			return err
		}
		spans := float64(l.spans.Load())
		b.record(w.name, burstRate, c.name, spans/time.Since(began).Seconds())
		if err := s.awaitGrades(ctx, l.ended.Load()); err != nil {
			return err
		}
		b.record(w.name, "the same, until the last has its grade", c.name, spans/time.Since(began).Seconds())
		b.record(w.name, "peak memory in a burst, MiB", c.name, float64(s.peak.Load()>>20))
		b.record(w.name, "bytes sent for a span", c.name, float64(l.bytes.Load())/spans)
		if s.stop(); b.only["tune"] {
			return nil
		}
		if err := checkStored(ctx, s, l); err != nil {
			return err
		}
		disk, err := diskAfterMerges(ctx, s.data)
		b.record(w.name, "bytes on disk for a span, after merges", c.name, float64(disk)/spans)
		return err
	})
}

// hold sends as fast as runs are stored and graded. The time runs until the last has its grade.
func (b *bench) hold(ctx context.Context, w workload, c contender, round int) error {
	return b.fresh(ctx, c, func(s *system) error {
		l := &load{scripts: w.scripts, time: w.holdTime, seed: uint64(round)} //nolint:gosec // A round is not negative.
		if c.grades {
			l.backlog = w.backlog
		}
		began, idle := time.Now(), s.cpu()
		if err := l.send(ctx, s); err != nil {
			return err
		}
		if err := s.awaitGrades(ctx, l.ended.Load()); err != nil {
			return err
		}
		spans, used := float64(l.spans.Load()), s.cpu().since(idle)
		b.record(w.name, heldRate, c.name, spans/time.Since(began).Seconds())
		b.record(w.name, "peak memory while held, MiB", c.name, float64(s.peak.Load()>>20))
		b.record(w.name, "CPU for a span, server, µs", c.name, used.server/spans*1e6)
		b.record(w.name, "CPU for a span, engine, µs", c.name, used.engine/spans*1e6)
		s.stop()
		return checkStored(ctx, s, l)
	})
}

// catchUp restarts the server after a burst, so that it has no copy of the runs that wait. Every settler of a
// cluster works so.
func (b *bench) catchUp(ctx context.Context, w workload, round int) error {
	return b.fresh(ctx, b.backstep, func(s *system) error {
		l := &load{scripts: w.scripts, runs: w.burstRuns / 2, seed: uint64(round)} //nolint:gosec // A round is not negative.
		idle := s.cpu()
		if err := l.send(ctx, s); err != nil {
			return err
		}
		storing := s.cpu().since(idle)
		b.record(w.name, "CPU for a span in a burst, server, µs", s.name, storing.server/float64(l.spans.Load())*1e6)
		b.record(w.name, "CPU for a span in a burst, engine, µs", s.name, storing.engine/float64(l.spans.Load())*1e6)
		s.stop()
		s, err := s.start(ctx, s.data)
		if err != nil {
			return err
		}
		defer s.stop()
		if err := s.awaitGrades(ctx, l.ended.Load()); err != nil {
			return err
		}
		_, graded, err := s.progress(ctx)
		spans, used := float64(graded*l.spans.Load())/float64(l.ended.Load()), s.cpu()
		b.record(w.name, "CPU for a span that is read back and graded, server, µs", s.name, used.server/spans*1e6)
		b.record(w.name, "CPU for a span that is read back and graded, engine, µs", s.name, used.engine/spans*1e6)
		return err
	})
}

// checkStored fails unless every span that was acknowledged is stored and, for Backstep, is in a graded run.
func checkStored(ctx context.Context, s *system, l *load) error {
	sql := "SELECT toInt64(count()) FROM otel.otel_traces"
	if s.grades {
		sql = "SELECT toInt64(sum(span_count)) FROM backstep.runs FINAL WHERE finished AND verdict != 'error'"
	}
	return inEngine(ctx, s.data, func(conn clickhouse.Conn) error {
		var stored int64
		if err := conn.QueryRow(ctx, sql).Scan(&stored); err != nil || stored == l.spans.Load() {
			return err
		}
		return fmt.Errorf("%s acknowledged %d spans, and has %d", s.name, l.spans.Load(), stored)
	})
}

// delay times some runs from the sending of their last span until the API lists their verdict.
func (b *bench) delay(ctx context.Context, w workload, spansPerSecond float64, round int) error {
	return b.fresh(ctx, b.backstep, func(s *system) error {
		type ending struct {
			id   string
			sent time.Time
		}
		// One run is watched at a time, and the next is the first to end after that.
		endings := make(chan ending)
		var delays samples
		var watching sync.WaitGroup
		var failure error
		watching.Go(func() {
			for run := range endings {
				for listed := ""; failure == nil && !strings.Contains(listed, run.id); {
					if failure = pause(ctx, 100*time.Millisecond); failure == nil {
						listed, failure = s.fetch(ctx, "/api/v1/runs?page_size=1&query=is:finished+"+run.id, "")
					}
				}
				delays = append(delays, time.Since(run.sent).Seconds()*1000)
			}
		})
		l := &load{scripts: w.scripts, time: w.holdTime / 5, pace: rate.NewLimiter(rate.Limit(spansPerSecond), spansPerRequest), seed: uint64(round)} //nolint:gosec // A round is not negative.
		l.onEnd = func(id string, sent time.Time) {
			select {
			case endings <- ending{id, sent}:
			default:
			}
		}
		err := l.send(ctx, s)
		close(endings)
		if watching.Wait(); err != nil || failure != nil {
			return fmt.Errorf("watch for grades: %w", cmp.Or(err, failure))
		}
		b.record(w.name, "from a run's last span to its grade at half load, p95, ms", b.backstep.name, delays.quantile(0.95))
		return nil
	})
}
