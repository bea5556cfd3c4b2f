package pack

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

func partsOf(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for part := range split(text, 0, 0) {
			if !yield(text[part.start:part.end]) {
				return
			}
		}
	}
}

func TestSplit(t *testing.T) {
	check := func(want ...string) {
		t.Helper()
		if got := slices.Collect(partsOf(strings.Join(want, ""))); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	check()
	check(`prose with [{"a":1}] in it`)
	check(`{"a":{"b":1}}`)
	check(`[`, `{"a":1}`, `, `, `{"b":[{"c":2}]}`, `]`)
	check(" \n"+`{"model":"m","messages":[`, `{"a":1}`, `],"x":{"y":1},"tools":[[`, `{"b":2}`, `]]}`)
	check(`["{",`, `{"a":"}\"}"}`, `,`, `{"b":"\\"}`, `]`)
	check(`[`, `{}`, `{}`, `]`)
	check(`[`, `{"a":1}`, `,`, `{"cut off":"her`)
	check(`[]]]{"a":1}`)
	check(strings.Repeat("[", 1<<20), strings.Repeat(`{"a":`, 1<<20))
}

// history returns a JSON list of messages, of which each longer list has the shorter as its start.
func history(messages int) string {
	texts := make([]string, messages)
	for i := range texts {
		texts[i] = fmt.Sprintf(`{"role":"user","parts":[{"type":"text","content":"%d %s"}]}`, i,
			strings.Repeat(`Please look up the order \"A-1001\" and say when it will be delivered. `, 6))
	}
	return "[" + strings.Join(texts, ",") + "]"
}

func TestAGrowingHistoryAddsOnlyItsNewMessages(t *testing.T) {
	packer, content := NewPacker(), map[Hash]string{}
	for messages := 1; messages <= 40; messages++ {
		span := ptrace.NewSpan()
		span.Attributes().PutStr("messages", history(messages))
		record, err := packer.Span(span)
		if err != nil {
			t.Fatal(err)
		}
		keep(content, record)
		if len(content) != messages || len(record.Body) > 60+21*messages || record.Size < len(history(messages)) {
			t.Fatalf("%d messages: %d pieces, a body of %d bytes, a size of %d", messages, len(content), len(record.Body), record.Size)
		}
	}
}

func keep(content map[Hash]string, record Record) {
	for _, piece := range record.Pieces {
		content[piece.Hash] = piece.Text
	}
}

func spanBytes(span ptrace.Span) []byte {
	traces := ptrace.NewTraces()
	span.CopyTo(traces.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty().Spans().AppendEmpty())
	body, _ := new(ptrace.ProtoMarshaler).MarshalTraces(traces)
	return body
}

func logBytes(log plog.LogRecord) []byte {
	logs := plog.NewLogs()
	log.CopyTo(logs.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords().AppendEmpty())
	body, _ := new(plog.ProtoMarshaler).MarshalLogs(logs)
	return body
}

// checkLossless puts value in every place of a span and a log record that can hold one.
func checkLossless(t *testing.T, value pcommon.Value) {
	t.Helper()
	span, log := ptrace.NewSpan(), plog.NewLogRecord()
	span.SetName("chat")
	span.SetDroppedAttributesCount(3)
	span.TraceState().FromRaw("a=b")
	log.SetEventName("gen_ai.choice")
	value.CopyTo(log.Body())
	for _, m := range []pcommon.Map{
		span.Attributes(), span.Events().AppendEmpty().Attributes(), span.Links().AppendEmpty().Attributes(), log.Attributes(),
	} {
		value.CopyTo(m.PutEmpty("key"))
	}
	wantSpan, wantLog := spanBytes(span), logBytes(log)

	packer, content := NewPacker(), map[Hash]string{}
	packedSpan, err := packer.Span(span)
	if err != nil {
		t.Fatal(err)
	}
	keep(content, packedSpan)
	packedLog, err := packer.Log(log)
	if err != nil {
		t.Fatal(err)
	}
	keep(content, packedLog)

	unpacker := NewUnpacker(content)
	if span, err = unpacker.Span(packedSpan.Body); err != nil || !bytes.Equal(spanBytes(span), wantSpan) {
		t.Fatalf("the span with %.300q changed (error: %v)", value.AsString(), err)
	}
	if log, err = unpacker.Log(packedLog.Body); err != nil || !bytes.Equal(logBytes(log), wantLog) {
		t.Fatalf("the log record with %.300q changed (error: %v)", value.AsString(), err)
	}
}

func randomText(random *rand.Rand) string {
	tokens := []string{"[", "[", "]", "{", "}", `"`, `\`, ",", " ", "\x00", "\x01", "\x02", "\xff", "é", history(1), strings.Repeat("x", 63)}
	var text strings.Builder
	for range random.IntN(1 << random.IntN(8)) {
		text.WriteString(tokens[random.IntN(len(tokens))])
	}
	return text.String()
}

func fillRandomly(random *rand.Rand, v pcommon.Value, depth int) {
	switch kind := random.IntN(9); {
	case kind < 3:
		v.SetStr(randomText(random))
	case kind < 5:
		v.SetEmptyBytes().FromRaw([]byte(randomText(random)))
	case kind == 5:
		v.SetInt(random.Int64())
	case kind == 6 && depth < 4:
		m := v.SetEmptyMap()
		for range random.IntN(5) {
			fillRandomly(random, m.PutEmpty(randomText(random)), depth+1)
		}
	case kind == 7 && depth < 4:
		list := v.SetEmptySlice()
		for range random.IntN(5) {
			fillRandomly(random, list.AppendEmpty(), depth+1)
		}
	}
}

func TestRandomValuesAreLossless(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		value := pcommon.NewValueEmpty()
		fillRandomly(random, value, 0)
		checkLossless(t, value)
	}
}

func FuzzLossless(f *testing.F) {
	f.Add(history(2), uint8(0))
	f.Add("\x01\x03abc", uint8(0))
	f.Add(`[{"a":"\\"},{"b":"\"`, uint8(40))
	f.Fuzz(func(t *testing.T, text string, repeats uint8) {
		text = strings.Repeat(text, 1+int(repeats))
		checkLossless(t, pcommon.NewValueStr(text))
		raw := pcommon.NewValueBytes()
		raw.Bytes().FromRaw([]byte(text))
		checkLossless(t, raw)
	})
}

func TestWhatIsPackedIsShallowEnoughToRead(t *testing.T) {
	nested := func(depth int) pcommon.Value {
		value := pcommon.NewValueEmpty()
		inner := value
		for range depth {
			inner = inner.SetEmptyMap().PutEmpty("k")
		}
		inner.SetStr(history(2))
		return value
	}
	checkLossless(t, nested(maxDepth))

	span := ptrace.NewSpan()
	nested(maxDepth + 1).CopyTo(span.Attributes().PutEmpty("k"))
	resource := pcommon.NewResource()
	span.Attributes().CopyTo(resource.Attributes())
	if _, err := NewPacker().Span(span); !errors.Is(err, ErrTooDeep) {
		t.Errorf("span: got %v", err)
	}
	if _, err := (Emitter{Resource: resource, Scope: pcommon.NewInstrumentationScope()}).Pack(); !errors.Is(err, ErrTooDeep) {
		t.Errorf("resource: got %v", err)
	}
}

func TestEmitterKeepsSchemaURLsAndDroppedCounts(t *testing.T) {
	want := Emitter{pcommon.NewResource(), "https://example.com/r", pcommon.NewInstrumentationScope(), "https://example.com/s"}
	want.Resource.SetDroppedAttributesCount(2)
	want.Resource.Attributes().PutEmptyBytes("raw").FromRaw([]byte{tagString})
	want.Scope.SetVersion("1.2")
	piece, err := want.Pack()
	if err != nil {
		t.Fatal(err)
	}
	got, err := NewUnpacker(map[Hash]string{piece.Hash: piece.Text}).Emitter(piece.Hash)
	if err != nil || got.ResourceSchemaURL != want.ResourceSchemaURL || got.ScopeSchemaURL != want.ScopeSchemaURL ||
		got.Resource.DroppedAttributesCount() != 2 || got.Scope.Version() != "1.2" || !got.Resource.Attributes().Equal(want.Resource.Attributes()) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDamagedValuesAreErrors(t *testing.T) {
	for _, packed := range []string{"", "\x09", "\x01\x80", "\x01\x08abc", "\x01\x09short", "\x01\x090123456789abcdef"} {
		span := ptrace.NewSpan()
		span.Attributes().PutEmptyBytes("k").FromRaw([]byte(packed))
		if _, err := NewUnpacker(nil).Span(spanBytes(span)); err == nil {
			t.Errorf("%q was unpacked", packed)
		}
	}
}

func BenchmarkSplit(b *testing.B) {
	text := history(40)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		for part := range partsOf(text) {
			_ = part
		}
	}
}

func BenchmarkPack(b *testing.B) {
	text, packer, span := history(40), NewPacker(), ptrace.NewSpan()
	b.SetBytes(int64(len(text)))
	b.ReportAllocs()
	for b.Loop() {
		span.Attributes().PutStr("messages", text)
		if _, err := packer.Span(span); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkUnpack(b *testing.B) {
	span, content := ptrace.NewSpan(), map[Hash]string{}
	span.Attributes().PutStr("messages", history(40))
	record, err := NewPacker().Span(span)
	if err != nil {
		b.Fatal(err)
	}
	keep(content, record)
	b.SetBytes(int64(record.Size))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := NewUnpacker(content).Span(record.Body); err != nil {
			b.Fatal(err)
		}
	}
}
