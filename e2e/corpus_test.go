package e2e

import (
	"bytes"
	"fmt"
	"html"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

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
		if len(run.GetSteps()) > 0 {
			seen.FinalAnswer = run.GetFinalAnswer()
		}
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

// postTogether sends requests from several connections, so that they share commits.
func (s *server) postTogether(t *testing.T, exports []corpus.Export) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(32)
	for _, export := range exports {
		group.Go(func() error {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.OTLP+export.Path, bytes.NewReader(export.Body))
			if err != nil {
				return err
			}
			request.Header = http.Header{"Content-Type": {export.ContentType}}
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if response.StatusCode != http.StatusOK {
				return fmt.Errorf("%s: %s", export.File, response.Status)
			}
			return nil
		})
	}
	must(t, group.Wait())
}

func TestEveryRecordingMatchesShuffledAndSentTwice(t *testing.T) {
	if testing.Short() {
		t.Skip("it sends the whole corpus twice more")
	}
	t.Parallel()
	policy := tempFile(t, "policy.json", string(corpus.Policy(t)))
	s := serve(t, "--policy", policy, "--idle-timeout", "1s")

	recordings := corpus.Load(t, "*/*")
	var exports []corpus.Export
	traces := 0
	for _, recording := range recordings {
		exports, traces = slices.Concat(exports, recording.Exports, recording.Exports), traces+len(recording.TraceIDs)
	}
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(exports), func(i, j int) { exports[i], exports[j] = exports[j], exports[i] })
	s.postTogether(t, exports)
	eventually(t, "every run is settled", func() bool { return len(s.runs(t, "")) >= traces && len(s.runs(t, "running=true")) == 0 })
	for _, recording := range recordings {
		eventually(t, "its runs are idle", func() bool { return !s.run(t, recording.TraceIDs[0]).GetRunning() })
		recording.Check(t, s.seen(t, recording))
	}

	// This stack makes a trace of each model call, and only the conversation holds them together.
	split := corpus.Load(t, "openai-openinference/ok")[0]
	_, run := fetch(t, http.MethodGet, s.URL+"/runs/"+split.TraceIDs[0], "")
	link := regexp.MustCompile(`href="([^"]*conversation=[^"]*)"`).FindStringSubmatch(run)
	if link == nil {
		t.Fatal("the run's page does not lead to its conversation")
	}
	if _, list := fetch(t, http.MethodGet, s.URL+html.UnescapeString(link[1]), ""); strings.Count(list, `id="run-`) != len(split.TraceIDs) {
		t.Errorf("the conversation lists %d runs, want %d", strings.Count(list, `id="run-`), len(split.TraceIDs))
	}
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
