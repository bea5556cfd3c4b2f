package store

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/zeebo/xxh3"
)

// MaxBatchBytes is the largest [Batch.Size] that can be committed.
const MaxBatchBytes = 256 << 20

// Commit stores the batches and queues their traces for settling. After an error, any part of
// them may be stored; committing them again is harmless. Records of a deleted trace are dropped
// if this process knows of the deletion, and are otherwise unreadable until a sweep removes them.
//
// Content goes first and pending last, so that whatever a reader finds, it can follow.
func (s *Store) Commit(ctx context.Context, batches ...*Batch) error {
	for _, b := range batches {
		if b.size > MaxBatchBytes {
			return fmt.Errorf("commit: a batch is over the limit of %d MiB", MaxBatchBytes>>20)
		}
	}
	batches = s.upkeep.deleted.strip(batches)
	if !slices.ContainsFunc(batches, func(b *Batch) bool { return b.Len() > 0 }) {
		return nil
	}
	received := s.now().UTC().Truncate(time.Microsecond)
	pieces := s.written.missing(batches, received)
	err := s.write(ctx, "commit", func(ctx context.Context) error {
		if err := s.insertContent(ctx, pieces, received); err != nil {
			return err
		}
		if err := s.insertSpans(ctx, batches, received); err != nil {
			return err
		}
		if err := s.insertLogs(ctx, batches, received); err != nil {
			return err
		}
		// The id is new even when the records are not, so that no earlier clearing can cancel it.
		id := rand.Uint64() //nolint:gosec // It only has to differ from others.
		s.recent.add(batches, id, received)
		return s.insertPending(ctx, pendingRows(batches, id, received))
	})
	if err != nil {
		// The server that comes back may have been restored to an earlier state.
		s.written.forget()
		s.recent.forget()
		return err
	}
	s.written.remember(pieces)
	return nil
}

func (s *Store) insertContent(ctx context.Context, pieces map[contentID]contentRow, received time.Time) error {
	if len(pieces) == 0 {
		return nil
	}
	return s.insert(ctx, "content (project, trace_id, day, hash, body)", func(rows driver.Batch) error {
		// The driver copies what it is given, so one set of boxed arguments serves every row.
		var piece contentRow
		args := []any{nil, piece.trace[:], received, piece.hash[:], &piece.text}
		blocks := blockWriter{Batch: rows}
		for _, piece = range pieces {
			args[0] = piece.project
			if err := blocks.append(len(piece.text), args...); err != nil {
				return err
			}
		}
		return nil
	})
}

const recordColumns = "project, trace_id, span_id, hash, received, emitter, size, body"

func (r *record) args(project string, received time.Time) []any {
	return []any{project, r.trace[:], r.span[:], &r.hash, received, r.emitter[:], &r.size, &r.body}
}

func (s *Store) insertSpans(ctx context.Context, batches []*Batch, received time.Time) error {
	if !slices.ContainsFunc(batches, func(b *Batch) bool { return len(b.spans) > 0 }) {
		return nil
	}
	return s.insert(ctx, "spans ("+recordColumns+")", func(rows driver.Batch) error {
		var span record
		blocks := blockWriter{Batch: rows}
		for _, b := range batches {
			args := span.args(b.project, received)
			for _, span = range b.spans {
				if err := blocks.append(len(span.body), args...); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (s *Store) insertLogs(ctx context.Context, batches []*Batch, received time.Time) error {
	if !slices.ContainsFunc(batches, func(b *Batch) bool { return len(b.logs) > 0 }) {
		return nil
	}
	return s.insert(ctx, "logs ("+recordColumns+", request, position)", func(rows driver.Batch) error {
		var log record
		blocks := blockWriter{Batch: rows}
		for _, b := range batches {
			args := append(log.args(b.project, received), b.request, &log.position)
			for _, log = range b.logs {
				if err := blocks.append(len(log.body), args...); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// pendingRows returns a row for each trace.
func pendingRows(batches []*Batch, id uint64, received time.Time) []pendingRow {
	hasRoot := map[TraceKey]bool{}
	for _, b := range batches {
		for trace, root := range b.hasRoot {
			key := TraceKey{b.project, trace}
			hasRoot[key] = hasRoot[key] || root
		}
	}
	rows := make([]pendingRow, 0, len(hasRoot))
	for key, root := range hasRoot {
		rows = append(rows, pendingRow{key: key, batch: id, sign: 1, received: received.UnixMicro(), finished: root})
	}
	return rows
}

// contentID is a hash of a piece's project, trace, day and text.
type contentID xxh3.Uint128

type contentRow struct {
	project string
	pieceKey
	text string
}

// cacheGeneration bounds the cache at twice as many pieces, in about 10 MB.
const cacheGeneration = 200_000

// pieceCache remembers committed pieces. Forgetting one only means writing it again.
type pieceCache struct {
	mu          sync.Mutex
	recent, old map[contentID]struct{}
}

// missing returns the pieces that are not known to be stored under the day of received.
func (c *pieceCache) missing(batches []*Batch, received time.Time) map[contentID]contentRow {
	c.mu.Lock()
	defer c.mu.Unlock()
	day := uint64(received.Unix() / (24 * 60 * 60)) //nolint:gosec // The server's clock is past 1970.
	pieces := map[contentID]contentRow{}
	var name []byte
	for _, b := range batches {
		for key, text := range b.pieces {
			name = binary.LittleEndian.AppendUint64(name[:0], day)
			name = append(append(append(name, key.trace[:]...), key.hash[:]...), b.project...)
			id := contentID(xxh3.Hash128(name))
			if _, ok := c.recent[id]; ok {
				continue
			}
			if _, ok := c.old[id]; ok {
				c.add(id)
				continue
			}
			pieces[id] = contentRow{b.project, key, text}
		}
	}
	return pieces
}

func (c *pieceCache) remember(pieces map[contentID]contentRow) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id := range pieces {
		c.add(id)
	}
}

func (c *pieceCache) add(id contentID) {
	if c.recent == nil || len(c.recent) == cacheGeneration {
		c.recent, c.old = map[contentID]struct{}{}, c.recent
	}
	c.recent[id] = struct{}{}
}

func (c *pieceCache) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent, c.old = nil, nil
}
