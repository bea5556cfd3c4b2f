package e2e

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/collector/pdata/ptrace"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// addBilled adds a model span. usage holds names under gen_ai.usage and counts in turn.
func (t *trace) addBilled(n, parent int, model string, usage ...string) *trace {
	span := t.add(n, parent, "chat", "gen_ai.operation.name", "chat", "gen_ai.request.model", model)
	for pair := range slices.Chunk(usage, 2) {
		span.Attributes().PutStr("gen_ai.usage."+pair[0], pair[1])
	}
	return t
}

func gapOf(run *pb.Run, code string) *pb.Gap {
	for _, gap := range run.GetGaps() {
		if gap.GetCode() == code {
			return gap
		}
	}
	return nil
}

func TestTokensAndCost(t *testing.T) {
	t.Parallel()
	config := newProvider(t).config
	providers, err := os.ReadFile(config)
	must(t, err)
	must(t, os.WriteFile(config, append(providers, "prices:\n  - {model: small, input: 1000, output: 2000}\n"...), 0o600))
	s := serve(t, "--config", config)

	costs := func(got, want *float64) bool {
		return (got == nil) == (want == nil) && (got == nil || math.Abs(*got-*want) < 1e-12)
	}
	check := func(name string, sent *trace, input int64, usd *float64) *pb.Run {
		t.Helper()
		s.export(t, sent.json(t))
		run := s.run(t, sent.id.String())
		if run.GetInputTokens() != input || !costs(run.CostUsd, usd) {
			t.Errorf("%s: %d input tokens for %v USD", name, run.GetInputTokens(), run.GetCostUsd())
		}
		eventually(t, name+" is listed with that cost", func() bool {
			return slices.ContainsFunc(s.runs(t, ""), func(listed *pb.Run) bool { return listed.GetId() == run.GetId() && costs(listed.CostUsd, run.CostUsd) })
		})
		return run
	}

	// 100 × 3 + 9,000 × 0.30 + 900 × 3.75 + 200 × 15
	check("a cached prompt", newTrace(1).addRoot().addBilled(2, 1, "claude-sonnet-4-5",
		"input_tokens", "10000", "cache_read.input_tokens", "9000", "cache_creation.input_tokens", "900", "output_tokens", "200"), 10_000, new(0.009375))

	// 155 × 0.15 + 1,152 × 0.075 + 10 × 0.60
	check("input without the cache", newTrace(2).addRoot().addBilled(2, 1, "gpt-4o-mini",
		"input_tokens", "155", "cache_read.input_tokens", "1152", "output_tokens", "10"), 1_307, new(0.00011565))

	// 3,000 × 2.50 + 300 × 10
	repeated := newTrace(3)
	repeated.add(1, 0, "invoke_agent a", "gen_ai.operation.name", "invoke_agent", "gen_ai.request.model", "gpt-4o",
		"gen_ai.usage.input_tokens", "3000", "gen_ai.usage.output_tokens", "300")
	repeated.addBilled(2, 1, "gpt-4o", "input_tokens", "1000", "output_tokens", "100").
		addBilled(3, 1, "gpt-4o", "input_tokens", "2000", "output_tokens", "200").
		addBilled(4, 3, "gpt-4o", "input_tokens", "2000", "output_tokens", "200")
	check("repeated usage", repeated, 3_000, new(0.0105))

	retried := newTrace(4).addRoot().addBilled(3, 1, "gpt-4o", "input_tokens", "1000", "output_tokens", "100")
	retried.add(2, 1, "chat", "gen_ai.operation.name", "chat", "gen_ai.request.model", "gpt-4o", "error.type", "429").Status().SetCode(ptrace.StatusCodeError)
	check("a failed call", retried, 1_000, new(0.0035))

	unpriced := check("an unknown price", newTrace(5).addRoot().addBilled(2, 1, "acme-7b", "input_tokens", "9", "output_tokens", "1"), 9, nil)
	if gap := gapOf(unpriced, "unknown_price"); !strings.Contains(gap.GetMessage(), "acme-7b") || !strings.Contains(gap.GetRemedy(), "prices") {
		t.Errorf("the gap is %v", gap)
	}

	// The fork's one live call is priced from the config: 100 × 1,000 + 5 × 2,000
	parent := check("unknown output tokens", newTrace(6).addRoot().addLookup("late", "It is late."), 30, nil)
	fork := s.fork(t, parent.GetId(), stepNamed(t, parent, "lookup").GetId(), `,"edit":{"tool_result":"shipped"}`, pb.ReplayStatus_REPLAY_STATUS_SUCCEEDED)
	if fork.GetModelCalls() != 2 || fork.GetInputTokens() != 100 || !costs(fork.CostUsd, new(0.11)) {
		t.Errorf("the fork's %d calls took %d tokens for %v USD", fork.GetModelCalls(), fork.GetInputTokens(), fork.GetCostUsd())
	}
}

func TestAFaultyPriceStopsTheStart(t *testing.T) {
	t.Parallel()
	config := filepath.Join(t.TempDir(), "backstep.yaml")
	must(t, os.WriteFile(config, []byte("prices:\n  - model: small\n    input: 1\n"), 0o600))
	cmd := command("backstep", slices.Concat([]string{"serve", "--data", t.TempDir(), "--config", config}, dashboardPorts, otlpPorts)...)
	if output, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(output), `backstep.yaml:2: the price of "small" needs both`) {
		t.Errorf("exit %d, %s", cmd.ProcessState.ExitCode(), output)
	}
}
