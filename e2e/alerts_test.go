package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const hookSecret = "T0-hush"

// webhooks keeps what is posted to /SECRET/NAME. The one named flaky refuses until it is mended.
type webhooks struct {
	*httptest.Server
	mended atomic.Bool

	mu    sync.Mutex
	posts map[string][]gjson.Result
}

func newWebhooks(t *testing.T) *webhooks {
	h := &webhooks{posts: map[string][]gjson.Result{}}
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		name := strings.TrimPrefix(r.URL.Path, "/"+hookSecret+"/")
		if name == "flaky" && !h.mended.Load() || r.Header.Get("Content-Type") != "application/json" {
			name = "refused"
			http.Error(w, "cannot take "+r.URL.String(), http.StatusServiceUnavailable)
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.posts[name] = append(h.posts[name], gjson.ParseBytes(body))
	}))
	t.Cleanup(h.Close)
	return h
}

func (h *webhooks) took(name string) []gjson.Result {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.posts[name])
}

// The last four must not fire. min_runs keeps the others from firing before all of their runs are listed.
const alertRules = `
  rules:
    - {name: passes, measure: pass_rate, below: 0.8, min_runs: 40, webhooks: [json, flaky]}
    - {name: stops, measure: pass_rate, grader: stop_correctness, below: 0.8, search: "agent:support", min_runs: 40, webhooks: [json]}
    - {name: refunds, measure: tool_error_rate, tool: Refund, above: 0.4, min_runs: 30, webhooks: [json]}
    - {name: escalations, measure: share, matching: "stop:escalated", above: 0.2, min_runs: 40, webhooks: [json]}
    - {name: drop, drop: true, min_runs: 40, webhooks: [json]}
    - {name: faults, project: faults, new_fault: true, webhooks: [json, slack]}
    - {name: silence, project: quiet, measure: runs, below: 1, window: 500ms, webhooks: [json]}
    - {name: unheard, measure: runs, above: 30, webhooks: []}
    - {name: not too slow, measure: p95_seconds, above: 3}
    - {name: too few, measure: pass_rate, below: 0.8, min_runs: 41}
    - {name: no known cost, measure: cost_usd, below: 1}
    - {name: no drop, drop: true, grader: tool_choice}
`

func TestAlerts(t *testing.T) {
	t.Parallel()
	hooks, data := newWebhooks(t), t.TempDir()
	config := func(rules string, names ...string) string {
		text := "public_url: https://backstep.test/\nalerts:\n  every: 500ms\n  webhooks:\n"
		for _, name := range names {
			text += fmt.Sprintf("    - {name: %s, url: '%s/%s/%[1]s', format: %[4]s}\n", name, hooks.URL, hookSecret, map[bool]string{true: "slack", false: "json"}[name == "slack"])
		}
		return tempFile(t, "backstep.yaml", text+rules)
	}
	s := serve(t, "--data", data, "--config", config(alertRules, "json", "slack", "flaky"))
	number := 0
	batch := func(count int, age time.Duration, tool, outcome, stop string) (runs []sketch) {
		for range count {
			number++
			runs = append(runs, sketch{number: number, agent: "support", asked: "small", stop: stop, start: time.Now().Add(-age), length: 2 * time.Second, calls: []sketchedCall{{tool, outcome, time.Second}}})
		}
		return runs
	}
	const markup = "<!channel> *now* & <https://a.test|here>"
	forks := batch(5, time.Minute, "forked", "error", "")
	for i := range forks {
		forks[i].forkOf = forks[0].id()
	}
	s.sendSketches(t, "default", batch(40, 90*time.Minute, "refund", "ok", "")...)
	s.sendSketches(t, "faults", batch(1, 48*time.Hour, "old", "error", "")...)
	eventually(t, "the past is listed", func() bool { return len(s.runs(t, ""))+len(s.runs(t, "project=faults")) == 41 })
	s.sendSketches(t, "default", slices.Concat(batch(10, time.Minute, "lookup", "ok", "escalated"), batch(10, time.Minute, "refund", "ok", ""), batch(20, time.Minute, "refund", "error", ""))...)
	s.sendSketches(t, "faults", slices.Concat(batch(1, time.Minute, "old", "error", ""), batch(2, time.Minute, markup, "error", ""), forks)...)
	eventually(t, "the faults are listed", func() bool { return len(s.runs(t, "project=faults&include_forks=true")) == 9 })

	history := func(project, rule string) []*pb.AlertEpisode {
		return slices.DeleteFunc(call(t, s, "/alerts?project="+project, "", &pb.ListAlertsResponse{}).GetEpisodes(), func(e *pb.AlertEpisode) bool { return e.GetRule() != rule })
	}
	// Each alert's message, and how many runs its search finds.
	want := map[string]string{
		"passes":      "The pass rate is 50% over the last 1h (40 runs), which is below 80%. 40",
		"stops":       "The pass rate of stop_correctness is 50% over the last 1h (40 runs), which is below 80%. 40",
		"refunds":     "The tool error rate of Refund is 66.67% over the last 1h (30 runs), which is above 40%. 30",
		"escalations": "The share of stop:escalated is 25% over the last 1h (40 runs), which is above 20%. 10",
		"drop":        "The pass rate is 50% over the last 1h (40 runs), down from 100% in the period before (40 runs). 40",
		"silence":     "The number of runs is 0 over the last 500ms, which is below 1. 0",
		"faults":      "A new fault: stopped_on_error in " + markup + ". 2",
	}
	eventually(t, "the alerts are posted, and one is tried again", func() bool {
		return len(hooks.took("json")) >= len(want) && len(history("default", "unheard")) > 0 && len(hooks.took("slack")) > 0 && len(hooks.took("refused")) > 1
	})
	for _, post := range hooks.took("json") {
		link, err := url.Parse(post.Get("url").Str)
		must(t, err)
		found := s.runs(t, url.Values{"project": link.Query()["project"], "query": link.Query()["q"]}.Encode())
		if got := fmt.Sprint(post.Get("message").Str, " ", len(found)); got != want[post.Get("alert").Str] || link.Host+link.Path != "backstep.test/runs" ||
			link.Query().Get("q") != post.Get("query").Str || post.Get("start_time").Time().IsZero() {
			t.Errorf("%d runs are behind %s", len(found), post)
		}
	}
	if post := hooks.took("slack")[0]; post.Get("text").Str != "faults: A new fault: stopped_on_error in &lt;!channel&gt; *now* &amp; &lt;https://a.test|here&gt;." ||
		post.Get("[mrkdwn,blocks.#.text.type]").Raw != `[false,["plain_text","mrkdwn"]]` || !strings.Contains(post.Get("blocks.0.text.text").Str, markup) {
		t.Errorf("Slack got %s", post)
	} else {
		wantPatterns(t, post.Get("blocks.1.text.text").Str, `\A<https://backstep\.test/runs\?project=faults&amp;q=[\w%+.-]+\|See the runs>\z`)
	}
	if e := history("default", "passes"); len(e) != 1 || e[0].GetDeliveryError() != "flaky: it answered with status 503" || !sameSet(e[0].GetDeliveredTo(), words("json")) || e[0].GetEndTime() != nil {
		t.Errorf("the episodes are %v", e)
	}
	_, listed := fetch(t, http.MethodGet, s.URL+"/api/v1/alerts", "")
	s.stop(t)
	if shown := listed + s.output.String(); strings.Contains(shown, hookSecret) || strings.Contains(shown, hooks.Listener.Addr().String()) || !strings.Contains(s.output.String(), "flaky: it answered") {
		t.Errorf("the address is shown, or the failure is not logged: %s", shown)
	}

	// After a restart the failed delivery goes on, nothing is told twice, and a new webhook hears only news.
	hooks.mended.Store(true)
	// The rule about silence is turned round, so that its condition stops holding whatever the machine's pace.
	rules := strings.NewReplacer("[json, slack]", "[json, late]", "runs, below: 1", "runs, above: 1").Replace(alertRules)
	s = serve(t, "--data", data, "--config", config(rules, "json", "slack", "flaky", "late"))
	s.sendSketches(t, "faults", slices.Concat(batch(1, time.Minute, markup, "error", ""), batch(1, time.Minute, "newer", "error", ""))...)
	eventually(t, "the silence ends, and the newer fault is told", func() bool {
		return len(hooks.took("late")) > 0 && history("quiet", "silence")[0].GetEndTime() != nil &&
			len(history("default", "passes")[0].GetDeliveredTo()) == 2 && len(history("faults", "faults")[0].GetDeliveredTo()) == 2
	})
	alerts := call(t, s, "/alerts", "", &pb.ListAlertsResponse{})
	var fired []string
	for _, e := range alerts.GetEpisodes() {
		if fired = append(fired, e.GetRule()); e.GetDeliveryError() != "" || (e.GetRule() == "unheard") != (len(e.GetDeliveredTo()) == 0) {
			t.Errorf("the episode is %v", e)
		}
	}
	if !sameSet(fired, words("passes stops refunds escalations drop unheard")) || len(alerts.GetRules()) != 10 || slices.ContainsFunc(alerts.GetRules(), func(r *pb.AlertRule) bool { return r.GetError() != "" }) {
		t.Errorf("the alerts are %v", alerts)
	}
	if e := history("faults", "faults"); len(e) != 2 || e[0].GetMessage() != "A new fault: stopped_on_error in newer." || e[0].GetEndTime() == nil {
		t.Errorf("the new faults are %v", e)
	}
	s.stop(t)
	for name, want := range map[string]string{"json": "passes stops refunds escalations drop silence faults faults", "flaky": "passes", "late": "faults"} {
		var got, ids []string
		for _, post := range hooks.took(name) {
			got, ids = append(got, post.Get("alert").Str), append(ids, post.Get("id").Str)
		}
		if slices.Sort(ids); !sameSet(got, words(want)) || len(slices.Compact(slices.Clone(ids))) != len(ids) {
			t.Errorf("%s was told of %v, with the ids %v", name, got, ids)
		}
	}
	if first, last := hooks.took("refused")[0], hooks.took("flaky")[0]; first.Raw != last.Raw || len(hooks.took("slack")) != 1 {
		t.Errorf("%s was sent again as %s, and Slack got %v", first, last, hooks.took("slack"))
	}
}

func TestAFaultyAlertStopsTheStart(t *testing.T) {
	t.Parallel()
	for alerts, want := range map[string]string{
		"rules: [{name: a, measure: pass_rate, below: 90}]":          "backstep.yaml: alerts: rules[0]: a rate is from 0 to 1",
		"rules: [{name: a, measure: pass_rate, under: 0.9}]":         `backstep.yaml:1: unknown field "under"`,
		"webhooks: [{name: a, url_env: 'http://127.0.0.1/T0-hush'}]": "not the address itself",
		"webhooks: [{name: a, url_env: TEST_MODEL_KEY}]":             "TEST_MODEL_KEY, which holds no http",
		"webhooks: ['http://127.0.0.1/T0-hush']":                     "backstep.yaml:1: ",
		"webhooks: [{name: a, 'http://127.0.0.1/T0-hush'}]":          "backstep.yaml:1: unknown field",
	} {
		cmd := command("backstep", slices.Concat([]string{"serve", "--data", t.TempDir(), "--config", tempFile(t, "backstep.yaml", "alerts: {"+alerts+"}")}, dashboardPorts, otlpPorts)...)
		output, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(output), want) || strings.Contains(string(output), hookSecret) || strings.Contains(string(output), modelKey) {
			t.Errorf("%s: exit %d, %s", alerts, cmd.ProcessState.ExitCode(), output)
		}
	}
}
