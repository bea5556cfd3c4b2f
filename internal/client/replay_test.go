package client

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// standIn is a server that misbehaves on cue. The e2e tests run these commands against the real one.
type standIn struct {
	flags serverFlags

	mu sync.Mutex
	// bodies holds the requests to each path.
	bodies map[string][]string
}

// reply answers the nth request to a path, from 1. JSON that has a code is an error, and nothing breaks the connection.
type reply func(n int, body string) string

func always(json string) reply { return func(int, string) string { return json } }

func newStandIn(t *testing.T, routes map[string]reply) *standIn {
	s := &standIn{bodies: map[string][]string{}}
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path := strings.TrimPrefix(r.URL.Path, "/api/v1/")
		body, _ := io.ReadAll(r.Body)
		s.mu.Lock()
		s.bodies[path] = append(s.bodies[path], string(body))
		n := len(s.bodies[path])
		s.mu.Unlock()
		json := "{}"
		if routes[path] != nil {
			json = routes[path](n, string(body))
		}
		w.Header().Set("Content-Type", "application/json")
		switch {
		case json == "":
			panic(http.ErrAbortHandler)
		case strings.HasPrefix(json, `{"code": 14`):
			w.WriteHeader(http.StatusServiceUnavailable)
		case strings.HasPrefix(json, `{"code"`):
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, json)
	}))
	t.Cleanup(listener.Close)
	s.flags = serverFlags{Server: listener.URL, patience: time.Second}
	return s
}

func (s *standIn) requests(path string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bodies[path]
}

func (s *standIn) replaying(ctx context.Context, command *Replay) (int, outcome) {
	var stdout, stderr bytes.Buffer
	command.Server = s.flags
	status, err := command.run(ctx, nil, &stdout, &stderr)
	return status, outcome{stdout.String(), stderr.String(), err}
}

const running = `{"id": "r", "status": "REPLAY_STATUS_RUNNING"}`

func TestAReplayIsAskedForOnce(t *testing.T) {
	for answer, cause := range map[string]string{"": "may have started all the same", `{"code": 14, "message": "the store is down"}`: "the store is down"} {
		server := newStandIn(t, map[string]reply{"replays": always(answer)})
		_, result := server.replaying(t.Context(), parsed[Replay](t, runID))
		result.couldNotRun(t, cause)
		expect(t, "the requests to start", len(server.requests("replays")), 1)
	}
}

func TestNothingStartsPastAnObstacleOrACheck(t *testing.T) {
	server := newStandIn(t, map[string]reply{"replays:check": func(n int, _ string) string { return []string{`{"obstacle": "no provider"}`, "{}"}[n-1] }})
	_, result := server.replaying(t.Context(), parsed[Replay](t, runID))
	result.couldNotRun(t, "cannot start: no provider")
	_, result = server.replaying(t.Context(), parsed[Replay](t, runID, "--check"))
	result.succeeded(t)
	expect(t, "the requests to start", len(server.requests("replays")), 0)
}

func TestAnInterruptWhileAReplayStartsCancelsIt(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	server := newStandIn(t, map[string]reply{
		"replays":          func(int, string) string { interrupt(); return running },
		"replays/r:cancel": always(running),
		"replays/r":        always(`{"id": "r", "status": "REPLAY_STATUS_CANCELLED"}`),
	})
	status, result := server.replaying(ctx, parsed[Replay](t, runID))
	expect(t, "the report", result.succeeded(t), "\nThe replay was cancelled.\n")
	expect(t, "the status", status, exitCouldNotRun)
	expect(t, "the requests to cancel", len(server.requests("replays/r:cancel")), 1)
}

func TestAReplaysTextCannotActOnTheTerminal(t *testing.T) {
	const evil = `"a\u001b]0;x\u0007\u009b2J\u202e\rb"`
	server := newStandIn(t, map[string]reply{
		"runs/" + runID: always(`{"steps": [{"id": "s", "summary": ` + evil + `}]}`),
		"replays:check": always(`{"step_id": "s", "model": ` + evil + `, "provider": "p", "warnings": [{"message": ` + evil + `}]}`),
		"replays": always(`{"id": "r", "status": "REPLAY_STATUS_FAILED", "error": ` + evil + `, "forks": [{"error": "other"}, {"error": ` + evil + `},
			{"status": "REPLAY_STATUS_NEEDS_INPUT", "run_id": "f", "open_step_id": "o"}]}`),
		"runs/f/steps/o": always(`{"tool_call": {"name": ` + evil + `, "arguments": ` + evil + `}}`),
	})
	for _, flag := range []string{"--json", "--list-steps", "--check", "--control"} {
		_, result := server.replaying(t.Context(), parsed[Replay](t, runID, flag))
		if all := result.succeeded(t) + result.stderr; strings.ContainsAny(all, "\x1b\a\u009b\u202e\r") || !strings.Contains(all, "0;x") {
			t.Errorf("%s printed %q", flag, all)
		}
	}
}

func TestTheExitStatusOfAReplay(t *testing.T) {
	words := strings.NewReplacer(
		"PASS", `{"status": "REPLAY_STATUS_SUCCEEDED", "verdict": "VERDICT_PASS"}`, "FAIL", `{"status": "REPLAY_STATUS_SUCCEEDED", "verdict": "VERDICT_FAIL"}`,
		"STOP", `{"status": "REPLAY_STATUS_FAILED", "verdict": "VERDICT_PASS"}`, "PAUSE", `{"status": "REPLAY_STATUS_NEEDS_INPUT", "verdict": "VERDICT_PASS"}`,
		"CONTROL", `"request": {"control": true}`)
	for fields, want := range map[string]int{
		`"forks": [PASS, PASS]`: 0, `"forks": [PASS, FAIL, STOP]`: 1, `"forks": [STOP]`: 2, `"forks": []`: 2, `"forks": [PASS, STOP]`: 3, `"forks": [PAUSE]`: 3,
		`"forks": [PASS], "status": "REPLAY_STATUS_CANCELLED"`:                    2,
		`"forks": [PASS], "skipped": [{}]`:                                        3,
		`"forks": [PASS], "progress": {"estimate": {"forks": 2}}`:                 3,
		`"forks": [PASS, FAIL], CONTROL, "outcome": {"effect": "EFFECT_HELPED"}`:  0,
		`"forks": [PASS, FAIL], CONTROL, "outcome": {"effect": "EFFECT_HURT"}`:    1,
		`"forks": [PASS, PASS], CONTROL, "outcome": {"effect": "EFFECT_UNCLEAR"}`: 3,
	} {
		replay := &pb.Replay{}
		must(t, protojson.Unmarshal([]byte("{"+words.Replace(fields)+"}"), replay))
		expect(t, fields, replayStatus(replay, replay.GetForks()), want)
	}
}

func TestTheChartOfBlame(t *testing.T) {
	replay := &pb.Replay{}
	must(t, protojson.Unmarshal([]byte(`{"blame": {"conclusion": "BLAME_CONCLUSION_FOUND", "step_id": "b", "probability": 0.93, "points": [
		{"step_id": "a", "position": 2, "summary": "Asks", "passed": 9, "failed": 1, "failure_rate": {"estimate": 0.1, "low": 0.02, "high": 0.4}, "probability": 0.07},
		{"step_id": "b", "position": 4, "summary": "Pays", "failed": 5, "failure_rate": {"estimate": 1, "low": 0.57, "high": 1}, "probability": 0.93},
		{"step_id": "c", "position": 12, "summary": "Ends"}]}}`), replay))
	expect(t, "the chart", describeBlame(replay), `
  STEP  FAILED  0%                 100%  RATE (95%)          TO BLAME  WHAT HAPPENED
  2     1/10    |--o------            |  10% (2% to 40%)     7%        Asks
> 4     5/5     |           ---------o|  100% (57% to 100%)  93%       Pays
  12    0/0     |                     |  no verdicts         0%        Ends

Each row is the forks that kept all before that step, and took it afresh.
To blame: step 4 (b), with a probability of 93%.
`)
}

// runUntil runs a runner until the server has heard of the end of that many forks, and returns its log.
func runUntil(t *testing.T, forks int, claim, report reply, args ...string) (ends []*pb.ReportForkRequest, log string) {
	ctx, interrupt := context.WithTimeout(t.Context(), time.Minute)
	defer interrupt()
	var mu sync.Mutex
	server := newStandIn(t, map[string]reply{
		"runner:claim": func(n int, body string) string {
			time.Sleep(5 * time.Millisecond)
			return claim(n, body)
		},
		"runner:report": func(n int, body string) string {
			request := &pb.ReportForkRequest{}
			_ = protojson.Unmarshal([]byte(body), request)
			mu.Lock()
			defer mu.Unlock()
			if !request.GetEnded() {
				return report(n, body)
			}
			if ends = append(ends, request); len(ends) == forks {
				interrupt()
			}
			return "{}"
		},
	})
	var stderr bytes.Buffer
	command := parsed[Runner](t, args...)
	command.Server, command.reportInterval = server.flags, 10*time.Millisecond
	must(t, command.run(ctx, &stderr))
	expect(t, "the forks that ended", len(ends), forks)
	return ends, strings.ReplaceAll(stderr.String(), server.flags.Server, "SERVER")
}

func inTurn(replies ...string) reply {
	return func(n int, _ string) string { return append(replies, "{}")[min(n-1, len(replies))] }
}

func TestARunnerOutlastsItsServer(t *testing.T) {
	claims := inTurn("{}", "", `{"code": 14, "message": "starting"}`, "", `{"token": "t", "agent": "a", "input": "Hi"}`)
	ends, log := runUntil(t, 1, claims, always("{}"), "--", "sh", "-c", `echo "$(cat) $BACKSTEP_FORK_AGENT $BACKSTEP_FORK_URL"; exit 3`)
	if failure := ends[0].GetFailure(); !strings.HasPrefix(failure, "the agent exited with status 3\nHi a http://") || !strings.HasSuffix(failure, "/api/v1/forks/t") {
		t.Errorf("the failure is %q", failure)
	}
	if strings.Count(log, "Lost the server") != 1 || strings.Count(log, "is back") != 1 || strings.Count(log, "\n") != 4 {
		t.Error(log)
	}
}

func TestARunnerEndsAgentsThatAreStoppedOrForgotten(t *testing.T) {
	t.Parallel()
	claims := inTurn(`{"token": "stopped"}`, `{"token": "forgotten"}`)
	seen := map[bool]bool{}
	ends, log := runUntil(t, 2, claims, func(_ int, body string) string {
		stopped := strings.Contains(body, "stopped")
		if seen[stopped] = true; len(seen) < 2 {
			return "{}" // Both must run at once.
		}
		return map[bool]string{true: `{"stop": "cancelled"}`, false: `{"code": 5, "message": "no such fork"}`}[stopped]
	}, "--parallel=2", "sleep", "600")
	for _, end := range ends {
		expect(t, "the failure", end.GetFailure(), "the agent was ended by a signal (terminated)")
	}
	if !strings.Contains(log, "stopped: cancelled") || !strings.Contains(log, "stopped: no such fork") {
		t.Error(log)
	}
}

func TestARunnerClaimsNothingWithoutItsCommand(t *testing.T) {
	server, command := newStandIn(t, nil), parsed[Runner](t, "--", "no-such-agent")
	command.Server = server.flags
	outcome{err: command.run(t.Context(), io.Discard)}.couldNotRun(t, `cannot start "no-such-agent"`)
	expect(t, "the claims", len(server.requests("runner:claim")), 0)
}
