package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/testengine"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func TestThePolicyFillsInSchemas(t *testing.T) {
	t.Parallel()
	model := newProvider(t)
	config := model.config
	providers, err := os.ReadFile(config)
	must(t, err)
	must(t, os.WriteFile(config, append(providers, "policy: tools.yaml\n"...), 0o600))
	must(t, os.WriteFile(filepath.Join(filepath.Dir(config), "tools.yaml"), []byte(`
tools:
  - {name: lookup, description: Finds an order., parameters: {properties: {id: {type: integer, maximum: 9007199254740993}}}}
agents:
  strict:
    tools:
      - {name: lookup, parameters: {properties: {id: {type: string}}}}
`), 0o600))
	s := serve(t, "--config", config)

	send := func(number int, agent string) *pb.Run {
		sent := newTrace(number).addLookup("shipped", "It has shipped.")
		sent.add(1, 0, "invoke_agent "+agent, "gen_ai.operation.name", "invoke_agent")
		for _, span := range sent.spans.All() {
			span.Attributes().Remove("gen_ai.tool.definitions")
		}
		s.export(t, sent.json(t))
		return s.run(t, sent.id.String())
	}
	sound, strict := send(1, "support"), send(2, "strict")
	if sound.GetVerdict() != pb.Verdict_VERDICT_PASS || gapOf(sound, "no_tool_schemas") != nil {
		t.Errorf("under the common schema the run is %s, with the gaps %v", sound.GetVerdict(), sound.GetGaps())
	}
	if codes := findingCodes(strict.GetGrades(), pb.Severity_SEVERITY_ERROR); !slices.Equal(codes, []string{"invalid_arguments"}) {
		t.Fatalf("under the agent's own schema the findings are %v", codes)
	}
	eventually(t, "the list agrees", func() bool { return len(s.runs(t, "verdict=VERDICT_FAIL")) == 1 })

	s.fork(t, sound.GetId(), stepNamed(t, sound, "lookup").GetId(), `,"edit":{"tool_result":"late"}`, pb.ReplayStatus_REPLAY_STATUS_SUCCEEDED)
	if request := model.sent()[0]; !strings.Contains(request, "Finds an order.") || !strings.Contains(request, "9007199254740993") {
		t.Errorf("the replay does not describe the tool: %s", request)
	}
}

// The collector has no policy, so the lists show the ui's only once they are regraded.
func TestDraftTryAndRegradeAcrossProcesses(t *testing.T) {
	t.Parallel()
	dsn, dir := testengine.DSN(t), t.TempDir()
	file := func(name, text string) string {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	const rule = "rules: [{code: lost_order, scope: tool_call, when: call.result_text == 'lost', message: 'Order {{call.args.id}} is lost.'}]"
	strict := file("strict.yaml", rule)
	collector := start(t, "collector", append([]string{"--clickhouse", dsn, "--http-addr=127.0.0.1:0"}, otlpPorts...)...)
	ui := start(t, "ui", append([]string{"--clickhouse", dsn, "--policy", strict}, dashboardPorts...)...)
	backstep := func(status int, want string, args ...string) string {
		t.Helper()
		cmd := command("backstep", args...)
		cmd.Env = append(cmd.Env, "BACKSTEP_SERVER="+ui.URL)
		output, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != status || !strings.Contains(string(output), want) {
			t.Fatalf("%v exits with %d, want %d and %q:\n%s", args, cmd.ProcessState.ExitCode(), status, want, output)
		}
		return string(output)
	}
	backstep(2, "has no run that matches", "policy", "try", strict)

	// More than a page. The first two have no schemas, and the last has one that their calls do not fit.
	const runs = 102
	all := ptrace.NewTraces()
	for n := 1; n <= runs; n++ {
		sent := newTrace(n).addRoot().addLookup(map[bool]string{true: "lost", false: "shipped"}[n == 1], "I have looked it up.")
		for _, span := range sent.spans.All() {
			if _, offers := span.Attributes().Get("gen_ai.tool.definitions"); offers && n <= 2 {
				span.Attributes().Remove("gen_ai.tool.definitions")
			} else if offers && n == runs {
				span.Attributes().PutStr("gen_ai.tool.definitions", strings.Replace(lookupTools, `["id"]`, `["id","shop"]`, 1))
			}
		}
		sent.ResourceSpans().MoveAndAppendTo(all.ResourceSpans())
	}
	collector.export(t, (&trace{Traces: all}).json(t))
	eventually(t, "the runs are listed", func() bool { return len(ui.runs(t, "")) == runs })
	failing := func() int { return len(ui.runs(t, "verdict=VERDICT_FAIL")) }
	lost := newTrace(1).id.String()

	drafted := filepath.Join(dir, "draft.yaml")
	backstep(0, "from 102 runs", "policy", "init", "-o", drafted)
	backstep(2, "draft.yaml exists", "policy", "init", "-o", drafted)
	backstep(0, "it would newly give invalid_arguments", "policy", "init")
	backstep(0, "on 102 runs: 0 newly failed, 1 cleared.\n  error lost_order: new in 0 runs, gone from 1", "policy", "try", drafted)
	typed := file("typed.yaml", "tools: [{name: lookup, parameters: {properties: {id: {type: string}}}}]\n"+rule)
	backstep(1, "FAILS    "+newTrace(2).id.String()+"  support  (pass -> fail)\n         invalid_arguments at step", "policy", "try", typed)
	backstep(2, "no such key: missing", "policy", "try", "--limit=3", file("broken.yaml", strings.Replace(rule, "result_text", "args.missing", 1)))
	backstep(2, `typo.yaml:1: unknown field "rule"; did you mean rules?`, "policy", "check", file("typo.yaml", "rule: []"))
	if failing() != 1 {
		t.Fatalf("before the regrade, %d runs are listed as failed", failing())
	}

	version := regexp.MustCompile(`[0-9a-f]{12}`).FindString(backstep(0, "is valid", "policy", "check", strict))
	backstep(0, "Order 7 is lost.\n\nRegraded 101 runs under policy "+version+": 1 newly failed", "regrade", "--verdict=pass")
	backstep(0, "Regraded 102 runs under policy "+version+": 0 newly failed, 0 cleared.", "regrade")
	for _, run := range ui.runs(t, "") {
		for _, grade := range run.GetGrades() {
			if grade.GetPolicyVersion() != version || grade.GetVersion() == 0 {
				t.Fatalf("run %s is listed with %v", run.GetId(), grade)
			}
		}
		if run.GetId() == lost && run.GetFirstFault().GetCode() != "lost_order" {
			t.Errorf("the first fault is %v", run.GetFirstFault())
		}
	}
	if failing() != 2 {
		t.Errorf("after the regrade, %d runs are listed as failed", failing())
	}
}

func TestAFaultyPolicyStopsEveryCommand(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	policy, config := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "backstep.yaml")
	must(t, os.WriteFile(policy, []byte("tools:\n  - name: a\n    parameters: {type: strng}\n"), 0o600))
	must(t, os.WriteFile(config, []byte("policy: overridden.yaml\n"), 0o600))
	const unusable = "--clickhouse=%"
	for name, args := range map[string][]string{
		"backstep":  slices.Concat([]string{"serve", unusable}, dashboardPorts, otlpPorts),
		"ui":        slices.Concat([]string{unusable}, dashboardPorts),
		"collector": slices.Concat([]string{unusable, "--http-addr=127.0.0.1:0"}, otlpPorts),
	} {
		cmd := command(name, append(args, "--config", config)...)
		cmd.Env = append(cmd.Env, "BACKSTEP_POLICY="+policy)
		output, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(output), policy+`:3: tool "a": the schema is not valid`) {
			t.Errorf("%s: exit %d, %s", name, cmd.ProcessState.ExitCode(), output)
		}
	}
}
