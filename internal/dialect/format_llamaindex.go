package dialect

import (
	"strings"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
)

// llamaIndexFormat corrects what tracers make of LlamaIndex, whose every method is a span.
var llamaIndexFormat = format{namespaces: []string{"openinference", "mlflow"}, read: func(n *node) {
	// This method of a model only builds a request.
	if strings.HasSuffix(n.Name(), "._prepare_chat_with_tools") {
		fill(&n.kind, kindPlumbing)
	}
	if strings.HasSuffix(n.Name(), "Agent.run") {
		result := message.Parse(n.attrs.text("mlflow.spanOutputs", "output.value"))
		fill(&n.agent, append(result.Object("result"), result...).Text("current_agent_name"))
	}
}}
