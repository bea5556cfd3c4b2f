package message

import (
	"encoding/json"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// genAIPart reads a part in the shape of the OpenTelemetry GenAI conventions.
func genAIPart(o Object) (trajectory.Part, bool) {
	switch kind := o.Text("type"); {
	case kind == "text" && o.Has("content"):
		return textOrPrintedCall(o.Text("content")), true
	case kind == "reasoning" && o.Has("content"):
		return reasoningPart(o.Text("content")), true
	case kind == "tool_call" && o.Has("name"):
		// Where both are given, id names an item of the Responses API and call_id the call.
		return callPart(o.Text("call_id", "id"), o.Text("name"), o.Get("arguments", "args")), !o.Get("builtin").Bool()
	case kind == "tool_call_response" && !o.Get("builtin").Bool():
		part := resultPart(o.Text("call_id", "id"), o.Text("name"), o.Get("response", "result"))
		part.IsError = o.Get("is_error").Bool()
		return part, true
	case kind == "blob", kind == "binary":
		return inlineMediaPart(o.Text("mime_type", "media_type"), o.Text("content")), o.Has("content")
	case strings.HasSuffix(kind, "-url"):
		return mediaPart("", o.Text("url")), o.Has("url")
	case kind == "uri":
		if o.Text("modality") == "document" && !o.Has("mime_type") {
			return spelled(mediaPart("", o.Text("uri")), "file"), true
		}
		return mediaPart(o.Text("mime_type"), o.Text("uri")), true
	}
	return trajectory.Part{}, false
}

// WriteMessage returns a message as JSON in the GenAI shape, which reads back as the same message.
func WriteMessage(message *trajectory.Message) string {
	parts := make([]any, len(message.Parts))
	for i, part := range message.Parts {
		parts[i] = writePart(part)
	}
	return withExtra(struct {
		Role  trajectory.Role `json:"role"`
		Name  string          `json:"name,omitempty"`
		Parts []any           `json:"parts"`
	}{message.Role, message.Name, parts}, message.Extra)
}

func writePart(part trajectory.Part) any {
	written := struct {
		Type      string  `json:"type"`
		ID        string  `json:"id,omitempty"`
		Name      string  `json:"name,omitempty"`
		MimeType  string  `json:"mime_type,omitempty"`
		Content   *string `json:"content,omitempty"`
		Arguments *string `json:"arguments,omitempty"`
		Response  *string `json:"response,omitempty"`
		URI       *string `json:"uri,omitempty"`
		IsError   bool    `json:"is_error,omitempty"`
	}{Type: string(part.Type), ID: part.CallID, Name: part.ToolName, MimeType: part.MediaType, IsError: part.IsError}
	content := &part.Content
	if part.Omitted {
		content = nil
	}
	switch part.Type {
	case trajectory.PartToolCall:
		written.Arguments = content
	case trajectory.PartToolResult:
		written.Type, written.Response = "tool_call_response", content
	case trajectory.PartMedia:
		written.Type, written.URI = "uri", content
	case trajectory.PartOther:
		return jsonOrText(part.Content)
	case trajectory.PartText, trajectory.PartReasoning:
		written.Content = content
	}
	if part.Extra != "" {
		return json.RawMessage(withExtra(written, part.Extra))
	}
	return written
}

// withExtra writes a struct that has at least one field, and the fields of extra beside its own.
func withExtra(value any, extra string) string {
	text := canon.Marshal(value)
	if fields := Parse(extra).JSON(); fields != "" && json.Valid([]byte(fields)) {
		return text[:len(text)-1] + "," + fields[1:]
	}
	return text
}

// WriteTools returns tool definitions as JSON in the GenAI shape.
func WriteTools(tools []trajectory.Tool) string {
	type definition struct {
		Type        string `json:"type,omitempty"`
		Name        string `json:"name"`
		Description string `json:"description,omitempty"`
		Parameters  any    `json:"parameters,omitempty"`
	}
	definitions := make([]json.RawMessage, len(tools))
	for i, tool := range tools {
		written := definition{Name: tool.Name, Description: tool.Description}
		if !Parse(tool.Extra).Has("type") {
			written.Type = "function"
		}
		if tool.Schema != "" {
			written.Parameters = jsonOrText(tool.Schema)
		}
		definitions[i] = json.RawMessage(withExtra(written, tool.Extra))
	}
	return canon.Marshal(definitions)
}

func jsonOrText(text string) any {
	if json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	return text
}
