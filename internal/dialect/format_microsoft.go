package dialect

import "github.com/backstep-dev/backstep/trajectory"

// microsoftFormat reads the workflows of Microsoft's Agent Framework. Its agents, and those of
// Semantic Kernel and AutoGen, use the GenAI conventions.
var microsoftFormat = format{
	namespaces: []string{"workflow", "edge_group", "autogen"},
	read: func(n *node) {
		a := n.attrs
		fill(&n.arguments, a.optional("autogen.tool.arguments"))
		if n.Name() == "workflow.run" && a.has("workflow.name") {
			fill(&n.kind, kindAgent)
			fill(&n.agent, a.text("workflow.name"))
		}
		if target := a.text("message.target_id"); target != "" && a.text("edge_group.delivery_status") == "delivered" {
			fill(&n.kind, trajectory.KindRouting)
			n.routing = trajectory.Routing{Type: trajectory.RoutingEdge, From: a.text("message.source_id"), Decision: target}
		}
	},
	marks: []string{"semantic_kernel", "Microsoft.SemanticKernel", "agent_framework", "autogen"},
	remedies: map[string]string{
		gapContent: "In Semantic Kernel, set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true and export logs too. " +
			"In Agent Framework, pass enable_sensitive_data=True to configure_otel_providers.",
		gapModels: "In Semantic Kernel, set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS=true. With AutoGen, instrument the model's client too.",
	},
}
