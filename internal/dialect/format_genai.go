package dialect

import (
	"strings"
	"time"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// genAIFormat reads the span attributes of the OpenTelemetry GenAI conventions.
var genAIFormat = format{
	namespaces: []string{"gen_ai"},
	structure: `gen_ai\.(?:system|(?:operation|provider|agent|workflow|tool|prompt|evaluation)\.name|(?:agent|conversation|response|data_source|tool\.call)\.id|(?:request|response)\.model` +
		`|response\.finish_reasons?|prompt\.version|tool\.(?:type|status)|output\.type|handoff\.(?:from|to)_agent|evaluation\.score\.(?:value|label)|guardrail\.triggered)|openai\.api\.type`,
	read: func(n *node) { readGenAI(n, n.attrs) },
}

var genAIKinds = map[string]trajectory.Kind{
	"chat":             trajectory.KindModelCall,
	"generate_content": trajectory.KindModelCall,
	"text_completion":  trajectory.KindModelCall,
	"execute_tool":     trajectory.KindToolCall,
	"retrieval":        trajectory.KindRetrieval,
	"plan":             trajectory.KindPlan,
	"invoke_agent":     kindAgent,
	"invoke_workflow":  kindAgent,
	"invoke_swarm":     kindAgent,
	"invoke_graph":     kindAgent,
	"embeddings":       kindPlumbing,
}

func readGenAI(n *node, a attributes) {
	operation := a.text("gen_ai.operation.name")
	if operation == "" && n.Name() == "execute_tool "+a.text("gen_ai.tool.name") {
		operation = "execute_tool"
	}
	fill(&n.kind, genAIKinds[operation])
	if strings.HasSuffix(operation, "_memory") {
		fill(&n.kind, trajectory.KindRetrieval)
		fill(&n.name, operation)
	}
	fill(&n.agent, a.text("gen_ai.agent.name", "gen_ai.workflow.name"))
	fill(&n.run.conversationID, a.text("gen_ai.conversation.id"))
	if n.kind == kindAgent || n.kind == trajectory.KindToolCall {
		fill(&n.name, a.text("gen_ai.tool.name"))
		// Such spans are named "{operation} {name}".
		if name, named := strings.CutPrefix(n.Name(), operation+" "); named {
			fill(&n.name, name)
		}
	}
	offer(&n.system, a.text("gen_ai.system_instructions"))
	offer(&n.input, a.text("gen_ai.input.messages"), a.text("gen_ai.prompt"))
	offer(&n.output, a.text("gen_ai.output.messages"), a.text("gen_ai.completion"))
	offer(&n.tools, a.text("gen_ai.tool.definitions"))

	fill(&n.callID, a.text("gen_ai.tool.call.id"))
	fill(&n.arguments, a.optional("gen_ai.tool.call.arguments"))
	fill(&n.result, a.optional("gen_ai.tool.call.result"))

	fill(&n.retrieval.Query, a.text("gen_ai.retrieval.query.text", "gen_ai.memory.query.text"))
	if n.retrieval.Documents == nil {
		n.retrieval.Documents = readDocuments(a.text("gen_ai.retrieval.documents", "gen_ai.memory.records"))
	}
	readGenAIModelCall(n, a)
}

func readGenAIModelCall(n *node, a attributes) {
	fill(&n.provider, a.text("gen_ai.provider.name", "gen_ai.system"))
	fill(&n.model, a.text("gen_ai.request.model"))
	fill(&n.responseModel, a.text("gen_ai.response.model"))
	fill(&n.promptName, a.text("gen_ai.prompt.name"))
	fill(&n.promptVersion, a.text("gen_ai.prompt.version"))
	fillSettings(&n.settings, trajectory.Settings{
		Temperature:   a.float("gen_ai.request.temperature"),
		TopP:          a.float("gen_ai.request.top_p"),
		MaxTokens:     a.integer("gen_ai.request.max_tokens"),
		Seed:          a.integer("gen_ai.request.seed"),
		StopSequences: a.list("gen_ai.request.stop_sequences"),
	})
	if reasons := a.list("gen_ai.response.finish_reasons"); len(reasons) > 0 {
		fill(&n.finishReason, reasons[0])
	}
	fill(&n.timeToFirstToken, duration(a.float("gen_ai.response.time_to_first_chunk"), time.Second))
	message.FillUsage(&n.usage, message.WithCacheByTotal(trajectory.Usage{
		Input:      a.integer("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
		Output:     a.integer("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
		CacheRead:  a.integer("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
		CacheWrite: a.integer("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
		Reasoning:  a.integer("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens"),
	}, a.integer("gen_ai.usage.total_tokens", "llm.usage.total_tokens")))
}

// duration converts a count of units, and drops one that no call could have taken.
func duration(count *float64, unit time.Duration) *time.Duration {
	const year = 365 * 24 * time.Hour
	if count == nil || *count < 0 || *count > float64(year/unit) {
		return nil
	}
	return new(time.Duration(*count * float64(unit)))
}

// timeUntil returns how long after the span's start an RFC 3339 time is.
func (n *node) timeUntil(moment string) *time.Duration {
	at, err := time.Parse(time.RFC3339Nano, moment)
	if err != nil {
		return nil
	}
	start, _ := n.times()
	return duration(new(float64(at.Sub(start))), time.Nanosecond)
}
