package dialect

import (
	"strings"
	"time"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// olderGenAIFormat reads gen_ai attributes that the conventions have dropped or never had, such as
// Semantic Kernel's and any-agent's.
var olderGenAIFormat = format{namespaces: []string{"gen_ai"}, read: func(n *node) {
	a := n.attrs
	operation := a.text("gen_ai.operation.name")
	if operation == "call_llm" || strings.HasSuffix(operation, "completions") {
		fill(&n.kind, trajectory.KindModelCall)
	}
	fill(&n.arguments, a.optional("gen_ai.tool.args", "gen_ai.tool.arguments", "gen_ai.tool.input"))
	fill(&n.result, a.optional("gen_ai.tool.result", "gen_ai.tool.output"))
	offer(&n.output, a.text("gen_ai.output"))
	if reasons := a.list("gen_ai.response.finish_reason"); len(reasons) > 0 {
		fill(&n.finishReason, reasons[0][strings.LastIndexByte(reasons[0], '.')+1:])
	}
	fill(&n.timeToFirstToken, duration(a.float("gen_ai.client.operation.time_to_first_chunk"), time.Second))
	fill(&n.timeToFirstToken, duration(a.float("gen_ai.server.time_to_first_token"), time.Millisecond))
	fill(&n.reportedCost, a.float("gen_ai.cost.total_cost", "gen_ai.usage.cost"))
	message.FillUsage(&n.usage, trajectory.Usage{
		Input:      a.integer("gen_ai.response.prompt_tokens"),
		Output:     a.integer("gen_ai.response.completion_tokens"),
		CacheRead:  a.integer("gen_ai.usage.details.cache_read_tokens", "gen_ai.usage.input_tokens.cached"),
		CacheWrite: a.integer("gen_ai.usage.details.cache_write_tokens", "gen_ai.usage.cache_write_input_tokens"),
		Reasoning:  a.integer("gen_ai.usage.details.reasoning_tokens", "gen_ai.usage.output_tokens.reasoning"),
	})
	// Before operations had names, a span with a model and a reply was a call.
	if operation == "" && n.model != "" && (n.usage.Output != nil || n.output != nil) {
		fill(&n.kind, trajectory.KindModelCall)
	}
}}
