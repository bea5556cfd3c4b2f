package client

import (
	"encoding/hex"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/trajectory"
)

// storedRun is a run, with its count of distinct records and its log bodies in order.
type storedRun struct {
	records string
	run     *trajectory.Run
}

func (b *backend) stored(project string, ids ...string) map[string]storedRun {
	keys, runs := make([]store.TraceKey, len(ids)), map[string]storedRun{}
	for i, id := range ids {
		decoded, err := hex.DecodeString(id)
		must(b, err)
		keys[i] = store.TraceKey{Project: project, ID: pcommon.TraceID(decoded)}
	}
	must(b, b.store.Traces(b.Context(), keys, func(key store.TraceKey, trace *store.Trace, err error) {
		must(b, err)
		records := fmt.Sprint(trace.Records, " records")
		for _, log := range trace.OrderedLogs() {
			records += " " + log.Body().AsString()
		}
		runs[key.ID.String()] = storedRun{records, dialect.Assemble(&trace.Trace, dialect.Options{Idle: true})}
	}))
	return runs
}

// expectRoundTrip exports runs, and imports them where they are and where they are not. The store
// knows a record by the hash of all its bytes, so any loss would show as a further record.
func (b *backend) expectRoundTrip(ids ...string) {
	before, path := b.stored("default", ids...), filepath.Join(b.TempDir(), "runs.jsonl.gz")
	b.exporting(Export{Runs: ids, Output: path}).succeeded(b.T)
	for _, project := range []string{"default", "fresh"} {
		b.in(project).importing("", path).succeeded(b.T)
		for id, after := range b.stored(project, ids...) {
			expect(b, id+" in "+project, after.records, before[id].records)
			expect(b, "whether "+id+" is the same run in "+project, reflect.DeepEqual(after.run, before[id].run), true)
		}
	}
}

func TestRecordedRunsSurviveExportAndImport(t *testing.T) {
	if testing.Short() {
		t.Skip("it exports and imports the whole corpus")
	}
	t.Parallel()
	b := newBackend(t)
	var files, ids []string
	for _, recording := range corpus.Load(t, "*/*") {
		ids = append(ids, recording.TraceIDs...)
		for _, export := range recording.Exports {
			files = append(files, filepath.Join(corpus.Dir(), recording.Name, export.File))
		}
	}
	b.importing("", files...).succeeded(t)
	b.expectRoundTrip(ids...)
}

func TestExportKeepsEveryByteAndTheOrderOfEqualLogs(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	id := pcommon.TraceID{15: 0xaa}
	traces := ptrace.NewTraces()
	resource := traces.ResourceSpans().AppendEmpty()
	resource.SetSchemaUrl("https://example.com/resource")
	resource.Resource().SetDroppedAttributesCount(1)
	scope := resource.ScopeSpans().AppendEmpty()
	scope.SetSchemaUrl("https://example.com/scope")
	scope.Scope().Attributes().PutBool("b", false)
	for i := range byte(3) {
		span := scope.Spans().AppendEmpty()
		span.SetTraceID(id)
		span.SetSpanID([8]byte{1 + i})
		span.SetFlags(0x301)
		span.TraceState().FromRaw("a=b")
		span.Links().AppendEmpty().SetFlags(1)
		span.Events().AppendEmpty()
		must(t, span.Attributes().FromRaw(map[string]any{
			"text": "caf\xe9 \x00\r\n\u2028<\"instrumentationLibrary", "large": strings.Repeat("x", 3<<20), "": "", "none": nil,
			"doubles": []any{math.Inf(-1), math.Copysign(0, -1), 0.1, 1e-300, 1.0}, "whole": int64(math.MinInt64),
			"bytes": []byte{0, 0xff}, "no bytes": []byte{}, "nested": map[string]any{"list": []any{}, "map": map[string]any{}},
		}))
	}
	spans, err := new(ptrace.ProtoMarshaler).MarshalTraces(traces)
	must(t, err)
	b.importing(string(spans), "-").succeeded(t)

	// A prompt straddles two requests, and one of them is sent again with more in it.
	for _, bodies := range [][]string{{"", "system", "yes"}, {"yes", "zebra", "yes", "apple"}} {
		logs := plog.NewLogs()
		resource := logs.ResourceLogs().AppendEmpty()
		resource.SetSchemaUrl("https://example.com/logs")
		records := resource.ScopeLogs().AppendEmpty().LogRecords()
		for _, body := range bodies {
			if log := records.AppendEmpty(); body != "" {
				log.SetTraceID(id)
				log.SetSpanID([8]byte{1})
				log.SetTimestamp(5)
				log.Body().SetStr(body)
			}
		}
		request, err := new(plog.ProtoMarshaler).MarshalLogs(logs)
		must(t, err)
		b.importing(string(request), "-").succeeded(t)
	}
	expect(t, "what is stored", b.stored("default", runID)[runID].records, "8 records system yes zebra yes apple")
	b.expectRoundTrip(runID)
}

func TestARunIsExportedAsTheTranscriptThatHappened(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	recording := corpus.Load(t, "vercel-ai-7/parallel")[0]
	b.importing(spanLine(runID, "0000000000000001"), "-", filepath.Join(corpus.Dir(), recording.Name)).succeeded(t)

	got := b.exporting(Export{Runs: append(recording.TraceIDs, runID), Format: "transcript"})
	expect(t, "the result", got.err, errIncomplete)
	expect(t, "the report", got.stderr, "run "+runID+": left out: its trace holds no messages\nExported 1 run.\n")
	record := gjson.Parse(got.stdout)
	expect(t, "the id", record.Get("id").Str, recording.TraceIDs[0])
	expect(t, "the replies", len(record.Get(`messages.#(role=="assistant")#`).Array()), recording.ModelCalls)
	expect(t, "the results", len(record.Get(`messages.#(role=="tool")#`).Array()), len(recording.ToolCalls))
	expect(t, "the answer", record.Get("messages|@reverse|0.content").Str, recording.FinalAnswer)
	expect(t, "the verdict", gjson.Get(b.rest(http.MethodPost, "/grade", `{"transcript":`+got.stdout+`}`), "verdict").Str, "VERDICT_PASS")
}

func TestAFailedExportLeavesTheEarlierFile(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	b.importing(spanLine(runID, "0000000000000001"), "-").succeeded(t)
	dir := folder(t, "runs.jsonl", "earlier")
	path := filepath.Join(dir, "runs.jsonl")
	must(t, os.Chmod(path, 0o640))
	state := func() string {
		entries, _ := os.ReadDir(dir)
		content, _ := os.ReadFile(path)
		info, _ := os.Stat(path)
		return fmt.Sprintf("%d %v %.15s", len(entries), info.Mode(), content)
	}

	b.exporting(Export{Runs: []string{runID, strings.Repeat("b", 32)}, Output: path}).couldNotRun(t, "there is no run bbbb")
	b.exporting(Export{Runs: []string{"../out.jsonl"}, Output: path}).couldNotRun(t, "is not a run id")
	b.exporting(Export{Runs: []string{runID}, Filter: runFilter{Agent: "a"}, Output: path}).couldNotRun(t, "not both")
	b.exporting(Export{Filter: runFilter{Agent: "nobody"}, Output: path}).couldNotRun(t, "no run to export")
	b.through(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/jsonl")
		_, _ = io.WriteString(w, strings.Repeat("half", 10_000))
		panic(http.ErrAbortHandler)
	}).exporting(Export{Runs: []string{runID}, Output: path}).couldNotRun(t, "unexpected EOF")
	expect(t, "the folder", state(), "1 -rw-r----- earlier")

	b.exporting(Export{Runs: []string{runID}, Output: path}).succeeded(t)
	expect(t, "the folder", state(), `1 -rw-r----- {"resourceSpans`)
}
