package app

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dataset"
)

func mustRead(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// inDocs visits each match of a pattern's first group, on every page.
func inDocs(t *testing.T, pattern string, least int, visit func(page, found string)) {
	visited := 0
	for _, glob := range []string{"*.md", "docs/*.md", "docs/*/*.md", "examples/*.md"} {
		pages, _ := filepath.Glob("../../" + glob)
		for _, page := range pages {
			for _, found := range regexp.MustCompile(pattern).FindAllStringSubmatch(mustRead(t, page), -1) {
				visit(page, found[1])
				visited++
			}
		}
	}
	if visited < least {
		t.Errorf("only %d matches of %s were found", visited, pattern)
	}
}

func TestEveryCommandInTheDocsIsAccepted(t *testing.T) {
	command := regexp.MustCompile(`(?m)(?:^|\| |\$\(|go run \./cmd/)(backstep|collector|ui) (.*)`)
	programs := map[string]Program{"backstep": Backstep, "collector": Collector, "ui": UI}
	inDocs(t, "(?s)```sh\n(.*?)```", 50, func(page, block string) {
		for _, found := range command.FindAllStringSubmatch(strings.ReplaceAll(block, "\\\n", ""), -1) {
			var args []string
			for _, word := range regexp.MustCompile(`(?:'[^']*'|"[^"]*"|[^\s)])+`).FindAllString(found[2], -1) {
				if strings.ContainsAny(word[:1], "#|<>&") {
					break
				}
				args = append(args, strings.Trim(word, `'"`))
			}
			if _, err := programs[found[1]].Parser().Parse(args); err != nil {
				t.Errorf("%s: %s: %v", page, found[0], err)
			}
		}
	})
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, command := range Backstep.Parser().Model.Leaves(true) {
		if command.Detail == "" && command.Name != "version" {
			t.Errorf("%s has none", command.FullPath())
		}
	}
}

// One variable sets a flag for every command, so a name must not be a switch here and a file there.
func TestAFlagTakesOneKindOfValueInEveryCommand(t *testing.T) {
	kinds := map[string]string{}
	for _, command := range Backstep.Parser().Model.Leaves(true) {
		for _, flag := range command.Flags {
			kind := flag.PlaceHolder
			if flag.IsBool() {
				kind = "a switch"
			}
			if earlier := kinds[flag.Name]; earlier != "" && kind != "" && earlier != kind {
				t.Errorf("--%s takes %s in %s, and %s elsewhere", flag.Name, kind, command.FullPath(), earlier)
			} else if kind != "" {
				kinds[flag.Name] = kind
			}
		}
	}
}

func TestEveryYAMLSnippetInTheDocsIsAConfigAPolicyOrADataset(t *testing.T) {
	inDocs(t, "(?s)```yaml\n(.*?)```", 15, func(page, text string) {
		// The tests of replay read edits, and those of the chart its values.
		if strings.HasPrefix(text, "system_prompt:") || strings.HasPrefix(text, "# values.yaml") {
			return
		}
		file := filepath.Join(t.TempDir(), "snippet.yaml")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, asConfig := readConfig(file)
		_, asPolicy := grading.ParsePolicy(file, []byte(text))
		_, asDataset := dataset.Read(file, strings.NewReader(text), dataset.YAML)
		if !slices.Contains([]error{asConfig, asPolicy, asDataset}, nil) {
			t.Errorf("%s: %v", page, errors.Join(asConfig, asPolicy, asDataset))
		}
	})
}

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	anchors := map[string][]string{}
	inDocs(t, `(?m)^#+ (.*)`, 100, func(page, heading string) {
		anchors[page] = append(anchors[page], strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	})
	inDocs(t, `\]\(([^):\s]+)\)`, 100, func(page, link string) {
		file, anchor, _ := strings.Cut(link, "#")
		target := page
		if file != "" {
			target = filepath.Join(filepath.Dir(page), file)
		}
		if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(anchors[target], anchor) {
			t.Errorf("%s: %s leads nowhere", page, link)
		}
	})
}

func TestThePackagesHaveTheReleasesNumber(t *testing.T) {
	for file, line := range map[string]string{
		"deploy/helm/Chart.yaml": "\nversion: " + release + "\nappVersion: " + release + "\n", "sdk/python/pyproject.toml": "\nversion = \"" + release + "\"\n",
	} {
		if !strings.Contains(mustRead(t, "../../"+file), line) {
			t.Errorf("%s lacks %q", file, line)
		}
	}
}

func TestAMistakeInTheConfigGetsASuggestion(t *testing.T) {
	for text, want := range map[string]string{
		"public_url: backstep.test":                   "such as https://backstep.example.com",
		"public_url: http://a.test/?b=c":              "such as https://backstep.example.com",
		"provider: []":                                "did you mean providers?",
		"providers:\n  - name: a\n    baseURL: b":     `:3: unknown field "baseURL"; did you mean base_url?`,
		"redaction: {projects: {a.b: {email: true}}}": "did you mean emails?",
		"limits:\nquery_time: 1m":                     "did you mean limits.query_time? Check the indentation",
		"tls: {certificate: a}":                       "use one of cert_file, key_file",
		"prices: [{model: m, inputs: 1}]":             "did you mean input?",
	} {
		file := filepath.Join(t.TempDir(), "backstep.yaml")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := readConfig(file); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
