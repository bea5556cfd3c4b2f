package message

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/pyrepr"
	"github.com/backstep-dev/backstep/trajectory"
)

// langChainDocument reads a LangChain message, serialised as a constructor or as its fields, or a
// model's result.
func langChainDocument(d *decoder, o Object) bool {
	if generations := o.Get("generations"); generations.IsArray() {
		first := generations.Get("0")
		if first.IsArray() {
			first = first.Get("0")
		}
		generation := ParseObject(first)
		d.valueAs(trajectory.RoleAssistant, generation.Get("message", "text"))
		d.FinishReason = cmp.Or(generation.Object("generation_info", "generationInfo").Text("finish_reason"), d.FinishReason)
		FillUsage(&d.Usage, ReadUsage(o.Object("llm_output", "llmOutput").Object("token_usage", "tokenUsage", "usage")))
		return true
	}
	class := o.Text("type", pyrepr.ClassKey)
	if fields := o.Object("kwargs", "lc_kwargs"); fields != nil && o.Has("lc") {
		path := o.Get("id").Array()
		if o = fields; len(path) > 0 {
			class = path[len(path)-1].Str
		}
	} else if data := o.Object("data"); data != nil && len(o) == 2 {
		o = data
	}
	role := roleOf(strings.TrimSuffix(strings.TrimSuffix(class, "Chunk"), "Message"))
	if !isRole(role) || !o.Has("content") || o.Has("role") {
		return false
	}
	d.message(role, langChainFields(o))
	return true
}

// langChainFields lifts what a message keeps in its metadata. The provider's own calls go first,
// since they hold the arguments as the model wrote them.
func langChainFields(o Object) Object {
	var lifted Object
	extra := o.Object("additional_kwargs")
	if calls := extra.Get("tool_calls"); calls.Get("0").Exists() {
		lifted = append(lifted, field{"tool_calls", calls})
	} else if invalid := o.Get("invalid_tool_calls"); invalid.Get("0").Exists() {
		var all []string
		for _, call := range slices.Concat(o.Get("tool_calls").Array(), invalid.Array()) {
			all = append(all, call.Raw)
		}
		lifted = append(lifted, field{"tool_calls", gjson.Parse("[" + strings.Join(all, ",") + "]")})
	}
	lifted = append(lifted, field{"usage", o.Get("usage_metadata")})
	return slices.Concat(lifted, o, extra, o.Object("response_metadata"))
}
