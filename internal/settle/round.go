package settle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/observe"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	roundTraces = 10_000
	postponeFor = 5 * time.Second

	// A finished run below both sizes is cheap enough to settle again for every late span.
	largeRecords = 500
	largeBytes   = 16 << 20

	// mostHeldBytes bounds the search documents that wait for the end of a round.
	mostHeldBytes = 4 << 20

	// Grades come first. Runs that go on are listed at a bounded rate, and not while so many wait for a grade.
	behind            = 500
	unfinishedPerCore = 25
)

// round settles the traces that are due, and returns how long to let more gather.
func (s *Settler) round(ctx context.Context) (gap time.Duration, err error) {
	now := s.now()
	maps.DeleteFunc(s.postponed, func(_ store.TraceKey, until time.Time) bool { return !until.After(now) })
	s.collect()
	limit := roundTraces + len(s.postponed) + len(s.aside)
	due, ending, err := s.store.Due(ctx, store.DueQuery{
		Now: now, IdleTimeout: s.options.IdleTimeout, Shard: s.options.Shard, Shards: s.options.Shards, Limit: limit,
	})
	if err != nil {
		return 0, err
	}
	s.backlog.Set(float64(ending))
	if ending < behind && !s.options.IngestIsBusy() {
		s.yielded = 0
	}

	work := &roundWork{Settler: s, now: now}
	toRead := map[store.TraceKey]store.Due{}
	for _, d := range due {
		switch _, postponed := s.postponed[d.TraceKey]; {
		case postponed || s.aside[d.TraceKey] != nil:
		case d.UpToDate:
			work.settlements = append(work.settlements, store.Settlement{Due: d})
		case d.Ending || ending < behind && s.unfinished.Allow():
			toRead[d.TraceKey] = d
		}
	}
	if gap = min(roundGap+time.Duration(len(toRead))*gapPerTrace, pollInterval); ending >= behind && len(toRead)+len(work.settlements) > 0 {
		gap = 0
	}
	if len(toRead) > 0 {
		var end func(error)
		ctx, end = observe.Start(ctx, "settle", attribute.Int("backstep.traces", len(toRead)))
		defer func() { end(err) }()
	}
	take := func(d store.Due, t *store.Trace, err error) { work.take(ctx, d, t, err) }
	if err = s.store.Recent(ctx, toRead, take); err == nil {
		err = s.divertHuge(ctx, now, due, toRead)
	}
	if err == nil && len(toRead) > 0 {
		err = s.store.Traces(ctx, slices.Collect(maps.Keys(toRead)), func(key store.TraceKey, t *store.Trace, err error) { take(toRead[key], t, err) })
	}
	work.awaitAllBut(ctx, 0)
	work.flush(ctx)
	return gap, cmp.Or(err, work.failure)
}

// roundWork grades the traces of one round, as many at once as there are cores.
type roundWork struct {
	*Settler
	now         time.Time
	underWay    []graded
	settlements []store.Settlement
	held        int
	failure     error
}

func (w *roundWork) take(ctx context.Context, due store.Due, t *store.Trace, err error) {
	if err != nil && !isLasting(err) {
		w.postpone(due.TraceKey, err)
		return
	}
	w.underWay = append(w.underWay, w.grade(w.now, due, t, err))
	w.awaitAllBut(ctx, runtime.GOMAXPROCS(0))
}

func (w *roundWork) awaitAllBut(ctx context.Context, latest int) {
	for len(w.underWay) > latest {
		settled, ok := w.await(ctx, w.underWay[0])
		if w.underWay = slices.Delete(w.underWay, 0, 1); !ok {
			continue
		}
		if w.settlements = append(w.settlements, settled); settled.Summary != nil {
			w.held += settled.Summary.Document.Size()
		}
		if w.held > mostHeldBytes {
			w.flush(ctx)
		}
	}
}

func (w *roundWork) flush(ctx context.Context) {
	if len(w.settlements) > 0 && w.failure == nil {
		w.failure = w.write(ctx, w.settlements)
	}
	w.settlements, w.held = nil, 0
}

// divertHuge takes the huge traces out of toRead. Those that have been due longest start first.
func (s *Settler) divertHuge(ctx context.Context, now time.Time, due []store.Due, toRead map[store.TraceKey]store.Due) error {
	if len(toRead) == 0 {
		return nil
	}
	huge, err := s.store.Large(ctx, slices.Collect(maps.Keys(toRead)), hugeRecords, hugeBytes)
	for _, d := range due {
		if slices.Contains(huge, d.TraceKey) {
			delete(toRead, d.TraceKey)
			s.settleHuge(ctx, now, d)
		}
	}
	return err
}

func (s *Settler) postpone(key store.TraceKey, cause error) {
	s.postponed[key] = s.now().Add(postponeFor)
	s.failures.Inc()
	s.options.Logger.Warn("a trace could not be settled and will be tried again", "project", key.Project, "trace", key.ID, "error", cause)
}

// write stores settlements. If the store refuses them while it is up, one may be at fault, so they
// are halved until that one is found, and its run is listed with the reason.
func (s *Settler) write(ctx context.Context, settlements []store.Settlement) error {
	err := s.store.Settle(ctx, settlements)
	switch half := len(settlements) / 2; {
	case err == nil:
		s.count(settlements)
		return nil
	case errors.Is(err, store.ErrUnavailable) || ctx.Err() != nil:
		return err
	case half > 0:
		if err := s.write(ctx, settlements[:half]); err != nil {
			return err
		}
		return s.write(ctx, settlements[half:])
	}
	settled := settlements[0]
	if settled.Summary == nil {
		return err
	}
	settled.Summary, settled.Labels = unstorable(settled.Summary), nil
	if s.store.Settle(ctx, []store.Settlement{settled}) != nil {
		return err
	}
	s.options.Logger.Error("a run's summary could not be stored", "project", settled.Due.Project, "trace", settled.Due.ID, "error", err)
	s.count([]store.Settlement{settled})
	return nil
}

func isLasting(err error) bool {
	return errors.Is(err, store.ErrTooLarge) || errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrNotFound)
}

// settle decides what to write for a trace that was read after now, with readErr if that failed.
func (s *Settler) settle(now time.Time, due store.Due, t *store.Trace, readErr error) store.Settlement {
	// The trace may hold a batch that was committed after pending was read.
	last := due.LastReceived
	if t.LastReceived.After(last) {
		last = t.LastReceived
	}
	idle := now.Sub(last) >= s.options.IdleTimeout

	settlement := store.Settlement{Due: due}
	err := readErr
	if err == nil {
		err = s.judge(&settlement, t, idle)
	}
	if err != nil && t.SpanCount > 0 {
		s.options.Logger.Error("a run could not be graded", "project", due.Project, "trace", due.ID, "error", err)
		settlement.Summary = ungraded(due.Project, t, idle, err)
	}
	// A label for another trace is tried again when this one is idle, since its run may come later.
	waits := slices.ContainsFunc(settlement.Labels, func(label store.Label) bool { return label.ResponseID != "" })
	finished := settlement.Summary != nil && settlement.Summary.Finished && !waits
	if !idle && (!finished || t.Records >= largeRecords || t.Size >= largeBytes) {
		settlement.Timer = &store.Timer{LastReceived: last, HoldUntil: s.now().Add(hold(t)), Finished: finished}
	}
	return settlement
}

// hold is how long new batches of a trace wait. It grows in step with the trace's age, so that the
// number of settlings is logarithmic, and with its size, so that a burst is not read over and over.
func hold(t *store.Trace) time.Duration {
	const perRecord, perMiB = 200 * time.Microsecond, 20 * time.Millisecond
	age := t.LastReceived.Sub(t.FirstReceived)
	return time.Second + age/4 + time.Duration(t.Records)*perRecord + time.Duration(t.Size>>20)*perMiB
}

func (s *Settler) judge(settlement *store.Settlement, t *store.Trace, idle bool) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.options.Logger.Error("panic while grading", "trace", t.ID, "stack", string(debug.Stack()))
			err = fmt.Errorf("a bug in Backstep stopped it: %v", cause)
		}
	}()
	run := &trajectory.Run{}
	if t.SpanCount > 0 {
		var report grading.Report
		run, report = s.options.Judge(t, idle)
		settlement.Summary = store.Summarize(settlement.Due.Project, t, run, report)
	}
	settlement.Labels = labelsOf(settlement.Due.TraceKey, t, run)
	return nil
}

// ungraded lists a run with the reason that it has no grades. A trace that could not be read has
// no spans here, so it stays unfinished and is tried once more when it is idle.
func ungraded(project string, t *store.Trace, idle bool, cause error) *store.Summary {
	hasRoot := slices.ContainsFunc(t.Spans, func(span dialect.Span) bool { return span.ParentSpanID().IsEmpty() })
	run := &trajectory.Run{Start: t.FirstReceived, End: t.LastReceived, SpanCount: t.SpanCount, Finished: idle || hasRoot}
	return store.Summarize(project, t, run, store.ErrorReport("The run could not be graded: "+cause.Error()))
}

// unstorable stands in for a summary that the store refuses, with nothing that the trace chose.
func unstorable(refused *store.Summary) *store.Summary {
	t := &store.Trace{FirstReceived: refused.FirstReceived, LastReceived: refused.FirstReceived, SpanCount: refused.SpanCount}
	t.ID = refused.ID
	summary := ungraded(refused.Project, t, refused.Finished, errors.New("ClickHouse refused its summary; the server's log has the cause"))
	summary.Version = refused.Version
	return summary
}

func (s *Settler) count(settlements []store.Settlement) {
	now := s.now()
	for _, settled := range settlements {
		switch summary := settled.Summary; {
		case summary == nil:
		case summary.Finished:
			s.settled.WithLabelValues(string(summary.Report.Verdict)).Inc()
			s.delay.Observe(now.Sub(settled.Due.LastReceived).Seconds())
		default:
			s.settled.WithLabelValues("running").Inc()
		}
	}
}
