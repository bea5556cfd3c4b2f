package e2e

import (
	"html"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/corpus"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func (s *server) post(t *testing.T, exports []corpus.Export) {
	t.Helper()
	for _, export := range exports {
		if status, reply := fetch(t, http.MethodPost, s.OTLP+export.Path, string(export.Body), "Content-Type", export.ContentType); status != http.StatusOK {
			t.Fatalf("%s: %d %q", export.File, status, reply)
		}
	}
}

func (s *server) seen(t *testing.T, recording corpus.Recording) corpus.Seen {
	t.Helper()
	var seen corpus.Seen
	for _, id := range recording.TraceIDs {
		run := s.run(t, id)
		seen.ModelCalls += int(run.GetModelCalls())
		seen.InputTokens += run.GetInputTokens()
		seen.OutputTokens += run.GetOutputTokens()
		seen.FinalAnswer = run.GetFinalAnswer()
		seen.Codes = append(seen.Codes, findingCodes(run.GetGrades(), 0)...)
		seen.Failed = seen.Failed || run.GetVerdict() == pb.Verdict_VERDICT_FAIL
		for _, step := range run.GetSteps() {
			if call := step.GetToolCall(); call != nil {
				outcome := strings.ToLower(strings.TrimPrefix(call.GetOutcome().String(), "OUTCOME_"))
				seen.ToolCalls = append(seen.ToolCalls, corpus.Call{Name: call.GetName(), Arguments: call.GetArguments(), Outcome: outcome})
			}
		}
	}
	return seen
}

func TestRecordedRunsMatchAndTheirPagesShowIt(t *testing.T) {
	t.Parallel()
	s := serve(t)
	recordings := corpus.Load(t, "vercel-ai-7/*")
	for _, recording := range recordings {
		s.post(t, recording.Exports)
		seen := s.seen(t, recording)
		recording.Check(t, seen)

		_, page := fetch(t, http.MethodGet, s.URL+"/runs/"+recording.TraceIDs[0], "")
		shown := slices.Concat(recording.Faults, []string{recording.FinalAnswer, recording.ToolCalls[0].Name})
		for _, text := range shown {
			if !strings.Contains(html.UnescapeString(page), text) {
				t.Errorf("%s: the page lacks %q", recording.Name, text)
			}
		}
	}

	eventually(t, "every run is settled", func() bool { return len(s.runs(t, "")) == len(recordings) && len(s.runs(t, "running=true")) == 0 })
	listed := s.runs(t, "")
	for i, summary := range listed {
		run := s.run(t, summary.GetId())
		if summary.GetVerdict() != run.GetVerdict() || summary.GetInputTokens() != run.GetInputTokens() ||
			summary.GetSpanCount() != run.GetSpanCount() || summary.GetStopReason() != run.GetStopReason() || len(summary.GetSteps()) > 0 {
			t.Errorf("the list has %v for the run %v", summary, run)
		}
		if i > 0 && summary.GetStartTime().AsTime().After(listed[i-1].GetStartTime().AsTime()) {
			t.Error("the list is not newest first")
		}
	}
}
