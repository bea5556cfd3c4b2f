package e2e

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/internal/testengine"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func wantStartRefused(t *testing.T, words string, flags ...string) {
	t.Helper()
	cmd := command("backstep", slices.Concat([]string{"serve"}, dashboardPorts, otlpPorts, flags)...)
	var output lockedBuffer
	cmd.Stdout, cmd.Stderr = &output, &output
	must(t, cmd.Start())
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(output.String(), words) {
		t.Errorf("exit %d, want 2 and %q in %s", cmd.ProcessState.ExitCode(), words, output.String())
	}
}

// fingerprints gives the time and content of everything in a folder, apart from what is under skip.
func fingerprints(t *testing.T, folder, skip string) map[string]string {
	t.Helper()
	files, found := os.DirFS(folder), map[string]string{}
	must(t, fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if path == skip {
			return fs.SkipDir
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		content, _ := fs.ReadFile(files, path) // A folder has none.
		found[path] = fmt.Sprint(info.ModTime(), info.Mode(), sha256.Sum256(content))
		return nil
	}))
	return found
}

func TestFaultSharedOrNewerFolder(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	s := serve(t, "--data", data, "--idle-timeout", "1s")
	l := newLedger(t, s, "default")
	stop := l.load(2)
	l.awaitRuns(5)

	// The first server is writing its tables meanwhile, so the ledger answers for those.
	const tables = "clickhouse/clickhouse"
	before, engine := fingerprints(t, data, tables), s.enginePID()
	wantStartRefused(t, "is in use by another Backstep server", "--data", data, "--config", tempFile(t, "backstep.yaml", "limits: {engine_memory_mib: 600}"))
	if !maps.Equal(before, fingerprints(t, data, tables)) || s.enginePID() != engine {
		t.Error("the second server changed the folder, or the first one's engine")
	}
	l.awaitRuns(5)
	stop()
	auditFolder(t, s, data, l)

	version := filepath.Join(data, "clickhouse", "version")
	ours := readFile(t, version)
	for _, newer := range []string{strings.Replace(ours, "schema ", "schema 9", 1), strings.Replace(ours, "clickhouse ", "clickhouse 9", 1)} {
		must(t, os.WriteFile(version, []byte(newer), 0o600))
		before = fingerprints(t, data, "")
		wantStartRefused(t, "is from a newer Backstep", "--data", data)
		if !maps.Equal(before, fingerprints(t, data, "")) {
			t.Errorf("a folder with %q was changed", newer)
		}
	}
}

func TestFaultNewerDatabase(t *testing.T) {
	t.Parallel()
	dsn := testengine.DSN(t)
	serve(t, "--clickhouse", dsn).stop(t)
	options, err := testengine.Options(dsn)
	must(t, err)
	conn, err := clickhouse.Open(options)
	must(t, err)
	defer conn.Close()
	// The later version has dropped a table, which this one must not bring back.
	must(t, conn.Exec(t.Context(), "DROP TABLE schema_versions"))
	must(t, conn.Exec(t.Context(), fmt.Sprintf("CREATE VIEW schema_versions AS SELECT toInt64(%d) AS version_id", store.LatestSchema()+1)))
	must(t, conn.Exec(t.Context(), "DROP TABLE pending"))
	state := func() (tables []string) {
		const sql = "SELECT arraySort(groupArray(concat(create_table_query, toString(ifNull(total_rows, 0))))) FROM system.tables WHERE database = currentDatabase()"
		must(t, conn.QueryRow(t.Context(), sql).Scan(&tables))
		return tables
	}
	before := state()
	wantStartRefused(t, "upgrade Backstep", "--clickhouse", dsn)
	if len(before) == 0 || !slices.Equal(before, state()) {
		t.Errorf("the database was changed from %v", before)
	}
}

func TestFaultOddTraces(t *testing.T) {
	if testing.Short() {
		t.Skip("the test of expiry sends such traces too")
	}
	t.Parallel()
	data := t.TempDir()
	s := serve(t, "--data", data, "--idle-timeout", "1s")
	l := newLedger(t, s, "load")
	l.pause = byForm(time.Second, l.pause)
	stop := l.load(1)

	clock := func(start, end pcommon.Timestamp) func(*trace) {
		return func(run *trace) {
			for i, span := range run.spans.All() {
				span.SetStartTimestamp(start + pcommon.Timestamp(i))
				span.SetEndTimestamp(end + pcommon.Timestamp(i))
				label := span.Events().AppendEmpty()
				label.SetName("gen_ai.evaluation.result")
				label.SetTimestamp(start)
				label.Attributes().PutStr("gen_ai.evaluation.name", "helpful")
				label.Attributes().PutDouble("gen_ai.evaluation.score.value", 1)
			}
		}
	}
	years := func(n int) pcommon.Timestamp { return pcommon.NewTimestampFromTime(time.Now().AddDate(n, 0, 0)) }
	// Each changes a run whose spans are, in order, the root, a model call, a tool call and a model call.
	oddities := []struct {
		name   string
		change func(*trace)
	}{
		{"a clock 30 years behind", clock(years(-30), years(-30)+1000)},
		{"a clock 30 years ahead", clock(years(30), years(30)+1000)},
		{"no clock", clock(0, 0)},
		{"the last time there is", clock(math.MaxUint64-9, math.MaxUint64-9)},
		{"ends years before starts", clock(years(5), years(-5))},
		{"spans that last five centuries", clock(1, math.MaxUint64-9)},
		{"a root that is its own parent", func(run *trace) { run.spans.At(0).SetParentSpanID(spanID(1)) }},
		{"a ring of parents", func(run *trace) {
			for i, span := range run.spans.All() {
				span.SetParentSpanID(spanID((i+1)%4 + 1))
			}
		}},
		{"a cycle beside the root", func(run *trace) {
			run.spans.At(1).SetParentSpanID(spanID(3))
			run.spans.At(2).SetParentSpanID(spanID(2))
		}},
		{"two spans with one id", func(run *trace) { run.spans.At(3).SetSpanID(spanID(2)) }},
		{"one id for every span", func(run *trace) {
			for _, span := range run.spans.All() {
				span.SetSpanID(spanID(1))
			}
		}},
	}
	for i, oddity := range oddities {
		run := newTrace(i+1).addRoot().addLookup("in transit", "It is on the way.")
		oddity.change(run)
		must(t, s.exportOverHTTP(t.Context(), "default", run.protobuf()))
	}
	eventually(t, "every odd run is graded", func() bool { return len(s.runs(t, "running=false")) == len(oddities) })
	for i, oddity := range oddities {
		t.Run(oddity.name, func(t *testing.T) {
			id := newTrace(i + 1).id.String()
			if run := s.run(t, id); run.GetVerdict() == pb.Verdict_VERDICT_ERROR || len(run.GetSteps()) == 0 {
				t.Errorf("the run is %v", run)
			}
			if _, exported := fetch(t, http.MethodGet, s.URL+"/api/v1/runs/"+id+"/export", ""); strings.Count(exported, `"spanId"`) != 4 {
				t.Errorf("what is stored is %s", exported)
			}
			for _, page := range []string{"", "/spans", "/graph", "/conversation"} {
				s.wantPage(t, "/runs/"+id+page, http.StatusOK, id)
			}
		})
	}
	if broken := s.runs(t, "query=verdict:error"); len(broken) > 0 {
		t.Errorf("these could not be graded: %v", broken)
	}
	s.wantPage(t, "/overview", http.StatusOK, "Overview")

	// A clock that runs ahead keeps no run on top.
	latest := newTrace(100)
	latest.start = time.Now()
	s.export(t, latest.addRoot().json(t))
	eventually(t, "the latest run is listed", func() bool { return len(s.runs(t, "")) > len(oddities) })
	if first := s.runs(t, "")[0]; first.GetId() != latest.id.String() {
		t.Errorf("the first run is %v", first)
	}
	l.awaitRuns(1)
	stop()
	auditFolder(t, s, data, l)
}
