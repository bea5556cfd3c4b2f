package message

import "github.com/backstep-dev/backstep/trajectory"

// haystackDocument reads the output of a Haystack generator or tool invoker.
func haystackDocument(d *decoder, o Object) bool {
	if replies := o.Get("replies"); replies.IsArray() {
		d.valueAs(trajectory.RoleAssistant, replies.Get("0"))
		return true
	}
	d.value(o.Get("tool_messages"))
	return o.Has("tool_messages")
}

func haystackPart(o Object) (trajectory.Part, bool) {
	if call := o.Object("tool_call"); call.Has("tool_name") {
		return listedCall(call), true
	}
	if result := o.Object("tool_call_result"); result != nil {
		origin := result.Object("origin")
		part := resultPart(origin.Text("id"), origin.Text("tool_name"), result.Get("result"))
		part.IsError = result.Get("error").Bool()
		return part, true
	}
	if image := o.Object("image"); image.Has("base64_image") {
		return inlineMediaPart(image.Text("mime_type"), image.Text("base64_image")), true
	}
	reasoning := o.Object("reasoning")
	return reasoningPart(reasoning.Text("reasoning_text")), reasoning.Has("reasoning_text")
}

func haystackTool(o Object) ([]trajectory.Tool, bool) {
	if data := o.Object("data"); data.Has("name") {
		return chatTool(data)
	}
	return nil, false
}
