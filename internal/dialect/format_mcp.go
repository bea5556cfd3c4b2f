package dialect

import (
	"strings"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/trajectory"
)

// mcpFormat reads the spans of Model Context Protocol clients and servers.
var mcpFormat = format{
	namespaces: []string{"mcp"},
	structure:  `mcp\.(?:method|tool)\.name`,
	read:       readMCP,
	relate:     pairMCPSpans,
}

func readMCP(n *node) {
	a := n.attrs
	switch method := a.text("mcp.method.name"); method {
	case "tools/call":
		fill(&n.kind, trajectory.KindToolCall)
		request := a.object("mcp.request.argument")
		fill(&n.name, a.text("gen_ai.tool.name", "mcp.tool.name"))
		fill(&n.name, request.Text("name"))
		fill(&n.name, strings.TrimPrefix(n.Name(), method+" "))
		offer(&n.input, request.Text("arguments"))
		offer(&n.output, a.text("mcp.response.value"))
	case "resources/read":
		fill(&n.kind, trajectory.KindRetrieval)
		fill(&n.retrieval.Query, a.text("mcp.resource.uri"))
	}
}

// pairMCPSpans makes one call of a client's span and a server's that stands beside it, as it does
// when both are in one process.
func pairMCPSpans(nodes []*node) {
	for _, parent := range nodes {
		clients := map[string][]*node{}
		for _, n := range parent.children {
			if !n.isStep() || !n.attrs.has("mcp.method.name") {
				continue
			}
			waiting := clients[n.Name()]
			for len(waiting) > 0 && waiting[0].EndTimestamp() < n.StartTimestamp() {
				waiting = waiting[1:]
			}
			if n.Kind() != ptrace.SpanKindServer {
				waiting = append(waiting, n)
			} else if len(waiting) > 0 {
				waiting[0].absorb(n)
				n.kind, waiting = "", waiting[1:]
			}
			clients[n.Name()] = waiting
		}
	}
}
