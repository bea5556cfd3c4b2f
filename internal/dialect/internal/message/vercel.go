package message

import (
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

// vercelDocument reads a prompt or a step's result of the Vercel AI SDK, which Mastra shares.
func vercelDocument(d *decoder, o Object) bool {
	switch {
	case o.Has("role", "messages"):
		return false
	case o.Get("toolCalls").IsArray():
		parts := d.parts(o.Get("text"))
		for _, call := range o.Get("toolCalls").ForEach {
			parts = append(parts, listedCall(ParseObject(call)))
		}
		if reasoning := o.Get("reasoningText", "reasoning").Str; reasoning != "" {
			parts = append([]trajectory.Part{reasoningPart(reasoning)}, parts...)
		}
		d.add(trajectory.RoleAssistant, "", parts)
	case o.Has("prompt"):
		d.valueAs(trajectory.RoleSystem, o.Get("system", "instructions"))
		d.valueAs(trajectory.RoleUser, o.Get("prompt"))
	default:
		return false
	}
	return true
}

func vercelPart(o Object) (trajectory.Part, bool) {
	switch o.Text("type") {
	case "tool-call":
		return listedCall(o), true
	case "tool-result", "tool-error":
		result := o.Get("output", "result", "error")
		failed := o.Get("isError").Bool() || o.Has("error")
		if typed := o.Object("output"); typed.Has("type") && typed.Has("value") || typed.Text("type") == "execution-denied" {
			result = typed.Get("value", "reason", "type")
			failed = strings.HasPrefix(typed.Text("type"), "error") || !typed.Has("value")
		}
		part := resultPart(o.Text("toolCallId"), o.Text("toolName"), result)
		part.IsError = failed
		return part, true
	case "file", "image":
		data := o.Get("data", "image", "url").Str
		return dataPart(o.Text("mediaType", "mimeType", "mime_type"), data), data != ""
	}
	return trajectory.Part{}, false
}
