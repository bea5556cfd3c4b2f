package main

import (
	"fmt"
	"strings"

	"github.com/backstep-dev/backstep/internal/app"
	"github.com/backstep-dev/backstep/internal/yamlfile"
)

// sections says what each key at the top is for, and where its own keys are explained.
var sections = map[string]string{
	"providers":   "The model [providers](../providers.md) that replay and the judge may call.",
	"public_url":  "Where people reach the dashboard: for the links in [alerts](../alerts.md), and for [sign-in](../security.md#people) behind a proxy.",
	"mcp_servers": "The [live tools](../replay.md#live-tools) that a replay may be asked to call.",
	"replay":      "Default [tool policies](../replay.md#calls-that-the-recording-lacks) and [caps](../replay.md#limits).",
	"auth":        "[Sign-in by OIDC, and roles](../security.md#people).",
	"tls":         "The [certificate](../security.md#tls) of every listener.",
	"redaction":   "What is [taken out](../redaction.md) before anything is stored.",
	"retention":   "How long [each project is kept](../retention.md).",
	"limits":      "[Rates, sizes and query time](../limits.md#setting-them).",
	"alerts":      "[Alerts](../alerts.md) and their webhooks.",
	"judge":       "The optional [model judge](../judge.md).",
	"prices":      "[Prices](../cost.md#your-own-prices) that extend and override the bundled ones.",
	"policy":      "The path of the [policy file](../policy.md).",
}

func writeConfig(p *page) error {
	p.block("# The config file")
	p.block("It is YAML of up to 16 MiB and 500,000 values, given to `--config`, and read at the start. Every section is optional. An unknown key is an error, with its line\n" +
		"and a suggestion. Paths are relative to the file. Secrets stay out of it: a key that ends in `_env` names a variable.")
	var rows [][]string
	for _, key := range app.ConfigKeys() {
		if name := key.Path[0]; len(key.Path) == 1 {
			if sections[name] == "" {
				return fmt.Errorf("internal/reference/config.go does not say what the section %s is for", name)
			}
			p.table(rows, "Key", "Holds")
			p.block("## " + name)
			p.block(sections[name])
			rows = nil
		}
		rows = append(rows, []string{code(strings.Join(key.Path, ".")), yamlfile.Holds(key.Type)})
	}
	p.table(rows, "Key", "Holds")
	return nil
}
