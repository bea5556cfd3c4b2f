package client

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

func TestAFolderIsReadInOrderAndWhatIsSkippedIsSaid(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	dir := folder(t, "b/deep/chat.txt", chat, "a.jsonl", "{\"header\":1}\n"+spanLine(runID, "0000000000000001")+"{\"messages\":",
		"README.md", "Notes\n"+chat, "package.json", `{"name":"x"}`, "empty", "", ".git/chat.json", chat, "c\x1b[2J", "\x00")
	must(t, os.Symlink(dir, filepath.Join(dir, "loop")))
	must(t, os.Symlink("gone", filepath.Join(dir, "dangling")))

	got := b.importing(`{"kind":"plan"}`, dir, "-")
	expect(t, "the result", got.err, errIncomplete)
	expect(t, "the summary", got.stdout, "Imported 3 runs (6 spans) from 3 files (6 skipped), with 3 bad records.\n")
	expect(t, "the report", strings.ReplaceAll(got.stderr, dir+"/", ""), `.git: skipped: it is hidden
README.md: skipped: it does not open as JSON or OTLP protobuf
a.jsonl:1: it is not OTLP, a span, a transcript or a step log: its keys are "header"
a.jsonl:3: it is not JSON: it is cut off before its end
c�[2J: skipped: it does not open as JSON or OTLP protobuf
dangling: no such file or directory
empty: skipped: it holds no records
loop: skipped: it is a link to a folder
package.json: skipped: it is not OTLP, a span, a transcript or a step log: its keys are "name"
`)
	expect(t, "the result of naming a foreign file", b.importing("", filepath.Join(dir, "package.json")).err, errIncomplete)
	expect(t, "the result of a folder with nothing of ours", b.importing("", t.TempDir()).err, errIncomplete)
}

func TestARecordThatTheServerRejectsIsNamedAndItsBatchIsImported(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	file := spanLine(runID, "0000000000000001") + spanLine(runID, "0000000000000002") + spanLine(strings.Repeat("b", 32), "") + spanLine(runID, "0000000000000003")
	got := b.importing(file, "-")
	expect(t, "the result", got.err, errIncomplete)
	expect(t, "the summary", got.stdout, "Imported 1 run (3 spans) from 1 file, with 1 bad record.\n")
	expect(t, "the report", got.stderr, "(standard input):3: 1 of 1 spans were rejected, the first because the span id is missing or all zeros\n")
	stored, err := b.store.Trace(t.Context(), "default", [16]byte{15: 0xaa})
	must(t, err)
	expect(t, "the records stored", stored.Records, 3)
}

func TestAnImportRetriesWhileTheServerIsBusyButNotForEver(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	var refusals atomic.Int64
	flaky := b.through(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.ContentLength == 0 || refusals.Add(-1) < 0:
			b.routes.ServeHTTP(w, r)
		case refusals.Load() == 1:
			panic(http.ErrAbortHandler)
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
			_, _ = io.WriteString(w, `{"code":14,"message":"the server is busy"}`)
		}
	}).impatient()

	refusals.Store(1 << 30)
	got := flaky.importing(chat, "-")
	got.couldNotRun(t, "gave up after trying for 1s: the server is busy")
	expect(t, "the summary", got.stdout, "Imported 0 runs (0 spans) from 1 file, with 0 bad records.\n")
	refusals.Store(3)
	flaky.flags.patience *= 10
	expect(t, "the summary", flaky.importing(chat, "-").succeeded(t), "Imported 1 run (3 spans) from 1 file, with 0 bad records.\n")
}

func TestAnImportThatCannotRunSaysWhy(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	b.importing("", "-", "missing.json").couldNotRun(t, "missing.json: no such file")
	b.in("Not a name").importing(chat, "-").couldNotRun(t, "Not a name")
	b.through(func(http.ResponseWriter, *http.Request) {}).importing(chat, "-").couldNotRun(t, "not as Backstep's API does")
	b.through(func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/login", http.StatusFound) }).importing(chat, "-").couldNotRun(t, "302")

	stopped := httptest.NewServer(b.routes)
	stopped.Close()
	b.flags.Server = stopped.URL
	b.importing(chat, "-").couldNotRun(t, "no Backstep answers at "+stopped.URL)
	b.flags.Server = "ftp://x"
	b.importing(chat, "-").couldNotRun(t, "--server")
}

func TestAnInterruptEndsAnImportThatWaitsForInput(t *testing.T) {
	t.Parallel()
	stdin, typing := io.Pipe()
	defer typing.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	go func() {
		_, _ = io.WriteString(typing, chat)
		interrupt()
	}()
	err := (&Import{Files: []string{"-"}, Server: newBackend(t).flags}).run(ctx, stdin, io.Discard, io.Discard)
	outcome{err: finish(ctx, err)}.couldNotRun(t, "interrupted")
}

func TestAFileThatGrowsDuringItsImportIsReadToItsEnd(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	path := filepath.Join(folder(t, "log", chat), "log")
	growing := b.through(func(w http.ResponseWriter, r *http.Request) {
		_ = os.WriteFile(path, []byte(chat+`{"kind":"plan"}`), 0o600)
		b.routes.ServeHTTP(w, r)
	})
	expect(t, "the summary", growing.importing("", path).succeeded(t), "Imported 2 runs (5 spans) from 1 file, with 0 bad records.\n")
}
