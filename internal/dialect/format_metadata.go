package dialect

import (
	"cmp"
	"strings"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
)

// metadataFormat reads the free-form metadata that applications attach to a call, under the names
// that they commonly choose.
var metadataFormat = format{namespaces: metadataNamespaces, read: func(n *node) {
	m := n.metadata()
	n.run.fill(runFacts{
		conversationID: cmp.Or(m["conversation_id"], m["conversationId"], m["session_id"], m["sessionId"], m["thread_id"], m["threadId"]),
		userID:         cmp.Or(m["user_id"], m["userId"]),
		release:        cmp.Or(m["release"], m["revision_id"]),
		environment:    m["environment"],
	})
}}

var metadataNamespaces = []string{"metadata", "langsmith", "langfuse", "traceloop", "ai", "mastra", "genkit"}

var metadataPrefixes = []string{
	"metadata.", "langsmith.metadata.", "langfuse.observation.metadata.", "langfuse.trace.metadata.", "traceloop.association.properties.",
	"ai.telemetry.metadata.", "ai.settings.context.", "mastra.metadata.", "genkit:metadata:",
}

// metadata returns the span's metadata, whether it is one JSON object or an attribute for each key.
func (n *node) metadata() flat {
	if n.ownMetadata != nil {
		return n.ownMetadata
	}
	n.ownMetadata = flat{}
	for key, value := range n.attrs.object("metadata", "langfuse.observation.metadata").All {
		n.ownMetadata[key] = value.String()
	}
	for key, value := range n.attrs.All() {
		for _, prefix := range metadataPrefixes {
			if name, found := strings.CutPrefix(key, prefix); found {
				n.ownMetadata[name] = message.Unquote(value.AsString())
			}
		}
	}
	return n.ownMetadata
}
