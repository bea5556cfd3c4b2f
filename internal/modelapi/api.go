// Package modelapi reads and writes the requests and replies of model providers' APIs. It does no
// I/O of its own, and imports no provider's client.
package modelapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

// API is a wire format, by its name in the config.
type API string

// The APIs.
const (
	Chat      API = "openai-chat"
	Responses API = "openai-responses"
	Anthropic API = "anthropic"
)

// Title is the API's name in a sentence.
func (a API) Title() string {
	switch a {
	case Responses:
		return "the Responses API"
	case Anthropic:
		return "Anthropic's Messages API"
	default:
		return "the Chat Completions API"
	}
}

// ReadRequest reads a request's body. Its messages and tools are those that dialect finds in a
// trace of the same body. Their Extra fields hold more than most traces do, so compare without them.
func (a API) ReadRequest(body []byte) (trajectory.ModelCall, error) {
	request, err := parseObject(body)
	if err != nil {
		return trajectory.ModelCall{}, fmt.Errorf("the request %w", err)
	}
	messages := request.Get("messages")
	switch {
	case a == Responses && messages.Exists():
		return trajectory.ModelCall{}, errors.New("the request has messages, where the Responses API takes input")
	case a != Responses && !messages.IsArray():
		return trajectory.ModelCall{}, errors.New("the request has no list of messages")
	}
	for i, m := range messages.Array() {
		if m.Get("role").Str == "" {
			return trajectory.ModelCall{}, fmt.Errorf("messages[%d] has no role", i)
		}
	}
	call := dialect.ReadRequest(request.Raw)
	extra := parseFields(call.Settings.Extra)
	extra.set("$api", a)
	for _, option := range clientOptions {
		delete(extra, option)
	}
	call.Settings.Extra = extra.String()
	return call, nil
}

// WriteRequest writes a call's request, which never asks for a stream. What the API would refuse
// is translated or left out, as Losses says.
func (a API) WriteRequest(call *trajectory.ModelCall) ([]byte, error) {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(newWriter(a, call).request()); err != nil {
		return nil, fmt.Errorf("the request cannot be written as JSON: %w", err)
	}
	return bytes.TrimSuffix(body.Bytes(), []byte("\n")), nil
}

// Losses says, in sentences, what WriteRequest leaves out of a call or has to change in it.
func (a API) Losses(call *trajectory.ModelCall) []string {
	w := newWriter(a, call)
	w.request()
	return w.losses
}

// ReadReply sets a call's Output, FinishReason, ResponseModel and Usage from the body of a reply
// that was not streamed. A refusal is a reply, with the finish reason content_filter.
func (a API) ReadReply(body []byte, call *trajectory.ModelCall) error {
	reply, err := parseObject(body)
	if failure := reply.Get("error"); failure.IsObject() || failure.Str != "" {
		return fmt.Errorf("the reply is a failure: %s", ErrorMessage(body))
	}
	content := map[API]string{Chat: "choices.0.message", Responses: "output", Anthropic: "content"}[a]
	if found := reply.Get(content); err != nil || found.Type != gjson.JSON {
		name, _, _ := strings.Cut(content, ".")
		return fmt.Errorf("the reply holds no %s; check that base_url is that of %s", name, a.Title())
	}
	if status := reply.Get("status").Str; a == Responses && !slices.Contains([]string{"", "completed", "incomplete"}, status) {
		return fmt.Errorf("the response has the status %.40q", status)
	}
	dialect.ReadReply(reply.Raw, call)
	if slices.ContainsFunc(call.Output.Parts, isRefusal) {
		call.FinishReason = trajectory.FinishContentFilter
	}
	return nil
}

// ErrorMessage returns the reason that the body of a failure gives, in any server's shape.
func ErrorMessage(body []byte) string {
	failure := gjson.GetBytes(body, "error")
	return cmp.Or(failure.Get("message").Str, failure.Str, gjson.GetBytes(body, "message").Str, strings.TrimSpace(string(body)), "no reason given")
}

// HeldState names the field by which the provider holds part of the call's prompt, or is empty.
func HeldState(call *trajectory.ModelCall) string {
	extra := parseFields(call.Settings.Extra)
	for _, name := range []string{"previous_response_id", "conversation", "container", "prompt", "thread"} {
		if !isEmpty(extra[name]) {
			return name
		}
	}
	for _, m := range call.Input {
		for _, part := range m.Parts {
			if part.Type == trajectory.PartOther && isReference(gjson.Parse(part.Content)) {
				return "item_reference"
			}
		}
	}
	return ""
}

// ChatMessages writes messages as a list of OpenAI chat messages, in one spelling whichever API
// they were recorded on: without reasoning or Extra fields, and with each result after its call.
func ChatMessages(messages []*trajectory.Message) json.RawMessage {
	plain := make([]*trajectory.Message, len(messages))
	for i, m := range messages {
		plain[i] = &trajectory.Message{Role: m.Role, Name: m.Name, Parts: slices.Clone(m.Parts)}
		for j := range m.Parts {
			plain[i].Parts[j].Extra = ""
		}
	}
	w := newWriter(Chat, &trajectory.ModelCall{Input: plain})
	w.asRecorded = true
	return marshal(w.chatMessages())
}

// ReadTools reads the definitions that a user typed, in any provider's shape. An empty list gives
// an empty slice that is not nil.
func ReadTools(text string) ([]trajectory.Tool, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if err := checkJSON([]byte(text)); err != nil {
		return nil, fmt.Errorf("the list of tools %w", err)
	}
	list := gjson.Parse(text)
	if inner := list.Get("tools"); list.IsObject() && !list.Get("name").Exists() {
		list = inner
	}
	if !list.IsArray() {
		return nil, errors.New(`the tools must be a JSON list, such as [{"name": "search", "parameters": {"type": "object"}}]`)
	}
	tools, named := []trajectory.Tool{}, map[string]bool{}
	for i, definition := range list.Array() {
		read := dialect.ReadTools(definition.Raw)
		if !definition.IsObject() || read == nil {
			return nil, fmt.Errorf("tools[%d] is not an object with a name", i)
		}
		for _, tool := range read {
			// The reader names a tool that has no name after its type.
			typeOnly := tool.Name == definition.Get("type").Str && tool.Name != definition.Get("name").Str && tool.Name != definition.Get("function.name").Str
			switch {
			case tool.Name == "" || typeOnly && (tool.Name == "function" || tool.Name == "custom"):
				return nil, fmt.Errorf("tools[%d] has no name", i)
			case tool.Schema != "" && !isObject(tool.Schema):
				return nil, fmt.Errorf("tools[%d]: the parameters of %.60q are not a JSON Schema object", i, tool.Name)
			case named[tool.Name] && !typeOnly:
				return nil, fmt.Errorf("tools[%d]: there are two tools named %.60q", i, tool.Name)
			}
			tools, named[tool.Name] = append(tools, tool), true
		}
	}
	return tools, nil
}
