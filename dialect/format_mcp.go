package dialect

import (
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

// mcpFormat reads the spans of Model Context Protocol clients and servers.
var mcpFormat = format{namespaces: []string{"mcp"}, read: func(n *node) {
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
}}
