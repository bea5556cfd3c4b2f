// The race detector makes this take minutes, and the other tests send concurrently too.
//go:build !race

package client

import (
	"fmt"
	"net/http"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/fielddiff"
	"github.com/backstep-dev/backstep/internal/labelled"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/trajectory"
)

func TestEachLabelledTranscriptIsOneRunWithTheStepsAndGradesOfTheGradeRoute(t *testing.T) {
	if testing.Short() {
		t.Skip("imports hundreds of transcripts")
	}
	t.Parallel()
	records := map[string]labelled.Run{}
	for _, record := range labelled.Load(t) {
		records[record.ID] = record
	}
	b := newBackend(t)
	files, _ := filepath.Glob(filepath.Join(labelled.Dir(t), "*.jsonl.gz"))
	b.importing("", files...).succeeded(t)
	pending, _, err := b.store.Due(t.Context(), store.DueQuery{Now: time.Now().Add(time.Hour), IdleTimeout: time.Second, Limit: 1000})
	must(t, err)
	expect(t, "the count of runs", len(pending), 475)
	keys := make([]store.TraceKey, len(pending))
	for i, trace := range pending {
		keys[i] = trace.TraceKey
	}

	must(t, b.store.Traces(t.Context(), keys, func(_ store.TraceKey, trace *store.Trace, err error) {
		must(t, err)
		id, _ := dialect.SpanTree(&trace.Trace)[0].Attributes().Get("backstep.import.id")
		record, run := records[id.Str()], dialect.Assemble(&trace.Trace, dialect.Options{})
		delete(records, record.ID)
		messages, totals := gjson.ParseBytes(record.Messages), run.Totals()
		expect(t, record.ID+": the model calls", totals.ModelCalls, len(messages.Get(`#(role=="assistant")#`).Array()))
		expect(t, record.ID+": the tool calls", totals.ToolCalls, len(messages.Get("#.tool_calls.#.id|@flatten").Array()))
		expect(t, record.ID+": the model", run.LastTurn().ModelCall.Model, record.Model)
		expectSameSteps(t, record, run)
		b.expectSameGrades(record, run)
	}))
	expect(t, "the count of records without a run", len(records), 0)
}

func expectSameSteps(t *testing.T, record labelled.Run, run *trajectory.Run) {
	direct, err := dialect.Transcript(string(record.Messages), string(record.Tools))
	must(t, err)
	// Ids differ, and only a record names its model.
	content := func(step *trajectory.Step) []any {
		content := []any{step.Kind, step.Input, step.Output, step.Error, step.Stop}
		if call := step.ModelCall; call != nil {
			content = append(content, call.Input, call.Output, len(call.Tools), call.FinishReason)
		}
		if call := step.ToolCall; call != nil {
			content = append(content, call.CallID, call.Name, call.Arguments, call.Result, call.Outcome)
		}
		return content
	}
	expect(t, record.ID+": the count of steps", len(run.Steps), len(direct.Steps))
	for i := range min(len(run.Steps), len(direct.Steps)) {
		if got, want := content(run.Steps[i]), content(direct.Steps[i]); !reflect.DeepEqual(got, want) {
			t.Fatalf("%s: step %d differs in %v", record.ID, i, fielddiff.Texts(canon.Marshal(want), canon.Marshal(got)))
		}
	}
}

func (b *backend) expectSameGrades(record labelled.Run, run *trajectory.Run) {
	reference := &grading.Reference{Outputs: record.Reference.Outputs}
	for _, call := range record.Reference.ToolCalls {
		arguments, err := canon.Parse(string(call.Arguments))
		must(b, err)
		reference.ToolCalls = append(reference.ToolCalls, grading.ExpectedCall{Name: call.Name, Arguments: canon.Marshal(arguments)})
	}
	var got, want strings.Builder
	for _, grade := range grading.Evaluate(run, grading.Options{Reference: reference}).Grades {
		fmt.Fprintln(&got, grade.Grader, "VERDICT_"+strings.ToUpper(string(grade.Verdict)), canon.Marshal(grade.Score))
		for _, finding := range grade.Findings {
			fmt.Fprintln(&got, finding.Code, "SEVERITY_"+strings.ToUpper(string(finding.Severity)), finding.Message)
		}
	}
	reply := b.rest(http.MethodPost, "/grade", canon.Marshal(map[string]any{"transcript": record, "reference": record.Reference}))
	for _, grade := range gjson.Get(reply, "grades").Array() {
		fmt.Fprintln(&want, grade.Get("grader"), grade.Get("verdict"), canon.Marshal(grade.Get("score").Value()))
		for _, finding := range grade.Get("findings").Array() {
			fmt.Fprintln(&want, finding.Get("code"), finding.Get("severity"), finding.Get("message"))
		}
	}
	expect(b, record.ID+": the grades", got.String(), want.String())
}
