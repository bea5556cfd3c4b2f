package api

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/memo"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/internal/wire"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

// A page reads one run several times, so finished runs are kept, up to these limits.
const (
	cachedRuns  = 64
	cachedBytes = 256 << 20
	// bytesPerRecord is about what a span costs in memory beyond its own bytes.
	bytesPerRecord = 4 << 10
)

// loader reads and assembles runs.
type loader struct {
	Options
	turns turns

	mu    sync.Mutex
	cache *simplelru.LRU[store.TraceKey, *loaded]
	bytes int64
}

// loaded is a run with its trace. All of it is shared between requests, and never changed.
type loaded struct {
	project string
	trace   *store.Trace
	run     *trajectory.Run
	graded  func() *pb.Run
	spans   func() []dialect.TreeSpan
}

func (r *loaded) size() int64 { return r.trace.Size + int64(r.trace.Records)*bytesPerRecord }

func newLoader(options Options) *loader {
	l := &loader{Options: options, turns: turns{slots: make(chan struct{}, maxAssembling)}}
	l.cache, _ = simplelru.NewLRU(cachedRuns, func(_ store.TraceKey, r *loaded) { l.bytes -= r.size() }) // The size is positive.
	return l
}

// projects returns where a request looks, in order.
func (l *loader) projects(requested string) ([]string, error) {
	switch {
	case requested != "":
		if err := store.CheckProject(requested); err != nil {
			return nil, invalid("%v", err)
		}
		return []string{requested}, nil
	case l.FallbackProject != "":
		return []string{store.DefaultProject, l.FallbackProject}, nil
	}
	return []string{store.DefaultProject}, nil
}

func parseRunID(id string) (pcommon.TraceID, error) {
	bytes, err := hex.DecodeString(id)
	if err != nil || len(bytes) != len(pcommon.TraceID{}) {
		return pcommon.TraceID{}, invalid("%q is not a run id, which is a trace id of 32 hex digits", text.Line(id, 60))
	}
	return pcommon.TraceID(bytes), nil
}

// load returns a run as it stands, from every span acknowledged so far. Its errors have status codes.
func (l *loader) load(ctx context.Context, project, runID string) (*loaded, error) {
	id, err := parseRunID(runID)
	if err != nil {
		return nil, err
	}
	projects, err := l.projects(project)
	if err != nil {
		return nil, err
	}
	for _, project := range projects {
		key := store.TraceKey{Project: project, ID: id}
		r, err := memo.Latest(ctx, key, func() (*loaded, error) { return l.read(ctx, key) })
		if errors.Is(err, store.ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, l.storeError(err)
		}
		return r, nil
	}
	return nil, notFound("there is no run %s in the project %q", id, projects[0])
}

// kept returns a run from the cache if it has not changed since, and otherwise nil.
func (l *loader) kept(ctx context.Context, key store.TraceKey) (*loaded, error) {
	l.mu.Lock()
	cached, found := l.cache.Get(key)
	l.mu.Unlock()
	if found {
		stamp, err := l.Store.Stamp(ctx, key)
		if err != nil || stamp == cached.trace.Stamp() {
			return cached, err
		}
		l.mu.Lock()
		l.cache.Remove(key)
		l.mu.Unlock()
	}
	return nil, nil //nolint:nilnil // A miss is no error.
}

func (l *loader) read(ctx context.Context, key store.TraceKey) (*loaded, error) {
	if r, err := l.kept(ctx, key); r != nil || err != nil {
		return r, err
	}
	release, err := l.turns.take(ctx, key)
	if err != nil {
		return nil, err
	}
	defer release()
	if r, err := l.kept(ctx, key); r != nil || err != nil {
		return r, err
	}
	trace, err := l.Store.Trace(ctx, key.Project, key.ID)
	if err != nil {
		return nil, err
	}
	if len(trace.Spans) == 0 {
		return nil, store.ErrNotFound
	}
	r := &loaded{project: key.Project, trace: trace, run: l.Assemble(&trace.Trace, time.Since(trace.LastReceived) >= l.IdleTimeout, l.Policy)}
	r.graded = sync.OnceValue(func() *pb.Run {
		return wire.Run(key.Project, r.run, trace.Grade(r.run, grading.Options{Policy: l.Policy}))
	})
	r.spans = sync.OnceValue(func() []dialect.TreeSpan { return dialect.SpanTree(&trace.Trace) })
	l.keep(key, r)
	return r, nil
}

// forgetAll drops every run, so that what was deleted leaves the memory too.
func (l *loader) forgetAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cache.Purge()
}

func (l *loader) keep(key store.TraceKey, r *loaded) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cache.Remove(key)
	// A running run changes with the clock alone, when it goes idle.
	if !r.run.Finished || r.size() > cachedBytes {
		return
	}
	l.cache.Add(key, r)
	for l.bytes += r.size(); l.bytes > cachedBytes; {
		l.cache.RemoveOldest()
	}
}

// asTraced returns a run without the policy's tool definitions, which are not what its program sent.
func (l *loader) asTraced(r *loaded) *trajectory.Run {
	if l.Policy == nil {
		return r.run
	}
	return l.Assemble(&r.trace.Trace, r.run.Finished, nil)
}

func (r *loaded) step(id string) (*trajectory.Step, error) {
	if step := r.run.Step(id); step != nil {
		return step, nil
	}
	return nil, notFound("run %s has no step %q", r.run.ID, text.Line(id, 60))
}

// eachTrace visits the traces of listed runs, in any order, and returns those that cannot be read.
func (l *loader) eachTrace(ctx context.Context, runs []*store.Summary, visit func(*store.Summary, *store.Trace)) ([]*pb.SkippedRun, error) {
	if len(runs) == 0 {
		return nil, nil
	}
	var keys []store.TraceKey
	listed := map[store.TraceKey]*store.Summary{}
	for _, run := range runs {
		key := store.TraceKey{Project: run.Project, ID: run.ID}
		keys, listed[key] = append(keys, key), run
	}
	var skipped []*pb.SkippedRun
	var outage error
	err := l.Store.Traces(ctx, keys, func(key store.TraceKey, t *store.Trace, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				l.Logger.Error("panic while grading", "trace", key.ID, "cause", cause, "stack", string(debug.Stack()))
				err = errors.New("a bug in Backstep stopped it; the server's log has the cause")
			}
			if errors.Is(err, store.ErrUnavailable) {
				outage = err
			} else if err != nil {
				skipped = append(skipped, &pb.SkippedRun{RunId: key.ID.String(), Reason: err.Error()})
			}
		}()
		if err == nil {
			visit(listed[key], t)
		}
	})
	if err = cmp.Or(err, outage); err != nil {
		return nil, l.storeError(err)
	}
	slices.SortFunc(skipped, func(a, b *pb.SkippedRun) int { return cmp.Compare(a.GetRunId(), b.GetRunId()) })
	return skipped, nil
}
