package replay_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/otlp"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/sdk"
	"github.com/backstep-dev/backstep/trajectory"
)

// program is an agent on the real SDK. It runs a turn's tools at once, has sub-agents, asks before
// a refund, and has a critic judge its answer; a rejected answer is routed to another model.
type program struct {
	url string
	// effects counts the tools that really ran, and judgements the critiques, routings and approvals.
	effects, searches, judgements atomic.Int32
	// The rest are changes to its code.
	system, stronger         string
	unwrapped, crash, silent bool
}

func (p *program) run(ctx context.Context, question string) error {
	recorder, err := sdk.Setup(ctx, sdk.WithEndpoint(p.url))
	if err != nil {
		return err
	}
	if p.silent {
		recorder = nil
	}
	_, err = recorder.Run(ctx, sdk.Agent{Name: "boss", Input: question}, func(ctx context.Context) (string, error) {
		state := struct{ Model string }{"small"}
		history := []string{say("system", p.system+"Now: "+sdk.Now(ctx).Format(time.RFC3339Nano)), say("user", question)}
		answer, err := p.converse(ctx, state.Model, &history)
		if err != nil || p.crash {
			return "", errors.Join(err, errors.New("boom"))
		}
		verdict, err := sdk.Critique(ctx, "judge", func(ctx context.Context) (sdk.Verdict, error) {
			p.judgements.Add(1)
			said, err := p.converse(ctx, "critic", &[]string{say("user", "Judge: "+answer)})
			return sdk.Verdict{Passed: said == "good"}, err
		})
		if err != nil || verdict.Passed {
			return answer, err
		}
		choice, err := sdk.Route(ctx, "model", nil, func(context.Context) (sdk.Choice, error) {
			p.judgements.Add(1)
			return sdk.Choice{Decision: "large" + p.stronger}, nil
		})
		if err != nil {
			return "", err
		}
		state.Model = choice.Decision
		sdk.State(ctx, &state)
		history = append(history, say("user", "Again."))
		return p.converse(ctx, state.Model, &history)
	})
	return errors.Join(err, recorder.Shutdown(ctx))
}

func (p *program) converse(ctx context.Context, model string, history *[]string) (string, error) {
	for {
		body := fmt.Sprintf(`{"model":%q,"messages":[%s]}`, model, strings.Join(*history, ","))
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, p.url+"/v1/chat/completions", strings.NewReader(body))
		response, err := sdk.OpenAIMiddleware(request, http.DefaultClient.Do)
		if err != nil {
			return "", err
		}
		data, _ := io.ReadAll(response.Body)
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			return "", errors.New(string(data))
		}
		reply := gjson.GetBytes(data, "choices.0.message")
		*history = append(*history, reply.Raw)
		calls := reply.Get("tool_calls").Array()
		if len(calls) == 0 {
			return reply.Get("content").Str, nil
		}
		results, failures := make([]string, len(calls)), make([]error, len(calls))
		var tools sync.WaitGroup
		for i, call := range calls {
			tools.Go(func() {
				text, err := p.execute(ctx, sdk.ToolCall{ID: call.Get("id").Str, Name: call.Get("function.name").Str, Arguments: call.Get("function.arguments").Str})
				if errors.Is(err, sdk.ErrReplayStopped) {
					failures[i] = err
				} else if err != nil {
					text = "Error: " + err.Error()
				}
				results[i] = result(call.Get("id").Str, text)
			})
		}
		if tools.Wait(); errors.Join(failures...) != nil {
			return "", errors.Join(failures...)
		}
		*history = append(*history, results...)
	}
}

func (p *program) execute(ctx context.Context, call sdk.ToolCall) (string, error) {
	if call.Name == "refund" {
		approval, err := sdk.Approve(ctx, call, func(context.Context) (sdk.Approval, error) {
			p.judgements.Add(1)
			return sdk.Approval{Granted: true}, nil
		})
		if err != nil || !approval.Granted {
			return "denied", err
		}
	}
	attempts := 0
	work := func(ctx context.Context) (string, error) {
		if call.Name == "expert" {
			topic := gjson.Get(call.Arguments.(string), "topic").Str
			return sdk.Run(ctx, sdk.Agent{Name: topic}, func(ctx context.Context) (string, error) {
				return p.converse(ctx, topic, &[]string{say("user", "Look up "+topic)})
			})
		}
		p.effects.Add(1)
		if attempts++; call.Name == "flaky" && attempts == 1 {
			return "", sdk.ErrorTransient.Wrap(errors.New("timed out"))
		}
		if call.Name == "search" {
			found, err := sdk.Retrieve(ctx, "help", "returns", func(context.Context) ([]sdk.Document, error) {
				p.searches.Add(1)
				return []sdk.Document{{Content: "30 days"}}, nil
			})
			return fmt.Sprint(found), err
		}
		return call.Name + "-" + sdk.Random(ctx, "receipt", rand.Text)[:4], nil
	}
	if p.unwrapped {
		return work(ctx)
	}
	text, err := sdk.Tool(ctx, call, work)
	if sdk.ClassOf(err) == sdk.ErrorTransient {
		return sdk.Tool(ctx, call, work)
	}
	return text, err
}

// wits answers by what it is asked, so that it serves parallel branches in any order.
func wits(t *testing.T) *model {
	return &model{t: t, reply: func(_ context.Context, _ int, request gjson.Result) string {
		messages, name := request.Get("messages").Array(), request.Get("model").Str
		last := messages[len(messages)-1]
		switch said := last.Get("content").Str; {
		case name == "critic":
			return say("assistant", map[bool]string{true: "bad", false: "good"}[strings.Contains(said, "flaky")])
		case said == "Again.":
			return say("assistant", "Answered by "+name)
		case last.Get("role").Str == "tool":
			return say("assistant", "Got "+strings.Join(strings.Fields(strings.NewReplacer(`"`, " ", ",", " ", "[", "", "]", "").Replace(request.Get(`messages.#(role=="tool")#.content`).Raw)), " "))
		case strings.HasPrefix(said, "Look up"):
			return ask("s get {}")
		case said == "experts":
			return ask(`a expert {"topic":"tax"}`, `b expert {"topic":"law"}`)
		case said == "thrice":
			return ask("a get {}", "b get {}", "c get {}")
		default:
			return ask("a " + said + " {}")
		}
	}}
}

// recordProgram runs the program for real, and returns the run that its spans make.
func recordProgram(t *testing.T, p *program, question string) *trajectory.Run {
	t.Helper()
	t.Setenv("BACKSTEP_FORK_URL", "")
	t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "")
	m, trace := wits(t), &dialect.Trace{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/v1/traces" {
			spans, _, err := otlp.Traces(body, false)
			equal(t, err, nil)
			trace.Add(spans)
			return
		}
		request, _ := modelapi.Chat.ReadRequest(body)
		call, _ := m.Complete(r.Context(), request)
		modelapi.Chat.WriteReply(w, body, call)
	}))
	p.url = server.URL
	equal(t, p.run(t.Context(), question), nil)
	server.Close()
	return dialect.Assemble(trace, dialect.Options{})
}

// drive runs the program in a session, as a runner would.
func drive(t *testing.T, p *program, session *replay.Session) (*trajectory.Run, error) {
	t.Helper()
	// The SDK remembers by URL that a replay has stopped, and ports are reused.
	path := "/" + rand.Text()
	server := httptest.NewServer(http.StripPrefix(path, session))
	defer server.Close()
	p.url = server.URL + path
	t.Setenv("BACKSTEP_FORK_URL", p.url)
	t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "backstep.fork.run_id=parent,backstep.fork.mode=program")
	failure := ""
	if err := p.run(t.Context(), session.Input()); err != nil {
		failure = err.Error()
	}
	made, err := session.Finish(failure)
	return stored(t, made, replay.ModeProgram), err
}

func forkProgram(t *testing.T, p *program, run *trajectory.Run, step *trajectory.Step, s setup) (*trajectory.Run, error) {
	t.Helper()
	defer unchanged(t, run)()
	s.Mode = replay.ModeProgram
	return drive(t, p, mustPrepare(t, run, step.ID, s).Session(t.Context(), replay.World{Model: s.Model, Tools: s.Live}))
}

// nth returns the nth step of a name, from 0.
func nth(t *testing.T, run *trajectory.Run, name string, n int) *trajectory.Step {
	t.Helper()
	for _, step := range run.Steps {
		if step.Name == name {
			if n--; n < 0 {
				return step
			}
		}
	}
	t.Fatalf("there is no such step %s in %s", name, origins(run))
	return nil
}

// origins lists a fork's steps by name, with the first letter of each one's origin.
func origins(run *trajectory.Run) string {
	var steps []string
	for _, step := range run.Steps {
		steps = append(steps, fmt.Sprintf("%s:%.1s", step.Name, step.Origin))
	}
	return strings.Join(steps, " ")
}

func models(m *model) string {
	var names []string
	for _, request := range m.requests {
		names = append(names, request.Get("model").Str)
	}
	return strings.Join(names, " ")
}

func post(session *replay.Session, path string, body any) *httptest.ResponseRecorder {
	data, isText := body.(string)
	if !isText {
		encoded, _ := json.Marshal(body)
		data = string(encoded)
	}
	reply := httptest.NewRecorder()
	session.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, path, bytes.NewBufferString(data)))
	return reply
}
