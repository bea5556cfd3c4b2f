package importer

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"go.opentelemetry.io/collector/pdata/ptrace"
)

// fuzzReading checks that any input gives some record, and the same ones each time.
func fuzzReading(f *testing.F, seeds ...string) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		var readings [2]strings.Builder
		for i := range readings {
			for record := range read(bytes.NewReader(file), limits{bytes: 1 << 20, values: 10_000, depth: 100, steps: 1000, stepBytes: 1 << 20}) {
				fmt.Fprintln(&readings[i], record.Line, record.Err, record.Note)
				if record.Request == nil {
					continue
				}
				readings[i].Write(record.Request.Body)
				if !record.Request.Logs && bytes.HasPrefix(file, []byte("{")) {
					// Only protobuf is passed on unchecked.
					_, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(record.Request.Body)
					if err != nil && !strings.Contains(err.Error(), "depth") {
						t.Fatal(err)
					}
				}
			}
		}
		if readings[0].Len() == 0 || readings[0].String() != readings[1].String() {
			t.Fatalf("the readings are %q and %q", &readings[0], &readings[1])
		}
	})
}

func FuzzText(f *testing.F) {
	fuzzReading(f, "\uFEFF[\r\n {\"kind\":\"plan\"},\r\n {\"a\":[NaN,\"\\\"\n {}, 1]\n[[{}]]", "{\"a\":\n{\"role\":\"user\"}\n{'b',}// c", "\xff\xfe{\x00}\x00", gzipOf(f, "{}"))
}

func FuzzProtobuf(f *testing.F) {
	spans, logs := protobufText(f, otlpSpans), protobufText(f, otlpLogs)
	fuzzReading(f, spans, logs, framed(spans, logs), framed(zstdOf(f, otlpLogs)))
}

func FuzzOTLPJSON(f *testing.F) {
	fuzzReading(f, otlpSpans, otlpLogs, `{"batches":[{"instrumentationLibrarySpans":[{"spans":[{"spanId":"AAAAAAAAAAI=","links":[{}]}]}]}]}`)
}

func FuzzJaeger(f *testing.F)   { fuzzReading(f, jaegerTrace, `{"data":[`+jaegerTrace+`]}`) }
func FuzzSpanList(f *testing.F) { fuzzReading(f, flatSpan, `{"a":1,"spans":[`+consoleSpan+`]}`) }
func FuzzStepLog(f *testing.F)  { fuzzReading(f, stepRecord, stepList) }

func FuzzTranscript(f *testing.F) {
	fuzzReading(f, openAIRecord, `{"system":"s","messages":[{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":{"n":1e2}}]},`+
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":"x"},{"type":"text","text":"y"}]}]}`)
}

// BenchmarkRead reads awkward files at two sizes. Equal MB/s means linear time.
func BenchmarkRead(b *testing.B) {
	repeated := func(opening, item, closing string) func(int) string {
		return func(size int) string { return opening + strings.Repeat(item, size/len(item)) + closing }
	}
	numbered := func(opening, format, closing string) func(int) string {
		return func(size int) string {
			file := bytes.NewBufferString(opening)
			for i := 1; file.Len() < size; i++ {
				fmt.Fprintf(file, format, i)
			}
			return file.String() + closing
		}
	}
	nested := strings.Repeat(`{"a":`, 900) + "1" + strings.Repeat("}", 900)
	for _, input := range []struct {
		name string
		make func(size int) string
	}{
		{"open brackets", repeated("", "[", "")},
		{"open brackets on lines", repeated("", "{\"a\":\n", "")},
		{"deep values", repeated("", `{"span_id":"1","trace_id":"1","attributes":`+nested+`}`, "")},
		{"deep lists", repeated("", strings.Repeat("[", 900)+strings.Repeat("]", 900), "")},
		{"one string", repeated(`{"messages":[{"role":"user","content":"`, "x", `"}]}`)},
		{"one number", repeated(`{"trace_id":"1","attributes":{},"span_id":`, "1", `}`)},
		{"NaN", repeated(`{"kind":"execute","content":[`, "NaN,", `1]}`)},
		{"bad records", repeated("", "{\"a\":[1,\n{\"b\":\"\n{x}\nx\n", "")},
		{"bad items", repeated("[\n", " {\"b\":\"\n", "")},
		{"attributes", numbered(`{"span_id":"1","trace_id":"1","attributes":{`, `"%d":1,`, `"":1}}`)},
		{"fields", numbered(`{"steps":[{"kind":"plan"}],`, `"%d":1,`, `"":1}`)},
		{"steps", repeated("", `{"kind":"execute","content":1}`, "")},
		{"turns", func(size int) string { return longTranscript(size / 1100) }},
		{"replies", repeated("", `{"role":"assistant","tool_calls":[{"function":{"name":"f"}}]}`, "")},
		{"Jaeger", numbered(`{"traceID":"1","spans":[`, `{"traceID":"1","spanID":"1","processID":"%d"},`, `{}]}`)},
		{"OTLP JSON", repeated("", otlpSpans, "")},
		{"protobuf", repeated("", protobufText(b, otlpSpans), "")},
	} {
		for _, size := range []int{1 << 20, 4 << 20} {
			b.Run(fmt.Sprintf("%s/%dMiB", input.name, size>>20), func(b *testing.B) {
				file := input.make(size)
				b.SetBytes(int64(len(file)))
				for b.Loop() {
					for range Read(strings.NewReader(file)) { //nolint:revive // Reading is what is measured.
					}
				}
			})
		}
	}
}
