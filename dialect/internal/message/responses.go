package message

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/pyrepr"
	"github.com/backstep-dev/backstep/trajectory"
)

// responsesDocument reads a request, a response or an item of OpenAI's Responses API, also in the
// spelling of the Agents SDK.
func responsesDocument(d *decoder, o Object) bool {
	switch kind := o.Text("type"); {
	case kind == "function_call", kind == "custom_tool_call":
		d.add(trajectory.RoleAssistant, "", []trajectory.Part{responsesCall(o)})
	case kind == "function_call_output", kind == "function_call_result", kind == "custom_tool_call_output":
		output := o.Get("output")
		if block := ParseObject(output); len(block) == 2 && block.Text("type") == "text" {
			output = block.Get("text")
		}
		d.add(trajectory.RoleTool, "", []trajectory.Part{resultPart(o.Text("call_id", "callId"), o.Text("name"), output)})
	case kind == "reasoning" && o.Has("summary"):
		if summary := o.Get("summary"); summary.Get("0").Exists() {
			d.add(trajectory.RoleAssistant, "", []trajectory.Part{reasoningPart(ResultText(summary))})
		}
	case o.Text("object") == "response":
		d.valueAs(trajectory.RoleAssistant, o.Get("output"))
		d.Model, d.Usage = o.Text("model"), ReadUsage(o.Object("usage"))
		d.FinishReason = cmp.Or(o.Object("incomplete_details").Text("reason"), o.Text("status"))
	case o.Has("input") && o.Has("model", "instructions"):
		d.valueAs(trajectory.RoleSystem, o.Get("instructions"))
		d.valueAs(trajectory.RoleUser, o.Get("input"))
		d.request(o)
	default:
		return false
	}
	return true
}

func responsesCall(o Object) trajectory.Part {
	return callPart(o.Text("call_id", "callId", "id"), o.Text("name"), o.Get("arguments", "input"))
}

// textOrPrintedCall undoes an instrumentation that prints a call item into a text part.
func textOrPrintedCall(text string) trajectory.Part {
	if strings.HasPrefix(text, "ResponseFunctionToolCall(") {
		if item, ok := pyrepr.JSON(text); ok {
			return responsesCall(ParseObject(gjson.Parse(item)))
		}
	}
	return textPart(text)
}
