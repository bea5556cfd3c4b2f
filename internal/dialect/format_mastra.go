package dialect

import (
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

// mastraFormat reads what Mastra keeps beside its GenAI attributes.
var mastraFormat = format{
	namespaces: []string{"mastra"},
	structure:  `mastra\.(?:span\.type|completion_start_time|metadata\.resourceId)`,
	read: func(n *node) {
		kind := n.attrs.text("mastra.span.type")
		if n.kind != trajectory.KindToolCall {
			offer(&n.input, n.attrs.text("mastra."+kind+".input"))
			offer(&n.output, n.attrs.text("mastra."+kind+".output"))
		}
		fill(&n.timeToFirstToken, n.timeUntil(n.attrs.text("mastra.completion_start_time")))
		fill(&n.run.userID, n.attrs.text("mastra.metadata.resourceId"))
	},
	relate:   gatherMastraSteps,
	marks:    []string{"mastra."},
	remedies: map[string]string{gapSchemas: "Mastra exports only the tools' names. " + usePolicy},
}

// gatherMastraSteps completes each model call. Its own prompt has tool turns reduced to their
// names, while the processors before it saw the whole; and its reply is on the step around it.
func gatherMastraSteps(nodes []*node) {
	for _, step := range nodes {
		if step.attrs.text("mastra.span.type") != "model_step" {
			continue
		}
		var prompt []string
		for _, n := range step.children {
			if n.attrs.text("mastra.span.type") == "processor_run" && len(n.input) > 0 && strings.HasPrefix(n.input[0], `{"prompt":`) {
				prompt = n.input[:1]
			}
			if n.kind == trajectory.KindModelCall && !n.failed {
				n.input, n.output = slices.Concat(prompt, n.input), slices.Concat(n.output, step.output)
			}
		}
	}
}
