package dialect

import (
	"slices"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
)

// langSmithFormat reads LangSmith's export. That puts GenAI attributes on every span, so only its
// own kind tells a model call from a chain.
var langSmithFormat = format{
	namespaces: []string{"langsmith"},
	structure:  `langsmith\.span\.kind`,
	read: func(n *node) {
		fill(&n.kind, commonKind(n.attrs.text("langsmith.span.kind")))
		fill(&n.promptName, n.attrs.text("langsmith.metadata.lc_hub_repo"))
		fill(&n.promptVersion, n.attrs.text("langsmith.metadata.lc_hub_commit_hash"))
		fill(&n.provider, n.attrs.text("langsmith.metadata.ls_provider"))
		fill(&n.model, n.attrs.text("langsmith.metadata.ls_model_name"))
		message.FillUsage(&n.usage, message.ReadUsage(n.attrs.object("langsmith.metadata.usage_metadata")))
		// A run that threw may keep the status OK.
		n.failed = n.failed || slices.ContainsFunc(n.events, func(e event) bool { return e.name == "exception" })
	},
	marks: []string{"langsmith."},
	remedies: map[string]string{
		gapContent: "Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS.",
		gapSchemas: "LangSmith's exporter leaves tools out. " + usePolicy,
		gapUsage:   "Give the chat model stream_usage=True.",
	},
}
