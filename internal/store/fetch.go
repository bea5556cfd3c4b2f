package store

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/store/internal/pack"
)

// packedTrace is a trace as it is stored, without duplicates.
type packedTrace struct {
	records              map[recordID]*storedRecord
	content              map[pack.Hash]string
	contentBytes         int64
	judgement, reference string
}

type recordID struct {
	isSpan bool
	span   pcommon.SpanID
	hash   uint64
}

type storedRecord struct {
	recordID
	received time.Time
	emitter  pack.Hash
	size     uint64
	body     []byte
	request  uint64
	position uint32
}

// fetch reads records before content, the reverse of a commit, so that it finds every piece
// that a record refers to.
func (s *Store) fetch(ctx context.Context, measured map[TraceKey]Trace) (map[TraceKey]*packedTrace, error) {
	ctx, err := withWanted(ctx, slices.Collect(maps.Keys(measured)))
	if err != nil {
		return nil, err
	}
	traces := make(map[TraceKey]*packedTrace, len(measured))
	var first, last time.Time
	var logs, annotated bool
	for key, t := range measured {
		logs, annotated = logs || t.Records > t.SpanCount, annotated || t.annotated != 0
		traces[key] = &packedTrace{records: make(map[recordID]*storedRecord, t.Records), content: map[pack.Hash]string{}}
		if first.IsZero() || t.FirstReceived.Before(first) {
			first = t.FirstReceived
		}
		if t.LastReceived.After(last) {
			last = t.LastReceived
		}
	}
	days := " BETWEEN " + dateSQL(first) + " AND " + dateSQL(last)
	if err := s.fetchRecords(ctx, traces, days, logs); err != nil {
		return nil, err
	}
	if annotated {
		if err := s.fetchGradeInputs(ctx, traces); err != nil {
			return nil, err
		}
	}
	return traces, s.fetchContent(ctx, traces, days)
}

func dateSQL(t time.Time) string { return "toDate('" + t.UTC().Format(time.DateOnly) + "')" }

func (s *Store) fetchRecords(ctx context.Context, traces map[TraceKey]*packedTrace, days string, logs bool) error {
	where := " WHERE " + isWanted + " AND toDate(received)" + days
	sql := "SELECT " + recordColumns + ", toUInt64(0), toUInt32(0), true FROM spans" + where
	if logs {
		sql += " UNION ALL SELECT " + recordColumns + ", request, position, false FROM logs" + where
	}
	var key TraceKey
	var r storedRecord
	columns := []any{&key.Project, fixed(key.ID[:]), fixed(r.span[:]), &r.hash, &r.received,
		fixed(r.emitter[:]), &r.size, &r.body, &r.request, &r.position, &r.isSpan}
	return s.query(ctx, "read records", sql, func(row driver.Rows) error {
		if err := row.Scan(columns...); err != nil {
			return err
		}
		records := traces[key].records
		if known, ok := records[r.recordID]; !ok || r.received.Before(known.received) {
			records[r.recordID] = new(r)
		}
		return nil
	})
}

func (s *Store) fetchContent(ctx context.Context, traces map[TraceKey]*packedTrace, days string) error {
	sql := "SELECT project, trace_id, hash, body FROM content WHERE " + isWanted + " AND day" + days
	var key TraceKey
	var piece pack.Piece
	columns := []any{&key.Project, fixed(key.ID[:]), fixed(piece.Hash[:]), &piece.Text}
	return s.query(ctx, "read content", sql, func(row driver.Rows) error {
		if err := row.Scan(columns...); err != nil {
			return err
		}
		t := traces[key]
		if _, ok := t.content[piece.Hash]; ok {
			return nil
		}
		// Emitters are no part of a record's size, so measuring has not bounded them.
		if t.contentBytes += int64(len(piece.Text)); t.contentBytes > s.limits.bytes {
			return fmt.Errorf("%w: its content is over the limit of %d MiB", ErrTooLarge, s.limits.bytes>>20)
		}
		t.content[piece.Hash] = piece.Text
		return nil
	})
}

// expand decodes the trace, which may have grown since it was measured. With an error, it
// returns the counts and times alone.
func (p *packedTrace) expand(measured Trace, limits traceLimits) (*Trace, error) {
	if len(p.records) < measured.Records {
		return &measured, fmt.Errorf("read records: %w: %d of %d came", ErrUnavailable, len(p.records), measured.Records)
	}
	records := slices.SortedFunc(maps.Values(p.records), func(a, b *storedRecord) int {
		return cmp.Or(a.received.Compare(b.received), cmp.Compare(a.request, b.request), cmp.Compare(a.position, b.position),
			bytes.Compare(a.span[:], b.span[:]), cmp.Compare(a.hash, b.hash))
	})
	t := &Trace{FirstReceived: records[0].received, LastReceived: records[len(records)-1].received, Records: len(records)}
	t.ID, t.Judgement, t.Reference, t.annotated = measured.ID, p.judgement, p.reference, measured.annotated
	for _, r := range records {
		t.Size += int64(r.size) //nolint:gosec // It was stored from an int.
		if r.isSpan {
			t.SpanCount++
		}
	}
	if err := limits.check(t); err != nil {
		return t, err
	}
	t.Spans = make([]dialect.Span, 0, t.SpanCount)
	unpacker := pack.NewUnpacker(p.content)
	for _, r := range records {
		if err := r.addTo(t, unpacker); err != nil {
			t.Spans, t.Logs = nil, nil
			return t, fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}
	return t, nil
}

func (r *storedRecord) addTo(t *Trace, unpacker *pack.Unpacker) error {
	emitter, err := unpacker.Emitter(r.emitter)
	if err != nil {
		return err
	}
	if r.isSpan {
		span, err := unpacker.Span(r.body)
		if err != nil {
			return err
		}
		span.SetTraceID(t.ID)
		span.SetSpanID(r.span)
		t.Spans = append(t.Spans, dialect.Span{
			Span: span, Resource: emitter.Resource, Scope: emitter.Scope,
			ResourceSchemaURL: emitter.ResourceSchemaURL, ScopeSchemaURL: emitter.ScopeSchemaURL,
		})
		return nil
	}
	log, err := unpacker.Log(r.body)
	t.Logs = append(t.Logs, dialect.Log{
		LogRecord: log, Resource: emitter.Resource, Scope: emitter.Scope, Request: r.request, Position: r.position,
		ResourceSchemaURL: emitter.ResourceSchemaURL, ScopeSchemaURL: emitter.ScopeSchemaURL,
	})
	return err
}
