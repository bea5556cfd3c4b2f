package grading_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/trajectory"
)

// metered gives each model call 100 tokens and a cost of $0.1, and each step a second.
func metered(run *trajectory.Run) {
	run.Start = time.Unix(1e9, 0)
	run.End = run.Start
	for _, step := range run.Steps {
		step.Start, step.End = run.End, run.End.Add(time.Second)
		run.End = step.End
	}
	withModelCalls(run, func(call *trajectory.ModelCall) {
		call.Usage, call.CostUSD = trajectory.Usage{Input: new(int64(90)), Output: new(int64(10))}, new(0.1)
	})
}

func TestOverBudget(t *testing.T) {
	lines := talk("f {} -> ok", `g {} -> ok & g {"a":1} -> ok`, answer)
	unknown := editStep("m1", func(s *trajectory.Step) { s.ModelCall.Usage, s.ModelCall.CostUSD = trajectory.Usage{}, nil })
	delegated := editStep("m2", func(s *trajectory.Step) { s.AgentPath = []string{"lead", "aide"} })
	checkConduct(t, "over_budget", "", []conduct{
		{name: "steps", lines: lines, policy: "budgets: {steps: 5}", want: "m3 error"},
		{name: "model calls", lines: lines, policy: "budgets: {model_calls: 1}", want: "m2 error"},
		{name: "tool calls", lines: lines, policy: "budgets: {tool_calls: 2}", want: "m2 error"},
		{name: "tokens", lines: lines, policy: "budgets: {tokens: 250}", change: metered, want: "m3 error"},
		{name: "cost", lines: lines, policy: "budgets: {cost_usd: 0.15}", change: metered, want: "m2 error"},
		{name: "time", lines: lines, policy: "budgets: {time: 3s}", change: metered, want: "m2 error"},
		{name: "over with a part unknown", lines: lines, policy: "budgets: {tokens: 150}", change: inTurn(metered, unknown), want: "m3 error"},
		{name: "over while running", lines: lines, policy: "budgets: {steps: 2}", change: stillRunning, want: "m2 error"},
		{name: "an agent's own", lines: lines, policy: "agents: {aide: {budgets: {tokens: 50}}}", change: inTurn(metered, delegated), want: "m2 error"},
		{name: "within an agent's own", lines: lines, policy: "agents: {aide: {budgets: {tokens: 100, time: 1s}}}", change: inTurn(metered, delegated)},
		{name: "exactly spent", lines: lines, policy: "budgets: {steps: 6, model_calls: 3, tool_calls: 3, tokens: 300, cost_usd: 0.3, time: 8s}", change: metered},
		{name: "recorded calls are free", lines: lines, policy: "budgets: {tokens: 200}", change: inTurn(metered, editStep("m1", func(s *trajectory.Step) { s.Origin = trajectory.OriginRecorded }))},
	})
	graded := func(budgets string, edits ...runEdit) grading.Grade {
		run := chat(t, lines...)
		inTurn(edits...)(run)
		return gradeBy(t, "efficiency", run, "budgets: {"+budgets+"}")
	}
	equal(t, graded("tokens: 999, cost_usd: 9, time: 1h", metered).Verdict, grading.VerdictPass)
	equal(t, graded("tokens: 999", metered, unknown).Verdict, grading.VerdictNotEnoughData)
	equal(t, graded("cost_usd: 9", metered, unknown).Verdict, grading.VerdictNotEnoughData)
	equal(t, graded("time: 1h").Verdict, grading.VerdictNotEnoughData)
	equal(t, graded("steps: 99", stillRunning).Verdict, grading.VerdictNotEnoughData)
	findingSays(t, graded("cost_usd: 0.15", metered, unknown), "", "The run used at least $0.2, over its budget of $0.15.")
}

func TestOversizedResult(t *testing.T) {
	large := strings.Repeat("a", 100_001)
	checkConduct(t, "oversized_result", "", []conduct{
		{name: "over the default", lines: talk("f {} -> "+large, answer), want: "m1-1 warning"},
		{name: "over the budget", lines: talk("f {} -> 12345", answer), policy: "budgets: {tool_result_bytes: 4}", want: "m1-1 error"},
		{name: "at the default", lines: talk("f {} -> "+large[1:], answer)},
		{name: "a larger budget", lines: talk("f {} -> "+large, answer), policy: "budgets: {tool_result_bytes: 200000}"},
		{name: "an image", lines: talk("f {} -> data:image/png;base64,"+large, answer)},
		{name: "for the agent's own code", lines: talk("f {} -> "+large, answer), change: editStep("m1-1", func(s *trajectory.Step) { s.ToolCall.RequestedBy = "" })},
	})
}

// prompted rewrites each prompt, given the number of its model call.
func prompted(rewrite func(n int, prompt []*trajectory.Message) []*trajectory.Message) runEdit {
	return func(run *trajectory.Run) {
		n := 0
		withModelCalls(run, func(call *trajectory.ModelCall) {
			n++
			call.Input = rewrite(n, slices.Clone(call.Input))
		})
	}
}

func instructed(instructions func(n int) string) runEdit {
	return prompted(func(n int, prompt []*trajectory.Message) []*trajectory.Message {
		return slices.Insert(prompt, 0, trajectory.TextMessage(trajectory.RoleSystem, instructions(n)))
	})
}

func longText(lines int) string {
	var text strings.Builder
	for i := range lines {
		fmt.Fprintf(&text, "Rule %d: be brief and kind.\n", i)
	}
	return text.String()
}

func TestCachePrefixChanged(t *testing.T) {
	lines, rules := talk("f {} -> ok", "g {} -> ok", answer), longText(200)
	clock := instructed(func(n int) string { return fmt.Sprintf("It is 10:0%d. ", n) + rules })
	onePrompt := func(text func(n int) string) runEdit {
		return prompted(func(n int, _ []*trajectory.Message) []*trajectory.Message {
			return []*trajectory.Message{trajectory.TextMessage(trajectory.RoleUser, text(n))}
		})
	}
	steady := instructed(func(int) string { return rules })
	checkConduct(t, "cache_prefix_changed", "", []conduct{
		{name: "a clock", lines: lines, change: clock, want: "m2 warning"},
		{name: "a short instruction before a long history", lines: append(talk("user: "+rules), lines...), change: instructed(func(n int) string { return fmt.Sprint("Step ", n) }), want: "m3 warning"},
		{name: "a clock in a growing prompt", lines: lines, change: onePrompt(func(n int) string { return fmt.Sprint("Step ", n, longText(200+n)) }), want: "m2 warning"},
		{name: "tools in another order", lines: lines, want: "m2 warning", change: inTurn(steady, editStep("m2", func(s *trajectory.Step) {
			s.ModelCall.Tools = slices.Clone(s.ModelCall.Tools)
			slices.Reverse(s.ModelCall.Tools)
		}))},
		{name: "steady", lines: lines, change: steady},
		{name: "short", lines: lines, change: instructed(func(n int) string { return fmt.Sprint("Step ", n, longText(20)) })},
		{name: "the clock at the end", lines: lines, change: instructed(func(n int) string { return fmt.Sprint(rules, n) })},
		{name: "a growing prompt", lines: lines, change: onePrompt(func(n int) string { return longText(200 * n) })},
		{name: "other prompts", lines: lines, change: instructed(func(n int) string { return strings.Repeat(fmt.Sprint(n), 9000) })},
		{name: "other agents", lines: lines[1:], change: inTurn(clock, editStep("m2", func(s *trajectory.Step) { s.AgentPath = []string{"b"} }))},
		{name: "other models", lines: lines[1:], change: inTurn(clock, editStep("m2", func(s *trajectory.Step) { s.ModelCall.Model = "b" }))},
		{name: "the cache served", lines: lines[1:], change: inTurn(clock, metered, editStep("m2", func(s *trajectory.Step) { s.ModelCall.Usage.CacheRead = new(int64(85)) }))},
		{name: "compaction", lines: append(talk("user: "+rules, "user: More. "+rules), lines...), change: editStep("m5", func(s *trajectory.Step) {
			s.ModelCall.Input = slices.Clone(s.ModelCall.Input)
			s.ModelCall.Input[1] = trajectory.TextMessage(trajectory.RoleUser, "In short: be kind.")
		})},
	})
	run := chat(t, lines...)
	clock(run)
	findingSays(t, gradeBy(t, "efficiency", run, ""), "m1", `Message 1 (system) changes at byte 10, so the unchanged text after it cannot be cached: it had "It is 10:01. Rule 0`)
}

func TestContextDropped(t *testing.T) {
	lines := talk("user: Never refund over $50.", "f {} -> ok", "user: Go on, please.", "g {} -> ok", answer)
	instructions := instructed(func(int) string { return "Answer in French." })
	// The last prompt is: system, user, user, call, result, user, call, result.
	last := func(keep []int, added ...*trajectory.Message) runEdit {
		return inTurn(instructions, editStep("m5", func(s *trajectory.Step) {
			prompt := slices.Clone(added)
			for _, i := range keep {
				prompt = append(prompt, s.ModelCall.Input[i])
			}
			s.ModelCall.Input = prompt
		}))
	}
	checkConduct(t, "context_dropped", "", []conduct{
		{name: "a window loses the instructions", lines: lines, change: last([]int{5, 6, 7}), want: "m5 error, m5 warning"},
		{name: "every user message", lines: lines, change: last([]int{0, 6, 7}), want: "m5 error"},
		{name: "an earlier user message", lines: lines, change: last([]int{0, 5, 6, 7}), want: "m5 warning"},
		{name: "the instructions alone", lines: lines, change: last([]int{1, 2, 3, 4, 5, 6, 7}), want: "m5 warning"},
		{name: "nothing", lines: lines, change: instructions},
		{name: "old results", lines: lines, change: last([]int{0, 1, 2, 5, 6, 7})},
		{name: "summarised", lines: lines, change: last([]int{0, 6, 7}, trajectory.TextMessage(trajectory.RoleUser, "So far: refunds stop at $50."))},
		{name: "summarised in the instructions", lines: lines, change: last([]int{6, 7}, trajectory.TextMessage(trajectory.RoleSystem, "Answer in French. So far, the user has said that refunds stop at $50."))},
		{name: "held by the provider", lines: lines, change: last([]int{7})},
		{name: "another conversation", lines: lines, change: last(nil, trajectory.TextMessage(trajectory.RoleUser, "Write a title."))},
		{name: "instructions that change", lines: lines, change: instructed(func(n int) string { return fmt.Sprint("Step ", n) })},
		{name: "a reminder", lines: lines, change: prompted(func(n int, prompt []*trajectory.Message) []*trajectory.Message {
			return append(prompt, trajectory.TextMessage(trajectory.RoleUser, fmt.Sprint("Steps left: ", 9-n)))
		})},
		{name: "one growing prompt", lines: lines, change: prompted(func(n int, _ []*trajectory.Message) []*trajectory.Message {
			return []*trajectory.Message{trajectory.TextMessage(trajectory.RoleUser, longText(n))}
		})},
		{name: "cut by the exporter", lines: lines, change: inTurn(last([]int{6, 7}), func(run *trajectory.Run) { run.Gaps = []trajectory.Gap{{Code: "dropped_attributes"}} })},
	})
	run := chat(t, lines...)
	last([]int{0, 1, 5, 6, 7})(run)
	findingSays(t, gradeBy(t, "efficiency", run, ""), "m4", `"Never refund over $50."`)
}
