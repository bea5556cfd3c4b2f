package message

import "github.com/backstep-dev/backstep/trajectory"

// anthropicPart reads a content block of Anthropic's Messages API.
func anthropicPart(o Object) (trajectory.Part, bool) {
	switch o.Text("type") {
	case "tool_use":
		return callPart(o.Text("id"), o.Text("name"), o.Get("input")), o.Has("name")
	case "tool_result":
		part := resultPart(o.Text("tool_use_id"), "", o.Get("content"))
		// A result may be empty, and then has no content at all.
		part.IsError, part.Omitted = o.Get("is_error").Bool(), false
		switch content := o.Get("content"); {
		case !content.Exists():
			part = noted(part, "$content", `"absent"`)
		case content.Raw == "[]":
			part = noted(part, "$blocks", "true")
		}
		if o.Get("is_error").Raw == "false" {
			part = noted(part, "$succeeded", "true")
		}
		return part, true
	case "redacted_thinking":
		return spelled(reasoningPart(""), "redacted_thinking"), true
	case "thinking":
		return reasoningPart(o.Text("thinking", "content")), true
	case "image", "document":
		switch source := o.Object("source"); source.Text("type") {
		case "base64":
			return inlineMediaPart(source.Text("media_type"), source.Text("data")), true
		case "url":
			if o.Text("type") == "document" {
				return mediaPart("application/pdf", source.Text("url")), true
			}
			return mediaPart("image/*", source.Text("url")), true
		}
	}
	return trajectory.Part{}, false
}
