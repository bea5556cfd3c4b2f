package message

import (
	"cmp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

// openAIDocument reads a Chat Completions response, or one choice of it.
func openAIDocument(d *decoder, o Object) bool {
	switch {
	case o.Get("choices").IsArray():
		d.valueAs(trajectory.RoleAssistant, o.Get("choices").Get("0"))
		d.Model = o.Text("model")
		d.Usage = ReadUsage(o.Object("usage"))
	case o.Get("message").IsObject() && o.Has("finish_reason", "index"):
		d.message(trajectory.RoleAssistant, o.Object("message"))
		d.FinishReason = cmp.Or(o.Text("finish_reason"), d.FinishReason)
	default:
		return false
	}
	return true
}

func openAIPart(o Object) (trajectory.Part, bool) {
	switch o.Text("type") {
	case "refusal":
		return spelled(textPart(o.Text("refusal")), "refusal_part"), true
	case "image_url", "input_image":
		uri := o.Object("image_url").Text("url")
		if uri == "" {
			uri = o.Text("image_url")
		}
		return withFields(mediaPart(dataURIType(uri, "image/*"), uri), o.Object("image_url").only("detail")), uri != ""
	case "input_audio":
		audio := o.Object("input_audio")
		return inlineMediaPart("audio/"+audio.Text("format"), audio.Text("data")), true
	case "file", "input_file":
		uri := cmp.Or(o.Object("file").Text("file_data"), o.Text("file_data", "file_url"))
		return withFields(spelled(mediaPart(dataURIType(uri, ""), uri), "file"), o.Object("file").only("filename")), uri != ""
	}
	return trajectory.Part{}, false
}

func dataURIType(uri, otherwise string) string {
	rest, inline := strings.CutPrefix(uri, "data:")
	if end := strings.IndexAny(rest, ";,"); inline && end >= 0 {
		return rest[:end]
	}
	return otherwise
}

func openAITool(o Object) ([]trajectory.Tool, bool) {
	function := o.Object("function", "custom")
	if function == nil {
		return nil, false
	}
	return chatTool(slices.Concat(function, o.only("type", "cache_control")))
}
