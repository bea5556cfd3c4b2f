package dialect

import (
	"strings"

	"github.com/backstep-dev/backstep/internal/pyrepr"
	"github.com/backstep-dev/backstep/trajectory"
)

// haystackFormat reads Haystack's pipelines, components and agents.
var haystackFormat = format{
	namespaces: []string{"haystack"},
	structure:  `haystack\.(?:component\.(?:type|name)|tool\.name)`,
	read:       readHaystack,
	marks:      []string{"haystack."},
	remedies: map[string]string{
		gapContent: haystackContent,
		gapUsage:   haystackContent,
	},
}

const haystackContent = "Set HAYSTACK_CONTENT_TRACING_ENABLED=true before importing haystack."

func readHaystack(n *node) {
	a := n.attrs
	component := a.text("haystack.component.type")
	switch {
	case n.Name() == "haystack.agent.run":
		fill(&n.kind, kindAgent)
		fill(&n.name, "agent")
		offer(&n.tools, a.text("haystack.agent.tools"))
	case n.Name() == "haystack.agent.step.llm", strings.HasSuffix(component, "Generator"):
		fill(&n.kind, trajectory.KindModelCall)
	case n.Name() == "haystack.agent.step.tool":
		fill(&n.kind, trajectory.KindToolCall)
		n.failed = n.failed || a.has("haystack.tool.error")
		fill(&n.errorMessage, a.text("haystack.tool.error"))
	case strings.HasSuffix(component, "Retriever"), strings.HasSuffix(component, "Ranker"):
		fill(&n.kind, trajectory.KindRetrieval)
	case strings.HasSuffix(component, "Evaluator"):
		fill(&n.kind, trajectory.KindCritique)
	}
	fill(&n.name, a.text("haystack.tool.name", "haystack.component.name"))
	offer(&n.input, pyrepr.OrJSON(a.text("haystack.component.input", n.Name()+".input", "haystack.pipeline.input_data")))
	offer(&n.output, pyrepr.OrJSON(a.text("haystack.component.output", n.Name()+".output", "haystack.pipeline.output_data")))
}
