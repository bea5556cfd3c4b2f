package dialect

import (
	"strings"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// voltAgentFormat reads VoltAgent's agents and tools. Its one llm span covers an agent's whole loop,
// so model calls are known only from the spans of the AI SDK, on which it runs.
var voltAgentFormat = format{
	namespaces: []string{"entity"},
	structure:  `(?:entity|span)\.type|(?:entity|subagent)\.name|(?:operation|tool\.call)\.id|voltagent\.(?:operation_id|stopped_by_max_steps)`,
	read:       readVoltAgent,
	relate: func(nodes []*node) {
		foldAISDKSpans(nodes)
		noteRejectedCalls(nodes)
	},
	marks: []string{"@voltagent/"},
	remedies: map[string]string{
		gapModels: "Give VoltAgentObservability spanFilters: {enabled: false}, and each call experimental_telemetry: {isEnabled: true}.",
	},
}

func isVoltAgents(n *node) bool { return n.attrs.has("entity.type") && n.attrs.has("operation.id") }

func readVoltAgent(n *node) {
	a := n.attrs
	switch {
	case !isVoltAgents(n):
		return
	case a.text("span.type") == "tool":
		fill(&n.kind, trajectory.KindToolCall)
		fill(&n.name, a.text("tool.name"))
		fill(&n.callID, a.text("tool.call.id"))
		fill(&n.arguments, a.optional("input"))
	case a.has("voltagent.operation_id"):
		fill(&n.kind, kindAgent)
		fill(&n.agent, a.text("subagent.name", "entity.name"))
		if a.text("voltagent.stopped_by_max_steps") == "true" {
			fill(&n.stopReason, trajectory.StopMaxSteps)
		}
		message.FillUsage(&n.usage, trajectory.Usage{
			Input: a.integer("usage.prompt_tokens"), Output: a.integer("usage.completion_tokens"),
			CacheRead: a.integer("usage.cached_tokens"), Reasoning: a.integer("usage.reasoning_tokens"),
		})
	default:
		fill(&n.kind, kindPlumbing)
		return
	}
	offer(&n.input, a.text("input"))
	offer(&n.output, a.text("output"))
}

// foldAISDKSpans leaves agents and tools to VoltAgent's spans, which name the agent, know that a
// tool threw, and hold its sub-agents.
func foldAISDKSpans(nodes []*node) {
	for _, agent := range nodes {
		if agent.kind != kindAgent || !isVoltAgents(agent) {
			continue
		}
		ran := toolSpansIn(agent)
		for _, loop := range aiSDKLoops(agent) {
			loop.kind, loop.agent = "", ""
			for _, n := range loop.children {
				if n.kind == trajectory.KindToolCall && ran[n.callID] {
					n.kind = ""
				}
			}
		}
	}
}

// aiSDKLoops are under the agent's llm span or, for a stream, beside it.
func aiSDKLoops(agent *node) (loops []*node) {
	for _, child := range agent.children {
		for _, n := range append([]*node{child}, child.children...) {
			if child.kind != trajectory.KindToolCall && n.attrs.has("ai.operationId") && len(n.children) > 0 {
				loops = append(loops, n)
			}
		}
	}
	return loops
}

func toolSpansIn(agent *node) map[string]bool {
	ids := map[string]bool{}
	for _, n := range agent.children {
		if n.kind == trajectory.KindToolCall {
			ids[n.callID] = true
		}
	}
	return ids
}

// noteRejectedCalls finds, in the replies that an agent saved to its memory, the calls that never
// reached a tool. Without the AI SDK's spans they are nowhere else.
func noteRejectedCalls(nodes []*node) {
	for _, agent := range nodes {
		if agent.kind != kindAgent || !isVoltAgents(agent) || aiSDKLoops(agent) != nil {
			continue
		}
		known := toolSpansIn(agent)
		for _, n := range agent.children {
			if n.Name() != "memory.write" {
				continue
			}
			for _, saved := range n.attrs.object("input").Object("message").Get("parts").ForEach {
				part := message.ParseObject(saved)
				name, isCall := strings.CutPrefix(part.Text("type"), "tool-")
				id, output := part.Text("toolCallId"), part.Object("output")
				if !isCall || known[id] || output.Text("type") != "error-text" {
					continue
				}
				known[id] = true
				n.tellOfRejection(&trajectory.ToolCall{CallID: id, Name: name, Arguments: new(part.Text("input"))}, output.Text("value"))
			}
		}
	}
}
