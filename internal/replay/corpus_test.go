package replay_test

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/otlp"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

func runsOf(t *testing.T, recording corpus.Recording) (runs []*trajectory.Run) {
	var all dialect.Trace
	for i, export := range recording.Exports {
		body, isJSON := slices.Clone(export.Body), strings.Contains(export.ContentType, "json")
		switch path.Base(export.Path) {
		case "traces":
			spans, _, err := otlp.Traces(body, isJSON)
			equal(t, err, nil)
			all.Add(spans)
		case "logs":
			logs, _, err := otlp.Logs(body, isJSON)
			equal(t, err, nil)
			all.AddLogs(logs, uint64(i))
		}
	}
	for _, id := range recording.TraceIDs {
		other := func(traceID pcommon.TraceID) bool { return traceID.String() != id }
		runs = append(runs, dialect.Assemble(&dialect.Trace{
			Spans: slices.DeleteFunc(slices.Clone(all.Spans), func(span dialect.Span) bool { return other(span.TraceID()) }),
			Logs:  slices.DeleteFunc(slices.Clone(all.Logs), func(log dialect.Log) bool { return other(log.TraceID()) }),
		}, dialect.Options{Idle: true}))
	}
	return runs
}

// parrot gives recorded replies in turn.
type parrot struct{ turns []*trajectory.Step }

var errNoMoreReplies = errors.New("the recording has no more replies")

func (p *parrot) Complete(_ context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error) {
	if len(p.turns) == 0 {
		return nil, errNoMoreReplies
	}
	call.Output, p.turns = p.turns[0].ModelCall.Output, p.turns[1:]
	return &call, nil
}

// A model that replies as recorded must find every recorded result, and end where the run did.
func TestEveryStackThatRecordsContentCanBeForked(t *testing.T) {
	forked, withoutContent := map[string]int{}, map[string]bool{}
	for _, recording := range corpus.Load(t, "*/*") {
		stack := path.Dir(recording.Name)
		for _, run := range runsOf(t, recording) {
			if slices.ContainsFunc(run.Gaps, func(gap trajectory.Gap) bool { return gap.Code == "no_content" || gap.Code == "no_model_spans" }) {
				withoutContent[stack] = true
				continue
			}
			turns := replay.BlameSteps(run, replay.ModeLoop)
			lacksResult := slices.ContainsFunc(run.Steps, func(step *trajectory.Step) bool {
				return step.ToolCall != nil && (step.ToolCall.Result == nil && step.Error == "" || step.ToolCall.Arguments == nil)
			})
			for i, turn := range turns {
				made, err := fork(t, run, turn.ID, setup{Model: &parrot{turns[i:]}})
				switch forked[stack]++; {
				case err == nil && (made.FinalAnswer == run.FinalAnswer || run.FinalAnswer == ""):
				case errors.Is(err, errNoMoreReplies) && run.FinalAnswer == "":
				case lacksResult && (errors.Is(err, replay.ErrNeedsInput) || err != nil && strings.Contains(err.Error(), "with no result")):
				case lacksResult && err != nil && strings.Contains(err.Error(), "leaves out the arguments"):
				case err == nil:
					t.Errorf("%s from turn %d: the answer is %q, want %q", recording.Name, i, made.FinalAnswer, run.FinalAnswer)
				default:
					t.Errorf("%s from turn %d: %v", recording.Name, i, err)
				}
			}
		}
		if forked[stack] == 0 && !withoutContent[stack] {
			t.Errorf("%s was not forked", recording.Name)
		}
	}
	t.Logf("forks by stack: %v; without content: %v", forked, withoutContent)
}

// Whatever recorded a call, each API is sent its tools, and each of its calls with one result.
func TestEveryRecordedCallCanBeSentToEveryAPI(t *testing.T) {
	const flat = `|@flatten:{"deep":true}`
	apis := map[modelapi.API]struct{ calls, results string }{
		modelapi.Chat:      {"messages.#.tool_calls.#.id", "messages.#.tool_call_id"},
		modelapi.Responses: {`input.#(type=="function_call")#.call_id`, `input.#(type=="function_call_output")#.call_id`},
		modelapi.Anthropic: {`messages.#.content.#(type=="tool_use")#.id`, "messages.#.content.#.tool_use_id"},
	}
	ids := func(body []byte, path string) (found []string) {
		for _, id := range gjson.GetBytes(body, path+flat).Array() {
			found = append(found, id.Str)
		}
		return slices.Sorted(slices.Values(found))
	}
	checked := 0
	for _, recording := range corpus.Load(t, "*/*") {
		for _, run := range runsOf(t, recording) {
			for _, step := range run.Steps {
				if step.ModelCall == nil || step.ModelCall.Input == nil {
					continue
				}
				recorded := 0
				for _, message := range step.ModelCall.Input {
					recorded += len(message.PartsOf(trajectory.PartToolCall))
				}
				checked += recorded
				for api, paths := range apis {
					body, err := api.WriteRequest(step.ModelCall)
					calls, tools := ids(body, paths.calls), gjson.GetBytes(body, "tools").Array()
					if err != nil || len(calls) != recorded || slices.Contains(calls, "") || !slices.Equal(calls, ids(body, paths.results)) || len(tools) != len(step.ModelCall.Tools) {
						t.Errorf("%s on %s: %v in %s", recording.Name, api, err, body)
					}
				}
			}
		}
	}
	if checked == 0 {
		t.Error("no prompt held a call")
	}
}
