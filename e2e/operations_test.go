package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/testengine"
)

func TestMetricsAndItsOwnTracesShowTheWork(t *testing.T) {
	t.Parallel()
	sink := serve(t)
	config := tempFile(t, "config.yaml", readFile(t, newProvider(t).config)+
		"prices: [{model: small*, input: 1000, output: 2000}]\nlimits: {project_rates: {slow: {records_per_second: 1}}}\n")
	s := serve(t, "--config", config, "--trace-to", sink.OTLP)

	run := newTrace(1).addRoot().addLookup("Error: timeout", "Your order has been shipped.")
	run.add(0, 1, "a span with no id")
	s.export(t, run.json(t))
	parent := s.run(t, run.id.String())
	s.fork(t, parent.GetId(), parent.GetFirstFault().GetStepId(), `,"edit":{"tool_result":"late"}`, succeeded)
	eventually(t, "a project is over its rate", func() bool {
		return s.exportOverHTTP(t.Context(), "slow", newTrace(2).addRoot().addLookup("a", "b").protobuf()) != nil
	})
	for name, want := range map[string]float64{
		`backstep_ingest_refused_records_total{reason="unusable",signal="traces"}`: 1,
		`backstep_ingest_refused_requests_total{reason="over_rate"}`:               1,
		`backstep_model_calls_total{purpose="replay",result="answered"}`:           1,
		`backstep_model_tokens_total{purpose="replay"}`:                            105,
		`backstep_model_cost_usd_total{purpose="replay"}`:                          0.11,
		`backstep_model_cost_usd_total{purpose="judge"}`:                           0,
	} {
		if got := s.metric(t, name); fmt.Sprintf("%.4f", got) != fmt.Sprintf("%.4f", want) {
			t.Errorf("%s is %g, want %g", name, got, want)
		}
	}
	_, metrics := fetch(t, http.MethodGet, s.URL+"/metrics", "")
	for _, name := range regexp.MustCompile(`backstep_\w+`).FindAllString(readFile(t, "../deploy/helm/files/alerts.yaml")+readFile(t, "../docs/operations.md"), -1) {
		if !strings.Contains(metrics, "\n"+name) {
			t.Errorf("the rules or the docs have %s, and the server does not", name)
		}
	}

	s.stop(t)
	var own string
	for _, name := range []string{"HTTP /", "backstep.v1.ReplayService/CreateReplay", "write a replay", "group commit", "call a provider"} {
		eventually(t, "its own traces have "+name, func() bool {
			if own = ""; len(sink.runs(t, "")) > 0 {
				_, own = fetch(t, http.MethodGet, sink.URL+"/api/v1/export?format=otlp&run="+strings.Join(runIDs(sink.runs(t, "")), "&run="), "")
			}
			return strings.Contains(own, `"`+name+`"`)
		})
	}
	wantNone(t, "its own traces", own, "shipped", parent.GetId(), modelKey)
}

func TestTheDoctorSaysWhatToFix(t *testing.T) {
	t.Parallel()
	doctor := func(status int, flags []string, lines ...string) {
		t.Helper()
		out, _ := (&server{}).client(t, status, "", slices.Concat([]string{"doctor"}, dashboardPorts, otlpPorts, flags)...)
		for _, line := range lines {
			if !regexp.MustCompile(`(?m)^` + line).MatchString(out) {
				t.Errorf("no line is like %s in:\n%s", line, out)
			}
		}
		wantNone(t, "the report", out, modelKey, adminKey)
	}
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method+r.URL.Path != "GET/v1/models" {
			w.WriteHeader(http.StatusNotFound)
		} else if r.Header.Get("Authorization") != "Bearer "+modelKey && r.Header.Get("X-Api-Key") != modelKey {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer model.Close()
	config := func(text string) []string {
		return []string{"--config", tempFile(t, "backstep.yaml", strings.ReplaceAll(text, "URL", model.URL))}
	}
	parent := t.TempDir()
	data := []string{"--data", filepath.Join(parent, "not", "yet")}

	doctor(0, append(config(`providers: [{name: a, api: openai-chat, base_url: URL/v1, api_key_env: TEST_MODEL_KEY},
  {name: b, api: anthropic, base_url: URL, api_key_env: TEST_MODEL_KEY}, {name: c, api: openai-chat, base_url: URL}]`), data...),
		"ok +config", "ok +provider +a answers, and lists", "ok +provider +b answers, and lists", "ok +provider +c answers 404", "ok +ports +free", "ok +engine", "ok +disk", "ok +trace +stored and graded")
	if left, _ := os.ReadDir(parent); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
	doctor(1, config("retension: {}"), "FIX +config .*did you mean retention")

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	doctor(1, slices.Concat(config("providers: [{name: a, api: openai-chat, base_url: URL/v1}]"), data, []string{"--grpc-addr", taken.Addr().String(), "--engine", parent + "/none.so"}),
		"FIX +provider +a answers 401.*api_key_env", "FIX +ports .*--grpc-addr", "FIX +engine .*none.so", "3 to fix")

	flags := []string{"--clickhouse", testengine.DSN(t)}
	doctor(1, append(config("limits: {free_disk_mib: 900000000}"), flags...), "ok +clickhouse", "FIX +disk .*make room", "ok +trace +not sent")
	s := serve(t, append(flags, "--admin-key", adminKey)...)
	flags = append(flags, "--http-addr", strings.TrimPrefix(s.URL, "http://"), "--otlp-http-addr", strings.TrimPrefix(s.OTLP, "http://"))
	doctor(1, flags, "ok +ports +Backstep is running", "FIX +trace .*BACKSTEP_ADMIN_KEY")
	doctor(0, append(flags, "--admin-key", adminKey), "ok +trace .*by the running server")
	if _, projects := fetch(t, http.MethodGet, s.URL+"/api/v1/projects", "", "X-Api-Key", adminKey); strings.Contains(projects, "doctor") {
		t.Errorf("its run is still there: %s", projects)
	}
}

func TestTheLogCanBeJSON(t *testing.T) {
	t.Parallel()
	s := serve(t, "--log-format=json")
	s.stop(t)
	for line := range strings.Lines(s.output.String()) {
		var entry struct{ Time, Level, Msg string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Time == "" || entry.Level == "" || entry.Msg == "" {
			t.Errorf("%q is no entry", line)
		}
	}
}

func TestVersionHelpAndCompletion(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"backstep version": `^\d+\.\d+\.\d+`, "backstep --version": `^\d+\.\d+\.\d+`, "collector --version": `^\d+\.\d+\.\d+`,
		"backstep": `Start:\s+serve +Receive traces`, "backstep replay --help": `Examples:\s+backstep replay RUN --list-steps\n`,
	} {
		words := strings.Fields(line)
		if out, err := command(words[0], words[1:]...).Output(); err != nil || !regexp.MustCompile(want).Match(out) {
			t.Errorf("%s gives %v and %.300s", line, err, out)
		}
	}
	dir, err := filepath.Abs(binDir)
	must(t, err)
	// It asks the program that bash has registered, as bash would.
	const script = `eval "$(backstep completion bash)"; ask=$(complete -p backstep | sed "s/.*-C '\([^']*\)'.*/\1/"); COMP_LINE="$1" $ask`
	for typed, want := range map[string]string{"backstep repl": "replay\n", "backstep dataset ex": "export\n", "backstep serve --dem": "--demo\n"} {
		shell := exec.Command("bash", "-c", script, "bash", typed)
		shell.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"))
		if out, err := shell.CombinedOutput(); err != nil || string(out) != want {
			t.Errorf("%q is completed with %q (%v)", typed, out, err)
		}
	}
}
