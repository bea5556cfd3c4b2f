package ingest

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/testengine"
)

func TestMain(m *testing.M) { testengine.Main(m) }

type fixture struct {
	testing.TB
	*Receiver
	store              *store.Store
	httpAddr, grpcAddr string
	commits            atomic.Int64
	// gate holds commits up for as long as it is locked.
	gate    sync.Mutex
	writing atomic.Int64
}

func setUp(t testing.TB, o Options) *fixture { return setUpOn(t, testengine.DSN(t), o) }

func setUpOn(t testing.TB, dsn string, o Options) *fixture {
	f := &fixture{TB: t}
	var err error
	f.store, err = store.Open(t.Context(), store.Options{DSN: dsn, Guard: func(ctx context.Context, write func(context.Context) error) error {
		f.writing.Add(1)
		defer f.writing.Add(-1)
		f.gate.Lock()
		defer f.gate.Unlock()
		return write(ctx)
	}})
	f.must(err)
	f.must(f.store.Migrate(t.Context()))
	o.Logger, o.OnCommit = slog.New(slog.DiscardHandler), func() { f.commits.Add(1) }
	f.Receiver = New(f.store, o)
	f.committer.patience = time.Hour

	web, rpc := httptest.NewServer(f.Receiver), f.GRPCServer()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	go func() { _ = rpc.Serve(listener) }()
	f.httpAddr, f.grpcAddr = web.Listener.Addr().String(), listener.Addr().String()
	t.Cleanup(func() {
		web.Close()
		rpc.GracefulStop()
		f.Close()
		f.must(f.store.Close())
		if used := f.budget.used.Load(); used != 0 {
			t.Errorf("%d bytes of the budget were never given back", used)
		}
	})
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) eventually(condition func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatal("timed out")
		}
	}
}

func (f *fixture) queued() int {
	f.committer.mu.Lock()
	defer f.committer.mu.Unlock()
	return len(f.committer.queue)
}

func (f *fixture) trace(project string, n byte) *store.Trace {
	f.Helper()
	got, err := f.store.Trace(f.Context(), project, pcommon.TraceID{n})
	f.must(err)
	return got
}

// oneSpan returns a trace of one span, which has an attribute of the given size.
func oneSpan(n byte, size int) ptrace.Traces {
	traces := ptrace.NewTraces()
	span := traces.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans().AppendEmpty()
	span.SetTraceID(pcommon.TraceID{n})
	span.SetSpanID(pcommon.SpanID{1})
	span.Attributes().PutStr("text", strings.Repeat("x", size))
	return traces
}

func protoOf(traces ptrace.Traces) []byte {
	body, _ := new(ptrace.ProtoMarshaler).MarshalTraces(traces)
	return body
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

// do sends a request with headers given as names and values in turn. It may run on any goroutine.
func (f *fixture) do(method, path string, body []byte, headers ...string) reply {
	request, _ := http.NewRequestWithContext(f.Context(), method, "http://"+f.httpAddr+path, bytes.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return reply{body: []byte(err.Error())}
	}
	defer response.Body.Close()
	body, _ = io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, body}
}

func (f *fixture) post(contentType string, body []byte, headers ...string) reply {
	return f.do(http.MethodPost, "/v1/traces", body, append(headers, "Content-Type", contentType)...)
}

func (f *fixture) wantOK(r reply) {
	f.Helper()
	want := map[string]string{jsonType: "{}", protobufType: ""}
	if body, ok := want[r.header.Get("Content-Type")]; r.status != http.StatusOK || !ok || string(r.body) != body {
		f.Errorf("got %d %v %q", r.status, r.header, r.body)
	}
}

func (f *fixture) wantError(r reply, status int, contentType, cause string) {
	f.Helper()
	unmarshal := proto.Unmarshal
	if contentType == jsonType {
		unmarshal = protojson.Unmarshal
	}
	var got statuspb.Status
	err := unmarshal(r.body, &got)
	if err != nil || r.status != status || r.header.Get("Content-Type") != contentType || !strings.Contains(got.GetMessage(), cause) ||
		(r.header.Get("Retry-After") == "1") != (status == http.StatusServiceUnavailable) {
		f.Errorf("got %d %v %q, want %d with %q", r.status, r.header, r.body, status, cause)
	}
}

func TestStockExportersDeliver(t *testing.T) {
	f := setUp(t, Options{})
	ctx, headers := t.Context(), map[string]string{"backstep-project": "shop"}
	overHTTP := func(c otlptracehttp.Compression) (sdktrace.SpanExporter, error) {
		return otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL("http://"+f.httpAddr+"/v1/traces"), otlptracehttp.WithHeaders(headers), otlptracehttp.WithCompression(c))
	}
	overGRPC := func(options ...otlptracegrpc.Option) (sdktrace.SpanExporter, error) {
		return otlptracegrpc.New(ctx, append(options, otlptracegrpc.WithEndpointURL("http://"+f.grpcAddr), otlptracegrpc.WithHeaders(headers))...)
	}
	var sent byte
	deliver := func(exporter sdktrace.SpanExporter, err error) {
		t.Helper()
		f.must(err)
		sent++
		f.must(exporter.ExportSpans(ctx, tracetest.SpanStubs{{
			Name: "chat", Events: []sdktrace.Event{{Name: "custom"}},
			SpanContext: trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{sent}, SpanID: trace.SpanID{1}}),
		}}.Snapshots()))
		f.must(exporter.Shutdown(ctx))
		if span := f.trace("shop", sent).Spans[0]; span.Name() != "chat" || span.Events().At(0).Name() != "custom" {
			t.Errorf("exporter %d delivered %q", sent, span.Name())
		}
	}
	deliver(overHTTP(otlptracehttp.NoCompression))
	deliver(overHTTP(otlptracehttp.GzipCompression))
	deliver(overGRPC())
	deliver(overGRPC(otlptracegrpc.WithCompressor("gzip")))

	measure := func(exporter sdkmetric.Exporter, err error) {
		t.Helper()
		f.must(err)
		provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
		counter, err := provider.Meter("test").Int64Counter("calls")
		f.must(err)
		counter.Add(ctx, 1)
		f.must(provider.ForceFlush(ctx))
		f.must(provider.Shutdown(ctx))
	}
	measure(otlpmetrichttp.New(ctx, otlpmetrichttp.WithEndpointURL("http://"+f.httpAddr+"/v1/metrics")))
	measure(otlpmetricgrpc.New(ctx, otlpmetricgrpc.WithEndpointURL("http://"+f.grpcAddr)))

	if accepted := testutil.ToFloat64(f.accepted.WithLabelValues("traces")); accepted != 4 || f.commits.Load() != 4 {
		t.Errorf("%v spans accepted in %d commits", accepted, f.commits.Load())
	}
}

func TestRequestsThatWaitShareACommitAndCloseDrainsThem(t *testing.T) {
	f := setUp(t, Options{})
	f.gate.Lock()
	replies := make(chan reply, 10)
	for n := range byte(10) {
		go func() { replies <- f.post(protobufType, protoOf(oneSpan(n+1, 10))) }()
		f.eventually(func() bool { return f.writing.Load() == 1 && f.queued() == int(n) })
	}
	if len(replies) > 0 {
		t.Error("a request was answered before its commit")
	}
	go f.gate.Unlock()
	f.Close()
	for n := range byte(10) {
		f.trace(store.DefaultProject, n+1)
		f.wantOK(<-replies)
	}
	if commits := f.commits.Load(); commits != 2 {
		t.Errorf("got %d commits", commits)
	}
	f.wantError(f.post(protobufType, protoOf(oneSpan(1, 10))), 503, protobufType, "shutting down")
}

func BenchmarkExport(b *testing.B) {
	f := setUp(b, Options{})
	traces := ptrace.NewTraces()
	list := traces.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans()
	const marker = "<trace!>"
	for run := range byte(16) {
		history := "["
		for step := range byte(32) {
			history += `{"role":"user","content":"` + strings.Repeat("Where is order A-1001? ", 20+int(step)) + `"},`
			span := list.AppendEmpty()
			span.SetTraceID(pcommon.TraceID([]byte(marker + "0123456" + string(run))))
			span.SetSpanID(pcommon.SpanID{1, step})
			span.Attributes().PutStr("gen_ai.input.messages", history+"{}]")
		}
	}
	template := protoOf(traces)
	b.SetBytes(int64(len(template)))
	b.ReportAllocs()
	b.SetParallelism(2)
	b.ResetTimer()
	var requests atomic.Int64
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			n := requests.Add(1)
			f.wantOK(f.post(protobufType, bytes.ReplaceAll(template, []byte(marker), []byte{1, 0, 0, 0, 0, byte(n >> 16), byte(n >> 8), byte(n)})))
		}
	})
	b.ReportMetric(float64(b.N*list.Len())/b.Elapsed().Seconds(), "spans/s")
}
