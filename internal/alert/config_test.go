package alert

import (
	"fmt"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
)

func watcherOf(t *testing.T, text string) (*Watcher, error) {
	t.Helper()
	var config Config
	if err := yaml.Load([]byte(text), &config, yaml.WithKnownFields()); err != nil {
		t.Fatal(err)
	}
	return New(config, func(name string) string {
		return map[string]string{"HOOK": "https://secret.test/secret", "NOT_HOOK": "secret"}[name]
	})
}

func TestAConfigIsRefusedWithItsCauseAndNoAddress(t *testing.T) {
	rule := func(fields string) string { return "rules: [{name: a, " + fields + "}]" }
	hook := func(fields string) string { return "webhooks: [{name: a, " + fields + "}]" }
	for text, want := range map[string]string{
		"every: 60": `every is "60"; write a length of time with its unit`,
		"rules: [" + strings.Repeat("{},", 200) + "{}]": "201 rules",

		hook("format: slack"):                            "webhooks[0]: give exactly one of url and url_env",
		hook("url: 'http://secret.test', url_env: HOOK"): "exactly one of url and url_env",
		hook("url: secret.test/secret"):                  "url must be an http",
		hook("url_env: 'https://secret.test'"):           "not the address itself",
		hook("url_env: UNSET"):                           "UNSET, which is not set",
		hook("url_env: NOT_HOOK"):                        "NOT_HOOK, which holds no http",
		hook("url_env: HOOK, format: teams"):             "json or slack",
		hook("url_env: HOOK, proxy: secret"):             "proxy must be",
		hook("url_env: HOOK}, {name: a, url_env: HOOK"):  "webhooks[1]: another has this name",
		"webhooks: [{name: 'https://secret.test'}]":      "name must have",

		"rules: [{drop: true}]":                                          "rules[0]: name must have",
		rule("drop: true}, {name: a, drop: true"):                        "rules[1]: another has this name",
		rule("measure: runs"):                                            "exactly one of above",
		rule("measure: runs, above: 1, below: 2"):                        "exactly one of above",
		rule("above: 1"):                                                 `measure is ""; use one of cache_hit_rate, `,
		rule("measure: pass_rate, below: 90"):                            "from 0 to 1",
		rule("measure: pass_rate, above: 1"):                             "pass_rate is never above 100%",
		rule("measure: runs, below: 0"):                                  "runs is never below 0",
		rule("measure: runs, above: -1"):                                 "negative",
		rule("measure: runs, above: .nan"):                               "finite",
		rule("measure: runs, drop: true"):                                "drop takes the measure",
		rule("measure: share, above: 0.1"):                               "needs matching",
		rule("measure: runs, above: 1, grader: safety"):                  "grader goes only with",
		rule("drop: true, grader: safe"):                                 `grader is "safe"; use one of custom_rules, tool_choice`,
		rule("drop: true, tool: lookup"):                                 "tool goes only with",
		rule("drop: true, min_runs: -1"):                                 "min_runs is negative",
		rule("drop: true, window: 30s"):                                  "shorter than the 1m0s between checks",
		rule("drop: true, window: 2y"):                                   `window is "2y"`,
		rule("drop: true, project: Shop"):                                "project name",
		rule("drop: true, search: 'agnt:a'"):                             "did you mean agent",
		rule("drop: true, search: " + strings.Repeat("a ", 64)):          "limit is 64",
		rule(`drop: true, measure: share, search: '"a', matching: 'b"'`): "not closed",
		rule("drop: true, webhooks: ['https://secret.test']"):            "only the names under alerts.webhooks",
		rule("new_fault: true, min_runs: 5"):                             "new_fault takes no",
	} {
		if _, err := watcherOf(t, text); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.100s gives %v, want %q", text, err, want)
		}
	}
}

func TestARuleIsPutIntoWords(t *testing.T) {
	for fields, want := range map[string]string{
		"measure: pass_rate, grader: judge.tone, below: 0.9, search: 'agent:a'": "The pass rate of judge.tone over 1h is below 90%, among agent:a",
		"measure: tool_p95_seconds, tool: lookup, above: 2.5, window: 15m":      "The tool p95 duration of lookup over 15m is above 2.5 s",
		"measure: cost_per_run, above: 0.00004":                                 "The cost per run over 1h is above $0.00004",
		"measure: runs, above: 123456":                                          "The number of runs over 1h is above 123456",
		"drop: true, window: 1d":                                                "The pass rate over 1d drops from the 1d before, beyond chance",
	} {
		w, err := watcherOf(t, "rules: [{name: a, "+fields+"}]")
		if err != nil {
			t.Fatal(err)
		}
		if got := w.config.Rules[0].condition(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
