package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/api"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/labelled"
	"github.com/backstep-dev/backstep/internal/prices"
	"github.com/backstep-dev/backstep/internal/testengine"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func tempFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// gradeFiles runs the command on input of which some fails, and returns its results in order.
func (s *server) gradeFiles(t *testing.T, stdin string, args ...string) (results []*pb.GradeResult) {
	t.Helper()
	stdout, _ := s.client(t, 1, stdin, append([]string{"grade", "--format=json"}, args...)...)
	for line := range strings.Lines(stdout) {
		results = append(results, &pb.GradeResult{})
		must(t, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(line), results[len(results)-1]))
	}
	return results
}

func (s *server) gradeBatch(t *testing.T, policy string, items ...string) []*pb.GradeResult {
	t.Helper()
	results := call(t, s, "/grade:batch", `{"policy":`+policy+`,"items":[`+strings.Join(items, ",")+`]}`, &pb.GradeBatchResponse{}).GetResults()
	if len(results) != len(items) {
		t.Fatalf("%d items gave %d results", len(items), len(results))
	}
	return results
}

func wantOneResult(t *testing.T, name string, fromPackage grading.Report, fromAPI, fromCommand *pb.GradeResult) {
	t.Helper()
	want := api.Report(fromPackage)
	for way, r := range map[string]*pb.GradeResult{"API": fromAPI, "command": fromCommand} {
		if got := (&pb.GradeResponse{Verdict: r.GetVerdict(), Grades: r.GetGrades(), FirstFault: r.GetFirstFault()}); !proto.Equal(got, want) {
			t.Errorf("%s: the %s gives\n%v\nand the package\n%v", name, way, r, want)
		}
	}
}

// recordedTrace decodes one trace of a recording, as a program outside Backstep would.
func recordedTrace(t *testing.T, recording corpus.Recording, id string) *dialect.Trace {
	trace := &dialect.Trace{}
	for request, export := range recording.Exports {
		if export.Path == "/v1/logs" {
			logs, err := new(plog.ProtoUnmarshaler).UnmarshalLogs(export.Body)
			must(t, err)
			position := uint32(0)
			for _, resource := range logs.ResourceLogs().All() {
				for _, scope := range resource.ScopeLogs().All() {
					for _, log := range scope.LogRecords().All() {
						if position++; log.TraceID().String() == id {
							trace.Logs = append(trace.Logs, dialect.Log{LogRecord: log, Resource: resource.Resource(), Scope: scope.Scope(), Request: uint64(request), Position: position})
						}
					}
				}
			}
			continue
		}
		unmarshal := new(ptrace.ProtoUnmarshaler).UnmarshalTraces
		if strings.HasSuffix(export.File, ".json") {
			unmarshal = new(ptrace.JSONUnmarshaler).UnmarshalTraces
		}
		traces, err := unmarshal(export.Body)
		must(t, err)
		for _, resource := range traces.ResourceSpans().All() {
			for _, scope := range resource.ScopeSpans().All() {
				for _, span := range scope.Spans().All() {
					if span.TraceID().String() == id {
						trace.ID, trace.Spans = span.TraceID(), append(trace.Spans, dialect.Span{Span: span, Resource: resource.Resource(), Scope: scope.Scope()})
					}
				}
			}
		}
	}
	return trace
}

// An Anthropic request, whose numbers are one apart where a float64 cannot tell them apart.
const largeNumbers = `{"system":[{"type":"text","text":"Be brief."}],"max_tokens":9,
	"tools":[{"name":"pay","input_schema":{"properties":{"n":{"maximum":9007199254740992}}}}],
	"messages":[{"role":"user","content":"Pay 9007199254740993."},
	{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"pay","input":{"n":9007199254740993}}]},
	{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":"paid"}]},{"role":"assistant","content":"Paid."}]}`

func TestGrading(t *testing.T) {
	t.Parallel()
	const strictLookup = `{"tools":[{"name":"lookup","parameters":{"properties":{"id":{"type":"string"}}}}]}`
	s := start(t, "backstep", slices.Concat(
		[]string{"serve", "--clickhouse", testengine.DSN(t), "--policy", tempFile(t, "policy.json", strictLookup)}, dashboardPorts, otlpPorts)...)
	schemaless := newTrace(1).addRoot().addLookup("shipped", "It has shipped.")
	for _, span := range schemaless.spans.All() {
		span.Attributes().Remove("gen_ai.tool.definitions")
	}
	s.export(t, schemaless.json(t))
	stored := schemaless.id.String()

	t.Run("the three ways agree on the corpus", func(t *testing.T) {
		var definitions []map[string]any
		for _, tool := range corpus.Tools(t) {
			definitions = append(definitions, map[string]any{"name": tool.Name, "parameters": json.RawMessage(tool.Schema)})
		}
		policyText := canon.Marshal(map[string]any{"tools": definitions, "budgets": map[string]any{"cost_usd": 0.0001}})
		policy, err := grading.ParsePolicy("policy", []byte(policyText))
		must(t, err)
		var items []string
		var exports []corpus.Export
		reports, table := map[string]grading.Report{}, prices.New(nil)
		for _, recording := range corpus.Load(t, "*/*") {
			exports = append(exports, recording.Exports...)
			for _, id := range recording.TraceIDs {
				run := dialect.Assemble(recordedTrace(t, recording, id), dialect.Options{Idle: true})
				table.Apply(run)
				reports[id], items = grading.Evaluate(run, grading.Options{Policy: policy}), append(items, `{"id":"`+id+`"}`)
			}
		}
		s.postTogether(t, exports)
		fromCommand := map[string]*pb.GradeResult{}
		for _, result := range s.gradeFiles(t, "", corpus.Dir(), "--policy", tempFile(t, "policy.json", policyText)) {
			fromCommand[result.GetId()] = result
		}
		for _, result := range s.gradeBatch(t, policyText, items...) {
			wantOneResult(t, result.GetId(), reports[result.GetId()], result, fromCommand[result.GetId()])
		}
	})

	t.Run("the three ways agree on the labelled runs", func(t *testing.T) {
		var items, records []string
		var reports []grading.Report
		policy, err := grading.ParsePolicy("policy", []byte("{}"))
		must(t, err)
		for i, r := range labelled.Load(t) {
			// The race detector is slow, and needs few runs to see all the code.
			if raceFlag == "-race=true" && i%10 != 0 {
				continue
			}
			given := canon.Marshal(map[string]any{"tool_calls": r.Reference.ToolCalls, "outputs": r.Reference.Outputs, "only_tools": r.Meta.StateChangingTools})
			reference, err := grading.ParseReference([]byte(given))
			must(t, err)
			run, err := dialect.Transcript(string(r.Messages), string(r.Tools))
			must(t, err)
			reports = append(reports, grading.Evaluate(run, grading.Options{Reference: reference, Policy: policy}))
			transcript := fmt.Sprintf(`"messages":%s,"tools":%s`, r.Messages, r.Tools)
			items = append(items, fmt.Sprintf(`{"id":%q,"transcript":{%s},"reference":%s}`, r.ID, transcript, given))
			records = append(records, fmt.Sprintf(`{%s,"reference":%s}`, transcript, given))
		}
		fromCommand := s.gradeFiles(t, strings.Join(records, "\n"), "-", "--policy", tempFile(t, "policy.json", "{}"))
		for i, result := range s.gradeBatch(t, "{}", items...) {
			wantOneResult(t, result.GetId(), reports[i], result, fromCommand[i])
		}
	})

	t.Run("a request's policy replaces the server's", func(t *testing.T) {
		const transcript = `"transcript":{"agent":"support","messages":[{"role":"user","content":"Where is order 7?"},
			{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"lookup","arguments":{"id":7}}}]},
			{"role":"tool","tool_call_id":"a","content":"shipped"},{"role":"assistant","content":"It has shipped."}]},`
		for path, subject := range map[string]string{"/runs/" + stored + ":grade": "", "/grade": transcript} {
			for policy, want := range map[string]pb.Verdict{
				`null`: pb.Verdict_VERDICT_FAIL,
				`{}`:   pb.Verdict_VERDICT_PASS,
				`"tools:\n  - {name: lookup, parameters: {type: object}}"`:                                                    pb.Verdict_VERDICT_PASS,
				`{"agents":{"support":` + strictLookup + `}}`:                                                                 pb.Verdict_VERDICT_FAIL,
				`{"tools":[{"name":"lookup","parameters":{"properties":{"id":{"minimum":7.0000000000000000000000000001}}}}]}`: pb.Verdict_VERDICT_FAIL,
			} {
				if got := call(t, s, path, `{`+subject+`"policy":`+policy+`}`, &pb.GradeResponse{}); got.GetVerdict() != want {
					t.Errorf("%s under %s: %v", path, policy, got)
				}
			}
			if status, reply := fetch(t, http.MethodPost, s.URL+"/api/v1"+path, `{`+subject+`"policy":"\ntols: []"}`); status != 400 || !strings.Contains(reply, "policy:2") {
				t.Errorf("a faulty policy gave %d %s", status, reply)
			}
		}
	})

	t.Run("Anthropic's shape is read without rounding", func(t *testing.T) {
		connection, err := grpc.NewClient(s.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()))
		must(t, err)
		defer connection.Close()
		overGRPC, err := pb.NewGradeServiceClient(connection).GradeTranscript(t.Context(), &pb.GradeTranscriptRequest{Transcript: &pb.Transcript{Json: largeNumbers}})
		must(t, err)
		withStructs := &pb.Transcript{}
		must(t, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(strings.ReplaceAll(largeNumbers, "900719925474099", "")), withStructs))
		small, err := pb.NewGradeServiceClient(connection).GradeTranscript(t.Context(), &pb.GradeTranscriptRequest{Transcript: withStructs})
		must(t, err)
		overREST := call(t, s, "/grade", `{"transcript":`+largeNumbers+`}`, &pb.GradeResponse{})
		for i, fault := range []*pb.Finding{overREST.GetFirstFault(), overGRPC.GetFirstFault(), small.GetFirstFault(), s.gradeFiles(t, largeNumbers, "-")[0].GetFirstFault()} {
			if fault.GetCode() != "invalid_arguments" || fault.GetMessageIndex() != 1 {
				t.Errorf("way %d finds %v", i, fault)
			}
		}
	})

	t.Run("a bad item spoils no other", func(t *testing.T) {
		cases := []struct {
			item  string
			code  codes.Code
			cause string
		}{
			{`{"id":"` + strings.Repeat("a", 32) + `"}`, codes.NotFound, "there is no run"},
			{`{"id":"` + stored + `"}`, codes.OK, ""},
			{`{"id":"x","reference":{"only_tool":[]}}`, codes.InvalidArgument, "only_tools"},
			{`{"id":"y","transcript":{"messages":[{}]}}`, codes.InvalidArgument, "messages[0] has no role"},
			{`{"transcript":{"messages":[],"tool":[]}}`, codes.InvalidArgument, `"tool"`},
			{`{"run":"x"}`, codes.InvalidArgument, `"run"`},
			{`{}`, codes.InvalidArgument, "neither"},
			{`7`, codes.InvalidArgument, "object"},
			{`{"id":"z","transcript":` + largeNumbers + `}`, codes.OK, ""},
		}
		var items []string
		for _, c := range cases {
			items = append(items, c.item)
		}
		for i, got := range s.gradeBatch(t, "null", items...) {
			c := cases[i]
			if got.GetId() != gjson.Get(c.item, "id").Str || codes.Code(got.GetError().GetCode()) != c.code ||
				!strings.Contains(got.GetError().GetMessage(), c.cause) || (got.GetVerdict() == pb.Verdict_VERDICT_FAIL) != (c.code == codes.OK) {
				t.Errorf("%s gave %v", c.item, got)
			}
		}
		if status, reply := fetch(t, http.MethodPost, s.URL+"/api/v1/grade:batch", `{"items":[`+strings.Repeat("{},", 1000)+`{}]}`); status != 400 || !strings.Contains(reply, "limit is 1000") {
			t.Errorf("too many items gave %d %s", status, reply)
		}
	})

	t.Run("every code is documented in the API and on its page", func(t *testing.T) {
		listed := call(t, s, "/graders", "", &pb.ListGradersResponse{}).GetGraders()
		_, page := fetch(t, http.MethodGet, s.URL+"/graders", "")
		for i, grader := range grading.Graders() {
			for j, code := range grader.Codes {
				if listed[i].GetCodes()[j].GetCaveat() != code.Caveat || strings.Count(page, `id="`+code.Name+`"`) != 1 {
					t.Errorf("%s is not documented once", code.Name)
				}
			}
		}
	})
}
