package ingest

import (
	"errors"
	"io"

	"google.golang.org/grpc/mem"
)

// buffers holds request bodies until they are decoded.
var buffers = mem.NewTieredBufferPool(16<<10, 64<<10, 256<<10, 1<<20, 2<<20, 3<<20, 4<<20, 6<<20, 8<<20, 10<<20, 12<<20, 16<<20)

var (
	errOverLimit  = errors.New("over the limit")
	errOverBudget = errors.New("over the budget")
)

// firstClaim is what a request claims before any of its body has come. The claim grows with what
// arrives, whatever length was declared, so that a client that stalls holds little.
const firstClaim = 16 << 10

// read returns a request's body, in a buffer from the pool. coding names its compression, and is
// otherwise empty. length is its size on the wire, and negative if that is not known.
func (r *Receiver) read(src io.Reader, coding string, length int64, c *claim) (*[]byte, *refusal) {
	decompress, compressed := decompressors[coding]
	limit := r.options.MaxRequestBytes
	if !compressed && length > limit {
		return nil, r.errTooLarge()
	}
	// Under overload, reading the start of a body that will not fit is work lost.
	if !c.couldGrow(min(length, limit)) {
		return nil, errBusy
	}

	var body *[]byte
	var err error
	wire := &watchedReader{Reader: src}
	if compressed && length != 0 {
		var plain io.ReadCloser
		if plain, err = decompress(wire); err == nil {
			defer plain.Close()
			body, err = readBody(plain, -1, limit, c)
		}
	} else {
		body, err = readBody(wire, length, limit, c)
	}
	switch {
	case err == nil:
		return body, nil
	case errors.Is(err, errOverLimit):
		return nil, r.errTooLarge()
	case errors.Is(err, errOverBudget):
		return nil, errBusy
	case wire.err != nil:
		return nil, r.errBrokeOff(wire.err)
	default:
		return nil, refuse(malformed, "the body is not valid %s: %v", coding, err)
	}
}

// watchedReader tells a fault of the connection, which a retry can cure, from one of the data.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}

// readBody reads all of src, claiming memory before it uses it.
func readBody(src io.Reader, length, limit int64, c *claim) (*[]byte, error) {
	if length >= 0 {
		limit = min(limit, length)
	}
	var buffer *[]byte
	for filled, size := 0, int64(firstClaim); ; size *= 4 {
		// One byte of room past the end lets a reader report that end, or show that there is more.
		// Each growth copies the body, so a declared length is believed once a sixteenth of it has come.
		if size >= limit || length >= 0 && int64(filled) >= limit/16 && filled > 0 {
			size = limit + 1
		}
		if !c.resize(size) {
			return nil, errOverBudget
		}
		grown := buffers.Get(int(size))
		if buffer != nil {
			copy(*grown, *buffer)
			buffers.Put(buffer)
		}
		buffer = grown
		for filled < len(*buffer) {
			n, err := src.Read((*buffer)[filled:])
			if filled += n; int64(filled) > limit {
				return nil, errOverLimit
			}
			if errors.Is(err, io.EOF) {
				*buffer = (*buffer)[:filled]
				return buffer, nil
			}
			if err != nil {
				return nil, err
			}
		}
	}
}
