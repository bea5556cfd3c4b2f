package message

import (
	"cmp"

	"github.com/backstep-dev/backstep/trajectory"
)

// bedrockDocument reads a response of Bedrock's Converse API.
func bedrockDocument(d *decoder, o Object) bool {
	reply := o.Object("output").Get("message")
	if !reply.IsObject() {
		return false
	}
	d.value(reply)
	d.FinishReason, d.Usage = o.Text("stopReason"), ReadUsage(o.Object("usage"))
	return true
}

// bedrockPart reads a block of Bedrock's Converse API, which Strands uses for every provider. A
// block is keyed by its kind, or names it as its type.
func bedrockPart(o Object) (trajectory.Part, bool) {
	block := func(kind string) Object {
		if typed := o.Text("type"); typed != kind && typed != kind+"Block" {
			return o.Object(kind)
		}
		if inner := o.Object(kind, "content"); inner != nil {
			return inner
		}
		return o
	}
	if call := block("toolUse"); call != nil {
		return callPart(call.Text("toolUseId"), call.Text("name"), call.Get("input")), true
	}
	if result := block("toolResult"); result != nil {
		part := resultPart(result.Text("toolUseId"), "", result.Get("content"))
		part.IsError = result.Text("status") == "error"
		return part, true
	}
	if reasoning := block("reasoningContent"); reasoning != nil {
		return reasoningPart(cmp.Or(reasoning.Object("reasoningText").Text("text"), reasoning.Text("text"))), true
	}
	if image := o.Object("image"); image.Object("source").Get("bytes").Str != "" {
		return inlineMediaPart("image/"+image.Text("format"), image.Object("source").Text("bytes")), true
	}
	return trajectory.Part{}, false
}

func bedrockTool(o Object) ([]trajectory.Tool, bool) {
	if spec := o.Object("toolSpec"); spec != nil {
		o = spec
	}
	schema := o.Object("inputSchema")
	if len(schema) != 1 || !schema.Has("json") {
		return nil, false
	}
	return []trajectory.Tool{{Name: o.Text("name"), Description: o.Text("description"), Schema: schema.Text("json")}}, true
}
