package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/backstep-dev/backstep/internal/demo/scripted"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func docPages(t *testing.T) []string {
	pages, err := filepath.Glob("../docs/*.md")
	must(t, err)
	return append(pages, "../README.md", "../examples/README.md")
}

func snippets(t *testing.T, page, language string) (blocks []string) {
	for _, found := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(readFile(t, page), -1) {
		blocks = append(blocks, found[1])
	}
	return blocks
}

var (
	shellCommand = regexp.MustCompile(`(?m)^(?:'[^']*'|[^'#\n])+(?:#.*)?`)
	// notForAClient builds, installs or starts a server, as other tests do, or needs an agent's own process.
	notForAClient = regexp.MustCompile(`^(go (-C|test|generate|run \./cmd)|\.ci/|BACKSTEP_TEST|docker|helm|pip|export|collector|ui|backstep serve)|` +
		`examples/python|-base-url|\$BACKSTEP_FORK_URL`)
)

// readersShell stands in for what a reader brings. The agent is the example one, and curl fails on an error.
const readersShell = `set -o pipefail
curl() { command curl --silent --show-error --fail-with-body "$@"; }
my-agent() { cat runs.jsonl; }
command -v jq >/dev/null || jq() { cat; }
go() { case $1 in build) ln -s "$(command -v run)" "$3" ;; run) shift 2; run "$@" ;; esac; }
`

// reader follows the docs on the demo's runs, in a folder with the files that they name.
type reader struct {
	demoUser
	folder    string
	variables []string
}

func newReader(t *testing.T) reader {
	r := reader{demoUser: newDemoUser(t), folder: t.TempDir()}
	binaries, err := filepath.Abs(binDir)
	must(t, err)
	examples, err := filepath.Abs("../examples")
	must(t, err)
	must(t, os.Symlink(examples, filepath.Join(r.folder, "examples")))
	records := snippets(t, "../docs/import.md", "json")
	for name, content := range map[string]string{
		"python":            "#!/bin/sh\nexec run \"${BACKSTEP_FORK_AGENT:-order-support}\"\n",
		"traces/trace.json": newTrace(1).addRoot().addLookup("shipped", "It has shipped.").json(t),
		"runs.jsonl":        strings.Join(records, ""),
		"tasks.yaml":        "- {id: track, input: Where is order 1001?}",
		"tasks.csv":         "id,input\ntrack,Where is order 1001?\n",
		"expected.json":     `{"ignore_tool_calls": true, "outputs": ["R-77"]}`,
		"policy.yaml":       "budgets: {steps: 30}",
		"new.txt":           "If a tool fails, say so.",
		"prompt.txt":        "If a tool fails, say so.",
		"failed-runs.txt":   r.kettle,
	} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(r.folder, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(r.folder, name), []byte(content), 0o700))
	}
	r.variables = command("backstep").Env
	r.variables = append(r.variables, "PATH="+binaries+":"+r.folder+":"+os.Getenv("PATH"),
		"BACKSTEP_SERVER="+r.URL, "BACKSTEP_PROJECT=demo", "OTEL_EXPORTER_OTLP_ENDPOINT="+r.OTLP)
	return r
}

// enter fails if the command could not run. One that judges may find against the agent.
func (r reader) enter(t *testing.T, line string) {
	t.Helper()
	shell := exec.CommandContext(t.Context(), "bash", "-c", readersShell+line)
	shell.Dir, shell.Env = r.folder, r.variables
	output, _ := shell.CombinedOutput()
	allowed := []int{0}
	if strings.Contains(line, "exits with 2") {
		allowed = []int{2}
	} else if regexp.MustCompile(`backstep (grade|test|eval|gate|replay|blame|policy try) `).MatchString(line) {
		allowed = []int{0, 1, 3}
	}
	if status := shell.ProcessState.ExitCode(); !slices.Contains(allowed, status) {
		t.Errorf("%s\nexited with %d:\n%.2000s", line, status, output)
	}
}

// pausedReplay asks for a tool call that the recording lacks.
func (r reader) pausedReplay(t *testing.T) *pb.Replay {
	reply, _ := r.client(t, 3, "", "replay", r.kettle, "--project=demo", "--user-message=Where is order 1003?", "--json")
	paused := &pb.Replay{}
	must(t, protojson.Unmarshal([]byte(reply), paused))
	return paused
}

func TestTheCommandsInTheDocsRun(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	r.enter(t, "gzip < runs.jsonl > chats.jsonl.gz")
	r.enter(t, "backstep eval tasks.yaml --experiment nightly-41 --trials 2 --save-baseline base.json -- python")
	r.enter(t, "backstep eval tasks.yaml --experiment nightly-42 --trials 2 -- python")
	runner := r.begin(t, onPipes, "runner", "--project=demo", "--", r.agent)
	runner.await(t, "aiting")

	placeholders := []string{
		"http://127.0.0.1:7420", r.URL, "127.0.0.1:7420", r.URL, "gpt-5", scripted.Large, "gpt-4.1", scripted.Large,
		"TASK", "track", "$STEP", r.run(t, r.kettle).GetFirstFault().GetStepId(),
	}
	entered := 0
	for _, page := range docPages(t) {
		name := filepath.Base(page)
		if name == "tutorial.md" { // The Python SDK's tests follow it.
			continue
		}
		run := cmp.Or(map[string]string{"program-mode.md": r.spender}[name], r.kettle)
		before := map[string]string{"backup.md": "unset BACKSTEP_PROJECT; "}[name]
		if name == "policy.md" {
			must(t, os.Remove(filepath.Join(r.folder, "policy.yaml")))
		}
		for _, line := range shellCommand.FindAllString(strings.Join(snippets(t, page, "sh"), ""), -1) {
			if notForAClient.MatchString(line) || strings.HasPrefix(line, "backstep runner") {
				continue
			}
			fills := slices.Clone(placeholders)
			if strings.Contains(line, "$ID") || strings.Contains(line, "REPLAY") {
				paused := r.pausedReplay(t)
				fills = append(fills, "$ID", paused.GetId(), "REPLAY", paused.GetId(), "RUN", paused.GetRunIds()[0])
			}
			r.enter(t, before+strings.NewReplacer(append(fills, "$RUN", run, "RUN", run)...).Replace(line))
			entered++
		}
	}
	if entered < 60 {
		t.Errorf("only %d commands were entered", entered)
	}
}
