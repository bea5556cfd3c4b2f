package store

import (
	"encoding/binary"
	"errors"
	"strings"

	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/store/internal/pack"
)

// rowBytes is about what a row takes beside its body.
const rowBytes = 80

var (
	errNoTraceID = errors.New("the trace id is missing or all zeros")
	errNoSpanID  = errors.New("the span id is missing or all zeros")
)

// Batch is the records of one request, encoded for [Store.Commit].
type Batch struct {
	project     string
	spans, logs []record
	// request identifies the log records that came together.
	request uint64
	pieces  map[pieceKey]string
	// texts has one copy of each piece, so that the batch does not keep the whole request in memory.
	texts map[pack.Hash]string
	// hasRoot has an entry for each trace to settle, which is true if a parentless span came.
	hasRoot map[pcommon.TraceID]bool
	size    int64

	rejected  int
	rejection error
}

type pieceKey struct {
	trace pcommon.TraceID
	hash  pack.Hash
}

// record is a row of spans or logs.
type record struct {
	trace    pcommon.TraceID
	span     pcommon.SpanID
	hash     uint64
	emitter  pack.Hash
	size     uint64
	body     []byte
	position uint32
}

// Len counts the records that the batch holds.
func (b *Batch) Len() int { return len(b.spans) + len(b.logs) }

// Size is about the most bytes that committing the batch writes. It can exceed the request's,
// since each trace gets its own copy of the resource.
func (b *Batch) Size() int64 { return b.size }

// Rejected counts the records that were left out, and gives the reason for the first.
func (b *Batch) Rejected() (count int, reason string) {
	if b.rejected == 0 {
		return 0, ""
	}
	return b.rejected, b.rejection.Error()
}

func newBatch(project string) *Batch {
	return &Batch{project: project, pieces: map[pieceKey]string{}, texts: map[pack.Hash]string{}, hasRoot: map[pcommon.TraceID]bool{}}
}

// NewSpanBatch encodes spans for a project that passes [CheckProject]. It consumes traces:
// pass a copy of what is still needed.
func NewSpanBatch(project string, traces ptrace.Traces) *Batch {
	b, packer := newBatch(project), pack.NewPacker()
	b.spans = make([]record, 0, traces.SpanCount())
	for _, resource := range traces.ResourceSpans().All() {
		for _, scope := range resource.ScopeSpans().All() {
			emitter, ok := b.emitter(scope.Spans().Len(), pack.Emitter{
				Resource: resource.Resource(), ResourceSchemaURL: resource.SchemaUrl(),
				Scope: scope.Scope(), ScopeSchemaURL: scope.SchemaUrl(),
			})
			if !ok {
				continue
			}
			for _, span := range scope.Spans().All() {
				if err := b.addSpan(packer, emitter, span); err != nil {
					b.reject(1, err)
				}
			}
		}
	}
	return b
}

func (b *Batch) addSpan(packer *pack.Packer, emitter pack.Piece, span ptrace.Span) error {
	trace, id, isRoot := span.TraceID(), span.SpanID(), span.ParentSpanID().IsEmpty()
	if trace.IsEmpty() {
		return errNoTraceID
	}
	if id.IsEmpty() {
		return errNoSpanID
	}
	packed, err := packer.Span(span)
	if err != nil {
		return err
	}
	b.spans = append(b.spans, b.newRecord(trace, id, emitter, packed))
	b.hasRoot[trace] = b.hasRoot[trace] || isRoot
	return nil
}

// NewLogBatch is [NewSpanBatch] for log records. Those without a trace id are kept under the
// zero id, which is never settled.
func NewLogBatch(project string, logs plog.Logs) *Batch {
	b, packer := newBatch(project), pack.NewPacker()
	b.logs = make([]record, 0, logs.LogRecordCount())
	for _, resource := range logs.ResourceLogs().All() {
		for _, scope := range resource.ScopeLogs().All() {
			emitter, ok := b.emitter(scope.LogRecords().Len(), pack.Emitter{
				Resource: resource.Resource(), ResourceSchemaURL: resource.SchemaUrl(),
				Scope: scope.Scope(), ScopeSchemaURL: scope.SchemaUrl(),
			})
			if !ok {
				continue
			}
			for _, log := range scope.LogRecords().All() {
				if err := b.addLog(packer, emitter, log); err != nil {
					b.reject(1, err)
				}
			}
		}
	}
	b.numberLogs()
	return b
}

func (b *Batch) addLog(packer *pack.Packer, emitter pack.Piece, log plog.LogRecord) error {
	trace, span := log.TraceID(), log.SpanID()
	// Feedback that names only a response is settled under an id of its own, and finds its run then.
	if trace.IsEmpty() {
		if response := dialect.LabelledResponse(log); response != "" {
			trace = xxh3.HashString128(response).Bytes()
		}
	}
	packed, err := packer.Log(log)
	if err != nil {
		return err
	}
	b.logs = append(b.logs, b.newRecord(trace, span, emitter, packed))
	if !trace.IsEmpty() {
		b.hasRoot[trace] = false
	}
	return nil
}

// numberLogs tells equal records of one request apart, such as a user's second "yes" in a
// prompt, in a way that a resend repeats.
func (b *Batch) numberLogs() {
	occurrences := make(map[uint64]uint64, len(b.logs))
	for i := range b.logs {
		log := &b.logs[i]
		occurrences[log.hash]++
		log.hash, log.position = mix(log.hash, occurrences[log.hash]), uint32(i)
		b.request = mix(b.request, log.hash)
	}
}

func mix(a, b uint64) uint64 {
	var both [16]byte
	binary.LittleEndian.PutUint64(both[:], a)
	binary.LittleEndian.PutUint64(both[8:], b)
	return xxh3.Hash(both[:])
}

// emitter packs the emitter of some records, and reports whether they should be added.
func (b *Batch) emitter(records int, emitter pack.Emitter) (pack.Piece, bool) {
	// Packing costs the resource's size for each scope, so it stops once the batch is too large.
	if records == 0 || b.size > MaxBatchBytes {
		return pack.Piece{}, false
	}
	piece, err := emitter.Pack()
	if err != nil {
		b.reject(records, err)
	}
	b.size += int64(len(piece.Text))
	return piece, err == nil
}

func (b *Batch) newRecord(trace pcommon.TraceID, span pcommon.SpanID, emitter pack.Piece, packed pack.Record) record {
	b.addPiece(trace, emitter)
	for _, piece := range packed.Pieces {
		b.addPiece(trace, piece)
	}
	b.size += int64(len(packed.Body)) + rowBytes
	return record{
		trace: trace, span: span, emitter: emitter.Hash, size: uint64(packed.Size), body: packed.Body, //nolint:gosec // A size is not negative.
		hash: mix(xxh3.Hash(packed.Body), binary.LittleEndian.Uint64(emitter.Hash[:])),
	}
}

func (b *Batch) addPiece(trace pcommon.TraceID, piece pack.Piece) {
	key := pieceKey{trace, piece.Hash}
	if _, ok := b.pieces[key]; !ok {
		if b.texts[piece.Hash] == "" {
			b.texts[piece.Hash] = strings.Clone(piece.Text)
		}
		b.pieces[key] = b.texts[piece.Hash]
		b.size += int64(len(piece.Text)) + rowBytes
	}
}

func (b *Batch) reject(records int, reason error) {
	if b.rejected == 0 {
		b.rejection = reason
	}
	b.rejected += records
}
