package web

import (
	"encoding/json"
	"maps"
	"net/url"
	"strings"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// samplingEditor sends the settings that were changed. One that was emptied is removed, by a null in extra.
var samplingEditor = editor{
	field: "settings", title: "Sampling",
	write: func(e *pb.Edit, from, to url.Values) {
		settings, extra := e.GetSettings(), e.GetSettings().GetExtra()
		if changed, ok := jsonFields(extra); ok && len(changed) > 0 {
			fields, _ := jsonFields(from.Get("extra"))
			maps.Copy(fields, changed)
			// These are Backstep's own notes on how the request was written.
			maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool { return strings.HasPrefix(name, "$") })
			if extra = jsonText(fields); len(fields) == 0 {
				extra = ""
			}
		}
		values := map[string]string{
			"temperature": optional(settings.Temperature, exactDecimal), "top_p": optional(settings.TopP, exactDecimal),
			"max_tokens": optional(settings.MaxTokens, exactWhole), "seed": optional(settings.Seed, exactWhole), "extra": indented(extra),
		}
		if len(settings.GetStopSequences()) > 0 {
			values["stop_sequences"] = jsonText(settings.GetStopSequences())
		}
		for name, value := range values {
			if value != "" {
				to.Set(name, value)
			}
		}
	},
	inputs: func(s *sheet) []input {
		return []input{
			s.figure("temperature", "Temperature"), s.figure("top_p", "Top p"), s.figure("max_tokens", "Max tokens"), s.figure("seed", "Seed"),
			s.line("stop_sequences", "Stop sequences, as JSON"),
			s.text("extra", "Other fields of the request, as a JSON object"),
		}
	},
	read: func(s *sheet, in []input, e *pb.Edit) {
		extra := s.changedFields(in[5])
		for i, setting := range in[:5] {
			if !setting.changed() {
				in[i].value = ""
			} else if setting.value == "" || setting.name == "stop_sequences" && setting.value == "[]" {
				extra[setting.name] = json.RawMessage("null")
			}
		}
		e.Settings = &pb.Sampling{Temperature: s.decimal(in[0]), TopP: s.decimal(in[1]), MaxTokens: s.whole(in[2]), Seed: s.whole(in[3])}
		if in[4].value != "" && json.Unmarshal([]byte(in[4].value), &e.Settings.StopSequences) != nil {
			s.refuse(in[4], `a list such as ["END", "\n\n"]`)
		}
		if len(extra) > 0 {
			e.Settings.Extra = jsonText(extra)
		}
	},
}

// changedFields returns the fields of a JSON object that were changed, and null for those that were removed.
func (s *sheet) changedFields(in input) map[string]json.RawMessage {
	before, _ := jsonFields(in.recorded)
	after, ok := jsonFields(in.result())
	if !ok && in.changed() {
		s.refuse(in, `an object such as {"tool_choice": "required"}`)
	}
	for name, was := range before {
		if now, kept := after[name]; !kept {
			after[name] = json.RawMessage("null")
		} else if jsonText(now) == jsonText(was) {
			delete(after, name)
		}
	}
	return after
}

// jsonFields reads an object, or blank text, without touching its values. The map is never nil.
func jsonFields(text string) (fields map[string]json.RawMessage, ok bool) {
	ok = strings.TrimSpace(text) == "" || json.Unmarshal([]byte(text), &fields) == nil
	if fields == nil {
		fields = map[string]json.RawMessage{}
	}
	return fields, ok
}

// jsonText writes strings, or JSON that was read, without white space.
func jsonText[T []string | json.RawMessage | map[string]json.RawMessage](value T) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // These always marshal.
	return strings.TrimSpace(text.String())
}
