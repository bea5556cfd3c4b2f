package dialect_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

// traceSet gathers spans and logs by trace id.
type traceSet map[string]*dialect.Trace

func (set traceSet) of(id pcommon.TraceID) *dialect.Trace {
	if set[id.String()] == nil {
		set[id.String()] = &dialect.Trace{ID: id}
	}
	return set[id.String()]
}

func (set traceSet) addSpans(traces ptrace.Traces) {
	for _, resource := range traces.ResourceSpans().All() {
		for _, scope := range resource.ScopeSpans().All() {
			for _, s := range scope.Spans().All() {
				tr := set.of(s.TraceID())
				tr.Spans = append(tr.Spans, dialect.Span{Span: s, Resource: resource.Resource(), Scope: scope.Scope()})
			}
		}
	}
}

func (set traceSet) addLogs(logs plog.Logs, request uint64) {
	var position uint32
	for _, resource := range logs.ResourceLogs().All() {
		for _, scope := range resource.ScopeLogs().All() {
			for _, record := range scope.LogRecords().All() {
				tr := set.of(record.TraceID())
				tr.Logs = append(tr.Logs, dialect.Log{LogRecord: record, Resource: resource.Resource(), Scope: scope.Scope(), Request: request, Position: position})
				position++
			}
		}
	}
}

func decode(t testing.TB, exports []corpus.Export) traceSet {
	t.Helper()
	set := traceSet{}
	for _, export := range exports {
		var unmarshaler ptrace.Unmarshaler = &ptrace.ProtoUnmarshaler{}
		if strings.HasSuffix(export.File, ".json") {
			unmarshaler = &ptrace.JSONUnmarshaler{}
		}
		if strings.Contains(export.File, ".logs.") {
			logs, err := new(plog.ProtoUnmarshaler).UnmarshalLogs(export.Body)
			if err != nil {
				t.Fatal(err)
			}
			set.addLogs(logs, xxh3.Hash(export.Body))
			continue
		}
		traces, err := unmarshaler.UnmarshalTraces(export.Body)
		if err != nil {
			t.Fatal(err)
		}
		set.addSpans(traces)
	}
	return set
}

func recordedRuns(t testing.TB, recording corpus.Recording, exports []corpus.Export) []*trajectory.Run {
	t.Helper()
	set := decode(t, exports)
	var tools []trajectory.Tool
	if slices.Contains(recording.NotInSpans, "tool_schemas") {
		tools = corpus.Tools(t)
	}
	var runs []*trajectory.Run
	for _, id := range recording.TraceIDs {
		runs = append(runs, dialect.Assemble(set[id], dialect.Options{Idle: true, Tools: func(string) []trajectory.Tool { return tools }}))
	}
	return runs
}

func seenIn(runs []*trajectory.Run, policy *grading.Policy) corpus.Seen {
	var seen corpus.Seen
	for _, run := range runs {
		totals := run.Totals()
		seen.ModelCalls += totals.ModelCalls
		seen.InputTokens += or(totals.Usage.Input, 0)
		seen.OutputTokens += or(totals.Usage.Output, 0)
		if len(run.Steps) > 0 {
			seen.FinalAnswer = run.FinalAnswer
		}
		report := grading.Evaluate(run, grading.Options{Policy: policy})
		for _, grade := range report.Grades {
			for _, finding := range grade.Findings {
				seen.Codes = append(seen.Codes, finding.Code)
			}
		}
		seen.Failed = seen.Failed || report.Verdict == grading.VerdictFail
		for _, step := range run.Steps {
			if call := step.ToolCall; call != nil {
				seen.ToolCalls = append(seen.ToolCalls, corpus.Call{Name: call.Name, Arguments: or(call.Arguments, ""), Outcome: string(call.Outcome)})
			}
		}
	}
	return seen
}

func TestRecordingsMatchInAnyOrderAndSentTwice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	withSchemas, err := grading.ParsePolicy("job", corpus.Policy(t))
	if err != nil {
		t.Fatal(err)
	}
	for _, recording := range corpus.Load(t, "*/*") {
		t.Run(recording.Name, func(t *testing.T) {
			runs := recordedRuns(t, recording, recording.Exports)
			var policy *grading.Policy
			if slices.Contains(recording.NotInSpans, "tool_schemas") {
				policy = withSchemas
			}
			recording.Check(t, seenIn(runs, policy))
			twice := slices.Concat(recording.Exports, recording.Exports)
			random.Shuffle(len(twice), func(i, j int) { twice[i], twice[j] = twice[j], twice[i] })
			if canon.Marshal(recordedRuns(t, recording, twice)) != canon.Marshal(runs) {
				t.Error("shuffled and sent twice, it is another run")
			}
			if t.Failed() {
				t.Log("\n" + outline(runs[0]))
			}
		})
	}
}

func TestAFaultThatTheSpansHideIsAGapAndNoPass(t *testing.T) {
	for _, recording := range corpus.Load(t, "*/*") {
		if !slices.Contains(recording.NotInSpans, "faults") {
			continue
		}
		run := recordedRuns(t, recording, recording.Exports)[0]
		expect(t, recording.Name+" having gaps", len(run.Gaps) > 0, true)
		report := grading.Evaluate(run, grading.Options{})
		expect(t, recording.Name+" passing with no call in view", report.Verdict == grading.VerdictPass && run.Totals().ToolCalls == 0, false)
		for i, grade := range report.Grades {
			if slices.ContainsFunc(grading.Graders()[i].Codes, func(code grading.Code) bool { return slices.Contains(recording.Faults, code.Name) }) {
				expect(t, recording.Name+" passing "+grade.Grader, grade.Verdict == grading.VerdictPass, false)
			}
		}
	}
}

func TestAnAnswerThatTheSpansLackIsNotSaidToMissAnOutput(t *testing.T) {
	for _, recording := range corpus.Load(t, "*/parallel") {
		runs := recordedRuns(t, recording, recording.Exports)
		report := grading.Evaluate(runs[len(runs)-1], grading.Options{Reference: &grading.Reference{IgnoreToolCalls: true, Outputs: []string{recording.FinalAnswer}}})
		expect(t, recording.Name+" failing", report.Verdict == grading.VerdictFail, false)
	}
}

func TestRecordingsAgreeWithTheirLedgersInDetail(t *testing.T) {
	for _, recording := range corpus.Load(t, "*/*") {
		runs, ledger := recordedRuns(t, recording, recording.Exports), recording.Ledger
		if len(runs) > 1 || ledger.Prompt == "" {
			continue
		}
		t.Run(recording.Name, func(t *testing.T) {
			run, calls := runs[0], modelCalls(runs[0])
			unless := func(missing, what string, got, want any) {
				t.Helper()
				if !slices.Contains(recording.NotInSpans, missing) {
					expect(t, what, got, want)
				}
			}
			unless("user_message", "the input", run.Input, ledger.Prompt)
			if slices.ContainsFunc(recording.Exports, func(e corpus.Export) bool { return bytes.Contains(e.Body, []byte(ledger.SessionID)) }) {
				expect(t, "the conversation", run.ConversationID, ledger.SessionID)
			}
			for i, call := range calls {
				unless("cached_tokens", "the cached tokens", or(call.Usage.CacheRead, 0), ledger.ModelCalls[i].Usage.Cached)
				unless("system_prompt", "having a system prompt", len(call.Input) > 0 && call.Input[0].Role == trajectory.RoleSystem, true)
			}
			steps := slices.DeleteFunc(slices.Clone(run.Steps), func(step *trajectory.Step) bool { return step.ToolCall == nil })
			for i, step := range steps {
				if want := ledger.ToolCalls[i]; len(steps) == len(ledger.ToolCalls) && want.Outcome == "ok" {
					// The model may be shown the result in another notation, or with a note after it.
					shown := or(step.ToolCall.Result, "") + step.Output
					for _, value := range gjson.ParseBytes(want.Result).Map() {
						unless("tool_results", "the result's holding "+value.Str, strings.Contains(shown, value.Str), true)
					}
					unless("tool_spans", "having a span", step.SpanID != "", true)
				}
			}
		})
	}
}

func TestAnEncodedRunReadsBackAsTheSameSteps(t *testing.T) {
	for _, recording := range corpus.Load(t, "*/*") {
		for _, run := range recordedRuns(t, recording, recording.Exports) {
			set := traceSet{}
			id := pcommon.TraceID{1}
			set.addSpans(dialect.Encode(run, id))
			again := dialect.Assemble(set[id.String()], dialect.Options{})
			expect(t, recording.Name, outline(again), outline(run))
			// Schemas are written compactly.
			compact := func(run *trajectory.Run) string { return strings.ReplaceAll(canon.Marshal(modelCalls(run)), " ", "") }
			expect(t, recording.Name+": the model calls", compact(again), compact(run))
		}
	}
}
