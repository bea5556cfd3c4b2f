package ingest

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
)

const (
	// The windows bound what a client can send ahead of what is read.
	streamWindow     = 1 << 20
	connectionWindow = 16 << 20
	maxStreams       = 64
	chunkBytes       = 16 << 10
)

// GRPCServer returns a server with the three OTLP services and no room for others, since it
// decodes no messages. Stop it before closing the receiver. Exports are streams to an interceptor.
func (r *Receiver) GRPCServer(options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append([]grpc.ServerOption{
		grpc.ForceServerCodecV2(rawCodec{}),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.ConnectionTimeout(r.options.ReadTimeout),
		// By default, a client that pings more than once in five minutes is cut off.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}, options...)...)
	for _, signal := range []*signal{traces, logs, metrics} {
		// On the wire a stream of one message is a unary call, but its handler runs before the read.
		handler := func(_ any, stream grpc.ServerStream) error {
			reply, refused := r.serveGRPC(signal, stream)
			if refused != nil {
				r.refused.WithLabelValues(refused.label).Inc()
				return refused.status().Err()
			}
			return stream.SendMsg(&rawMessage{mem.BufferSlice{mem.SliceBuffer(reply)}})
		}
		server.RegisterService(&grpc.ServiceDesc{
			ServiceName: signal.service, Streams: []grpc.StreamDesc{{StreamName: "Export", Handler: handler}},
		}, nil)
	}
	return server
}

func (r *Receiver) serveGRPC(signal *signal, stream grpc.ServerStream) ([]byte, *refusal) {
	ctx := stream.Context()
	project, refused := r.projectOf(ctx, metadata.ValueFromIncomingContext(ctx, projectHeader))
	if refused != nil {
		return nil, refused
	}
	if refused := r.limiter.admit(project, 0, 0); refused != nil {
		return nil, refused
	}
	wire, ok := grpc.ServerTransportStreamFromContext(ctx).(wireStream)
	if !ok {
		return nil, refuse(unsupported, "Backstep was built with a gRPC library that it cannot read from; use OTLP/HTTP")
	}
	claim := r.budget.open(project)
	defer claim.close()
	body, refused := r.receive(wire, claim)
	if refused != nil {
		return nil, refused
	}
	if signal.encode == nil {
		buffers.Put(body)
		return nil, nil
	}
	return r.export(ctx, signal, body, false, claim)
}

// wireStream is the stream of gRPC's transport. RecvMsg would hold a whole message before any of
// it could be claimed from the budget, so messages are read from here, a chunk at a time.
type wireStream interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
	RecvCompress() string
}

// A message starts with a byte that is 1 if it is compressed, and four for its length.
type messageHeader [5]byte

func (h messageHeader) length() int64 { return int64(binary.BigEndian.Uint32(h[1:])) }

// receive reads the request through a pipe, since a read of the stream has no deadline. That read
// ends when the handler returns.
func (r *Receiver) receive(wire wireStream, c *claim) (*[]byte, *refusal) {
	message, sink := io.Pipe()
	defer message.Close()
	defer time.AfterFunc(r.options.ReadTimeout, func() { sink.CloseWithError(os.ErrDeadlineExceeded) }).Stop()
	go func() { sink.CloseWithError(copyMessage(sink, wire)) }()

	var header messageHeader
	if _, err := io.ReadFull(message, header[:]); errors.Is(err, io.EOF) {
		return nil, refuse(malformed, "the request has no message")
	} else if err != nil {
		return nil, r.errBrokeOff(err)
	}
	coding := ""
	if header[0] == 1 {
		coding = wire.RecvCompress()
	}
	return r.read(message, coding, header.length(), c)
}

// copyMessage copies the first message with its header.
func copyMessage(to io.Writer, wire wireStream) error {
	var header messageHeader
	if err := wire.ReadMessageHeader(header[:]); err != nil {
		return err
	}
	if _, err := to.Write(header[:]); err != nil {
		return err
	}
	for left := header.length(); left > 0; left -= chunkBytes {
		chunk, err := wire.Read(int(min(left, chunkBytes)))
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		}
		for i := 0; i < len(chunk) && err == nil; i++ {
			_, err = to.Write(chunk[i].ReadOnlyData())
		}
		chunk.Free()
		if err != nil {
			return err
		}
	}
	return nil
}

// rawCodec sends replies that are encoded already.
type rawCodec struct{}

type rawMessage struct{ data mem.BufferSlice }

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(v any) (mem.BufferSlice, error) {
	return v.(*rawMessage).data, nil //nolint:forcetypeassert // Only our handlers use this codec.
}

func (rawCodec) Unmarshal(mem.BufferSlice, any) error { return errors.ErrUnsupported }
