package store

import (
	"maps"
	"slices"
	"sync"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// deletedGeneration bounds a deletedTraces at twice as many traces, in about 10 MB.
const deletedGeneration = 50_000

// deletedTraces remembers recent deletions, so that commits can drop late records without a query.
// Forgetting one only leaves its records to a sweep.
type deletedTraces struct {
	mu          sync.RWMutex
	recent, old map[TraceKey]bool
}

func (d *deletedTraces) add(keys []TraceKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range keys {
		if d.recent == nil || len(d.recent) == deletedGeneration {
			d.recent, d.old = map[TraceKey]bool{}, d.recent
		}
		d.recent[key] = true
	}
}

// strip returns the batches without the deleted traces. It does not change them.
func (d *deletedTraces) strip(batches []*Batch) []*Batch {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.recent == nil {
		return batches
	}
	batches = slices.Clone(batches)
	for i, b := range batches {
		isDeleted := func(id pcommon.TraceID) bool {
			return d.recent[TraceKey{b.project, id}] || d.old[TraceKey{b.project, id}]
		}
		for id := range b.hasRoot {
			if isDeleted(id) {
				batches[i] = b.without(isDeleted)
				break
			}
		}
	}
	return batches
}

func (b *Batch) without(drop func(pcommon.TraceID) bool) *Batch {
	rest := *b
	dropRecord := func(r record) bool { return drop(r.trace) }
	rest.spans, rest.logs = slices.DeleteFunc(slices.Clone(b.spans), dropRecord), slices.DeleteFunc(slices.Clone(b.logs), dropRecord)
	rest.pieces, rest.hasRoot = maps.Clone(b.pieces), maps.Clone(b.hasRoot)
	maps.DeleteFunc(rest.pieces, func(key pieceKey, _ string) bool { return drop(key.trace) })
	maps.DeleteFunc(rest.hasRoot, func(id pcommon.TraceID, _ bool) bool { return drop(id) })
	return &rest
}
