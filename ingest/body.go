package ingest

import (
	"errors"
	"io"

	"google.golang.org/grpc/mem"
)

// buffers holds request bodies until they are decoded.
var buffers = mem.NewTieredBufferPool(16<<10, 64<<10, 256<<10, 1<<20, 2<<20, 4<<20, 8<<20, 16<<20)

var (
	errOverLimit  = errors.New("over the limit")
	errOverBudget = errors.New("over the budget")
)

// trustedLength is how much of a declared length is claimed before any of it has come. Past
// that, a claim grows with what has arrived, so that a client that stalls holds little.
const trustedLength = 1 << 20

// readBody reads all of src into a buffer from the pool, claiming memory before it uses it.
// length is negative if it is not known.
func readBody(src io.Reader, length, limit int64, c *claim) (*[]byte, error) {
	// One byte of room past the end lets a reader report that end, or show that there is more.
	size := int64(64 << 10)
	if length >= 0 {
		limit, size = min(limit, length), trustedLength
	}
	var buffer *[]byte
	for filled := 0; ; size *= 4 {
		size = min(size, limit+1)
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
