// Package importer reads files of spans, transcripts and step logs as OTLP requests. It tells
// formats apart by their content, and gives the same bytes for the same records every time.
package importer

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// limits bound one record. A file may hold any number of them.
type limits struct {
	bytes, values, depth int
	// The server must be able to take each span of a run and to read them all, or it would hold a part of one.
	steps, stepBytes int
}

var defaultLimits = limits{bytes: 256 << 20, values: 5_000_000, depth: 1000, steps: 250_000, stepBytes: 60 << 20}

// Record is one result of reading: a request, a run, a fault or a note. A record of the file may give several.
type Record struct {
	// Line is where the record starts, from 1. It is the message's number in length-prefixed
	// protobuf, and 0 for the file as a whole.
	Line    int
	Request *Request
	// Whole is set by [ReadRuns] alone. It does the rest of the reading, and may be called from any goroutine.
	Whole func() (*WholeRun, error)
	Err   error
	// Note tells of something that was left out or not understood, and is no fault.
	Note string
}

var (
	// ErrForeignFile marks a file that does not open as any format does.
	ErrForeignFile = errors.New("it does not open as JSON or OTLP protobuf")
	// ErrForeignRecord marks JSON in no known format.
	ErrForeignRecord = errors.New("it is not OTLP, a span, a transcript or a step log")
	// ErrEmpty marks a file with no record in it.
	ErrEmpty = errors.New("it holds no records")
)

// Read returns the records of a file, holding one at a time. It goes on after a bad one.
func Read(file io.Reader) iter.Seq[Record] { return read(file, defaultLimits) }

func read(file io.Reader, l limits) iter.Seq[Record] { return (&reader{limits: l}).records(file) }

func (r *reader) records(file io.Reader) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		r.yield, r.noted = yield, map[string]bool{}
		if err := r.file(file); err != nil {
			r.emit(Record{Err: err})
		} else if !r.emitted {
			r.emit(Record{Err: ErrEmpty})
		}
	}
}

// reader is the work of reading one file.
type reader struct {
	limits           limits
	wholeRuns        bool
	yield            func(Record) bool
	emitted, stopped bool
	noted            map[string]bool
	group            group
}

// place is where a record is in its file.
type place struct {
	line int
	// item counts from 1 in a top-level list, which may be all on one line.
	item int
}

func (r *reader) emit(record Record) {
	r.emitted = true
	r.stopped = r.stopped || !r.yield(record)
}

func (r *reader) fail(at place, err error) { r.emit(Record{Line: at.line, Err: at.fault(err)}) }

func (at place) fault(err error) error {
	if at.item > 0 {
		return fmt.Errorf("item %d: %w", at.item, err)
	}
	return err
}

// note says a thing once for each file, and only the first few things.
func (r *reader) note(at place, format string, args ...any) {
	const maxNotes = 20
	if note := fmt.Sprintf(format, args...); !r.noted[note] && len(r.noted) < maxNotes {
		r.noted[note] = true
		r.emit(Record{Line: at.line, Note: note})
	}
}

// sniffBytes is how much of a file decides between text and protobuf.
const sniffBytes = 512

var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

func (r *reader) file(file io.Reader) error {
	plain, err := decompress(file)
	if err != nil {
		return err
	}
	defer plain.Close()
	content := bufio.NewReader(plain)
	head, _ := content.Peek(sniffBytes) // A failure comes again when the content is read.
	switch {
	case opensRequest(head):
		body, err := r.readAll(content)
		if err == nil {
			r.protobuf(place{}, body)
		}
		return err
	case opensFrame(head):
		r.frames(content)
		return nil
	}
	text := bufio.NewReaderSize(transform.NewReader(content, unicode.BOMOverride(transform.Nop)), 64<<10)
	if head, _ = text.Peek(sniffBytes); bytes.IndexByte(head, 0) >= 0 {
		return fmt.Errorf("%w; text must be UTF-8, or UTF-16 with a byte order mark, and an archive must be unpacked", ErrForeignFile)
	}
	return r.json(text)
}

// decompress undoes gzip or zstd, and passes anything else through.
func decompress(file io.Reader) (io.ReadCloser, error) {
	content := bufio.NewReader(file)
	head, _ := content.Peek(len(zstdMagic)) // A failure comes again when the content is read.
	switch {
	case bytes.HasPrefix(head, gzipMagic):
		plain, err := gzip.NewReader(content)
		if err != nil {
			return nil, fmt.Errorf("its gzip is damaged: %w", err)
		}
		return &stickyReader{ReadCloser: plain, format: "its gzip is damaged or cut off: %w"}, nil
	case bytes.HasPrefix(head, zstdMagic):
		plain, err := zstd.NewReader(content, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return nil, err
		}
		return &stickyReader{ReadCloser: plain.IOReadCloser(), format: "its zstd is damaged or cut off: %w"}, nil
	}
	return &stickyReader{ReadCloser: io.NopCloser(content), format: "it cannot be read: %w"}, nil
}

// stickyReader names the source of a failure, and repeats it, since peeking swallows one.
type stickyReader struct {
	io.ReadCloser
	format string
	err    error
}

func (s *stickyReader) Read(p []byte) (n int, _ error) {
	if s.err == nil {
		if n, s.err = s.ReadCloser.Read(p); s.err != nil && !errors.Is(s.err, io.EOF) {
			s.err = fmt.Errorf(s.format, s.err)
		}
	}
	return n, s.err
}

func (r *reader) readAll(content io.Reader) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(content, int64(r.limits.bytes)+1))
	if len(body) > r.limits.bytes {
		return nil, r.limits.errBytes()
	}
	return body, err
}

func (l limits) errBytes() error {
	return fmt.Errorf("it is over the limit of %d MiB for one record; split it", l.bytes>>20)
}

func (l limits) errValues() error {
	return fmt.Errorf("it is over the limit of %d values for one record; split it", l.values)
}
