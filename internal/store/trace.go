package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/dialect"
)

// TraceKey names a trace.
type TraceKey struct {
	Project string
	ID      pcommon.TraceID
}

// Trace is every distinct record of a trace, each with the time at which it first came.
type Trace struct {
	dialect.Trace
	FirstReceived, LastReceived time.Time
	// Records counts spans and logs, and SpanCount the spans alone.
	Records, SpanCount int
	// Size is about the bytes that the records take with their content put back.
	Size int64
	// These are what was last given to [Store.PutJudgement] and [Store.PutReference], if anything.
	Judgement, Reference string
	// annotated is when the later of the two was written, in Unix nanoseconds.
	annotated int64
}

// Stamp differs once a trace has grown, been deleted, or got another judgement or reference.
type Stamp struct {
	records   int
	annotated int64
}

// Stamp is that of the trace when it was read, or an earlier one.
func (t *Trace) Stamp() Stamp { return Stamp{t.Records, t.annotated} }

// Stamp returns a trace's present stamp, without reading its records.
func (s *Store) Stamp(ctx context.Context, key TraceKey) (Stamp, error) {
	measured, err := s.measure(ctx, []TraceKey{key})
	return new(measured[key]).Stamp(), err
}

type traceLimits struct {
	records int
	bytes   int64
	// groupBytes bounds the traces that are fetched together.
	groupBytes int64
}

var defaultLimits = traceLimits{records: 500_000, bytes: 2 << 30, groupBytes: 64 << 20}

func (l traceLimits) check(t *Trace) error {
	if t.Records > l.records {
		return fmt.Errorf("%w: it has %d spans and log records, and the limit is %d", ErrTooLarge, t.Records, l.records)
	}
	if t.Size > l.bytes {
		return fmt.Errorf("%w: it expands to %d MiB, and the limit is %d MiB", ErrTooLarge, t.Size>>20, l.bytes>>20)
	}
	return nil
}

// Trace returns all that has been committed under an id, or an error: never a part of it.
// A trace of log records alone is found too.
func (s *Store) Trace(ctx context.Context, project string, id pcommon.TraceID) (*Trace, error) {
	var trace *Trace
	var traceErr error
	err := s.Traces(ctx, []TraceKey{{project, id}}, func(_ TraceKey, t *Trace, err error) { trace, traceErr = t, err })
	if err = errors.Join(err, traceErr); err != nil {
		return nil, err
	}
	return trace, nil
}

// Traces reads many distinct traces in few round trips, and expands one at a time. It calls visit
// once for each key, in any order, unless it fails. A trace that cannot be read is visited with
// the error, and with counts and times but no records.
func (s *Store) Traces(ctx context.Context, keys []TraceKey, visit func(TraceKey, *Trace, error)) error {
	measured, err := s.measure(ctx, keys)
	if err != nil {
		return err
	}
	group, groupBytes := map[TraceKey]Trace{}, int64(0)
	for _, key := range keys {
		trace, found := measured[key]
		trace.ID = key.ID
		if !found {
			visit(key, &trace, fmt.Errorf("trace %x: %w", key.ID[:], ErrNotFound))
			continue
		}
		if err := s.limits.check(&trace); err != nil {
			visit(key, &trace, err)
			continue
		}
		bytes := trace.Size + int64(trace.Records)*rowBytes
		if groupBytes+bytes > s.limits.groupBytes {
			if err := s.readGroup(ctx, group, visit); err != nil {
				return err
			}
			group, groupBytes = map[TraceKey]Trace{}, 0
		}
		group[key] = trace
		groupBytes += bytes
	}
	return s.readGroup(ctx, group, visit)
}

// isWanted selects the traces given to withWanted.
const isWanted = "(project, trace_id) IN wanted"

// withWanted sends keys as an external table, which has no size limit and needs no parsing.
func withWanted(ctx context.Context, keys []TraceKey) (context.Context, error) {
	table, err := ext.NewTable("wanted", ext.Column("project", "String"), ext.Column("trace_id", "FixedString(16)"))
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		if err := table.Append(key.Project, key.ID[:]); err != nil {
			return nil, err
		}
	}
	return clickhouse.Context(ctx, clickhouse.WithExternalTable(table)), nil
}

// measure returns the counts, sizes and times of the traces that exist and are not deleted, without reading a body.
func (s *Store) measure(ctx context.Context, keys []TraceKey) (map[TraceKey]Trace, error) {
	ctx, err := withWanted(ctx, keys)
	if err != nil {
		return nil, err
	}
	// A row of another table gives its time in place of a hash.
	const asRecord = "toFixedString('', 8), toUInt64(toUnixTimestamp64Nano(created)), 0, toDateTime64(0, 6, 'UTC')"
	const sql = `
		SELECT project, trace_id, toInt64(countIf(is_record)), toInt64(countIf(kind = 'span')), toInt64(sum(bytes)),
			minIf(first, is_record), maxIf(first, is_record), toInt64(maxIf(hash, kind = 'note'))
		FROM (
			SELECT project, trace_id, kind, kind IN ('span', 'log') AS is_record, hash, any(size) AS bytes, min(received) AS first
			FROM (
				SELECT project, trace_id, 'span' AS kind, span_id, hash, size, received FROM spans WHERE ` + isWanted + `
				UNION ALL SELECT project, trace_id, 'log', span_id, hash, size, received FROM logs WHERE ` + isWanted + `
				UNION ALL SELECT project, trace_id, 'note', ` + asRecord + ` FROM judgements WHERE ` + isWanted + `
				UNION ALL SELECT project, trace_id, 'note', ` + asRecord + ` FROM expectations WHERE ` + isWanted + `
				UNION ALL SELECT project, key, 'tombstone', ` + asRecord + ` FROM tombstones WHERE tombstones.kind = 'run' AND (project, key) IN wanted)
			GROUP BY project, trace_id, kind, span_id, hash)
		GROUP BY project, trace_id
		HAVING max(is_record) AND NOT max(kind = 'tombstone')`
	traces := make(map[TraceKey]Trace, len(keys))
	return traces, s.query(ctx, "measure traces", sql, func(row driver.Rows) error {
		var key TraceKey
		var t Trace
		var records, spans int64
		if err := row.Scan(&key.Project, fixed(key.ID[:]), &records, &spans, &t.Size, &t.FirstReceived, &t.LastReceived, &t.annotated); err != nil {
			return err
		}
		t.Records, t.SpanCount = int(records), int(spans)
		if !key.ID.IsEmpty() {
			traces[key] = t
		}
		return nil
	})
}

// Large returns those of the traces that have at least so many records or bytes. It counts resent
// records too, and so needs little memory however many there are.
func (s *Store) Large(ctx context.Context, keys []TraceKey, records int, bytes int64) ([]TraceKey, error) {
	ctx, err := withWanted(ctx, keys)
	if err != nil {
		return nil, err
	}
	const sql = `
		SELECT project, trace_id FROM (
			SELECT project, trace_id, size FROM spans WHERE ` + isWanted + `
			UNION ALL
			SELECT project, trace_id, size FROM logs WHERE ` + isWanted + `)
		GROUP BY project, trace_id
		HAVING count() >= @records OR sum(size) >= @bytes`
	var large []TraceKey
	err = s.query(ctx, "find large traces", sql, func(row driver.Rows) error {
		var key TraceKey
		err := row.Scan(&key.Project, fixed(key.ID[:]))
		large = append(large, key)
		return err
	}, clickhouse.Named("records", records), clickhouse.Named("bytes", bytes))
	return large, err
}

func (s *Store) readGroup(ctx context.Context, group map[TraceKey]Trace, visit func(TraceKey, *Trace, error)) error {
	if len(group) == 0 {
		return nil
	}
	fetched, err := s.fetch(ctx, group)
	if err != nil && s.Ping(ctx) != nil {
		return err
	}
	for key, measured := range group {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			trace, err := fetched[key].expand(measured, s.limits)
			delete(fetched, key)
			visit(key, trace, err)
		case len(group) == 1:
			visit(key, &measured, err)
		default:
			// The server is up, so one trace may be at fault. It must not take the others with it.
			if err := s.readGroup(ctx, map[TraceKey]Trace{key: measured}, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// fixed scans a FixedString into the array that it is a slice of.
type fixed []byte

func (f fixed) UnmarshalBinary(data []byte) error {
	if len(data) != len(f) {
		return fmt.Errorf("an id has %d bytes instead of %d", len(data), len(f))
	}
	copy(f, data)
	return nil
}
