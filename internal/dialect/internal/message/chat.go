package message

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/trajectory"
)

// chatDocument reads what nearly every family shares: a request with a list of messages, and a
// message with a role and its content or parts. Emitters mix these keys freely.
func chatDocument(d *decoder, o Object) bool {
	switch {
	case o.Has("role"):
		d.message(roleOf(o.Text("role")), o)
	case o.Get("messages").IsArray() || o.Get("messages").IsObject():
		d.chatRequest(o)
	case o.Get("tool_calls").IsArray() || o.Has("content") && o.Has("finish_reason"):
		d.message(trajectory.RoleAssistant, o)
	case o.Has("tool.name"):
		// any-agent lists a reply's calls under the names of span attributes.
		d.add(trajectory.RoleAssistant, "", []trajectory.Part{callPart("", o.Text("tool.name"), o.Get("tool.args"))})
	default:
		return false
	}
	return true
}

func roleOf(name string) trajectory.Role {
	// Python may print a role as MessageRole.USER.
	switch name = strings.ToLower(name[strings.LastIndexByte(name, '.')+1:]); name {
	case "system", "developer":
		return trajectory.RoleSystem
	case "human", "tool-response":
		return trajectory.RoleUser
	case "model", "ai", "chatbot", "tool-call":
		return trajectory.RoleAssistant
	case "function":
		return trajectory.RoleTool
	}
	return trajectory.Role(name)
}

func isRole(role trajectory.Role) bool {
	return role == trajectory.RoleSystem || role == trajectory.RoleUser || role == trajectory.RoleAssistant || role == trajectory.RoleTool
}

func (d *decoder) message(role trajectory.Role, o Object) {
	content := o.Get("parts", "content", "blocks")
	if content.Raw == "[]" && o.Has("content") {
		content = o.Get("content")
	}
	parts := d.parts(content)
	// OpenInference keeps Anthropic's role for a result, and only adds the id of its call.
	if (role == trajectory.RoleTool || role == trajectory.RoleUser && o.Has("tool_call_id")) && !holdsResult(parts) {
		d.result(o, content)
		return
	}
	for _, name := range []string{"reasoning_content", "reasoning"} {
		if reasoning := o.Get(name).Str; reasoning != "" {
			parts = append([]trajectory.Part{spelled(reasoningPart(reasoning), name)}, parts...)
			break
		}
	}
	if refusal := o.Text("refusal"); refusal != "" {
		parts = append(parts, spelled(textPart(refusal), "refusal"))
	}
	// A message that has calls among its parts may list them again.
	if len((&trajectory.Message{Parts: parts}).PartsOf(trajectory.PartToolCall)) == 0 {
		for _, call := range slices.Concat(o.Get("tool_calls", "toolCalls").Array(), o.Get("function_call").Array()) {
			parts = append(parts, listedCall(ParseObject(call)))
		}
	}
	if role == trajectory.RoleAssistant {
		about := slices.Concat(o, o.Object("meta"))
		d.FinishReason = cmp.Or(about.Text("finish_reason", "stop_reason"), d.FinishReason)
		d.Model = cmp.Or(about.Text("model", "model_name"), d.Model)
		FillUsage(&d.Usage, ReadUsage(about.Object("usage", "token_usage", "tokenUsage")))
	}
	if item := responsesMessageFields(o); item != "" && len(parts) > 0 {
		parts[0] = noted(parts[0], "$item", item)
	}
	first := len(d.Messages)
	d.add(role, o.Text("name"), parts)
	d.Messages[first].Extra = d.messageFields(o, d.Messages[first]).JSON()
	if o.Has("content") {
		for _, rest := range d.Messages[first+1:] {
			rest.Extra = `{"$content":"rest"}`
		}
	}
}

func (d *decoder) result(o Object, content gjson.Result) {
	// Langfuse appends a LangChain model's tool definitions to its prompt, as tool messages.
	if definition := ParseObject(content); len(o) == 2 && (definition.Object("function").Has("name") || definition.Has("input_schema")) {
		d.Tools = append(d.Tools, d.tool(content)...)
		return
	}
	result := resultPart(o.Text("tool_call_id", "id"), o.Text("name"), content)
	result.IsError = o.Text("status") == "error" || o.Get("is_error").Bool()
	if o.Has("role") && o.Has("name") && o.Has("tool_call_id") {
		result = noted(result, "$named", "true")
	}
	d.add(trajectory.RoleTool, "", []trajectory.Part{withFields(result, o.only("cache_control"))})
}

func holdsResult(parts []trajectory.Part) bool {
	for _, part := range parts {
		if part.Type == trajectory.PartToolResult {
			return true
		}
	}
	return false
}

// listedCall reads an element of tool_calls.
func listedCall(o Object) trajectory.Part {
	id := o.Text("toolCallId", "tool_call_id", "id")
	fields := o.only("extra_content")
	if o.Has("custom") {
		fields = fields.with("$as", `"custom"`)
	}
	if function := o.Object("function", "custom"); function != nil {
		o = function
	}
	return withFields(callPart(id, o.Text("name", "toolName", "tool_name"), o.Get("arguments", "args", "input", "tool_kwargs")), fields)
}

// chatPart reads a text or a call that has no type, or one that no other shape claims.
func chatPart(o Object) (trajectory.Part, bool) {
	if len(o) == 3 && o.Has("id") && o.Has("name") && o.Has("arguments") || o.Text("block_type") == "tool_call" {
		return listedCall(o), true
	}
	text := o.Get("text")
	if text.Type != gjson.String {
		return trajectory.Part{}, false
	}
	if o.Text("type") == "reasoning" || o.Get("thought").Bool() {
		return reasoningPart(text.Str), true
	}
	return textPart(text.Str), true
}

// chatTool reads a flat definition. Tools that a provider runs itself have only a type.
func chatTool(o Object) ([]trajectory.Tool, bool) {
	name := o.Text("name", "type")
	return []trajectory.Tool{{
		Name:        name,
		Description: o.Text("description"),
		Schema:      o.Text("parameters", "inputSchema", "input_schema", "parameters_json_schema"),
		Extra:       toolFields(o).JSON(),
	}}, name != ""
}

// ResultText returns a tool's result as text, without the content blocks that carried it.
func ResultText(result gjson.Result) string {
	if !result.IsArray() {
		return TextOf(result)
	}
	var texts []string
	for _, element := range result.ForEach {
		block := ParseObject(element)
		kind := block.Text("type")
		isText := len(block) == 2 && (kind == "text" || strings.HasSuffix(kind, "_text") || kind == "textBlock" || kind == "jsonBlock")
		isBare := len(block) == 1 && block.Has("text", "json")
		if !isText && !isBare {
			return result.Raw
		}
		texts = append(texts, block.Text("text", "content", "json"))
	}
	if texts == nil {
		return result.Raw
	}
	return strings.Join(texts, "\n")
}
