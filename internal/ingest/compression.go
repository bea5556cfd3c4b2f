package ingest

import (
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // registers gzip
)

// maxZstdWindow is what RFC 9659 allows in HTTP. A decoder allocates the window that a frame asks for.
const maxZstdWindow = 8 << 20

// decompressors has the values of Content-Encoding. In HTTP and gRPC alike, deflate is the zlib format.
var decompressors = map[string]func(io.Reader) (io.ReadCloser, error){
	"gzip":    func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) },
	"deflate": zlib.NewReader,
	"zstd": func(r io.Reader) (io.ReadCloser, error) {
		// With a concurrency of 1 it starts no goroutine, so that gRPC need not close it.
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	},
}

// gRPC takes compressors only through a registry of the whole process, during initialization.
func init() {
	encoding.RegisterCompressor(grpcCompressor{"deflate", func(w io.Writer) (io.WriteCloser, error) {
		return zlib.NewWriter(w), nil
	}})
	encoding.RegisterCompressor(grpcCompressor{"zstd", func(w io.Writer) (io.WriteCloser, error) {
		return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
	}})
}

type grpcCompressor struct {
	name     string
	compress func(io.Writer) (io.WriteCloser, error)
}

func (c grpcCompressor) Name() string                                 { return c.name }
func (c grpcCompressor) Compress(w io.Writer) (io.WriteCloser, error) { return c.compress(w) }
func (c grpcCompressor) Decompress(r io.Reader) (io.Reader, error)    { return decompressors[c.name](r) }
