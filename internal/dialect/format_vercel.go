package dialect

import (
	"cmp"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// vercelFormat reads the Vercel AI SDK's own attributes, which it wrote before the GenAI ones.
var vercelFormat = format{
	namespaces: []string{"ai"},
	structure:  `ai\.(?:operationId|telemetry\.functionId|toolCall\.(?:name|id)|model\.(?:id|provider)|response\.(?:id|model|finishReason))`,
	read:       readVercel,
	marks:      []string{"ai."},
	remedies: map[string]string{
		gapContent: "Leave recordInputs and recordOutputs on in the call's telemetry settings.",
		gapSchemas: "Leave recordInputs on in the call's telemetry settings.",
	},
}

func readVercel(n *node) {
	a := n.attrs
	switch operation := a.text("ai.operationId"); {
	case operation == "":
		return
	case operation == "ai.toolCall":
		fill(&n.kind, trajectory.KindToolCall)
		fill(&n.name, a.text("ai.toolCall.name"))
		fill(&n.callID, a.text("ai.toolCall.id"))
		fill(&n.arguments, a.optional("ai.toolCall.args", "ai.toolCall.input"))
		offer(&n.output, a.text("ai.toolCall.result", "ai.toolCall.output"))
		return
	case strings.HasSuffix(operation, ".doGenerate"), strings.HasSuffix(operation, ".doStream"):
		fill(&n.kind, trajectory.KindModelCall)
	case strings.HasPrefix(operation, "ai.generate"), strings.HasPrefix(operation, "ai.stream"):
		fill(&n.kind, kindAgent)
		fill(&n.agent, a.text("ai.telemetry.functionId"))
	default:
		fill(&n.kind, kindPlumbing)
	}
	offer(&n.input, a.text("ai.prompt.messages", "ai.prompt"))
	offer(&n.tools, a.text("ai.prompt.tools"))
	if a.has("ai.response.text", "ai.response.object", "ai.response.toolCalls") {
		offer(&n.output, canon.Marshal(map[string]any{
			"role": "assistant", "content": a.text("ai.response.object", "ai.response.text"),
			"reasoning": a.text("ai.response.reasoning"), "tool_calls": wholeJSON(a.text("ai.response.toolCalls")),
		}))
	}
	fill(&n.provider, a.text("ai.model.provider"))
	fill(&n.model, a.text("ai.model.id"))
	fill(&n.responseModel, a.text("ai.response.model"))
	fill(&n.finishReason, a.text("ai.response.finishReason"))
	fill(&n.timeToFirstToken, duration(a.float("ai.response.msToFirstChunk"), time.Millisecond))
	message.FillUsage(&n.usage, trajectory.Usage{
		Input:      a.integer("ai.usage.inputTokens", "ai.usage.promptTokens"),
		Output:     a.integer("ai.usage.outputTokens", "ai.usage.completionTokens"),
		CacheRead:  a.integer("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
		CacheWrite: cmp.Or(a.integer("ai.usage.inputTokenDetails.cacheWriteTokens"), a.object("ai.response.providerMetadata").Object("anthropic").Int("cacheCreationInputTokens")),
		Reasoning:  a.integer("ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens"),
	})
}
