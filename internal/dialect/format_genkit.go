package dialect

import (
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

// genkitFormat reads Genkit's actions.
var genkitFormat = format{
	namespaces: []string{"genkit"},
	structure:  `genkit:(?:name|sessionId|metadata:subtype)`,
	read:       readGenkit,
}

func readGenkit(n *node) {
	a := n.attrs
	name := a.text("genkit:name")
	fill(&n.kind, commonKind(strings.TrimSuffix(a.text("genkit:metadata:subtype"), ".v2")))
	fill(&n.name, name)
	if provider, model, named := strings.Cut(name, "/"); named && n.kind == trajectory.KindModelCall {
		fill(&n.provider, provider)
		fill(&n.model, model)
	}
	offer(&n.input, a.text("genkit:input"))
	offer(&n.output, a.text("genkit:output"))
	fill(&n.run.conversationID, a.text("genkit:sessionId"))
}
