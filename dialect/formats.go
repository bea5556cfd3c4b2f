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
	read       func(n *node)
}

// formats lists every known format. Where two state one fact, the earlier is believed.
var formats = []format{
	backstepFormat,
	genAIFormat,
	genAIEventsFormat,
	openTelemetryFormat,
}

// readFacts runs the formats whose keys the span has.
func readFacts(n *node) {
	present := make([]string, 0, 8)
	for key := range n.attrs.All() {
		if end := strings.IndexAny(key, ".:"); end >= 0 {
			key = key[:end]
		}
		if knownNamespaces[key] && !slices.Contains(present, key) {
			present = append(present, key)
		}
	}
	for _, format := range formats {
		if format.namespaces == nil || slices.ContainsFunc(format.namespaces, func(namespace string) bool {
			return slices.Contains(present, namespace)
		}) {
			format.read(n)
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
