package ingest

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"google.golang.org/grpc/encoding"

	"github.com/backstep-dev/backstep/internal/store"
)

func jsonOf(spans ...string) []byte {
	return []byte(`{"resourceSpans":[{"scopeSpans":[{"spans":[` + strings.Join(spans, ",") + `]}]}]}`)
}

func jsonSpan(trace byte, more string) string {
	return fmt.Sprintf(`{"traceId":"%02X%030d","spanId":"ABCDEF0123456789"%s}`, trace, 0, more)
}

func TestJSONAsPeopleSendIt(t *testing.T) {
	f := setUp(t, Options{})
	body := jsonOf(jsonSpan(0xAB, `,"future":{"x":[1]},"attributes":[{"key":"a","value":{"intValue":"1213"}},{"key":"b","value":{"intValue":1213}}]`))
	f.wantOK(f.post("application/json; charset=utf-8", body))
	f.wantOK(f.post("Application/JSON", []byte("\uFEFF"+string(body)+"\r\n")))
	for _, path := range []string{"/api/public/otel/v1/traces", "//v1/traces", "/v1/traces/"} {
		f.wantOK(f.do(http.MethodPost, path, body, "Content-Type", jsonType))
	}
	spans := f.trace(store.DefaultProject, 0xAB).Spans
	if got := spans[0].Attributes().AsRaw(); len(spans) != 1 || got["a"] != int64(1213) || got["b"] != int64(1213) {
		t.Errorf("got %d spans, with %v", len(spans), got)
	}
	f.wantOK(f.post(jsonType, []byte("{}")))
	f.wantOK(f.post(jsonType, nil))
	f.wantOK(f.post(protobufType, nil, "Content-Encoding", "gzip"))
}

func TestLogs(t *testing.T) {
	f := setUp(t, Options{})
	body := `{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"traceId":"12"},{"eventName":"gen_ai.user.message",
		"traceId":"01000000000000000000000000000000","body":{"stringValue":"hello"}},{"body":{"stringValue":"no trace"}}]}]}]}`
	r := f.do(http.MethodPost, "/v1/logs", []byte(body), "Content-Type", jsonType)
	if r.status != http.StatusOK || !strings.Contains(string(r.body), `"rejectedLogRecords":"1"`) {
		t.Errorf("got %d %s", r.status, r.body)
	}
	if logs := f.trace(store.DefaultProject, 1).Logs; len(logs) != 1 || logs[0].Body().Str() != "hello" {
		t.Errorf("got %+v", logs)
	}
}

func compressed(t *testing.T, coding string, plain []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	w, err := encoding.GetCompressor(coding).Compress(&out)
	if err == nil {
		_, err = w.Write(plain)
	}
	if err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestCompressionAndTheSizeLimit(t *testing.T) {
	atLimit := protoOf(oneSpan(9, 3<<20))
	overLimit := protoOf(oneSpan(9, 3<<20+1))
	f := setUp(t, Options{MaxRequestBytes: int64(len(atLimit))})
	f.wantOK(f.post(protobufType, atLimit))
	f.wantError(f.post(protobufType, overLimit), 413, protobufType, "over the limit")
	for i, coding := range []string{"gzip", "deflate", "zstd"} {
		body := compressed(t, coding, protoOf(oneSpan(byte(i+1), 3<<20)))
		f.wantOK(f.post(protobufType, body, "Content-Encoding", coding))
		f.trace(store.DefaultProject, byte(i+1))
		f.wantError(f.post(protobufType, compressed(t, coding, overLimit), "Content-Encoding", coding), 413, protobufType, "over the limit")
		f.wantError(f.post(protobufType, body[:len(body)-2], "Content-Encoding", coding), 400, protobufType, "not valid "+coding)
		f.wantError(f.post(protobufType, atLimit, "Content-Encoding", coding), 400, protobufType, "not valid "+coding)
	}
	if got := testutil.ToFloat64(f.refused.WithLabelValues("too_large")); got != 4 {
		t.Errorf("%v refusals were counted", got)
	}
}

func TestErrorsNameTheirCause(t *testing.T) {
	f := setUp(t, Options{})
	good := protoOf(oneSpan(1, 10))
	f.wantError(f.post(protobufType, good[:len(good)-3]), 400, protobufType, "not an OTLP protobuf request")
	f.wantError(f.post(jsonType, good), 400, jsonType, "not an OTLP JSON request")
	f.wantError(f.post(jsonType, []byte("{\"resourceSpans\":\"\xff\"}")), 400, jsonType, "expect [")
	f.wantError(f.post(jsonType, jsonOf(`{"name":"no ids"}`)), 400, jsonType, "trace id is missing")
	f.wantError(f.post(protobufType, bytes.Repeat([]byte{0x0a, 0}, 600_000)), 413, protobufType, "too many elements")
	f.wantError(f.post(protobufType, good, projectHeader, "My Shop"), 400, protobufType, `"My Shop" is not valid`)
	f.wantError(f.post(protobufType, good, projectHeader, "a", projectHeader, "b"), 400, protobufType, "more than once")
	f.wantError(f.post(protobufType, good, "Content-Encoding", "br"), 415, protobufType, "use gzip")
	f.wantError(f.post("text/plain", good), 415, jsonType, "use application/x-protobuf")
	f.wantError(f.do(http.MethodPost, "/", good, "Content-Type", protobufType), 404, protobufType, "/v1/traces")
	f.wantError(f.do(http.MethodGet, "/v1/traces", nil), 405, jsonType, "POST")

	// A small request can name a large resource for each of many traces.
	traces := oneSpan(1, 0)
	traces.ResourceSpans().At(0).Resource().Attributes().PutStr("big", strings.Repeat("x", 2<<20))
	for n := range byte(200) {
		span := traces.ResourceSpans().At(0).ScopeSpans().At(0).Spans().AppendEmpty()
		span.SetTraceID(pcommon.TraceID{1, n})
		span.SetSpanID(pcommon.SpanID{1})
	}
	f.wantError(f.post(protobufType, protoOf(traces)), 413, protobufType, "repeated for each trace")
	if commits := f.commits.Load(); commits != 0 {
		t.Errorf("got %d commits", commits)
	}
}

func TestAnUnusableSpanCostsOnlyItself(t *testing.T) {
	f := setUp(t, Options{})
	deep := `,"attributes":[{"key":"k","value":` + strings.Repeat(`{"arrayValue":{"values":[`, 33) + strings.Repeat(`]}}`, 33) + `}]`
	r := f.post(jsonType, jsonOf(`{"traceId":"abc"}`, jsonSpan(1, ""), jsonSpan(0, ""), jsonSpan(1, deep), jsonSpan(1, `,"name":"b"`)))
	response := ptraceotlp.NewExportResponse()
	f.must(response.UnmarshalJSON(r.body))
	if got := response.PartialSuccess(); r.status != http.StatusOK || got.RejectedSpans() != 3 || !strings.Contains(got.ErrorMessage(), "3 of 5 spans") {
		t.Errorf("got %d %s", r.status, r.body)
	}
	if got := len(f.trace(store.DefaultProject, 1).Spans); got != 2 {
		t.Errorf("%d spans were stored", got)
	}
}

func TestAStalledClientHoldsLittleAndTimesOut(t *testing.T) {
	f := setUp(t, Options{ReadTimeout: 500 * time.Millisecond})
	conn, err := net.Dial("tcp", f.httpAddr)
	f.must(err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "POST /v1/traces HTTP/1.1\r\nHost: test\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n{", jsonType, 60<<20)
	f.must(err)
	f.eventually(func() bool {
		if used := f.budget.used.Load(); used > firstClaim {
			t.Fatalf("it holds %d bytes", used)
		}
		return testutil.ToFloat64(f.refused.WithLabelValues("stalled")) == 1
	})
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	f.must(err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	f.wantError(reply{response.StatusCode, response.Header, body}, 503, jsonType, "did not arrive")
}
