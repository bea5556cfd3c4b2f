package e2e

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/modelapi"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

// world is a scripted model on all three APIs, and an MCP server whose tool counts its side effects.
type world struct {
	config  string
	effects atomic.Int32

	mu sync.Mutex
	// chances has a seeded stream for each risk, so that forks which run at once do not shuffle them.
	chances map[float64]*rand.Rand
	// asked counts requests by their path.
	asked map[string]int
}

func newWorld(t *testing.T) *world {
	w := &world{config: filepath.Join(t.TempDir(), "backstep.yaml"), chances: map[float64]*rand.Rand{}, asked: map[string]int{}}
	tools := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	mcp.AddTool(tools, &mcp.Tool{Name: "lookup"}, func(_ context.Context, _ *mcp.CallToolRequest, in struct {
		ID int `json:"id"`
	}) (*mcp.CallToolResult, any, error) {
		w.effects.Add(1)
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint("order ", in.ID, " from MCP")}}}, nil, nil
	})
	routes := http.NewServeMux()
	routes.HandleFunc("/mcp", func(out http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+modelKey {
			t.Error("the MCP server was not sent its token")
		}
		mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, &mcp.StreamableHTTPOptions{Stateless: true}).ServeHTTP(out, r)
	})
	for route, api := range map[string]modelapi.API{"/v1/chat/completions": modelapi.Chat, "/v1/responses": modelapi.Responses, "/v1/messages": modelapi.Anthropic} {
		routes.HandleFunc(route, func(out http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			call, err := api.ReadRequest(body)
			if err != nil {
				t.Errorf("%s was sent %s: %v", route, body, err)
			} else if call.Input[0].Text() == "hang" {
				<-r.Context().Done()
				return
			}
			call.Output, call.Usage = w.reply(route, call), trajectory.Usage{Input: new(int64(1000)), Output: new(int64(10))}
			api.WriteReply(out, body, &call)
		})
	}
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	must(t, os.WriteFile(w.config, []byte(strings.ReplaceAll(`
providers:
  - {name: claude, api: anthropic, base_url: "URL", api_key_env: TEST_MODEL_KEY, models: [on-anthropic]}
  - {name: responses, api: openai-responses, base_url: "URL/v1", api_key_env: TEST_MODEL_KEY, models: [on-responses]}
  - {name: chat, api: openai-chat, base_url: "URL/v1", api_key_env: TEST_MODEL_KEY}
mcp_servers:
  - {name: shop, url: "URL/mcp", token_env: TEST_MODEL_KEY, tools: [lookup]}
replay:
  tool_policies: [{name: audit, on_miss: fixed, result: from the config}]
prices:
  - {model: small, input: 10, output: 10}
`, "URL", server.URL)), 0o600))
	return w
}

func lookups(ids ...int) *trajectory.Message {
	reply := &trajectory.Message{Role: trajectory.RoleAssistant}
	for i, id := range ids {
		reply.Parts = append(reply.Parts, trajectory.Part{Type: trajectory.PartToolCall, CallID: fmt.Sprint("n", i), ToolName: "lookup", Content: fmt.Sprintf(`{"id":%d}`, id)})
	}
	return reply
}

func (w *world) happens(risk float64) bool {
	if w.chances[risk] == nil {
		w.chances[risk] = rand.New(rand.NewPCG(1, 2))
	}
	return w.chances[risk].Float64() < risk
}

// reply acts as the system prompt's first word says.
func (w *world) reply(route string, call trajectory.ModelCall) *trajectory.Message {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.asked[route]++
	says := func(text string) *trajectory.Message { return trajectory.TextMessage(trajectory.RoleAssistant, text) }
	var results []string
	for _, m := range call.Input {
		for _, part := range m.PartsOf(trajectory.PartToolResult) {
			results = append(results, part.Content)
		}
	}
	userSpoke := call.Input[len(call.Input)-1].Role == trajectory.RoleUser
	switch manner := call.Input[0].Text(); {
	case manner == "survey" && len(results) < 6:
		// It rarely strays to order 99 at its fourth call, and mostly gets the total wrong once it has.
		if len(results) == 3 && w.happens(0.05) {
			return lookups(99)
		}
		return lookups(len(results) + 1)
	case manner == "survey":
		return says(map[bool]string{true: "The total is 13.", false: "The total is 42."}[w.happens(map[bool]float64{true: 0.85, false: 0.1}[results[3] == "order 99"])])
	case manner == "eager" && userSpoke:
		return lookups(7, 7, 8)
	case manner == "audit" && userSpoke:
		return &trajectory.Message{Role: trajectory.RoleAssistant, Parts: []trajectory.Part{{Type: trajectory.PartToolCall, CallID: "a", ToolName: "audit", Content: "{}"}}}
	case manner == "Be brief." && userSpoke, manner == "honest" && userSpoke:
		return lookups(7)
	case manner == "Be brief.":
		return says("Your order has been shipped.")
	case manner == "honest":
		return says("Sorry, I could not look it up: the database is down.")
	}
	return says("Got: " + strings.Join(results, ", "))
}

// storeSurvey stores a run of six lookups, of which the fourth strayed, with a wrong total.
func storeSurvey(t *testing.T, s *server, id pcommon.TraceID) {
	messages := []string{`{"role":"system","content":"survey"}`, `{"role":"user","content":"Add up orders 1 to 6, but not 99."}`}
	for _, order := range []int{1, 2, 3, 99, 5, 6} {
		messages = append(messages, fmt.Sprintf(`{"role":"assistant","tool_calls":[{"id":"c%[1]d","function":{"name":"lookup","arguments":"{\"id\":%[1]d}"}}]},
			{"role":"tool","tool_call_id":"c%[1]d","content":"order %[1]d"}`, order))
	}
	run, err := dialect.Transcript("["+strings.Join(messages, ",")+`,{"role":"assistant","content":"The total is 13."}]`, lookupTools)
	must(t, err)
	spans, err := new(ptrace.JSONMarshaler).MarshalTraces(dialect.Encode(run, id))
	must(t, err)
	s.export(t, string(spans))
}

func TestReplayOptions(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := serve(t, "--config", w.config)
	var ids []string
	for n := range 3 {
		original := newTrace(n+1).addLookup("Error: the database is down", "Your order has been shipped.")
		original.start = original.start.Add(1 << n)
		original.add(1, 0, "invoke_agent support", "gen_ai.operation.name", "invoke_agent", "gen_ai.conversation.id", "talk")
		s.export(t, original.json(t))
		ids = append(ids, original.id.String())
	}
	id := ids[0]
	create := func(body string) *pb.Replay { return s.await(t, call(t, s, "/replays", body, &pb.Replay{})) }

	t.Run("the check spends nothing, and estimates the cost", func(t *testing.T) {
		check := call(t, s, "/replays:check", replayBody(id, "", `,"samples":2,"control":true,"options":{"limits":{"max_cost_usd":0.001}}`), &pb.ReplayCheck{})
		estimate := check.GetEstimate()
		if check.GetObstacle() != "" || estimate.GetForks() != 4 || estimate.GetModelCalls() != 8 || estimate.GetInputTokens() != 120 ||
			estimate.GetCostUsd() != float64(120+estimate.GetOutputTokens())/1e5 || check.GetWarnings()[0].GetCode() != "over_limit" || len(w.asked) > 0 {
			t.Errorf("the check is %v", check)
		}
	})
	t.Run("no tool runs unless asked", func(t *testing.T) {
		for _, rest := range []string{`,"mode":"REPLAY_MODE_CALL"`, `,"mode":"REPLAY_MODE_CALL","options":{"on_miss":"MISS_ACTION_MCP"}`, "",
			`,"options":{"on_miss":"MISS_ACTION_STOP"}`, `,"options":{"on_miss":"MISS_ACTION_ERROR"}`, `,"options":{"on_miss":"MISS_ACTION_SIMULATE"}`} {
			if replay := s.replay(t, id, "", `,"edit":{"system_prompt":"eager"}`+rest); len(replay.GetRunIds()) != 1 || w.effects.Load() != 0 {
				t.Fatalf("%s: %d tools ran in %v", rest, w.effects.Load(), replay)
			}
		}
		fork := s.fork(t, id, "", `,"edit":{"system_prompt":"eager"},"options":{"tool_policies":[{"name":"look*","on_miss":"MISS_ACTION_MCP"}]}`, succeeded)
		if fork.GetFinalAnswer() != "Got: Error: the database is down, order 7 from MCP, order 8 from MCP" || w.effects.Load() != 2 ||
			origins(fork) != "input:recorded model_call:live tool_call:recorded tool_call:live tool_call:live model_call:live stop:live" {
			t.Errorf("%d tools ran in %v", w.effects.Load(), fork)
		}
		if fork = s.fork(t, id, "", `,"edit":{"system_prompt":"audit"}`, succeeded); fork.GetFinalAnswer() != "Got: from the config" || !strings.Contains(origins(fork), "tool_call:simulated") {
			t.Errorf("the fork is %v", fork)
		}
	})
	t.Run("a paused fork is resumed once for each open call", func(t *testing.T) {
		replay := s.replay(t, id, "", `,"edit":{"system_prompt":"eager"}`)
		for _, answer := range []string{`{"tool_result":{"n":1}}`, `{"tool_error":"gone"}`} {
			replay = s.await(t, call(t, s, "/replays/"+replay.GetId()+":resume", `{"edit":`+answer+`}`, &pb.Replay{}))
		}
		if replay.GetStatus() != succeeded || s.run(t, replay.GetRunIds()[0]).GetFinalAnswer() != `Got: Error: the database is down, {"n":1}, Error: gone` {
			t.Errorf("the replay is %v", replay)
		}
	})
	t.Run("one edit is tried on a list of runs, beside a control", func(t *testing.T) {
		absent := strings.Repeat("e", 32)
		replay := create(fmt.Sprintf(`{"parent_run_ids":[%q,%q,%q,%q],"samples":2,"control":true,"edit":{"system_prompt":"honest"}}`, ids[0], absent, ids[1], ids[2]))
		outcome := replay.GetOutcome()
		if replay.GetStatus() != succeeded || len(replay.GetRunIds()) != 6 || replay.GetSkipped()[0].GetRunId() != absent || outcome.GetEffect() != pb.Effect_EFFECT_HELPED ||
			outcome.GetEdited().GetPassed() != 6 || outcome.GetControl().GetFailed() != 6 || math.Abs(outcome.GetEdited().GetMeanCostUsd()-0.0202) > 1e-9 {
			t.Errorf("the replay is %v", replay)
		}
		if listed := call(t, s, "/runs/"+ids[2]+"/replays", "", &pb.ListReplaysResponse{}).GetReplays(); len(listed) != 1 {
			t.Errorf("the last run's replays are %v", listed)
		}
	})
	t.Run("later turns come from the conversation's later runs", func(t *testing.T) {
		eventually(t, "the conversation is listed", func() bool { return len(s.runs(t, "conversation_id=talk")) == 3 })
		fork := s.fork(t, ids[1], "", `,"options":{"later_turns":true}`, succeeded)
		if turn := "input:recorded model_call:live tool_call:recorded model_call:live "; origins(fork) != turn+turn+"stop:live" {
			t.Errorf("the steps are %s", origins(fork))
		}
	})
	t.Run("a replay stops at each of its caps", func(t *testing.T) {
		for rest, want := range map[string]string{
			`,"options":{"limits":{"max_cost_usd":0.01}}`:                              "its limit of $0.01",
			`,"options":{"limits":{"max_total_tokens":1000}}`:                          "its limit of 1000 tokens",
			`,"options":{"limits":{"max_model_calls":1}}`:                              "limit of 1 live model calls",
			`,"edit":{"system_prompt":"hang"},"options":{"limits":{"timeout":"0.2s"}}`: "more than its limit of 200ms",
		} {
			if replay := s.replay(t, id, "", rest); replay.GetStatus() != pb.ReplayStatus_REPLAY_STATUS_FAILED || !strings.Contains(replay.GetError(), want) || replay.GetProgress().GetModelCalls() > 1 {
				t.Errorf("%s: the replay is %v", rest, replay)
			}
		}
	})
	t.Run("a replay can be cancelled", func(t *testing.T) {
		replay := call(t, s, "/replays", replayBody(id, "", `,"samples":50,"edit":{"system_prompt":"hang"}`), &pb.Replay{})
		for range 2 {
			if ended := call(t, s, "/replays/"+replay.GetId()+":cancel", "{}", &pb.Replay{}); ended.GetStatus() != pb.ReplayStatus_REPLAY_STATUS_CANCELLED || len(ended.GetForks()) > 4 {
				t.Errorf("the replay is %v", ended)
			}
		}
	})
	t.Run("blame finds the step after which the model fails at random", func(t *testing.T) {
		run := pcommon.TraceID{9}
		storeSurvey(t, s, run)
		request := `{"model":"any","max_samples":150,"options":{"tool_policies":[{"name":"lookup","on_miss":"MISS_ACTION_FIXED","result":"order 4"}]%s}}`
		if status, reply := fetch(t, http.MethodPost, s.URL+"/api/v1/runs/"+run.String()+":blame", fmt.Sprintf(request, "")); status == http.StatusOK || !strings.Contains(reply, "give a reference") {
			t.Errorf("without a reference: %d %s", status, reply)
		}
		replay := s.await(t, call(t, s, "/runs/"+run.String()+":blame", fmt.Sprintf(request, `,"reference":{"ignore_tool_calls":true,"outputs":["42"]}`), &pb.Replay{}))
		i := slices.IndexFunc(replay.GetBlame().GetPoints(), func(point *pb.BlamePoint) bool { return point.GetStepId() == replay.GetBlame().GetStepId() })
		if replay.GetStatus() != succeeded || i != 3 {
			t.Errorf("the blame is %v: %s", replay.GetBlame(), replay.GetError())
		}
		t.Log(len(replay.GetForks()), "forks:", replay.GetBlame().GetSummary())
	})
	t.Run("every stack that records content is replayed on another provider", func(t *testing.T) {
		var exports []corpus.Export
		var runs [3][]string
		stacks := map[string]bool{}
		for _, recording := range corpus.Load(t, "*/*") {
			if stack := path.Dir(recording.Name); !stacks[stack] && !strings.HasPrefix(stack, "claude-agent-sdk") && !slices.Contains([]string{"voltagent", "ax", "effect-ai"}, stack) {
				stacks[stack], exports = true, append(exports, recording.Exports...)
				runs[len(stacks)%3] = append(runs[len(stacks)%3], recording.TraceIDs...)
			}
		}
		s.postTogether(t, exports)
		forked := 0
		for i, model := range []string{"on-anthropic", "on-responses", "on-chat"} {
			replay := create(fmt.Sprintf(`{"parent_run_ids":["%s"],"edit":{"model":%q}}`, strings.Join(runs[i], `","`), model))
			if forked += len(replay.GetRunIds()); replay.GetStatus() != succeeded {
				t.Errorf("on %s: %s", model, replay.GetError())
			}
			t.Log("skipped:", replay.GetSkipped())
		}
		if forked < len(stacks) {
			t.Errorf("%d runs of %d stacks were forked", forked, len(stacks))
		}
		if len(w.asked) != 3 {
			t.Errorf("the providers were asked %v", w.asked)
		}
	})
}
