package message

import (
	"cmp"
	"regexp"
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
		result := resultPart(o.Text("call_id", "callId"), o.Text("name"), output)
		d.add(trajectory.RoleTool, "", []trajectory.Part{noted(result, "$item", o.only("id", "status", "namespace", "caller").JSON())})
	case kind == "reasoning" && o.Has("summary"):
		if part := responsesReasoning(o); part.Content != "" || o.Has("id", "encrypted_content") {
			d.add(trajectory.RoleAssistant, "", []trajectory.Part{part})
		}
	case strings.Contains(kind, "_") && otherItem.MatchString(kind):
		d.otherItem(kind, o.JSON())
	case o.Text("object") == "response":
		d.response(o)
	case o.Has("input") && o.Has("model", "instructions"):
		d.responsesRequest(o)
	default:
		return false
	}
	return true
}

func (d *decoder) response(o Object) {
	d.responsesItems(trajectory.RoleAssistant, o.Get("output"))
	d.Model, d.Usage = o.Text("model"), ReadUsage(o.Object("usage"))
	d.FinishReason = cmp.Or(o.Object("incomplete_details").Text("reason"), o.Text("status"))
}

// responsesItems reads an input or an output. It keeps the items that are no messages, such as references
// and the calls of tools that the provider runs.
func (d *decoder) responsesItems(role trajectory.Role, list gjson.Result) {
	if !list.IsArray() || !list.Get("0").IsObject() {
		d.valueAs(role, list)
		return
	}
	for _, item := range list.ForEach {
		before := len(d.Messages)
		if d.depth++; d.depth < maxDepth {
			outer := d.role
			d.role = role
			d.element(item)
			d.role = outer
		}
		d.depth--
		if kind := item.Get("type").Str; len(d.Messages) == before && kind != "reasoning" && (kind != "" || item.Get("id").Exists()) && !d.Truncated {
			d.otherItem(kind, ParseObject(item).JSON())
		}
	}
}

// otherItem matches the types that mark such an item even outside a request or a response.
var otherItem = regexp.MustCompile(`^(?:item_reference|mcp_(?:call|list_tools|approval_re\w+)|tool_search_output|` +
	`(?:\w+_search|computer|code_interpreter|image_generation|local_shell|shell|apply_patch)_call(?:_output)?)$`)

func (d *decoder) otherItem(kind, item string) {
	author := trajectory.RoleAssistant
	if strings.HasSuffix(kind, "_output") {
		author = trajectory.RoleTool
	}
	d.add(author, "", []trajectory.Part{{Type: trajectory.PartOther, Content: item}})
}

func responsesCall(o Object) trajectory.Part {
	part := callPart(o.Text("call_id", "callId", "id"), o.Text("name"), o.Get("arguments", "input"))
	if o.Text("type") == "custom_tool_call" {
		part = spelled(part, "custom")
	}
	if !o.Has("call_id", "callId") {
		return part
	}
	return noted(part, "$item", o.only("id", "status", "namespace", "caller", "async").JSON())
}

func responsesReasoning(o Object) trajectory.Part {
	part, item := reasoningPart(""), o.only("status", "content")
	summary := o.Get("summary")
	if summary.Get("0").Exists() {
		part.Content = ResultText(summary)
	}
	if summary.Get("1").Exists() {
		item = item.with("summary", summary.Raw)
	}
	return withOwnFields(noted(part, "$item", item.JSON()), o)
}

// responsesMessageFields returns the fields of a message that make it an item of this API.
func responsesMessageFields(o Object) string {
	// Anthropic's replies have the type "message" too.
	if o.Text("type") != "message" && !o.Has("phase") || o.Has("model", "stop_reason") {
		return ""
	}
	return o.only("type", "id", "status", "phase").JSON()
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
