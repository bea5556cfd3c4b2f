package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// peerFaults are the ways in which a peer misbehaves, with what is said of a provider and of a webhook that does.
var peerFaults = []struct{ name, provider, webhook string }{
	{"none", "", ""},
	{"hangs", "no reply within its timeout of 10s", "no reply came in 10s"},
	{"fails", "answered 500 Internal Server Error: it broke", "it answered with status 500"},
	{"hangs-up", "EOF|reset|timeout", "the connection failed"},
	{"speaks-no-http", "malformed HTTP|timeout", "the reply was not HTTP"},
	// A webhook has taken an alert once it answers 200, whatever follows.
	{"stalls", "no reply within its timeout of 10s", ""},
	{"sends-html", "no choices; check that base_url", ""},
	{"sends-no-choice", "no choices", ""},
	{"never-ends", "the reply is over 32 MiB|timeout", ""},
}

// faultyPeer is a provider and a webhook. It misbehaves if a request's path or body holds fault:NAME.
func faultyPeer(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "application/json")
	switch fault := strings.TrimPrefix(regexp.MustCompile(`fault:[a-z-]+`).FindString(r.URL.Path+" "+string(body)), "fault:"); fault {
	case "hangs":
		<-r.Context().Done()
	case "stalls":
		fmt.Fprint(w, `{"choices":[`)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case "fails":
		w.Header().Set("Retry-After-Ms", "1")
		http.Error(w, `{"error":{"message":"it broke"}}`, http.StatusInternalServerError)
	case "hangs-up", "speaks-no-http":
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(conn, map[string]string{"speaks-no-http": "220 ready\r\n"}[fault])
			_ = conn.Close()
		}
	case "sends-html":
		fmt.Fprint(w, "<html>Please sign in</html>")
	case "sends-no-choice":
		fmt.Fprint(w, `{"choices":[]}`)
	case "never-ends":
		for text, err := strings.Repeat(" ", 1<<20), error(nil); err == nil; {
			_, err = io.WriteString(w, text)
		}
	default:
		answer := "It has shipped."
		if prompt := strings.Fields(gjson.GetBytes(body, "messages.1.content").Str); len(prompt) > 1 && prompt[0] == "BEGIN" {
			answer = fmt.Sprintf(`{"marker":%q,"reason":"It holds.","steps":[4],"score":5}`, prompt[1])
		}
		fmt.Fprintf(w, `{"model":"small","choices":[{"message":{"content":%q},"finish_reason":"stop"}]}`, answer)
	}
}

func TestFaultProvidersAndWebhooks(t *testing.T) {
	t.Parallel()
	peer := httptest.NewServer(http.HandlerFunc(faultyPeer))
	t.Cleanup(peer.Close)
	var hooks, rules []string
	for _, fault := range peerFaults {
		hooks = append(hooks, fmt.Sprintf("{name: %s, url: '%s/fault:%[1]s'}", fault.name, peer.URL))
		rules = append(rules, fmt.Sprintf("{name: %s, project: quiet, measure: runs, below: 1, window: 5s, webhooks: [%[1]s]}", fault.name))
	}
	data := t.TempDir()
	s := serve(t, "--data", data, "--idle-timeout", "1s", "--config", tempFile(t, "backstep.yaml", fmt.Sprintf(`
providers: [{name: local, api: openai-chat, base_url: '%s/v1', api_key_env: TEST_MODEL_KEY, timeout: 10s}]
judge: {models: [small], rubrics: [unsupported_answer], sample_share: 0}
alerts: {every: 5s, webhooks: [%s], rules: [%s]}
`, peer.URL, strings.Join(hooks, ", "), strings.Join(rules, ", "))))
	l := newLedger(t, s, "load")
	l.pause = byForm(time.Second, l.pause)
	stop := l.load(1)

	// All of them are under way at once, so the one that works does so beside those that do not.
	var observers sync.WaitGroup
	parent := s.answering(t, 100, "It has shipped.")
	for i, fault := range peerFaults {
		wantCause := func(t *testing.T, got string) {
			t.Helper()
			if (got == "") != (fault.provider == "") || got != "" && !regexp.MustCompile("provider local: .*("+fault.provider+")").MatchString(got) {
				t.Errorf("got %q, want %q", got, fault.provider)
			}
		}
		observe := func(what string, check func(*testing.T)) { observers.Go(func() { t.Run(what+" "+fault.name, check) }) }
		observe("replay", func(t *testing.T) {
			replay := s.replay(t, parent, "input", `,"edit":{"system_prompt":"fault:`+fault.name+`"}`)
			if wantCause(t, replay.GetError()); (replay.GetStatus() == succeeded) != (fault.provider == "") {
				t.Errorf("the replay is %v", replay)
			}
		})
		observe("judgement", func(t *testing.T) {
			report := call(t, s, "/runs/"+s.answering(t, i+1, "It has shipped. fault:"+fault.name)+":judge", "{}", &pb.GradeResponse{})
			grade := report.GetGrades()[len(report.GetGrades())-1]
			if fault.provider != "" {
				wantCause(t, grade.GetReason())
			}
			want := map[bool]pb.Verdict{true: pb.Verdict_VERDICT_PASS, false: pb.Verdict_VERDICT_ERROR}[fault.provider == ""]
			if grade.GetGrader() != "judge.unsupported_answer" || grade.GetVerdict() != want || report.GetVerdict() != pb.Verdict_VERDICT_PASS {
				t.Errorf("the grades are %v", report)
			}
		})
		observe("alert", func(t *testing.T) {
			var episode *pb.AlertEpisode
			eventually(t, "the alert is posted", func() bool {
				time.Sleep(2 * time.Second)
				return slices.ContainsFunc(call(t, s, "/alerts?project=quiet", "", &pb.ListAlertsResponse{}).GetEpisodes(), func(e *pb.AlertEpisode) bool {
					episode = e
					return e.GetRule() == fault.name && (e.GetDeliveryError() != "" || len(e.GetDeliveredTo()) > 0)
				})
			})
			if !strings.Contains(episode.GetDeliveryError(), fault.webhook) || (len(episode.GetDeliveredTo()) == 1) != (fault.webhook == "") {
				t.Errorf("the episode is %v", episode)
			}
		})
	}
	observers.Wait()
	l.awaitRuns(1)
	stop()
	auditFolder(t, s, data, l)
}
