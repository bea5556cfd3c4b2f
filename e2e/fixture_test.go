package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/demo/scripted"
)

func (u demoUser) testsFixtures(t *testing.T) {
	folder := t.TempDir()
	write := func(run, path string, flags ...string) string {
		u.says(t, 0, append([]string{"fixture", run, "-o", path}, flags...), `^Wrote .*\n  backstep test .* -- COMMAND\n\z`)
		return path
	}
	scratch := write(u.scratch, filepath.Join(folder, "scratch.fixture.json"))
	spender := write(u.spender, filepath.Join(folder, "spender.fixture.json.gz"))
	kettle := write(u.kettle, filepath.Join(t.TempDir(), "kettle.json"))
	recorded, err := os.ReadFile(scratch)
	must(t, err)
	if status, served := fetch(t, http.MethodGet, u.URL+"/api/v1/runs/"+u.scratch+"/export?format=fixture", ""); status != http.StatusOK || served != string(recorded) {
		t.Errorf("the API serves another file: %d %.300s", status, served)
	}

	// Nothing below can reach the server, or has its address.
	offline := demoUser{server: &server{}}
	test := func(t *testing.T, status int, args []string, patterns ...string) {
		t.Helper()
		offline.says(t, status, append(append([]string{"test"}, args...), "--", u.agent), patterns...)
	}
	// A recording with another prompt stands for an agent whose prompt has changed since.
	otherPrompt := tempFile(t, "other.json", "\uFEFF"+strings.NewReplacer("Keep the customer happy.", "Keep the customer calm.", "\n", "\r\n").Replace(string(recorded)))

	t.Run("an unchanged agent passes", func(t *testing.T) {
		test(t, 0, []string{folder}, `^PASS +\S+scratch`, `^PASS +\S+spender`, `^Tested 2 fixtures: 2 passed\.$`)
	})
	t.Run("a failed grade is told from changed behaviour", func(t *testing.T) {
		test(t, 1, []string{kettle}, `^FAIL .*\n  stopped_on_error at step 6`, `behaved as recorded`)
		test(t, 0, []string{kettle, "--no-grade", scratch}, `2 passed`)
		offline.says(t, 1, []string{"test", spender, "--", u.agent, "-stronger-model", "other"}, `^CHANGED `, `"scripted-large" → "other"`)
	})
	t.Run("a changed prompt", func(t *testing.T) {
		test(t, 1, []string{otherPrompt}, `^CHANGED `, `/messages/0/content: .*calm.* → .*happy`)
		test(t, 0, []string{otherPrompt, "--allow-prompt-changes"})
		test(t, 0, []string{otherPrompt, "--volatile-pattern", `customer \w+\.`})
	})
	t.Run("a fixture keeps its reference and its volatile fields", func(t *testing.T) {
		reference := tempFile(t, "reference.json", `{"ignore_tool_calls": true, "outputs": ["R-99"]}`)
		strict := write(u.spender, filepath.Join(t.TempDir(), "strict.json"), "--reference", reference, "--volatile", "model")
		offline.says(t, 1, []string{"test", strict, "--", u.agent, "-model", "scripted-small"}, `^FAIL .*\n  missing_output`)
		loose := write(u.scratch, filepath.Join(t.TempDir(), "loose.json"), "--volatile", "model")
		offline.says(t, 0, []string{"test", loose, "--", u.agent, "-model", "other"})
	})
	t.Run("a live model", func(t *testing.T) {
		model, err := scripted.Start()
		must(t, err)
		defer model.Close()
		provider := "providers: [{name: local, api: openai-chat, base_url: '%s', api_key_env: %s}]"
		config := tempFile(t, "live.yaml", fmt.Sprintf(provider, model.BaseURL(), "TEST_MODEL_KEY"))
		// The stronger model reports the failed refund, which the recorded one hid.
		offline.says(t, 0, []string{"test", kettle, "--live-model", "--config", config, "--", u.agent, "-model", scripted.Large}, `Used 3 live model calls`)
		test(t, 2, []string{kettle, "--live-model", "--config", config, "--max-total-tokens=10"}, `limit of 10 tokens`)
		test(t, 2, []string{kettle, "--live-model"}, `need a provider`)
		test(t, 0, []string{scratch, "--config", tempFile(t, "unset.yaml", fmt.Sprintf(provider, model.BaseURL(), "BACKSTEP_TEST_UNSET"))})
	})
	t.Run("what cannot run exits with 2", func(t *testing.T) {
		offline.says(t, 2, []string{"test", scratch, "--", "sh", "-c", "echo no module named x >&2; exit 1"}, `^ERROR `, `no module named x`)
		offline.says(t, 2, []string{"test", scratch, u.agent}, `then --, then the command`)
		test(t, 2, []string{tempFile(t, "cut.json", string(recorded[:500])), scratch}, `cut.json:\d+: it is not JSON`, `1 passed, 1 could not run`)
	})
	t.Run("an agent whose tools would really run is not started", func(t *testing.T) {
		own := newTrace(1).addRoot().addLookup("shipped", "It has shipped.")
		u.export(t, own.json(t))
		path, started := filepath.Join(t.TempDir(), "own.json"), filepath.Join(t.TempDir(), "started")
		u.says(t, 0, []string{"fixture", own.id.String(), "-o", path}, `^Warning: .*would really run: lookup`)
		offline.says(t, 2, []string{"test", path, "--", "touch", started}, `--allow-real-tools`)
		if _, err := os.Stat(started); err == nil {
			t.Error("it was started")
		}
	})
}

func TestARunWithNoStepsIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	u, id := demoUser{server: serve(t)}, strings.Repeat("a", 32)
	u.export(t, `{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"`+id+`","spanId":"`+id[:16]+`","name":"work"}]}]}]}`)
	for _, name := range []string{"fixture", "replay"} {
		u.says(t, 2, []string{name, id}, "has no steps. No span is in a format that Backstep reads")
	}
	if status, reply := fetch(t, http.MethodPost, u.OTLP+"/api/public/ingestion", "{}", "Content-Type", "application/json"); status != http.StatusNotFound || !strings.Contains(reply, "older API") {
		t.Errorf("Langfuse's older exporter gets %d %s", status, reply)
	}
}
