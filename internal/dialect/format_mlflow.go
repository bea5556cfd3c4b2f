package dialect

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// mlflowFormat reads MLflow's spans, on which every value is JSON, even a plain name.
var mlflowFormat = format{
	namespaces: []string{"mlflow"},
	structure:  `mlflow\.(?:spanType|llm\.(?:model|provider)|trace\.(?:session|user))`,
	read:       readMLflow,
	marks:      []string{"mlflow."},
	remedies:   map[string]string{gapToolSpans: `Decorate each tool with @mlflow.trace(span_type="TOOL").`},
}

func readMLflow(n *node) {
	a := n.attrs
	fill(&n.kind, commonKind(a.decoded("mlflow.spanType")))
	switch n.kind {
	case trajectory.KindToolCall:
		fill(&n.name, cmp.Or(a.decoded("name"), strings.TrimPrefix(n.Name(), "Tool.")))
		fill(&n.callID, a.decoded("tool_call_id"))
	case kindAgent:
		fill(&n.name, methodCall.ReplaceAllString(n.Name(), ""))
	default:
	}
	offer(&n.input, a.text("mlflow.spanInputs"))
	offer(&n.output, a.text("mlflow.spanOutputs"))
	offer(&n.tools, a.text("mlflow.chat.tools"), a.object("invocation_params").Text("tools"))
	fill(&n.provider, a.decoded("mlflow.llm.provider"))
	fill(&n.model, a.decoded("mlflow.llm.model", "model"))
	fillSettings(&n.settings, message.ReadSettings(a.object("invocation_params")))
	fill(&n.reportedCost, a.object("mlflow.llm.cost").Float("total_cost"))
	message.FillUsage(&n.usage, message.ReadUsage(a.object("mlflow.chat.tokenUsage")))
	prompt := message.ParseObject(gjson.Get(a.decoded("mlflow.linkedPrompts"), "0"))
	fill(&n.promptName, prompt.Text("name"))
	fill(&n.promptVersion, prompt.Text("version"))
	n.run.fill(runFacts{conversationID: a.decoded("mlflow.trace.session", "session.id"), userID: a.decoded("mlflow.trace.user", "user.id")})
}
