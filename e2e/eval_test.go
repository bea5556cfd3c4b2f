package e2e

import (
	"encoding/xml"
	"fmt"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/labelled"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const exampleTasks = "../examples/evals/order-support.yaml"

var (
	goodAgent  = []string{"--", exampleAgent, "-model", "scripted-large", "order-support"}
	worseAgent = []string{"--", exampleAgent, "order-support"}
)

func words(line string, rest ...string) []string { return append(strings.Fields(line), rest...) }

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func TestEvalWithNoServerPassesAndThenCatchesARegression(t *testing.T) {
	t.Parallel()
	alone, folder := demoUser{server: &server{}}, t.TempDir()
	baseline, junit, markdown := filepath.Join(folder, "baseline.json"), filepath.Join(folder, "new", "junit.xml"), filepath.Join(folder, "report.md")
	alone.says(t, 0, words("eval "+exampleTasks+" --trials 3 --save-baseline "+baseline, goodAgent...), `21 passed, 0 failed`, `^pass\^k +k=1 100%, k=2 100%, k=3 100%`, `^PASSED`)
	newer := tempFile(t, "newer.json", strings.Replace(readFile(t, baseline), `"backstep_baseline": 1`, `"backstep_baseline": 2`, 1))
	alone.says(t, 2, words("eval "+exampleTasks+" --baseline "+newer, goodAgent...), `upgrade Backstep`)
	alone.says(t, 1, words("eval "+exampleTasks+" --trials 3 --baseline "+baseline+" --junit "+junit+" --markdown "+markdown, worseAgent...),
		`^refund-fails passed 0 of 3\n  trials 1, 2, 3: stopped_on_error at step 6 \(tool call refund_order\)`,
		`^Worse tasks +change-address \(100% → 0%\), refund-fails`, `^More often .*unknown_tool`, `^FAILED +regression`)
	var suites struct {
		Tests    int `xml:"tests,attr"`
		Failures int `xml:"failures,attr"`
	}
	if must(t, xml.Unmarshal([]byte(readFile(t, junit)), &suites)); suites.Tests != 8 || suites.Failures != 5 {
		t.Errorf("JUnit counts %+v", suites)
	}
	wantPatterns(t, readFile(t, markdown), "^## ❌ Backstep: failed", "^- `refund-half` passed 0 of 3")
}

func TestAnInterruptedEvalResumes(t *testing.T) {
	t.Parallel()
	alone, folder := demoUser{server: &server{}}, t.TempDir()
	starts, gate := filepath.Join(folder, "starts"), filepath.Join(folder, "gate")
	script := `echo "$BACKSTEP_TASK_ID" >> "$1"; [ "$BACKSTEP_TRIAL" = 1 ] || [ -e "$2" ] || { echo waiting; sleep 60; }; exec "$3" order-support`
	args := words("eval "+exampleTasks+" --task track --task refund --trials 2 --parallel 1 --show-output --experiment "+filepath.Base(filepath.Dir(folder))+" -- sh -c", script, "sh", starts, gate, exampleAgent)
	first := alone.begin(t, onTerminal, args...)
	first.await(t, "waiting")
	must(t, first.Process.Signal(syscall.SIGINT))
	first.exits(t, 2)
	first.await(t, "run the same command with --experiment")
	wantPatterns(t, first.output.String(), `\(0/4`)

	must(t, os.WriteFile(gate, nil, 0o600))
	alone.says(t, 0, args, `^Resuming .*: 2 of 4 trials have ended`, `4 passed`)
	if got := strings.Fields(readFile(t, starts)); fmt.Sprint(got) != "[track refund track track refund]" {
		t.Errorf("the agent was started for %v", got)
	}
}

func TestExperimentsOnAServer(t *testing.T) {
	t.Parallel()
	u := demoUser{server: serve(t, "--config", tempFile(t, "prices.yaml", "prices: [{model: scripted-large, input: 1, output: 1}]\nproviders: [{name: unused, api: openai-chat, base_url: 'http://127.0.0.1:1'}]"))}
	one := tempFile(t, "one.csv", "id;input;expected\r\nfirst;Where is order 7?;shipped\r\n")

	t.Run("datasets are versioned and outlive their runs' files", func(t *testing.T) {
		u.says(t, 0, words("dataset add support "+exampleTasks), `^support@1 has 7 tasks: 7 added`)
		u.says(t, 0, words("dataset add support "+exampleTasks), `^support@1 .* nothing changed`)
		u.says(t, 0, words("eval support --trials 2 --experiment nightly/1.0:a%b", goodAgent...), `on support@1`, `A pass takes .* tokens, \$0\.00`)
		u.says(t, 2, words("eval support --trials 2 --experiment nightly/1.0:a%b", goodAgent...), `is complete`)
		u.says(t, 0, words("dataset add drafts --tag seen --search", "task:refund"), `^drafts@1 has 1 task`, `draft reference`)
		u.says(t, 0, words("dataset export drafts --format yaml"), `^- id: refund$`, `name: refund_order\n +arguments:\n +amount: 189`, `^ +- seen`)
		u.says(t, 0, words("eval drafts", goodAgent...), `1 passed`)
		u.says(t, 0, words("dataset remove support track refund"), `^support@2 has 5 tasks: 0 added, 0 changed, 2 removed`)
		u.says(t, 2, words("eval support --trials 3 --experiment nightly/1.0:a%b", goodAgent...), `exists with other tasks`)
		u.says(t, 0, words("dataset list support"), `^support@2 +5 `, `^support@1 +7 `)
		if old := u.says(t, 0, words("dataset export support@1")); old != u.says(t, 0, words("dataset export "+exampleTasks)) {
			t.Errorf("version 1 is now\n%s", old)
		}
		call(t, u.server, "/datasets/rest", `{"tasks": [{"input": {"n": 9007199254740993}, "reference": {"tool_calls": [{"name": "f", "arguments": {"n": 9007199254740993}}]}}]}`, &pb.Dataset{})
		u.says(t, 0, words("dataset export rest"), `"input":"\{\\"n\\":9007199254740993\}".*"arguments":\{"n":9007199254740993\}`)
		u.says(t, 0, words("dataset delete support"))
		u.says(t, 2, words("dataset export support"), `no dataset support`)
		u.says(t, 0, words("gate nightly/1.0:a%b --max-mean-cost 0.01 --max-p95-latency 1m --forbid loop"), `14 passed`, `^The gate: PASSED`)
	})
	t.Run("a trial's run and its forks are graded against its task", func(t *testing.T) {
		wrong := tempFile(t, "wrong.yaml", "- {input: Where is order 1001?, expected: ship}")
		u.says(t, 3, words("eval "+wrong+" --experiment wrong", goodAgent...), `missing_output`)
		run := strings.TrimSpace(u.says(t, 0, words("runs --ids experiment:wrong verdict:fail code:missing_output")))
		u.says(t, 0, words("show", run), `^Fault .*missing_output`)
		u.says(t, 2, words("eval "+wrong+" --experiment wrong --trials 2 -- false"), `with another command`)
		u.says(t, 2, words("gate wrong --dataset "+one), `has tasks of its own`)
		u.says(t, 1, words("replay --step 4 --model-output Unknown. --model m", run), `^FAIL .*\n +missing_output`)
	})
	t.Run("gates", func(t *testing.T) {
		const gate = "gate nightly/1.0:a%b "
		u.says(t, 0, words("experiments"), `^nightly/1.0:a%b .*support@1`)
		u.says(t, 3, words(gate+"--strict"), `^CANNOT TELL +pass_rate: .* more trials`)
		u.says(t, 1, words(gate+"--max-mean-cost 0.000001"), `^FAILED +cost`)
		u.says(t, 1, words(gate+"--forbid stopped_on_error"), `Found stopped_on_error in refund-fails`)
		u.says(t, 2, words(gate+"--forbid stoped_on_error"), `did you mean stopped_on_error`)
		u.says(t, 2, words(gate+"--min-pass-rate 90"), `write 0.9 or 90%`)
		u.says(t, 2, words("gate absent"), `no experiment "absent"`)
		u.says(t, 1, words("eval "+exampleTasks+" --trials 2 --baseline nightly/1.0:a%b", worseAgent...), `^FAILED +regression`, `^    http://\S+/runs/\w{32}$`)
	})
	t.Run("what is no pass is listed", func(t *testing.T) {
		u.says(t, 1, words("eval "+one+" --trials 3 -- sh -c", "echo no module named x >&2; exit 4"), `0 passed, 0 failed, 3 unjudged`, `trials 1, 2, 3: crashed: .*status 4\n +\| no module named x`)
		u.says(t, 3, words("eval "+one+" -- true"), `trial 1: no trace: No span arrived`)
		u.says(t, 3, words("eval "+one+" --timeout 100ms -- sleep 30"), `trial 1: timed out: the agent did not finish within 100ms`)
		blind := newTrace(1).addRoot()
		blind.add(2, 1, "chat", "gen_ai.operation.name", "chat", "gen_ai.request.model", "small")
		u.says(t, 3, words("eval "+one, posting(t, "$OTEL_EXPORTER_OTLP_ENDPOINT", blind)...), `trial 1: ungraded: `)
	})
	t.Run("an agent with no root span, which ignores the resource's variable", func(t *testing.T) {
		needsCall := tempFile(t, "call.jsonl", `{"input": "Where is order 7?", "expected": "shipped", "tool_calls": [{"name": "lookup", "arguments": {"id": 7}}]}`)
		loose := newTrace(2).addLookup("shipped", "It has shipped.")
		for i, span := range loose.spans.All() {
			span.SetParentSpanID(spanID(0))
			span.SetTraceID(newTrace(20 + i).id)
		}
		u.says(t, 0, words("eval "+needsCall+" --experiment loose", posting(t, "$OTEL_EXPORTER_OTLP_ENDPOINT", loose)...), `1 passed`)
		u.says(t, 0, words("gate loose --json"), `"run_ids": \[\s+"\w+",\s+"\w+",\s+"\w+"`)
	})
	t.Run("agents that use gRPC, or their own address", func(t *testing.T) {
		for _, variable := range []string{"OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_EXPORTER_OTLP_ENDPOINT=" + u.OTLP} {
			u.says(t, 0, words("eval "+exampleTasks+" --task track -- sh -c", "export "+variable+`; exec "$0" order-support`, exampleAgent), `1 passed`)
		}
	})
	t.Run("tagged runs are graded against a dataset", func(t *testing.T) {
		for i, answer := range []string{"It has shipped.", "It is lost."} {
			tagged := newTrace(30+i).addLookup("shipped", answer)
			tagged.add(1, 0, "invoke_agent support", "gen_ai.operation.name", "invoke_agent", "backstep.experiment", "other harness", "backstep.task.id", "first")
			u.export(t, tagged.json(t))
		}
		u.says(t, 0, words("gate", "other harness"), `2 passed`)
		u.says(t, 3, words("gate --dataset "+one, "other harness"), `^Flaky +first \(1/2\)`, `missing_output`)
	})
}

// posting is the command of an agent that sends a trace as it is.
func posting(t *testing.T, endpoint string, spans *trace) []string {
	return []string{"--", "sh", "-c", `curl -sf -H 'Content-Type: application/json' --data-binary "@$1" "` + endpoint + `/v1/traces"`, "sh", tempFile(t, "spans.json", spans.json(t))}
}

func TestPassKOfTheAirlineRunsEqualsACountOfSubsets(t *testing.T) {
	if testing.Short() {
		t.Skip("it imports and labels 104 runs")
	}
	t.Parallel()
	outcomes, success := map[string][]bool{}, map[string]bool{}
	var lines []string
	for _, run := range labelled.Load(t) {
		if run.Set == "tau-bench-airline" {
			outcomes[run.TaskID], success[fmt.Sprint(run.TaskID, " ", run.Trial)] = append(outcomes[run.TaskID], run.Label.Success), run.Label.Success
			lines = append(lines, canon.Marshal(map[string]any{"experiment": "airline", "task_id": run.TaskID, "trial": fmt.Sprint(run.Trial), "messages": run.Messages, "tools": run.Tools}))
		}
	}
	s := serve(t)
	s.client(t, 0, strings.Join(lines, "\n"), "import", "-")
	for _, task := range call(t, s, "/experiments/airline", "", &pb.Experiment{}).GetTasks() {
		for _, trial := range task.GetTrials() {
			verdict := map[bool]string{true: "pass", false: "fail"}[success[task.GetId()+" "+trial.GetNumber()]]
			call(t, s, "/runs/"+trial.GetRunIds()[0]+"/labels", `{"author": "tau-bench reward", "verdict": "`+verdict+`"}`, &pb.Label{})
		}
	}
	summary := call(t, s, "/experiments/airline?use_labels=true", "", &pb.Experiment{}).GetSummary()
	if len(summary.GetPassK()) != 4 || summary.GetTrials() != 104 || summary.GetPassed() != 46 {
		t.Fatalf("the summary is %v", summary)
	}
	// Every subset of each task's trials is looked at, with no formula.
	var subsets, anyPass, allPass [5]float64
	for _, trials := range outcomes {
		for subset := 1; subset < 1<<len(trials); subset++ {
			size, passed := 0, 0
			for i, success := range trials {
				if size += subset >> i & 1; success {
					passed += subset >> i & 1
				}
			}
			subsets[size], anyPass[size], allPass[size] = subsets[size]+1, anyPass[size]+float64(min(passed, 1)), allPass[size]+float64(passed/size)
		}
	}
	for _, got := range summary.GetPassK() {
		if k := got.GetK(); math.Abs(got.GetAll()-allPass[k]/subsets[k])+math.Abs(got.GetAny()-anyPass[k]/subsets[k]) > 1e-12 {
			t.Errorf("got %v, want %v and %v", got, anyPass[k]/subsets[k], allPass[k]/subsets[k])
		}
		t.Log(got)
	}
	whole := call(t, s, "/review/agreement?query="+url.QueryEscape("experiment:airline"), "", &pb.Agreement{}).GetGraders()[0]
	if whole.GetBothFail()+whole.GetMisses() != 58 || whole.GetKappa() == nil {
		t.Errorf("the agreement is %v", whole)
	}
}

func TestEvalLeavesAServersVariablesAlone(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	u := demoUser{server: serve(t, "--data", data)}
	for _, server := range []string{"", u.URL} {
		eval := command("backstep", words("eval "+exampleTasks+" --task track", goodAgent...)...)
		eval.Env = append(eval.Env, "BACKSTEP_DATA="+data, "BACKSTEP_CONFIG="+tempFile(t, "backstep.yaml", ""), "BACKSTEP_SERVER="+server)
		wantPatterns(t, succeed(t, eval), "^PASSED")
	}
	u.says(t, 2, words("eval "+exampleTasks+" --data "+data, goodAgent...), "--data is for the temporary server")
}
