package prices

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/internal/yamlfile"
	"github.com/backstep-dev/backstep/trajectory"
)

const unknown = -1

var noon = time.Date(2026, 1, 15, 12, 0, 0, 0, time.UTC)

// used takes input, output, cache read, cache write and reasoning tokens, as far as they are known.
func used(counts ...int64) (usage trajectory.Usage) {
	for i, field := range []**int64{&usage.Input, &usage.Output, &usage.CacheRead, &usage.CacheWrite, &usage.Reasoning}[:len(counts)] {
		*field = &counts[i]
	}
	return usage
}

func step(provider, model string, usage trajectory.Usage) *trajectory.Step {
	return &trajectory.Step{Start: noon, ModelCall: &trajectory.ModelCall{Provider: provider, Model: model, Usage: usage}}
}

func checkCost(t *testing.T, table *Table, want float64, steps ...*trajectory.Step) *trajectory.Run {
	t.Helper()
	run := &trajectory.Run{Steps: steps}
	table.Apply(run)
	got := float64(unknown)
	if cost := run.Totals().CostUSD; cost != nil {
		got = *cost
	}
	if math.Abs(got-want) > 1e-12 {
		t.Errorf("%.60q of %q costs %v, want %v", steps[0].ModelCall.Model, steps[0].ModelCall.Provider, got, want)
	}
	return run
}

func configured(t *testing.T, text string) (*Table, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	var own []Price
	err := yamlfile.Read(path, &own)
	return New(own), err
}

func TestEachPartIsPricedOnce(t *testing.T) {
	table := New(nil)
	// 100 × 3 + 9,000 × 0.30 + 900 × 3.75 + 200 × 15
	checkCost(t, table, 0.009375, step("anthropic", "claude-sonnet-4-5", used(10_000, 200, 9_000, 900)))
	// 155 × 0.15 + 1,152 × 0.075 + 10 × 0.60
	checkCost(t, table, 0.00011565, step("openai", "gpt-4o-mini", used(1_307, 10, 1_152)))
	// Cache writes and reasoning have no rate of their own here: 1,000 × 0.15 + 500 × 0.60
	checkCost(t, table, 0.00045, step("openai", "gpt-4o-mini", used(1_000, 500, 0, 400, 300)))
	// 1,000 × 2 + 200 × 8 + 300 × 3
	checkCost(t, table, 0.0045, step("perplexity", "sonar-deep-research", used(1_000, 500, 0, 0, 300)))
	// 1,000 × 1 + 500 × 1, and 1.2 cents for the request
	checkCost(t, table, 0.0135, step("perplexity", "sonar", used(1_000, 500)))
	checkCost(t, table, 0.00002, step("openai", "text-embedding-3-small", used(1_000)))
	checkCost(t, table, 0, step("azure", "phi-4-reasoning:free", used(1_000, 500)))
}

func TestALongPromptRaisesEveryRate(t *testing.T) {
	// 100,000 × 1.25 + 100,000 × 0.125 + 1,000 × 10
	checkCost(t, New(nil), 0.1475, step("", "gemini-2.5-pro", used(200_000, 1_000, 100_000)))
	// 100,001 × 2.50 + 100,000 × 0.25 + 1,000 × 15
	checkCost(t, New(nil), 0.2900025, step("", "gemini-2.5-pro", used(200_001, 1_000, 100_000)))
}

func TestThePriceIsThatOfTheCallsTime(t *testing.T) {
	check := func(model, when string, want float64) {
		t.Helper()
		s := step("", model, used(1_000_000, 0))
		s.Start, _ = time.Parse(time.RFC3339, when)
		checkCost(t, New(nil), want, s)
	}
	check("o3", "2025-06-09T23:59:59Z", 10)
	check("o3", "2025-06-10T00:00:00Z", 2)
	check("o3", "1970-01-01T00:00:00Z", 2)
	check("deepseek-reasoner", "2025-06-01T00:29:59Z", 0.135)
	check("deepseek-reasoner", "2025-06-01T00:30:00Z", 0.55)
	check("deepseek-reasoner", "2025-06-01T18:29:00+02:00", 0.55)
	check("deepseek-reasoner", "2025-06-01T16:30:00Z", 0.135)

	overnight := tariff{Daily: &[2]int{22 * 3600, 2 * 3600}}
	if overnight.inForce(noon) || !overnight.inForce(noon.Add(11*time.Hour)) || !overnight.inForce(noon.Add(13*time.Hour)) {
		t.Error("a tariff from 22:00 to 02:00 is not in force at just those times")
	}
}

func TestNamesAsEmittersWriteThem(t *testing.T) {
	table := New(nil)
	check := func(usdPerMillion float64, providers, models string) {
		t.Helper()
		want := usdPerMillion / 1000
		if usdPerMillion == unknown {
			want = unknown
		}
		for provider := range strings.SplitSeq(providers, ",") {
			for model := range strings.FieldsSeq(models) {
				checkCost(t, table, want, step(provider, model, used(1_000, 0)))
			}
		}
	}
	check(0.15, ",openai,OpenAI,openai.chat,openai.responses,gcp.vertex.agent,strands-agents,litellm,my-shop",
		"gpt-4o-mini GPT-4o-mini gpt-4o-mini-2024-07-18 gpt-4o-mini-20240718 gpt-4o-mini-2031-01-01 openai/gpt-4o-mini openai:gpt-4o-mini "+
			"azure/gpt-4o-mini openrouter/openai/gpt-4o-mini my-gateway/gpt-4o-mini")
	check(0.15, "azure.ai.openai,az.ai.openai,azure_openai,azure.chat", "gpt-4o-mini azure/gpt-4o-mini")
	check(5, "openai", "gpt-4o-2024-05-13 gpt-4o-20240513")
	check(0.3, "openai", "ft:gpt-4o-mini-2024-07-18:acme::a1")
	check(0.3, ",gcp.gemini,gcp.vertex_ai,gcp.gen_ai,google.generative-ai,vertex_ai,openai",
		"gemini-2.5-flash models/gemini-2.5-flash googleai/gemini-2.5-flash google-gla:gemini-2.5-flash "+
			"projects/p/locations/us/publishers/google/models/gemini-2.5-flash")
	check(3, ",anthropic,anthropic.messages,vertex.anthropic.messages", "claude-sonnet-4-5 claude-sonnet-4-5-20250929 claude-sonnet-4-5@20250929")
	const sonnet = ".anthropic.claude-sonnet-4-5-20250929-v1:0"
	check(3.3, ",aws.bedrock,aws_bedrock,amazon-bedrock,AWS,anthropic,strands-agents,gcp.vertex.agent",
		"us"+sonnet+" bedrock/us"+sonnet+" arn:aws:bedrock:us-east-1:1:inference-profile/eu"+sonnet)
	check(3, ",aws.bedrock", "global"+sonnet)
	check(0.8, "", "amazon.nova-pro-v1:0 us.amazon.nova-pro-v1:0")
	check(0.15, "groq,groq.chat", "openai/gpt-oss-120b groq/openai/gpt-oss-120b")
	check(3, ",xai,x_ai,xai.chat", "grok-3")
	check(2, ",mistral_ai,mistral.chat", "mistral-large-2411")

	check(unknown, ",openai", "small gpt-4o-maxi my-gpt-4o / openai/ ft:gpt-5:acme "+strings.Repeat("a/", 300)+"gpt-4o")
	check(unknown, "ollama,hosted_vllm,lm_studio,together_ai", "deepseek-r1 openai/gpt-4o")
	check(unknown, ",openai", "ollama/deepseek-r1 ollama_chat/deepseek-r1 deepseek-r1:8b deepseek-r1:latest")
	check(unknown, "cerebras", "qwen-3-coder-480b")
	check(unknown, "openai", "whisper-1")
}

func TestTheModelThatAnsweredComesFirst(t *testing.T) {
	for response, want := range map[string]float64{"gpt-4o-2024-05-13": 5, "": 2.5, "deployment-7": 2.5} {
		s := step("openai", "gpt-4o", used(1_000_000, 0))
		s.ModelCall.ResponseModel = response
		checkCost(t, New(nil), want, s)
	}
}

func TestUnknownIsNotZero(t *testing.T) {
	table := New(nil)
	known := func() *trajectory.Step { return step("openai", "gpt-4o", used(1_000, 100)) }
	for _, usage := range []trajectory.Usage{used(), used(1_000), {Output: new(int64(5))}} {
		if run := checkCost(t, table, unknown, known(), step("openai", "gpt-4o", usage)); run.Gaps != nil {
			t.Errorf("missing usage is blamed on the price: %v", run.Gaps)
		}
	}
	checkCost(t, table, unknown, step("openai", "text-embedding-3-small", used(1_000, 5)))

	run := checkCost(t, table, unknown, known(), step("acme", "big", used(1, 1)), step("acme", "big", used(2, 2)), step("", "", used(1, 1)))
	if len(run.Gaps) != 1 || run.Gaps[0].Code != "unknown_price" || !strings.Contains(run.Gaps[0].Message, "for an unnamed model, big (acme), so") {
		t.Errorf("the gaps are %v", run.Gaps)
	}
	if cost := run.Steps[0].ModelCall.CostUSD; cost == nil || *cost != 0.0035 {
		t.Errorf("the known call costs %v", cost)
	}
	var many []*trajectory.Step
	for i := range cachedNames + 100 {
		many = append(many, step("", fmt.Sprint("m", i), used(1, 1)))
	}
	if gap := checkCost(t, table, unknown, many...).Gaps[0]; !strings.Contains(gap.Message, "and 4191 more") || table.found.Len() != cachedNames {
		t.Errorf("%d names are cached, and the gap is %q", table.found.Len(), gap.Message)
	}
}

func TestCallsThatWereNotBilledCostNothing(t *testing.T) {
	failed, recorded, edited := step("", "unpriced", used()), step("", "unpriced", used(9, 9)), step("", "gpt-4o", used(9, 9))
	failed.Error, recorded.Origin, edited.Origin = "429", trajectory.OriginRecorded, trajectory.OriginEdited
	if run := checkCost(t, New(nil), 0.0035, step("", "gpt-4o", used(1_000, 100)), failed, recorded, edited); run.Gaps != nil {
		t.Errorf("the gaps are %v", run.Gaps)
	}
	if *recorded.ModelCall.CostUSD != 0 || failed.ModelCall.CostUSD != nil {
		t.Error("a recorded call must cost 0, and a failed one has no cost of its own")
	}
	billed := step("", "gpt-4o", used(1_000, 100))
	billed.Error = "the stream broke off"
	checkCost(t, New(nil), 0.0035, billed)
}

func TestOwnPricesExtendAndOverrideTheTable(t *testing.T) {
	table, err := configured(t, `
- {model: gpt-4o, provider: azure, input: 7, output: 0}
- {model: gpt-4o-mini, input: 1, output: 2}
- {model: Acme-*, provider: shop, input: 10, output: 20, cache_read: 1, cache_write: 12.5, reasoning: 4e1}
- {model: "*", provider: ollama, input: 0, output: 0}
- {model: a.c, input: 1, output: 1}
-
`)
	if err != nil {
		t.Fatal(err)
	}
	checkCost(t, table, 0.007, step("az.ai.openai", "gpt-4o", used(1_000, 0)))
	checkCost(t, table, 0.0025, step("openai", "gpt-4o", used(1_000, 0)))
	checkCost(t, table, 0.0012, step("", "openai/gpt-4o-mini-2024-07-18", used(1_000, 100, 500)))
	// 100 × 10 + 9,000 × 1 + 900 × 12.5 + 150 × 20 + 50 × 40
	checkCost(t, table, 0.02625, step("shop.chat", "acme-7b", used(10_000, 200, 9_000, 900, 50)))
	checkCost(t, table, unknown, step("other", "acme-7b", used(1, 1)))
	checkCost(t, table, 0, step("ollama", "deepseek-r1:8b", used(1, 1)))
	checkCost(t, table, unknown, step("", "abc", used(1, 1)))
	answered := step("openai", "gpt-4o-mini", used(1_000, 0))
	answered.ModelCall.ResponseModel = "gpt-4o-mini-search-preview"
	checkCost(t, table, 0.001, answered)
}

func TestAFaultyPriceNamesItsLine(t *testing.T) {
	for entry, want := range map[string]string{
		"{input: 1, output: 1}":                           "a price has no model",
		"{model: m, input: 1}":                            `the price of "m" needs both input and output`,
		"{model: m, input: -1, output: 1}":                `the input price of "m" is -1`,
		"{model: m, input: 1, output: .nan}":              `the output price of "m" is NaN`,
		"{model: m, input: 1, output: 1, reasoning: 1e9}": `the reasoning price of "m" is 1e+09`,
		"{model: m, input: $3, output: 1}":                "input must be a number",
		"{model: m, input: 1, output: 1, cached: 1}":      `unknown field "cached"`,
	} {
		if _, err := configured(t, "- {model: ok, input: 1, output: 1}\n- "+entry); err == nil || !strings.Contains(err.Error(), "config.yaml:2: "+want) {
			t.Errorf("%s: got %v, want %s", entry, err, want)
		}
	}
}

func TestTheTableIsWhole(t *testing.T) {
	c := bundled()
	for _, s := range c {
		for _, id := range s.Resells {
			if c.byID(id) == nil {
				t.Errorf("%s resells %s, which is missing", s.ID, id)
			}
		}
		if c.seller(s.ID) != s || len(s.Models) == 0 {
			t.Errorf("%s cannot be found, or has no models", s.ID)
		}
	}
}

func FuzzApply(f *testing.F) {
	f.Add("aws.bedrock", "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", uint32(100), uint32(900))
	f.Add("", "openai:gpt-4o-mini-20240718", uint32(100), uint32(9))
	table := New(nil)
	f.Fuzz(func(t *testing.T, provider, model string, whole, part uint32) {
		run := &trajectory.Run{Steps: []*trajectory.Step{step(provider, model, used(int64(whole), int64(whole), int64(part), int64(part), int64(part)))}}
		table.Apply(run)
		if cost := run.Totals().CostUSD; (cost == nil) != (len(run.Gaps) == 1) || cost != nil && (*cost < 0 || math.IsNaN(*cost)) {
			t.Errorf("the cost is %v, with the gaps %v", cost, run.Gaps)
		}
	})
}

func BenchmarkApply(b *testing.B) {
	table := New(nil)
	run := &trajectory.Run{Steps: []*trajectory.Step{step("openai.chat", "openai/gpt-4o-mini", used(1_000, 100, 500))}}
	b.Run("known name", func(b *testing.B) {
		for b.Loop() {
			table.Apply(run)
		}
	})
	b.Run("new name", func(b *testing.B) {
		for b.Loop() {
			table.found.Purge()
			table.Apply(run)
		}
	})
}
