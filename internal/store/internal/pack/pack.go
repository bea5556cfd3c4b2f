// Package pack turns spans and log records into the bytes that are stored, and back, losslessly.
//
// A stored record is an OTLP protobuf export of that one record, in which every large string and
// every bytes value has been replaced by a bytes value that starts with a tag. After tagPlain come
// the original bytes. After the other tags come segments, each led by the uvarint
// length<<1 | isReference and followed by that many literal bytes or by the hash of a [Piece].
package pack

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

const (
	tagPlain byte = iota
	tagString
	tagBytes
)

const (
	// Below these sizes, a reference and a row of its own cost about as much as the text.
	minValueBytes = 256
	minPieceBytes = 64

	// maxDepth is how deep maps and lists may nest. pdata writes any depth, but reads back only
	// 100 nested messages, of which a map takes three.
	maxDepth = 32
)

// ErrTooDeep is returned for a record that could be written but never read.
var ErrTooDeep = fmt.Errorf("a value is nested more than %d levels deep", maxDepth)

// Hash is the xxh3-128 of a piece's text.
type Hash [16]byte

// Piece is text that is stored once for a trace, however many records refer to it.
type Piece struct {
	Hash Hash
	Text string
}

func newPiece(text string) Piece {
	return Piece{Hash: xxh3.HashString128(text).Bytes(), Text: text}
}

// Record is a packed span or log record.
type Record struct {
	Body []byte
	// Size is about the size of the record once it is unpacked.
	Size int
	// Pieces are what Body refers to, less some that the Packer has given before for the same trace. The
	// slice is valid until its next use, and the texts share memory with the values that they were cut from.
	Pieces []Piece
}

// Packer packs one record at a time. It moves from what it is given, which is left empty.
type Packer struct {
	traces ptrace.Traces
	span   ptrace.Span
	logs   plog.Logs
	log    plog.LogRecord

	segments   []byte
	pieces     []Piece
	referenced int

	// trace is that of the record at hand.
	trace  pcommon.TraceID
	latest map[valueKey]opening
}

type valueKey struct {
	trace pcommon.TraceID
	key   string
	tag   byte
}

// opening is a value up to the end of its last piece, with the segments that this was packed as.
type opening struct {
	text       string
	segments   []byte
	referenced int
	// arrays is how many are open there.
	arrays int
}

// NewPacker returns a Packer for one goroutine.
func NewPacker() *Packer {
	p := &Packer{traces: ptrace.NewTraces(), logs: plog.NewLogs(), latest: map[valueKey]opening{}}
	p.span = p.traces.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans().AppendEmpty()
	p.log = p.logs.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords().AppendEmpty()
	return p
}

// Span packs a span without its trace id and its span id, which are stored beside it.
func (p *Packer) Span(span ptrace.Span) (Record, error) {
	p.pieces, p.referenced, p.trace = p.pieces[:0], 0, span.TraceID()
	if err := walkSpan(span, p.value); err != nil {
		clear(p.latest) // Nobody will keep this record's pieces.
		return Record{}, err
	}
	span.MoveTo(p.span)
	p.span.SetTraceID(pcommon.TraceID{})
	p.span.SetSpanID(pcommon.SpanID{})
	body, err := new(ptrace.ProtoMarshaler).MarshalTraces(p.traces)
	return Record{Body: body, Size: len(body) + p.referenced, Pieces: p.pieces}, err
}

// Log packs a log record.
func (p *Packer) Log(log plog.LogRecord) (Record, error) {
	p.pieces, p.referenced, p.trace = p.pieces[:0], 0, log.TraceID()
	if err := walkLog(log, p.value); err != nil {
		clear(p.latest)
		return Record{}, err
	}
	log.MoveTo(p.log)
	body, err := new(plog.ProtoMarshaler).MarshalLogs(p.logs)
	return Record{Body: body, Size: len(body) + p.referenced, Pieces: p.pieces}, err
}

func (p *Packer) value(key string, v pcommon.Value) error {
	switch kind := v.Type(); {
	case kind == pcommon.ValueTypeStr && len(v.Str()) >= minValueBytes:
		p.cut(key, tagString, v.Str())
	case kind == pcommon.ValueTypeBytes && v.Bytes().Len() >= minValueBytes:
		p.cut(key, tagBytes, string(v.Bytes().AsRaw()))
	case kind == pcommon.ValueTypeBytes:
		p.segments = append(append(p.segments[:0], tagPlain), v.Bytes().AsRaw()...)
	default:
		return nil
	}
	v.SetEmptyBytes().FromRaw(p.segments)
	return nil
}

// cut packs a large value. One that opens as the trace's last under its key did is cut only from there
// on, with the same result.
func (p *Packer) cut(key string, tag byte, text string) {
	// A list of tools is the same in every call, and a piece for each would only cost more hashes.
	if strings.HasSuffix(key, "tool.definitions") || strings.HasSuffix(key, ".tools") {
		p.segments = append(p.segments[:0], tag)
		p.reference(text)
		return
	}
	at := valueKey{p.trace, key, tag}
	known := p.latest[at]
	if known.text == "" || !strings.HasPrefix(text, known.text) || p.trace.IsEmpty() {
		known = opening{segments: append(known.segments[:0], tag)}
	}
	before := p.referenced
	p.segments, p.referenced = append(p.segments[:0], known.segments...), before+known.referenced
	written := len(known.text)
	for part := range split(text, written, known.arrays) {
		if part.end-part.start < minPieceBytes {
			continue
		}
		p.literal(text[written:part.start])
		p.reference(text[part.start:part.end])
		if written = part.end; part.arrays > 0 {
			known = opening{text[:written], append(known.segments, p.segments[len(known.segments):]...), p.referenced - before, part.arrays}
		}
	}
	p.literal(text[written:])
	p.latest[at] = known
}

func (p *Packer) literal(text string) {
	if text != "" {
		p.segments = append(binary.AppendUvarint(p.segments, uint64(len(text))<<1), text...)
	}
}

func (p *Packer) reference(text string) {
	piece := newPiece(text)
	p.segments = append(binary.AppendUvarint(p.segments, uint64(len(text))<<1|1), piece.Hash[:]...)
	p.pieces = append(p.pieces, piece)
	p.referenced += len(text)
}

// Emitter is the resource and the scope that records came under.
type Emitter struct {
	Resource          pcommon.Resource
	ResourceSchemaURL string
	Scope             pcommon.InstrumentationScope
	ScopeSchemaURL    string
}

// Pack returns the emitter as one piece: an OTLP export with no spans.
func (e Emitter) Pack() (Piece, error) {
	for _, attributes := range []pcommon.Map{e.Resource.Attributes(), e.Scope.Attributes()} {
		if err := walkMap(attributes, 0, func(string, pcommon.Value) error { return nil }); err != nil {
			return Piece{}, err
		}
	}
	traces := ptrace.NewTraces()
	resource := traces.ResourceSpans().AppendEmpty()
	e.Resource.CopyTo(resource.Resource())
	resource.SetSchemaUrl(e.ResourceSchemaURL)
	scope := resource.ScopeSpans().AppendEmpty()
	e.Scope.CopyTo(scope.Scope())
	scope.SetSchemaUrl(e.ScopeSchemaURL)
	body, err := new(ptrace.ProtoMarshaler).MarshalTraces(traces)
	return newPiece(string(body)), err
}
