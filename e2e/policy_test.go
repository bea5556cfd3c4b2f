package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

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
