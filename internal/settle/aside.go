package settle

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/backstep-dev/backstep/internal/store"
)

// A trace that would hold up its round is set aside, and settled by a goroutine of its own.
const (
	// A huge trace is set aside before it is read. Few are read at once, since they take memory.
	hugeRecords, hugeBytes = 5000, 64 << 20
	hugeAtOnce             = 2
	hugeReadTime           = 10 * time.Minute
	hugeRetry              = time.Second

	// Any other trace is set aside once it has been graded for slowAfter.
	slowAfter  = time.Second
	slowAtOnce = 4

	// gradeLimit is when a run is listed as one that could not be graded. A grader cannot be
	// stopped, so the trace keeps its place aside until that returns.
	gradeLimit = 5 * time.Minute
)

// graded is a trace whose grading has begun.
type graded struct {
	due   store.Due
	trace *store.Trace
	done  chan store.Settlement
}

func (s *Settler) grade(now time.Time, due store.Due, t *store.Trace, readErr error) graded {
	g := graded{due, t, make(chan store.Settlement, 1)}
	job := func() { g.done <- s.settle(now, due, t, readErr) }
	select {
	case s.jobs <- job:
	default:
		go s.work(job)
	}
	return g
}

// work stays a moment for more jobs, since growing a new stack for each small run takes a tenth of its time.
func (s *Settler) work(job func()) {
	const patience = 50 * time.Millisecond
	for {
		job()
		select {
		case job = <-s.jobs:
		case <-time.After(patience):
			return
		}
	}
}

// await returns a settlement, unless it has set the trace aside or ctx has ended.
func (s *Settler) await(ctx context.Context, g graded) (_ store.Settlement, ok bool) {
	var places chan struct{}
	for slow := time.After(s.slowAfter); ; {
		select {
		case settled := <-g.done:
			return settled, true
		case <-slow:
			places = s.slow
		case places <- struct{}{}:
			s.options.Logger.Warn("a run is slow to grade, and is set aside", "project", g.due.Project, "trace", g.due.ID)
			s.setAside(g.due.TraceKey, places, func() error { return s.finish(ctx, g) })
			return store.Settlement{}, false
		case <-ctx.Done():
			return store.Settlement{}, false
		}
	}
}

// settleHuge starts on a huge trace, or postpones it while others are being read.
func (s *Settler) settleHuge(ctx context.Context, now time.Time, due store.Due) {
	select {
	case s.huge <- struct{}{}:
	default:
		s.postponed[due.TraceKey] = now.Add(hugeRetry)
		return
	}
	s.setAside(due.TraceKey, s.huge, func() error {
		var g graded
		var passing error
		err := s.store.Traces(store.WithQueryTime(ctx, hugeReadTime), []store.TraceKey{due.TraceKey}, func(_ store.TraceKey, t *store.Trace, err error) {
			if err != nil && !isLasting(err) {
				passing = err
				return
			}
			g = s.grade(now, due, t, err)
		})
		if err = cmp.Or(err, passing); err != nil {
			return err
		}
		return s.finish(ctx, g)
	})
}

// setAside runs work, which holds one of places, and keeps rounds off the trace until it returns.
func (s *Settler) setAside(key store.TraceKey, places chan struct{}, work func() error) {
	outcome := make(chan error, 1)
	s.aside[key] = outcome
	s.working.Go(func() {
		outcome <- work()
		<-places
		s.Wake()
	})
}

// finish writes the settlement of a trace that was set aside.
func (s *Settler) finish(ctx context.Context, g graded) error {
	for late := time.After(s.gradeLimit); ; {
		select {
		case settled := <-g.done:
			return s.write(ctx, []store.Settlement{settled})
		case <-late:
			// The records are the grader's still. The batches stay pending, so that a restart tries again.
			t := &store.Trace{FirstReceived: g.trace.FirstReceived, LastReceived: g.trace.LastReceived, Records: g.trace.Records, SpanCount: g.trace.SpanCount}
			t.ID = g.due.ID
			summary := ungraded(g.due.Project, t, true, fmt.Errorf("it has taken more than %s", s.gradeLimit))
			if t.SpanCount > 0 && s.store.PutSummaries(ctx, []*store.Summary{summary}) != nil {
				late = time.After(postponeFor)
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// collect takes back the traces whose work aside has ended.
func (s *Settler) collect() {
	for key, outcome := range s.aside {
		select {
		case err := <-outcome:
			delete(s.aside, key)
			if err != nil {
				s.postpone(key, err)
			}
		default:
		}
	}
}
