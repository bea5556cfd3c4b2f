package dialect

import (
	"slices"
	"strings"
)

// A format knows where one family of emitters puts each fact. How messages are shaped is the
// business of the message package.
type format struct {
	// namespaces are the first words of the attribute keys that mark the format. A format with
	// none reads every span.
	namespaces []string
	// structure matches the keys whose values hold no content, and so stay in a project that stores none.
	structure string
	read      func(n *node)
	// relate, if set, runs once all spans are read, for facts that stand on another span than
	// the one that they describe. It is given the spans with parents first.
	relate func(nodes []*node)

	// remedies says, by the code of a gap, how to close it in the stack that has the marks. A mark
	// is the start of an attribute's key or of a scope's name.
	marks    []string
	remedies map[string]string
}

// formats lists every known format. Where two state one fact, the earlier is believed.
var formats = []format{
	backstepFormat,
	// These correct what the general attributes on their spans say.
	llamaIndexFormat,
	langSmithFormat,
	adkFormat,
	claudeCodeFormat,
	openAIAgentsFormat,
	voltAgentFormat,
	beeAIFormat,
	tanStackFormat,
	axFormat,
	effectFormat,

	genAIFormat,
	openInferenceFormat,
	vercelFormat,
	liteLLMFormat,
	openLLMetryFormat,
	langfuseFormat,
	mlflowFormat,
	genkitFormat,
	mastraFormat,
	strandsFormat,
	pydanticFormat,
	haystackFormat,
	microsoftFormat,
	mcpFormat,
	olderGenAIFormat,
	genAIEventsFormat,

	openTelemetryFormat,
	metadataFormat,
	langGraphFormat,
}

// readFacts runs, on each span, the formats whose keys it has.
func readFacts(nodes []*node) {
	used := make([]bool, len(formats))
	var present []string
	for _, n := range nodes {
		present = present[:0]
		for key := range n.attrs.All() {
			if end := strings.IndexAny(key, ".:"); end >= 0 {
				key = key[:end]
			}
			if !slices.Contains(present, key) && knownNamespaces[key] {
				present = append(present, key)
			}
		}
		for i, format := range formats {
			if format.namespaces == nil || slices.ContainsFunc(format.namespaces, func(namespace string) bool {
				return slices.Contains(present, namespace)
			}) {
				format.read(n)
				used[i] = true
			}
		}
		if n.kind == kindPlumbing {
			n.kind = ""
		}
	}
	for i, format := range formats {
		if used[i] && format.relate != nil {
			format.relate(nodes)
		}
	}
}

var knownNamespaces = func() map[string]bool {
	known := map[string]bool{}
	for _, format := range formats {
		for _, namespace := range format.namespaces {
			known[namespace] = true
		}
	}
	return known
}()

// remedy returns how to close a gap in the stack that wrote the spans, if that is known.
func remedy(nodes []*node, code string) string {
	for _, format := range formats {
		if format.remedies[code] != "" && slices.ContainsFunc(nodes, format.wrote) {
			return format.remedies[code]
		}
	}
	return ""
}

func (f format) wrote(n *node) bool {
	for _, mark := range f.marks {
		if strings.HasPrefix(n.Scope.Name(), mark) {
			return true
		}
		for key := range n.attrs.All() {
			if strings.HasPrefix(key, mark) {
				return true
			}
		}
	}
	return false
}
