package importer

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

func protobufText(t testing.TB, request string) string {
	body, err := protobufOf([]byte(request), request != otlpLogs)
	must(t, err)
	return string(body)
}

func framed(messages ...string) string {
	var file []byte
	for _, message := range messages {
		file = append(binary.BigEndian.AppendUint32(file, uint32(len(message))), message...)
	}
	return string(file)
}

func zstdOf(t testing.TB, text string) string {
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	return string(encoder.EncodeAll([]byte(text), nil))
}

func TestEveryFormOfASpanReadsAsTheSameSpan(t *testing.T) {
	asJSON := func(file string) string {
		traces, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(readClean(t, file, 1).bodies)
		must(t, err)
		text, err := new(ptrace.JSONMarshaler).MarshalTraces(traces)
		must(t, err)
		return string(text)
	}
	oldNames := strings.NewReplacer("scopeSpans", "instrumentationLibrarySpans", `"scope"`, `"instrumentationLibrary"`).Replace(otlpSpans)
	base64IDs := strings.NewReplacer(traceHex, "AAAAAAAAAAEAAAAAAAAACg==", `"0000000000000002"`, `"AAAAAAAAAAI="`, `"0000000000000009"`, `"AAAAAAAAAAk="`).Replace(otlpSpans)
	for name, file := range map[string]string{
		"protobuf": protobufText(t, otlpSpans), "a frame": framed(protobufText(t, otlpSpans)),
		"a frame of zstd": framed(zstdOf(t, protobufText(t, otlpSpans))), "a frame of JSON": framed(zstdOf(t, otlpSpans)),
		"old names": oldNames, "Tempo": strings.Replace(oldNames, "resourceSpans", "batches", 1),
		"nulls":         strings.Replace(otlpSpans, `"kind"`, `"flags":null,"traceState":null,"kind"`, 1),
		"ids in base64": base64IDs, "Tempo's API": `{"trace":` + base64IDs + `}`, "Jaeger's API": `{"result":` + otlpSpans + `}`,
		"a Jaeger trace": jaegerTrace, "Jaeger's page": `{"data":[` + jaegerTrace + `],"errors":null}`,
		"a list": "[" + flatSpan + "]", "an object with spans": `{"spans":[` + flatSpan + `]}`, "the console": gjson.Get(consoleSpan, "@pretty").Raw,
	} {
		expect(t, name, asJSON(file), asJSON(otlpSpans))
	}
}

func TestASpansUnknownFieldsAreKept(t *testing.T) {
	r := readClean(t, `{"session_id":"s","spans":[{"trace_id":"a","span_id":"b","start_time":null,"cost":2,"attributes":{"big":123456789012345678901}}]}`, 1)
	expect(t, "the fields", fmt.Sprint(r.traces[0].Spans[0].Attributes().AsRaw()),
		"map[backstep.import.cost:2 backstep.import.file.session_id:s big:123456789012345678901]")
}

func TestProtobufSignalsAreToldApart(t *testing.T) {
	metrics := pmetric.NewMetrics()
	metric := metrics.ResourceMetrics().AppendEmpty().ScopeMetrics().AppendEmpty().Metrics().AppendEmpty()
	metric.SetName("gen_ai.duration1") // As long as a trace id.
	metric.SetEmptyGauge().DataPoints().AppendEmpty().SetIntValue(1)
	metricsBody, err := new(pmetric.ProtoMarshaler).MarshalMetrics(metrics)
	must(t, err)
	for _, file := range []string{
		framed(protobufText(t, otlpLogs), string(metricsBody), protobufText(t, otlpSpans)),
		otlpLogs + "\n" + `{"resourceMetrics":[]}` + "\n" + otlpSpans,
	} {
		r := readClean(t, file, 1)
		expect(t, "the records", fmt.Sprint(len(r.traces[0].Spans), len(r.traces[0].Logs), r.notes), "1 2 [metrics are left out]")
	}
	expectSameRequests(t, "bare logs", protobufText(t, otlpLogs), otlpLogs)
}

func TestProtobufThatOpensLikeJSONIsStillProtobuf(t *testing.T) {
	opened := map[byte]bool{}
	for length := range 100 {
		body := protobufText(t, `{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"`+traceHex+`","name":"`+strings.Repeat("x", length)+`"}]}]}]}`)
		opened[body[1]] = true
		readClean(t, body, 1)
	}
	expect(t, "both brackets were tried", opened['{'] && opened['['], true)
}

func TestALargeExportIsCutIntoBoundedRequests(t *testing.T) {
	traces := ptrace.NewTraces()
	resource := traces.ResourceSpans().AppendEmpty()
	resource.Resource().Attributes().PutStr("service.name", "shop")
	for i := range 3 {
		scope := resource.ScopeSpans().AppendEmpty()
		scope.Scope().SetName(fmt.Sprint(i))
		for range 5 {
			span := scope.Spans().AppendEmpty()
			span.SetTraceID([16]byte{1})
			span.SetName(fmt.Sprint(i, strings.Repeat("x", 1<<20)))
		}
	}
	body, err := new(ptrace.ProtoMarshaler).MarshalTraces(traces)
	must(t, err)
	for record := range Read(bytes.NewReader(body)) {
		expect(t, "a request is bounded", len(record.Request.Body) < 2*requestBytes, true)
	}
	spans := readClean(t, string(body), 1).traces[0].Spans
	expect(t, "the spans", len(spans), 15)
	for _, span := range spans {
		expect(t, "a span's scope and resource", fmt.Sprint(span.Scope.Name(), span.Resource.Attributes().AsRaw()), span.Name()[:1]+"map[service.name:shop]")
	}
}
