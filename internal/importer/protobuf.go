package importer

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"regexp"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"google.golang.org/protobuf/encoding/protowire"
)

// Request is an OTLP export in protobuf. Requests of spans may be joined end to end. Those of
// log records may not, since the server numbers equal records within a request.
type Request struct {
	Logs bool
	Body []byte
	// Records counts the spans or log records, and Traces lists the spans' traces.
	Records int
	Traces  []pcommon.TraceID
}

// Spans are cut into requests of about these sizes, which are well within the server's limits.
const (
	requestBytes = 4 << 20
	requestSpans = 50_000
)

// Requests of every signal nest their records under the same field numbers.
const (
	resourcesField = 1
	childrenField  = 2
	// oldScopesField is where senders from before OTLP 0.15 put a resource's scopes.
	oldScopesField = 1000
)

// opensRequest reports whether a file opens with a request's first field. That tag is also a
// newline, but the tag of the second, which every resource or attribute has, is in no text.
func opensRequest(head []byte) bool {
	return len(head) > 0 && head[0] == '\n' && bytes.IndexByte(head, 0x12) >= 0
}

// opensFrame reports whether a file opens as the Collector's file exporter writes: a length of four
// bytes, and then a request that may be compressed.
func opensFrame(head []byte) bool {
	return len(head) > 4 && head[0] < '\t' && (opensRequest(head[4:]) || bytes.HasPrefix(head[4:], zstdMagic))
}

func (r *reader) frames(content *bufio.Reader) {
	for at := (place{line: 1}); !r.stopped; at.line++ {
		if _, err := content.Peek(1); errors.Is(err, io.EOF) {
			break
		}
		var length uint32
		err := binary.Read(content, binary.BigEndian, &length)
		var frame []byte
		if err == nil {
			frame, err = r.readAll(io.LimitReader(content, int64(length)))
		}
		if err != nil || len(frame) < int(length) {
			if err == nil || err == io.ErrUnexpectedEOF { //nolint:errorlint // Wrapped, it names damaged compression.
				err = errors.New("the message is cut off before its end")
			}
			r.fail(at, err)
			break
		}
		if err := r.frame(at, frame); err != nil {
			r.fail(at, err)
		}
	}
}

func (r *reader) frame(at place, frame []byte) error {
	if bytes.HasPrefix(frame, zstdMagic) {
		plain, err := decompress(bytes.NewReader(frame))
		if err != nil {
			return err
		}
		defer plain.Close()
		if frame, err = r.readAll(plain); err != nil {
			return err
		}
	}
	if !bytes.HasPrefix(frame, []byte("{")) {
		r.protobuf(at, frame)
		return nil
	}
	s := &scanner{limits: r.limits, window: frame, err: io.EOF, line: at.line}
	r.next(s, at)
	r.closeGroup()
	return nil
}

// field is one field of a message.
type field struct {
	number protowire.Number
	kind   protowire.Type
	// whole includes the tag, and content is that of a length-delimited field.
	whole, content []byte
}

// fields yields a message's fields, and sets failure if it is malformed.
func fields(message []byte, failure *error) iter.Seq[field] {
	return func(yield func(field) bool) {
		for rest := message; len(rest) > 0; {
			number, kind, size := protowire.ConsumeField(rest)
			if size < 0 {
				*failure = errors.New("its protobuf is damaged or cut off")
				return
			}
			f := field{number: number, kind: kind, whole: rest[:size]}
			if kind == protowire.BytesType {
				_, _, tagSize := protowire.ConsumeTag(rest)
				f.content, _ = protowire.ConsumeBytes(rest[tagSize:])
			}
			if rest = rest[size:]; !yield(f) {
				return
			}
		}
	}
}

func (f field) isChild() bool {
	return f.kind == protowire.BytesType && (f.number == childrenField || f.number == oldScopesField)
}

// children yields the scopes of a resource, or the records of a scope.
func children(message []byte, failure *error) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for f := range fields(message, failure) {
			if f.isChild() && !yield(f.content) {
				return
			}
		}
	}
}

// header returns what a resource or a scope holds beside its children.
func header(message []byte, failure *error) (rest []byte) {
	for f := range fields(message, failure) {
		if !f.isChild() {
			rest = append(rest, f.whole...)
		}
	}
	return rest
}

func resources(request []byte, failure *error) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for f := range fields(request, failure) {
			if f.number == resourcesField && !yield(f.content) {
				return
			}
		}
	}
}

func records(request []byte, failure *error) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for resource := range resources(request, failure) {
			for scope := range children(resource, failure) {
				for record := range children(scope, failure) {
					if !yield(record) {
						return
					}
				}
			}
		}
	}
}

// appendField appends a length-delimited field made of the parts.
func appendField(message []byte, number protowire.Number, first, second []byte) []byte {
	message = protowire.AppendTag(message, number, protowire.BytesType)
	return append(append(protowire.AppendVarint(message, uint64(len(first))+uint64(len(second))), first...), second...)
}

var metricName = regexp.MustCompile(`^[A-Za-z][\w./-]*$`)

// protobuf reads a request of any signal. Only the fields of its first record tell which it is.
func (r *reader) protobuf(at place, request []byte) {
	var err error
	for record := range records(request, &err) {
		var isSpan, isTimed, isNamed bool
		for f := range fields(record, &err) {
			isSpan = isSpan || f.number <= 2 && f.kind == protowire.BytesType
			isTimed = isTimed || f.kind == protowire.Fixed64Type
			isNamed = isNamed || f.number == 1 && metricName.Match(f.content)
		}
		if isNamed && !isTimed {
			r.note(at, noteMetrics)
		} else {
			r.signal(at, request, isSpan)
		}
		return
	}
	if err != nil {
		r.fail(at, err)
	}
}

const noteMetrics = "metrics are left out"

func (r *reader) logs(at place, body []byte) {
	var err error
	request := &Request{Logs: true, Body: body}
	for range records(body, &err) {
		request.Records++
	}
	if err != nil {
		r.fail(at, err)
	} else if request.Records > 0 {
		r.emit(Record{Line: at.line, Request: request})
	}
}

// spans emits an export's spans in requests of a bounded size.
func (r *reader) spans(at place, body []byte) {
	var err error
	for resource := range resources(body, &err) {
		resourceHeader := header(resource, &err)
		request, scopes := &Request{}, []byte(nil)
		send := func() {
			request.Body = appendField(nil, resourcesField, resourceHeader, scopes)
			r.emit(Record{Line: at.line, Request: request})
			request, scopes = &Request{}, nil
		}
		for scope := range children(resource, &err) {
			scopeHeader, spans := header(scope, &err), []byte(nil)
			for span := range children(scope, &err) {
				spans = appendField(spans, childrenField, span, nil)
				request.add(span)
				// Repeating the headers never costs more than the spans under them.
				if size := len(scopes) + len(spans); size >= len(resourceHeader)+len(scopeHeader) && (size >= requestBytes || request.Records >= requestSpans) {
					scopes, spans = appendField(scopes, childrenField, scopeHeader, spans), nil
					send()
				}
			}
			if spans != nil {
				scopes = appendField(scopes, childrenField, scopeHeader, spans)
			}
		}
		if request.Records > 0 {
			send()
		}
	}
	if err != nil {
		r.fail(at, err)
	}
}

func (r *Request) add(span []byte) {
	r.Records++
	// The server reports a malformed span.
	for f := range fields(span, new(error)) {
		if f.number == 1 && len(f.content) == len(pcommon.TraceID{}) {
			if id := pcommon.TraceID(f.content); !id.IsEmpty() && (len(r.Traces) == 0 || r.Traces[len(r.Traces)-1] != id) {
				r.Traces = append(r.Traces, id)
			}
			return
		}
	}
}
