package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/canon"
)

const operation = "gen_ai.operation.name"

func textMessage(role, text string) string {
	return fmt.Sprintf(`{"role":%q,"parts":[{"type":"text","content":%s}]}`, role, canon.Marshal(text))
}

// lasting makes a span end when span n would start.
func (t *trace) lasting(span ptrace.Span, n int) {
	span.SetEndTimestamp(pcommon.NewTimestampFromTime(t.start.Add(time.Duration(n) * time.Millisecond)))
}

// richTrace has every kind of step, and a value in every field that a trace can fill.
func richTrace(number int) *trace {
	t := newTrace(number)
	t.lasting(t.add(1, 0, "invoke_agent support", operation, "invoke_agent", "gen_ai.conversation.id", "chat-17", "user.id", "dana",
		"service.version", "2.4.1", "deployment.environment.name", "staging",
		"backstep.experiment", "shorter-prompt", "backstep.task.id", "lamp-refund", "backstep.trial", "3"), 20)
	t.add(2, 1, "outline", "backstep.step.kind", "plan", "backstep.plan.text", "Check the policy first.",
		"backstep.plan.steps", `["Read the policy","Refund"]`, "backstep.state", `{"phase":"planning","stale":true}`)
	t.add(3, 1, "policies", operation, "retrieval", "gen_ai.retrieval.query.text", "damaged goods",
		"gen_ai.retrieval.documents", `[{"id":"policy-9","content":"Damaged goods are refunded in full.","score":0.87}]`,
		"backstep.state", `{"phase":"acting","policy":9}`)
	t.add(4, 1, "pick model", "backstep.step.kind", "routing", "backstep.routing.decision", "large",
		"backstep.routing.candidates", `["small","large"]`, "backstep.routing.reason", "Money is involved.")
	prompt := textMessage("system", "Be brief.") + `,{"role":"user","parts":[{"type":"text","content":"My lamp arrived broken."},
		{"type":"blob","mime_type":"application/pdf","content":"JVBERi0="},{"type":"uri","mime_type":"image/png","uri":"https://shop.invalid/lamp.png"}]}`
	t.add(5, 1, "chat large", operation, "chat", "gen_ai.provider.name", "acme", "gen_ai.request.model", "large", "gen_ai.response.model", "large-0301",
		"gen_ai.prompt.name", "triage", "gen_ai.prompt.version", "12", "gen_ai.response.time_to_first_chunk", "0.25",
		"gen_ai.request.temperature", "0.2", "gen_ai.request.top_p", "0.9", "gen_ai.request.max_tokens", "512",
		"gen_ai.request.seed", "12345", "gen_ai.request.stop_sequences", `["\nEND"]`,
		"gen_ai.usage.input_tokens", "1200", "gen_ai.usage.cache_read.input_tokens", "800", "gen_ai.usage.cache_write.input_tokens", "100",
		"gen_ai.usage.output_tokens", "90", "gen_ai.usage.reasoning.output_tokens", "60",
		"gen_ai.tool.definitions", `[{"type":"function","name":"ask_billing","description":"Hands a task to billing.","parameters":{"type":"object","required":["order"]}}]`,
		"gen_ai.input.messages", "["+prompt+"]",
		"gen_ai.output.messages", `[{"role":"assistant","finish_reason":"tool_call","parts":[{"type":"reasoning","content":"Policy 9 applies."},
			{"type":"tool_call","id":"c1","name":"ask_billing","arguments":{"order":1004}}]}]`)
	t.lasting(t.add(6, 1, "execute_tool ask_billing", operation, "execute_tool", "gen_ai.tool.call.id", "c1", "gen_ai.tool.call.result", "Billing is down."), 12)
	t.lasting(t.add(7, 6, "invoke_agent billing", operation, "invoke_agent"), 11)
	t.add(8, 7, "approve refund", "backstep.step.kind", "approval", "backstep.approval.granted", "true", "backstep.approval.by", "lee",
		"gen_ai.tool.name", "refund", "gen_ai.tool.call.arguments", `{"amount":20}`)
	refund := t.add(9, 7, "execute_tool refund", operation, "execute_tool", "gen_ai.tool.call.arguments", `{"amount":20}`,
		"backstep.error.class", "transient", "backstep.retry.count", "2")
	refund.Status().SetCode(ptrace.StatusCodeError)
	refund.Status().SetMessage("the gateway timed out")
	t.add(13, 1, "review", "backstep.step.kind", "critique", "backstep.critique.passed", "false", "backstep.critique.score", "0.4",
		"backstep.critique.feedback", "No refund was made.")
	t.add(14, 1, "chat large", operation, "chat", "gen_ai.request.model", "large", "gen_ai.input.messages", "["+prompt+"]",
		"gen_ai.output.messages", "["+textMessage("assistant", "Sorry, the refund failed. A colleague will call you.")+"]")
	t.add(15, 1, "stop", "backstep.step.kind", "stop", "backstep.stop.reason", "escalated")
	return t
}

// markup would run, load or swap something if a page took it for HTML.
const markup = `"'></textarea></title><img src=x onerror=alert(1)><script>alert(2)</script><b hx-get=/x hx-trigger=load>`

// markupTrace holds markup in every name and value.
func markupTrace(number int) *trace {
	t, quoted := newTrace(number), canon.Marshal(markup)
	t.add(1, 0, markup, operation, "invoke_agent", "gen_ai.agent.name", markup, "user.id", markup, markup, markup)
	prompt := textMessage("system", markup) + "," + textMessage("user", markup)
	asked := fmt.Sprintf(`{"role":"assistant","parts":[{"type":"tool_call","id":%[1]s,"name":%[1]s,"arguments":{%[1]s:%[1]s}}]}`, quoted)
	chat := func(n int, input, output string) {
		t.add(n, 1, markup, operation, "chat", "gen_ai.request.model", "small"+markup, "backstep.state", "{"+quoted+":"+strconv.Itoa(n)+"}",
			"gen_ai.tool.definitions", fmt.Sprintf(`[{"type":"function","name":%[1]s,"description":%[1]s,"parameters":{"required":["id"]}}]`, quoted),
			"gen_ai.input.messages", "["+input+"]", "gen_ai.output.messages", "["+output+"]")
	}
	chat(2, prompt, asked)
	t.add(3, 1, markup, operation, "execute_tool", "gen_ai.tool.name", markup, "gen_ai.tool.call.id", markup, "gen_ai.tool.call.result", markup)
	chat(4, fmt.Sprintf(`%s,%s,{"role":"tool","parts":[{"type":"tool_call_response","id":%[3]s,"response":%[3]s}]}`, prompt, asked, quoted),
		textMessage("assistant", markup))
	return t
}

// longTrace has the given number of spans: a root, tool calls numbered from 2, and a stop.
func longTrace(number, spans int) *trace {
	t := newTrace(number)
	t.lasting(t.add(1, 0, "invoke_agent crawler", operation, "invoke_agent"), spans+1)
	for n := 2; n < spans; n++ {
		t.add(n, 1, "execute_tool fetch", operation, "execute_tool",
			"gen_ai.tool.call.arguments", fmt.Sprintf(`{"page":%d}`, n), "gen_ai.tool.call.result", fmt.Sprintf("text of page %d", n))
	}
	t.add(spans, 1, "stop", "backstep.step.kind", "stop", "backstep.stop.reason", "budget")
	return t
}

// photoSide gives a PNG of noise about 4 MB.
const photoSide = 1000

// photoTrace asks about two large inline images.
func photoTrace(tb testing.TB, number int) *trace {
	noise := rand.NewChaCha8([32]byte{})
	photo := func() string {
		picture := image.NewNRGBA(image.Rect(0, 0, photoSide, photoSide))
		_, _ = noise.Read(picture.Pix)
		var file bytes.Buffer
		must(tb, (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&file, picture))
		return `{"type":"blob","mime_type":"image/png","content":"` + base64.StdEncoding.EncodeToString(file.Bytes()) + `"}`
	}
	t := newTrace(number).addRoot()
	t.add(2, 1, "chat", operation, "chat", "gen_ai.request.model", "small",
		"gen_ai.input.messages", `[{"role":"user","parts":[`+photo()+","+photo()+`,{"type":"text","content":"Which is sharper?"}]}]`,
		"gen_ai.output.messages", "["+textMessage("assistant", "The first.")+"]")
	return t
}
