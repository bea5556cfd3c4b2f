package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/backstep-dev/backstep/internal/store/internal/pack"
)

// Reading back what was just written costs more than all the rest of settling. So a process keeps the
// traces that it commits, and settles from that copy where ClickHouse confirms that it is whole.
const (
	recentBytes = 128 << 20
	// A larger trace is always read back, so that the settler can set it aside first.
	recentTraceRecords, recentTraceBytes = 2000, 32 << 20
	// recentAge drops the traces that some other settler has taken.
	recentAge = 10 * time.Minute
	// heldBytes is about what a record or a piece takes in memory beside its text.
	heldBytes   = 96
	sharedBytes = 2 << 10
)

type recentTraces struct {
	mu sync.Mutex
	// traces is nil unless they are kept.
	traces map[TraceKey]*recentTrace
	// shared has the large pieces, such as instructions, which many traces hold.
	shared  map[pack.Hash]*sharedPiece
	bytes   int64
	cleaned time.Time
}

type sharedPiece struct {
	text   string
	traces int
}

type recentTrace struct {
	records []*storedRecord
	content map[pack.Hash]string
	// batches has the number of its records after each commit.
	batches map[uint64]int
	// bytes is what it takes without shared pieces, and size once it is expanded.
	bytes, size int64
	// taken is how many of its records were last settled, and listed how many of those were distinct.
	taken, listed int
}

// KeepRecent has [Store.Commit] keep up to 128 MiB of spans for [Store.Recent].
func (s *Store) KeepRecent() {
	s.recent.mu.Lock()
	defer s.recent.mu.Unlock()
	s.recent.traces, s.recent.shared, s.recent.bytes = map[TraceKey]*recentTrace{}, map[pack.Hash]*sharedPiece{}, 0
}

// add takes in a commit. When there is no room, older traces stay: they are the next to be settled.
func (r *recentTraces) add(batches []*Batch, id uint64, received time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.traces == nil {
		return
	}
	if received.Sub(r.cleaned) > recentAge {
		r.cleaned = received
		r.dropIf(func(t *recentTrace) bool { return received.Sub(t.records[len(t.records)-1].received) > recentAge })
	}
	// A trace that loses its copy must not get a new one from the rest of this commit.
	lost := map[TraceKey]bool{}
	for _, b := range batches {
		for _, log := range b.logs {
			lost[TraceKey{b.project, log.trace}] = true
		}
		for _, span := range b.spans {
			if key := (TraceKey{b.project, span.trace}); !lost[key] && !r.addSpan(key, span, id, received) {
				lost[key] = true
			}
		}
		for piece, text := range b.pieces {
			if t := r.traces[TraceKey{b.project, piece.trace}]; t != nil && t.content[piece.hash] == "" {
				r.addPiece(t, piece.hash, text)
			}
		}
	}
	for key := range lost {
		r.drop(key)
	}
}

func (r *recentTraces) addSpan(key TraceKey, span record, batch uint64, received time.Time) bool {
	t := r.traces[key]
	if t == nil {
		// The last quarter is for the traces that are kept already to grow into.
		if r.bytes > recentBytes*3/4 {
			return false
		}
		t = &recentTrace{content: map[pack.Hash]string{}, batches: map[uint64]int{}}
		r.traces[key] = t
	}
	t.batches[batch] = len(t.records) + 1
	t.records = append(t.records, &storedRecord{
		recordID: recordID{true, span.span, span.hash}, received: received, emitter: span.emitter, size: span.size, body: span.body,
	})
	t.size += int64(span.size) //nolint:gosec // It was made from an int.
	r.grow(t, len(span.body))
	return r.bytes <= recentBytes && len(t.records) <= recentTraceRecords && t.size <= recentTraceBytes
}

func (r *recentTraces) addPiece(t *recentTrace, hash pack.Hash, text string) {
	if len(text) < sharedBytes {
		t.content[hash] = text
		r.grow(t, len(text))
		return
	}
	if r.shared[hash] == nil {
		r.shared[hash] = &sharedPiece{text: text}
		r.bytes += int64(len(text))
	}
	r.shared[hash].traces++
	t.content[hash] = r.shared[hash].text
	r.grow(t, 0)
}

func (r *recentTraces) grow(t *recentTrace, text int) {
	t.bytes += int64(text) + heldBytes
	r.bytes += int64(text) + heldBytes
}

func (r *recentTraces) drop(key TraceKey) {
	t := r.traces[key]
	if t == nil {
		return
	}
	r.bytes -= t.bytes
	delete(r.traces, key)
	for hash, text := range t.content {
		if len(text) < sharedBytes {
			continue
		}
		if r.shared[hash].traces--; r.shared[hash].traces == 0 {
			r.bytes -= int64(len(text))
			delete(r.shared, hash)
		}
	}
}

func (r *recentTraces) dropIf(drops func(*recentTrace) bool) {
	for key, t := range r.traces {
		if drops(t) {
			r.drop(key)
		}
	}
}

func (r *recentTraces) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dropIf(func(*recentTrace) bool { return true })
}

// settled drops the traces that no timer waits for.
func (r *recentTraces) settled(settlements []Settlement) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range settlements {
		if s.Timer == nil {
			r.drop(s.Due.TraceKey)
		}
	}
}

// among returns the keys that have a copy.
func (r *recentTraces) among(due map[TraceKey]Due) (keys []TraceKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key := range due {
		if r.traces[key] != nil {
			keys = append(keys, key)
		}
	}
	return keys
}

// take returns a copy if it is whole, and otherwise drops it. It is whole if it has each batch that
// is pending, and if the listed summary, which covers every batch that was cleared, came from it.
func (r *recentTraces) take(due Due, listed int) *packedTrace {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.traces[due.TraceKey]
	whole, end := t != nil && t.listed == listed, 0
	for _, row := range due.rows {
		if whole && row.holdUntil == 0 {
			whole, end = t.batches[row.batch] > 0, max(end, t.batches[row.batch])
		}
	}
	if !whole {
		r.drop(due.TraceKey)
		return nil
	}
	// Later batches are left for the round that clears them, unless only a timer has come due.
	t.taken = max(t.taken, cmp.Or(end, len(t.records)))
	packed := &packedTrace{records: make(map[recordID]*storedRecord, t.taken), content: maps.Clone(t.content)}
	for _, record := range slices.Backward(t.records[:t.taken]) {
		packed.records[record.recordID] = record
	}
	t.listed = len(packed.records)
	return packed
}

// Recent is [Store.Traces] for those due traces of which this process has a whole copy. It takes
// them out of due.
func (s *Store) Recent(ctx context.Context, due map[TraceKey]Due, visit func(Due, *Trace, error)) error {
	keys := s.recent.among(due)
	if len(keys) == 0 {
		return nil
	}
	listed, err := s.listedRecords(ctx, keys)
	if err != nil {
		return err
	}
	for _, key := range keys {
		if packed := s.recent.take(due[key], listed[key]); packed != nil && ctx.Err() == nil {
			var measured Trace
			measured.ID = key.ID
			t, err := packed.expand(measured, s.limits)
			visit(due[key], t, err)
			delete(due, key)
		}
	}
	return ctx.Err()
}

// listedRecords returns how many records each trace's summary covers, or -1 for a trace that has more
// to it than spans: log records, a judgement, a reference or a tombstone.
func (s *Store) listedRecords(ctx context.Context, keys []TraceKey) (map[TraceKey]int, error) {
	ctx, err := withWanted(ctx, keys)
	if err != nil {
		return nil, err
	}
	const sql = `
		SELECT project, trace_id, version FROM runs WHERE ` + isWanted + `
		UNION ALL SELECT project, trace_id, 0 FROM logs WHERE ` + isWanted + `
		UNION ALL SELECT project, trace_id, 0 FROM judgements WHERE ` + isWanted + `
		UNION ALL SELECT project, trace_id, 0 FROM expectations WHERE ` + isWanted + `
		UNION ALL SELECT project, key, 0 FROM tombstones WHERE kind = 'run' AND (project, key) IN wanted`
	listed := map[TraceKey]int{}
	return listed, s.query(ctx, "check recent traces", sql, func(row driver.Rows) error {
		var key TraceKey
		var version uint64
		err := row.Scan(&key.Project, fixed(key.ID[:]), &version)
		if records := recordsAt(version); records == 0 || listed[key] < 0 {
			listed[key] = -1
		} else {
			listed[key] = max(listed[key], records)
		}
		return err
	})
}
