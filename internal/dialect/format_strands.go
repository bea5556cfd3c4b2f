package dialect

// strandsFormat reads what Strands Agents adds to the GenAI conventions.
var strandsFormat = format{
	namespaces: []string{"gen_ai"},
	read: func(n *node) {
		offer(&n.tools, n.attrs.text("gen_ai.agent.tools"))
		if n.attrs.text("gen_ai.tool.status") == "error" {
			n.failed = true
		}
	},
	marks: []string{"gen_ai.event.start_time"},
	remedies: map[string]string{
		gapSchemas: "In Python, add gen_ai_tool_definitions to OTEL_SEMCONV_STABILITY_OPT_IN; in JavaScript, Strands exports only the tools' names. " + usePolicy,
	},
}
