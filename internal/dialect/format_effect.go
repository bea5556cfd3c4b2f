package dialect

import "github.com/backstep-dev/backstep/trajectory"

// effectFormat reads the tools of Effect AI. Its model calls follow the GenAI conventions.
var effectFormat = format{
	namespaces: []string{"tool"},
	structure:  `tool`,
	read: func(n *node) {
		if n.Name() != "Toolkit.handle" {
			return
		}
		fill(&n.kind, trajectory.KindToolCall)
		fill(&n.name, n.attrs.text("tool"))
		fill(&n.arguments, n.attrs.optional("parameters"))
	},
	// A failure that a tool returns leaves no mark on its span.
	relate: func(nodes []*node) {
		for _, n := range nodes {
			if n.Name() == "Toolkit.handle" && !n.failed {
				fill(&n.outcome, trajectory.OutcomeUnknown)
			}
		}
	},
	marks:    []string{"toolChoice"},
	remedies: map[string]string{gapContent: "Effect AI records no messages or results. Set gen_ai.input.messages and gen_ai.output.messages yourself."},
}
