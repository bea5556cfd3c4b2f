package message

import (
	"slices"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/trajectory"
)

// ReadRequest reads what is known to be the body of a request, so its Extra keeps every field.
func (r *Reader) ReadRequest(o Object) Document {
	d := decoder{Reader: r, role: trajectory.RoleUser}
	read := []string{"model", "messages", "system"}
	if o.Has("messages") {
		d.chatRequest(o)
	} else {
		d.responsesRequest(o)
		read = []string{"model", "input", "instructions"}
	}
	read = append(read, "tools", "functions", "temperature", "top_p", "seed", "stop", "stop_sequences", "max_tokens", "max_completion_tokens", "max_output_tokens")
	rest := o.where(func(f field) bool { return !isNote(f) && (isEmpty(f.value) || !slices.Contains(read, f.key)) })
	d.Settings.Extra = JoinExtra(d.Settings.Extra, rest.JSON())
	return d.Document
}

// ReadResponse reads what is known to be the body of a reply.
func (r *Reader) ReadResponse(o Object) Document {
	d := decoder{Reader: r, role: trajectory.RoleAssistant}
	switch {
	case o.Get("choices").IsArray():
		choice := ParseObject(o.Get("choices").Get("0"))
		d.message(trajectory.RoleAssistant, choice.Object("message"))
		d.Model, d.Usage, d.FinishReason = o.Text("model"), ReadUsage(o.Object("usage")), choice.Text("finish_reason")
	case o.Get("output").IsArray():
		d.response(o)
	default:
		d.message(trajectory.RoleAssistant, o)
	}
	return d.Document
}

func (d *decoder) chatRequest(o Object) {
	d.valueAs(trajectory.RoleSystem, o.Get("system", "instructions"))
	d.value(o.Get("messages"))
	d.request(slices.Concat(o, o.Object("config", "generation_kwargs")))
	if o.Get("system").IsArray() {
		d.Settings.Extra = JoinExtra(d.Settings.Extra, `{"$system":"list"}`)
	}
}

func (d *decoder) responsesRequest(o Object) {
	d.valueAs(trajectory.RoleSystem, o.Get("instructions"))
	d.responsesItems(trajectory.RoleUser, o.Get("input"))
	d.request(o)
	notes := Object{}.with("$api", `"openai-responses"`)
	if o.Get("instructions").Str != "" {
		notes = notes.with("$instructions", "true")
	}
	if o.Get("input").Type == gjson.String {
		notes = notes.with("$input", `"text"`)
	}
	d.Settings.Extra = JoinExtra(d.Settings.Extra, notes.JSON())
}

// request reads the fields that stand beside a request's messages.
func (d *decoder) request(o Object) {
	d.Model = o.Text("model")
	if tools := o.Get("tools", "functions"); tools.IsArray() {
		d.Tools = d.ReadTools(tools.Raw)
	} else if tools := o.Object("toolConfig").Get("tools"); tools.IsArray() {
		d.Tools = d.ReadTools(tools.Raw)
	}
	d.Settings = ReadSettings(o)
}

// replayedFields are the providers' request fields, beyond the common settings, that shape a reply
// or say that the provider holds part of the prompt. Frameworks mix them with options of their own.
var replayedFields = []string{
	"tool_choice", "function_call", "parallel_tool_calls", "max_tool_calls", "response_format", "text", "output_config", "output_format",
	"reasoning_effort", "reasoning", "thinking", "verbosity", "frequency_penalty", "presence_penalty", "top_k", "logit_bias",
	"logprobs", "top_logprobs", "prediction", "modalities", "audio", "web_search_options", "include", "truncation", "context_management",
	"store", "service_tier", "cache_control", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "inference_geo",
	"previous_response_id", "conversation", "container",
}

// ReadSettings reads sampling settings from a request.
func ReadSettings(o Object) trajectory.Settings {
	settings := trajectory.Settings{
		Temperature: o.Float("temperature"),
		TopP:        o.Float("top_p", "topP"),
		MaxTokens:   o.Int("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"),
		Seed:        o.Int("seed"),
	}
	for _, stop := range o.Get("stop", "stop_sequences", "stopSequences").Array() {
		settings.StopSequences = append(settings.StopSequences, stop.String())
	}
	extra := o.where(func(f field) bool { return !isEmpty(f.value) && slices.Contains(replayedFields, f.key) })
	if prompt := o.Get("prompt"); prompt.IsObject() && prompt.Get("id").Exists() {
		extra = extra.with("prompt", prompt.Raw)
	}
	if o.Get("mcp_servers").Get("0").Exists() {
		// That there were some is all that a replay needs, and they hold credentials.
		extra = extra.with("mcp_servers", "true")
	}
	if o.Has("max_completion_tokens") {
		extra = extra.with("$limit", `"max_completion_tokens"`)
	}
	if o.Get("stop").Type == gjson.String {
		extra = extra.with("$stop", `"text"`)
	}
	settings.Extra = extra.JSON()
	return settings
}
