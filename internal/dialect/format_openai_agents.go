package dialect

import (
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

// openAIAgentsFormat reads what the instrumentations of the OpenAI Agents SDK each write for its
// handoffs and its unnamed workflow.
var openAIAgentsFormat = format{namespaces: []string{"openinference", "gen_ai", "traceloop"}, read: func(n *node) {
	a := n.attrs
	from, to := a.text("gen_ai.handoff.from_agent"), a.text("gen_ai.handoff.to_agent")
	if target, named := strings.CutPrefix(n.Name(), "handoff to "); named && to == "" {
		to = target
	}
	switch {
	case n.kind != "":
	case to != "":
		n.kind, n.name = trajectory.KindRouting, "handoff"
		n.routing = trajectory.Routing{Type: trajectory.RoutingHandoff, From: from, Decision: to}
	case strings.EqualFold(n.Name(), "Agent workflow"):
		n.kind = kindPlumbing
	case a.has("guardrail.triggered", "gen_ai.guardrail.triggered"):
		n.kind = trajectory.KindCritique
		if triggered := a.boolean("guardrail.triggered", "gen_ai.guardrail.triggered"); triggered != nil {
			n.critique.Passed = new(!*triggered)
		}
	}
}}
