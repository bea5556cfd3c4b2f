package dialect

import (
	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/trajectory"
)

// pydanticFormat reads what Pydantic AI writes beside, or before, the current GenAI conventions.
var pydanticFormat = format{
	namespaces: []string{"logfire", "pydantic_ai", "model_request_parameters"},
	structure:  `pydantic_ai\.tool\.deferral\.name|agent_name`,
	read:       readPydantic,
	marks:      []string{"pydantic-ai"},
	remedies:   map[string]string{gapContent: "Use InstrumentationSettings(include_content=True)."},
}

func readPydantic(n *node) {
	a := n.attrs
	switch {
	case a.has("agent_name") && !a.has("gen_ai.request.model", "gen_ai.tool.name"):
		fill(&n.kind, kindAgent)
		fill(&n.agent, a.text("agent_name"))
		offer(&n.output, a.text("final_result"))
	case a.has("gen_ai.tool.name"):
		fill(&n.kind, trajectory.KindToolCall)
		fill(&n.name, a.text("gen_ai.tool.name"))
		fill(&n.arguments, a.optional("tool_arguments"))
		fill(&n.result, a.optional("tool_response"))
		if a.has("pydantic_ai.tool.deferral.name") {
			n.awaitPerson(a.text("pydantic_ai.tool.deferral.name"))
		}
	}
	fill(&n.reportedCost, a.float("operation.cost"))

	var prompt, tools []string
	for _, e := range gjson.Parse(a.text("events")).Array() {
		if e.Get("message").IsObject() {
			offer(&n.output, e.Raw)
		} else {
			prompt = append(prompt, e.Raw)
		}
	}
	offer(&n.input, joinLists(prompt))
	parameters := a.object("model_request_parameters")
	for _, definition := range parameters.Get("function_tools").Array() {
		tools = append(tools, definition.Raw)
	}
	for _, definition := range parameters.Get("output_tools").Array() {
		tools, n.answerTools = append(tools, definition.Raw), append(n.answerTools, definition.Get("name").Str)
	}
	offer(&n.tools, joinLists(tools))
}
