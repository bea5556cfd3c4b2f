package ingest

import (
	"errors"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog/plogotlp"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/store/embedded"
)

var exportMethod = "/" + traces.service + "/Export"

func (f *fixture) dial() *grpc.ClientConn {
	conn, err := grpc.NewClient(f.grpcAddr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	f.must(err)
	f.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (f *fixture) call(traces ptrace.Traces, options ...grpc.CallOption) error {
	_, err := ptraceotlp.NewGRPCClient(f.dial()).Export(f.Context(), ptraceotlp.NewExportRequestFromTraces(traces), options...)
	return err
}

func (f *fixture) wantCode(err error, code codes.Code, cause string) {
	f.Helper()
	got := status.Convert(err)
	var delay time.Duration
	for _, detail := range got.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			delay = info.GetRetryDelay().AsDuration()
		}
	}
	if got.Code() != code || !strings.Contains(got.Message(), cause) || (delay == time.Second) != (code == codes.Unavailable) {
		f.Errorf("got %v with a delay of %s, want %s with %q", err, delay, code, cause)
	}
}

func TestGRPC(t *testing.T) {
	f := setUp(t, Options{})
	f.must(f.call(oneSpan(1, 20<<20)))
	if text, _ := f.trace(store.DefaultProject, 1).Spans[0].Attributes().Get("text"); len(text.Str()) != 20<<20 {
		t.Errorf("%d bytes were stored", len(text.Str()))
	}
	for i, coding := range []string{"deflate", "zstd"} {
		f.must(f.call(oneSpan(byte(2+i), 1000), grpc.UseCompressor(coding)))
		f.trace(store.DefaultProject, byte(2+i))
	}
	f.must(f.call(ptrace.NewTraces()))

	conn := f.dial()
	mixed := oneSpan(4, 10)
	oneSpan(0, 10).ResourceSpans().MoveAndAppendTo(mixed.ResourceSpans())
	response, err := ptraceotlp.NewGRPCClient(conn).Export(t.Context(), ptraceotlp.NewExportRequestFromTraces(mixed))
	if err != nil || response.PartialSuccess().RejectedSpans() != 1 {
		t.Errorf("got %+v, %v", response, err)
	}

	logs := plogotlp.NewExportRequest()
	logs.Logs().ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords().AppendEmpty().SetTraceID(pcommon.TraceID{4})
	_, err = plogotlp.NewGRPCClient(conn).Export(t.Context(), logs)
	f.must(err)
	if got := f.trace(store.DefaultProject, 4); len(got.Spans) != 1 || len(got.Logs) != 1 {
		t.Errorf("got %+v", got)
	}

	_, err = plogotlp.NewGRPCClient(conn).Export(metadata.AppendToOutgoingContext(t.Context(), projectHeader, "A"), logs)
	f.wantCode(err, codes.InvalidArgument, `"A" is not valid`)
	garbage := &rawMessage{mem.BufferSlice{mem.SliceBuffer("\x0a\xff")}}
	f.wantCode(conn.Invoke(t.Context(), exportMethod, garbage, new(rawMessage), grpc.ForceCodecV2(rawCodec{})), codes.InvalidArgument, "not an OTLP protobuf")
}

func TestTooLargeAndBusyAreDifferentErrors(t *testing.T) {
	f := setUp(t, Options{MaxRequestBytes: 1 << 20, MaxInFlightBytes: 2 << 20})
	f.wantCode(f.call(oneSpan(1, 1<<20)), codes.ResourceExhausted, "over the limit of 1 MiB")
	f.wantCode(f.call(oneSpan(1, 1<<20), grpc.UseCompressor("zstd")), codes.ResourceExhausted, "over the limit of 1 MiB")

	f.gate.Lock()
	replies := make(chan reply, 3)
	for n := range byte(2) {
		go func() { replies <- f.post(protobufType, protoOf(oneSpan(n+1, 900<<10))) }()
		f.eventually(func() bool { return f.writing.Load() == 1 && f.queued() == int(n) })
	}
	f.wantCode(f.call(oneSpan(3, 900<<10)), codes.Unavailable, "busy")
	f.wantError(f.post(protobufType, protoOf(oneSpan(3, 900<<10))), 503, protobufType, "busy")
	// Another project still has the reserve.
	go func() { replies <- f.post(protobufType, protoOf(oneSpan(4, 900<<10)), projectHeader, "quiet") }()
	f.eventually(func() bool { return f.queued() == 2 })
	f.gate.Unlock()
	f.wantOK(<-replies)
	f.wantOK(<-replies)
	f.wantOK(<-replies)
	f.must(f.call(oneSpan(3, 900<<10)))
}

func TestStalledStreamsTimeOut(t *testing.T) {
	f := setUp(t, Options{ReadTimeout: 500 * time.Millisecond})
	conn := f.dial()
	var streams []grpc.ClientStream
	for range 20 {
		stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, exportMethod, grpc.ForceCodecV2(rawCodec{}))
		f.must(err)
		streams = append(streams, stream)
	}
	for _, stream := range streams {
		f.wantCode(stream.RecvMsg(new(rawMessage)), codes.Unavailable, "did not arrive")
	}
	f.must(f.call(oneSpan(1, 10)))

	empty, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, exportMethod, grpc.ForceCodecV2(rawCodec{}))
	f.must(errors.Join(err, empty.CloseSend()))
	f.wantCode(empty.RecvMsg(new(rawMessage)), codes.InvalidArgument, "no message")
}

func TestClickHouseStopsAndStartsAgain(t *testing.T) {
	options := embedded.Options{Dir: t.TempDir(), Library: os.Getenv("BACKSTEP_ENGINE")}
	engine, err := embedded.Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = engine.Close() })
	// Each start has a new address and password, so the second life gets a receiver of its own.
	f := setUpOn(t, engine.DSN(), Options{})
	f.wantOK(f.post(protobufType, protoOf(oneSpan(1, 1000))))

	f.must(engine.Close())
	r := f.post(protobufType, protoOf(oneSpan(2, 1000)))
	f.wantError(r, 503, protobufType, "retry")
	f.wantCode(f.call(oneSpan(2, 1000)), codes.Unavailable, "retry")
	if address, _ := url.Parse(engine.DSN()); strings.Contains(string(r.body), address.Host) {
		t.Errorf("the reply names the store: %q", r.body)
	}

	engine, err = embedded.Start(t.Context(), options)
	f.must(err)
	f = setUpOn(t, engine.DSN(), Options{})
	f.must(f.call(oneSpan(2, 1000)))
	f.trace(store.DefaultProject, 1)
	f.trace(store.DefaultProject, 2)
}
