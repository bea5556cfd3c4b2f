package dialect

import (
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/internal/pyrepr"
	"github.com/backstep-dev/backstep/trajectory"
)

// liteLLMFormat reads LiteLLM's raw spans, which hold each field of the provider's request and
// reply as "llm.{provider}.{field}", in Python's notation. By default they are the only record of
// each call: the GenAI attributes overwrite one another on the application's span.
var liteLLMFormat = format{
	namespaces: []string{"llm", "metadata"},
	read:       readLiteLLM,
	marks:      []string{"litellm"},
	remedies: map[string]string{
		gapContent: "Leave litellm.turn_off_message_logging off.",
		gapUsage:   `Set USE_OTEL_LITELLM_REQUEST_SPAN=true, and pass stream_options={"include_usage": True} when streaming.`,
	},
}

func readLiteLLM(n *node) {
	message.FillUsage(&n.usage, message.ReadUsage(message.Parse(pyrepr.OrJSON(n.attrs.text("metadata.usage_object")))))
	if n.Name() != "raw_gen_ai_request" {
		return
	}
	request, response := map[string]any{}, map[string]any{}
	for key, text := range n.attrs.under("llm.") {
		provider, field, _ := strings.Cut(key, ".")
		var value any = text
		if parsed := wholeJSON(pyrepr.OrJSON(text)); parsed != nil {
			value = parsed
		}
		if provider != "None" && (n.provider == "" || provider < n.provider) {
			n.provider = provider
		}
		switch field {
		case "choices", "usage", "model", "role", "content", "stop_reason", "candidates", "usageMetadata", "object", "output", "status":
			response[field] = value
		default:
			request[field] = value
		}
	}
	if request["messages"] == nil && request["contents"] == nil && response["choices"] == nil && response["output"] == nil {
		return
	}
	fill(&n.kind, trajectory.KindModelCall)
	request["model"] = response["model"]
	offer(&n.input, canon.Marshal(request))
	if len(response) > 0 {
		offer(&n.output, canon.Marshal(response))
	}
}
