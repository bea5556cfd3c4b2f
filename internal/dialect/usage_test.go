package dialect_test

import (
	"testing"

	"github.com/backstep-dev/backstep/trajectory"
)

func TestEachModelCallCountsOnce(t *testing.T) {
	tr := lookupRun()
	setAttrs(tr.Spans[0].Attributes(), tokens(30, 3))
	tr.add(5, 4, "client", attrs{"gen_ai.operation.name": "chat"}, tokens(20, 2))
	totals := tr.run().Totals()
	expect(t, "calls, input and output", []any{totals.ModelCalls, *totals.Usage.Input, *totals.Usage.Output}, []any{2, int64(30), int64(3)})
}

func TestAModelSpanAroundSeveralCallsIsNotACall(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "outer", chat(says("B"), user("Go")), tokens(30, 3))
	tr.add(2, 1, "chat", chat(says("A"), user("Go")), tokens(10, 1))
	tr.add(3, 1, "chat", chat(says("B"), user("Go")), tokens(20, 2))
	totals := tr.run().Totals()
	expect(t, "calls and input", []any{totals.ModelCalls, *totals.Usage.Input}, []any{2, int64(30)})
}

func TestInputTokensIncludeTheCache(t *testing.T) {
	for reported, want := range map[int]int64{155: 1307, 1307: 1307} {
		tr := &trace{}
		tr.add(1, 0, "chat", chat(says("A"), user("Go")), tokens(reported, 1), attrs{"gen_ai.usage.cache_read.input_tokens": 1152})
		expect(t, "the input", *tr.run().Totals().Usage.Input, want)
	}
}

func TestAbsentOrImpossibleUsageIsUnknown(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "chat", chat(says("A"), user("Go")), attrs{"gen_ai.usage.input_tokens": -1, "gen_ai.usage.output_tokens": "many"})
	run := tr.run()
	expect(t, "the usage", run.Totals().Usage, trajectory.Usage{})
	expect(t, "the gaps", gapCodes(run), []string{"no_usage"})
}
