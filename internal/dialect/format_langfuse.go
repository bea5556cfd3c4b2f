package dialect

import (
	"strings"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// langfuseFormat reads the observations of Langfuse's SDKs.
var langfuseFormat = format{
	namespaces: []string{"langfuse"},
	structure:  `langfuse\.(?:observation\.(?:type|level|model\.name|prompt\.(?:name|version)|completion_start_time)|(?:session|user)\.id|release|version|environment)`,
	read:       readLangfuse,
	marks:      []string{"langfuse-sdk"},
	remedies: map[string]string{
		gapContent:   "Leave the capture of input and output on, and pass both when you update a generation.",
		gapToolSpans: `Observe each tool with asType: "tool" (JavaScript) or as_type="tool" (Python).`,
	},
}

func readLangfuse(n *node) {
	a := n.attrs
	fill(&n.kind, commonKind(a.text("langfuse.observation.type")))
	offer(&n.input, a.text("langfuse.observation.input", "langfuse.trace.input"))
	offer(&n.output, a.text("langfuse.observation.output", "langfuse.trace.output"))
	if a.text("langfuse.observation.level") == "ERROR" {
		n.failed = true
		fill(&n.errorMessage, a.text("langfuse.observation.status_message"))
	}
	fill(&n.model, a.text("langfuse.observation.model.name"))
	fillSettings(&n.settings, message.ReadSettings(a.object("langfuse.observation.model.parameters")))
	fill(&n.promptName, a.text("langfuse.observation.prompt.name"))
	fill(&n.promptVersion, a.text("langfuse.observation.prompt.version"))
	fill(&n.timeToFirstToken, n.timeUntil(a.decoded("langfuse.observation.completion_start_time")))
	fill(&n.reportedCost, a.object("langfuse.observation.cost_details").Float("total"))
	message.FillUsage(&n.usage, langfuseUsage(a.object("langfuse.observation.usage_details")))
	n.run.fill(runFacts{
		conversationID: a.text("langfuse.session.id"), userID: a.text("langfuse.user.id"),
		release: a.text("langfuse.release", "langfuse.version"), environment: a.text("langfuse.environment"),
	})
}

// langfuseUsage sums Langfuse's counts, of which none includes another. A provider's own counts
// pass through it unchanged.
func langfuseUsage(o message.Object) trajectory.Usage {
	if !o.Has("input", "output") {
		return message.ReadUsage(o)
	}
	usage := trajectory.Usage{
		Input: o.Int("input"), Output: o.Int("output"),
		CacheRead:  o.Int("input_cached_tokens", "input_cache_read", "cache_read_input_tokens"),
		CacheWrite: o.Int("input_cache_creation", "input_cache_write_tokens", "cache_creation_input_tokens"),
		Reasoning:  o.Int("output_reasoning_tokens", "output_reasoning"),
	}
	total := o.Int("total")
	if total != nil && *total == message.Count(usage.Input)+message.Count(usage.Output) && !o.Has("cache_read_input_tokens", "cache_creation_input_tokens") {
		return usage
	}
	for key, value := range o.All {
		switch {
		case usage.Input != nil && (strings.HasPrefix(key, "input_") && key != "input_tokens" || strings.HasSuffix(key, "_input_tokens")):
			*usage.Input += value.Int()
		case usage.Output != nil && strings.HasPrefix(key, "output_") && key != "output_tokens":
			*usage.Output += value.Int()
		}
	}
	return usage
}
