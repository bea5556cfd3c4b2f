package dialect

import (
	"cmp"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// ReadRequest reads the valid JSON body of a request to a model. The messages and tools are those
// that Assemble finds in a span that holds the same body. Settings.Extra keeps every other field.
func ReadRequest(body string) trajectory.ModelCall {
	request := message.NewReader().ReadRequest(message.Parse(body))
	return trajectory.ModelCall{Model: request.Model, Settings: request.Settings, Input: request.Messages, Tools: request.Tools}
}

// ReadReply sets a call's output, finish reason, answering model and usage from the valid JSON body
// of a reply.
func ReadReply(body string, call *trajectory.ModelCall) {
	response := message.NewReader().ReadResponse(message.Parse(body))
	call.Output = cmp.Or(reply(response.Messages), &trajectory.Message{Role: trajectory.RoleAssistant})
	setFinish(call, response.FinishReason)
	call.ResponseModel, call.Usage = response.Model, soundUsage(response.Usage)
}

// ReadTools reads tool definitions in any provider's shape, and leaves out what is none.
func ReadTools(definitions string) []trajectory.Tool {
	return message.NewReader().ReadTools(definitions)
}

// ReadContent reads a JSON list of content blocks in any provider's shape.
func ReadContent(blocks string) []trajectory.Part { return message.NewReader().ReadContent(blocks) }
