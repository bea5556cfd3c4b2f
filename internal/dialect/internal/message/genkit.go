package message

import (
	"cmp"

	"github.com/backstep-dev/backstep/trajectory"
)

// genkitDocument reads a response that holds one message: Genkit's, and that of several clients.
func genkitDocument(d *decoder, o Object) bool {
	if !o.Object("message").Has("role") {
		return false
	}
	d.value(o.Get("message"))
	raw := o.Object("raw")
	d.Model, d.FinishReason = cmp.Or(raw.Text("model"), o.Text("model")), o.Text("finishReason", "stopReason")
	// Genkit's own counts leave out the cache, which the provider's reply has.
	d.Usage = ReadUsage(o.Object("usage"))
	FillUsage(&d.Usage, ReadUsage(raw.Object("usage")))
	return true
}

func genkitPart(o Object) (trajectory.Part, bool) {
	if call := o.Object("toolRequest"); call != nil {
		return implyArguments(callPart(call.Text("ref"), call.Text("name"), call.Get("input"))), true
	}
	if result := o.Object("toolResponse"); result != nil {
		return resultPart(result.Text("ref"), result.Text("name"), result.Get("output")), true
	}
	if media := o.Object("media"); media.Has("url") {
		return dataPart(media.Text("contentType"), media.Text("url")), true
	}
	reasoning := o.Get("reasoning").Str
	return reasoningPart(reasoning), reasoning != "" && !o.Has("text", "answer", "output")
}
