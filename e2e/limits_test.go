package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/encoding/gzip" // registers gzip

	"github.com/backstep-dev/backstep/internal/testengine"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// timed logs how long a refusal took.
func timed[T any](t *testing.T, do func() T) T {
	t.Helper()
	began := time.Now()
	result := do()
	t.Logf("answered in %s", time.Since(began).Round(time.Millisecond))
	return result
}

func gzipped(t *testing.T, data []byte) []byte {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	_, err := writer.Write(data)
	must(t, err)
	must(t, writer.Close())
	return out.Bytes()
}

// plainSpans has the spans from first to last, with no attributes, each under the one before.
func plainSpans(number, first, last int) *trace {
	run := newTrace(number)
	for n := first; n <= last; n++ {
		run.add(n, n-1, "work")
	}
	return run
}

// addPoison adds calls of so many tools, each with a pattern that takes its whole second to fail.
func (t *trace) addPoison(tools int) *trace {
	var definitions, calls []string
	for i := range tools {
		definitions = append(definitions, fmt.Sprintf(`{"type":"function","name":"f%d","parameters":{"properties":{"a":{"pattern":"^(?=a)(a+)+%[1]d$"}}}}`, i))
		calls = append(calls, fmt.Sprintf(`{"type":"tool_call","id":"c%d","name":"f%[1]d","arguments":{"a":%q}}`, i, strings.Repeat("a", 60)))
	}
	t.add(2, 1, "chat", "gen_ai.operation.name", "chat", "gen_ai.tool.definitions", "["+strings.Join(definitions, ",")+"]",
		"gen_ai.input.messages", "["+question+"]", "gen_ai.output.messages", `[{"role":"assistant","parts":[`+strings.Join(calls, ",")+`]}]`)
	return t
}

func (s *server) listed(t *testing.T, run *trace) *pb.Run {
	t.Helper()
	runs := s.runs(t, "")
	if i := slices.IndexFunc(runs, func(listed *pb.Run) bool { return listed.GetId() == run.id.String() }); i >= 0 {
		return runs[i]
	}
	return nil
}

func TestLimitsOnARequest(t *testing.T) {
	t.Parallel()
	s := serve(t)
	refused := func(t *testing.T, words string, body []byte, headers ...string) {
		t.Helper()
		wantExportRefused(t, timed(t, func() error { return s.exportOverHTTP(t.Context(), "default", body, headers...) }), false, words)
	}
	t.Run("size after decompression", func(t *testing.T) {
		const words = "the request is over the limit of 64 MiB after decompression"
		refused(t, "413 "+words, bytes.Repeat(gzipped(t, make([]byte, 1<<20)), 10<<10), "Content-Encoding", "gzip") // 10 GiB
		run := newTrace(1)
		run.add(1, 0, strings.Repeat("x", 64<<20))
		refused(t, "413 "+words, run.protobuf())
		for _, coding := range []string{"identity", "gzip"} {
			wantExportRefused(t, s.exportOverGRPC(t.Context(), "default", run, grpc.UseCompressor(coding)), false, "ResourceExhausted "+words)
		}
		s.wantRefusal(t, http.MethodPost, "/grade", strings.Repeat(" ", 64<<20+1), http.StatusRequestEntityTooLarge, "64 MiB")
	})
	t.Run("records", func(t *testing.T) {
		refused(t, "413 the request has too many elements: the limit is 500000 records", bytes.Repeat([]byte{0x0a, 0}, 20<<20))
	})
	t.Run("attribute size", func(t *testing.T) {
		run := newTrace(2).addRoot()
		run.add(2, 1, "read", "file", strings.Repeat("x", 32<<20))
		refused(t, `1 of 2 spans were rejected, the first because the attribute \"file\" is over the limit of 32 MiB`, run.protobuf())
		if spans := s.run(t, run.id.String()).GetSpanCount(); spans != 1 {
			t.Errorf("%d spans were kept", spans)
		}
	})
	t.Run("nesting", func(t *testing.T) {
		run := newTrace(3).addRoot()
		value := run.add(2, 1, "read").Attributes().PutEmpty("deep")
		for range 33 {
			value = value.SetEmptySlice().AppendEmpty()
		}
		refused(t, "1 of 2 spans were rejected, the first because a value is nested more than 32 levels deep", run.protobuf())
		status, reply := fetch(t, http.MethodPost, s.OTLP+"/v1/traces", `{"a":`+strings.Repeat("[", 10<<20), "Content-Type", "application/json")
		if status != http.StatusBadRequest || !strings.Contains(reply, "nested more than 1000 levels") {
			t.Errorf("%d %s", status, reply)
		}
	})
	s.logMemory(t)
}

func TestLimitsOnATrace(t *testing.T) {
	t.Parallel()
	s := serve(t, "--idle-timeout", "1s", "--config", tempFile(t, "backstep.yaml", "limits: {trace_mib: 100}"))
	send := func(runs ...*trace) {
		t.Helper()
		for _, run := range runs {
			eventually(t, "the spans are taken", func() bool { return s.exportOverHTTP(t.Context(), "default", run.protobuf()) == nil })
		}
	}
	wantTooLarge := func(run *trace, words string) {
		t.Helper()
		eventually(t, "the run is listed as too large", func() bool { return strings.Contains(s.listed(t, run).String(), words) })
		timed(t, func() bool {
			s.wantRefusal(t, http.MethodGet, "/runs/"+run.id.String(), "", http.StatusBadRequest, words)
			return true
		})
	}

	// Grading this one takes ten minutes, however fast the machine.
	poisonous := newTrace(1).addRoot().addPoison(600)
	send(poisonous)
	eventually(t, "the poisonous trace is set aside", func() bool { return s.metric(t, "backstep_settle_aside_traces") == 1 })

	wide := newTrace(2).addRoot()
	for n := range 101 {
		wide.add(n+2, 1, "read", "file", strings.Repeat("x", 1<<20))
		if n%50 == 0 {
			send(wide)
			wide = newTrace(2)
		}
	}
	wantTooLarge(wide, "the limit is 100 MiB")

	send(plainSpans(3, 1, 500_001-10), plainSpans(3, 500_001-9, 500_001))
	wantTooLarge(newTrace(3), "it has 500001 spans and log records, and the limit is 500000")

	spans := byForm(20_000, 499_000)
	huge, ordinary := plainSpans(4, 1, spans), newTrace(5).addRoot().addLookup("in transit", "It is on the way.")
	send(huge, ordinary)
	began := time.Now()
	eventually(t, "the ordinary run is graded", func() bool { return s.listed(t, ordinary).GetVerdict() == pb.Verdict_VERDICT_PASS })
	t.Logf("the ordinary run was graded after %s", time.Since(began).Round(time.Millisecond))
	eventually(t, "the huge run is graded", func() bool { return int(s.listed(t, huge).GetSpanCount()) == spans })
	t.Logf("the run of %d spans was graded after %s", spans, time.Since(began).Round(time.Millisecond))
	if s.listed(t, huge).GetVerdict() == pb.Verdict_VERDICT_ERROR || s.listed(t, poisonous).GetVerdict() == pb.Verdict_VERDICT_PASS || s.metric(t, "backstep_settle_aside_traces") == 0 {
		t.Error("the huge run is an error, or the poisonous one did not last")
	}
	s.logMemory(t)
}

func TestLimitsOnWork(t *testing.T) {
	t.Parallel()
	dsn := testengine.DSN(t)
	s := serve(t, "--clickhouse", dsn, "--config", tempFile(t, "backstep.yaml", readFile(t, newProvider(t).config)+`
limits:
  query_time: 5s
  concurrent_replays: 2
  project_rates: {flood: {records_per_second: 1}, wide: {mib_per_second: 1}}
`))
	run := newTrace(1).addRoot().addLookup("in transit", "It is on the way.")
	s.export(t, run.json(t))

	t.Run("schema cost", func(t *testing.T) {
		poisonous := newTrace(2).addRoot().addPoison(1)
		s.export(t, poisonous.json(t))
		got := timed(t, func() *pb.Run { return s.run(t, poisonous.id.String()) })
		if !strings.Contains(got.String(), "the schema takes too long to apply") || !slices.Contains(findingCodes(got.GetGrades(), 0), "unusable_schema") {
			t.Errorf("the grades are %v", got.GetGrades())
		}
	})
	t.Run("rule cost", func(t *testing.T) {
		condition := strings.Repeat("[0,1,2,3,4,5,6,7,8,9].exists(x, ", 12) + "x < 0" + strings.Repeat(")", 12)
		body := fmt.Sprintf(`{"policy":{"rules":[{"code":"endless","scope":"run","when":%q,"message":"Never."}]},"items":[{"id":%q}]}`, condition, run.id)
		reply := timed(t, func() string {
			_, reply := fetch(t, http.MethodPost, s.URL+"/api/v1/grade:batch", body)
			return reply
		})
		if !strings.Contains(reply, "broken_rule") || !strings.Contains(reply, "it passed the cost limit") {
			t.Errorf("got %s", reply)
		}
	})
	t.Run("page size", func(t *testing.T) {
		var body []byte
		for number := range 1001 {
			body = append(body, newTrace(number+1).addRoot().protobuf()...)
		}
		must(t, s.exportOverHTTP(t.Context(), "many", body))
		var page *pb.ListRunsResponse
		eventually(t, "the runs are listed", func() bool {
			page = call(t, s, "/runs?project=many&page_size=2000000000", "", &pb.ListRunsResponse{})
			return page.GetTotalSize() == 1001 && len(page.GetRuns()) >= 1000
		})
		if len(page.GetRuns()) != 1000 || page.GetNextPageToken() == "" {
			t.Errorf("the page has %d runs", len(page.GetRuns()))
		}
	})
	t.Run("concurrent replays", func(t *testing.T) {
		hanging := replayBody(run.id.String(), "input", `,"edit":{"system_prompt":"hang"}`)
		first := call(t, s, "/replays", hanging, &pb.Replay{})
		call(t, s, "/replays", hanging, &pb.Replay{})
		s.wantRefusal(t, http.MethodPost, "/replays", hanging, http.StatusTooManyRequests, "2 replays are running, which is the limit")
		call(t, s, "/replays/"+first.GetId()+":cancel", "{}", &pb.Replay{})
		eventually(t, "there is room for another", func() bool {
			status, _ := fetch(t, http.MethodPost, s.URL+"/api/v1/replays", hanging)
			return status == http.StatusOK
		})
	})
	t.Run("rate", func(t *testing.T) {
		flood := plainSpans(3, 1, 1000)
		must(t, s.exportOverHTTP(t.Context(), "flood", flood.protobuf()))
		const words = "the project flood is over its rate of 1 records"
		wantExportRefused(t, timed(t, func() error { return s.exportOverHTTP(t.Context(), "flood", flood.protobuf()) }), true, words)
		wantExportRefused(t, s.exportOverGRPC(t.Context(), "flood", flood), true, words)
		for range 2 {
			must(t, s.exportOverHTTP(t.Context(), "quiet", flood.protobuf()))
		}

		// A field that OTLP does not have counts, and costs nothing to store.
		padding := append([]byte{0x7a, 0x80, 0x80, 0x80, 0x04}, make([]byte, 8<<20)...)
		var outcome error
		eventually(t, "the bytes are refused", func() bool {
			outcome = s.exportOverHTTP(t.Context(), "wide", padding)
			return outcome != nil
		})
		wantExportRefused(t, outcome, true, "100000 records or 1 MiB a second")
	})
	t.Run("query time", func(t *testing.T) {
		options, err := testengine.Options(dsn)
		must(t, err)
		conn, err := clickhouse.Open(options)
		must(t, err)
		defer conn.Close()
		// The saved views become a table that takes an hour to read.
		must(t, conn.Exec(t.Context(), "RENAME TABLE shelves TO real_shelves"))
		must(t, conn.Exec(t.Context(), `CREATE VIEW shelves AS SELECT * FROM real_shelves
			WHERE (SELECT sum(sleepEachRow(0.1)) FROM numbers(36000) SETTINGS max_block_size = 1) = 0`))
		timed(t, func() bool {
			s.wantRefusal(t, http.MethodGet, "/views", "", http.StatusServiceUnavailable, "a query may take 5s")
			return true
		})
	})
	s.logMemory(t)
}

func TestLimitsInTheConfigAreChecked(t *testing.T) {
	t.Parallel()
	for limits, words := range map[string]string{
		"query_time: 30":                            "limits.query_time is \"30\"; it must be a second or more, with its unit",
		"rate: {records_per_second: 0}":             "limits.rate.records_per_second is 0; it must be from 1",
		"project_rates: {a: {mib_per_second: -1}}":  "limits.project_rates.a.mib_per_second is -1",
		"project_rates: {My Shop: {}}":              `"My Shop" is not valid`,
		"engine_memory_mib: 100, trace_mib: 100000": "limits.engine_memory_mib is 100; it must be from 512",
		"rate: {spans: 1}":                          `unknown field "spans"`,
	} {
		wantStartRefused(t, words, "--data", t.TempDir(), "--config", tempFile(t, "backstep.yaml", "limits: {"+limits+"}"))
	}
}
