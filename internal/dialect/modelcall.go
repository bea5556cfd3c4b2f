package dialect

import (
	"cmp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

func (a *assembly) modelCall(n *node, s scope) *trajectory.ModelCall {
	request := a.read(n.input, trajectory.RoleUser)
	response := a.read(n.output, trajectory.RoleAssistant)
	a.truncated = a.truncated || request.Truncated || response.Truncated
	if response.Messages == nil && response.Unknown && len(n.output) == 1 {
		// A structured answer, which the emitter wrote as the object that it is.
		response.Messages = []*trajectory.Message{trajectory.TextMessage(trajectory.RoleAssistant, n.output[0])}
	}
	call := &trajectory.ModelCall{
		Provider:         n.provider,
		Model:            cmp.Or(n.model, request.Model),
		ResponseModel:    cmp.Or(n.responseModel, response.Model),
		Settings:         n.settings,
		PromptName:       n.promptName,
		PromptVersion:    n.promptVersion,
		Input:            request.Messages,
		Output:           reply(response.Messages),
		TimeToFirstToken: n.timeToFirstToken,
		Usage:            n.usage,
	}
	fillSettings(&call.Settings, request.Settings)
	call.Settings.Extra = message.JoinExtra(call.Settings.Extra, request.Settings.Extra, apiNote(n))
	if n.attrs.text("backstep.request.max_tokens_field") == "max_completion_tokens" {
		call.Settings.Extra = message.JoinExtra(call.Settings.Extra, `{"$limit":"max_completion_tokens"}`)
	}
	message.FillUsage(&call.Usage, response.Usage)
	call.Usage = soundUsage(call.Usage)
	setFinish(call, cmp.Or(n.finishReason, response.FinishReason))

	if call.FinishReason == trajectory.FinishToolCalls && len(call.Output.PartsOf(trajectory.PartToolCall)) == 0 {
		call.Output = cmp.Or(a.replyAround(n), call.Output)
	}

	a.addInstructions(call, n, s)
	call.Tools = fullerTools(a.tools(n.tools), request.Tools)
	if call.Tools == nil {
		call.Tools = a.tools(s.tools)
	}
	for _, name := range n.answerTools {
		a.answerTools[name] = true
	}
	return call
}

// apiNote names the API that a span says it called, as a Settings.Extra.
func apiNote(n *node) string {
	switch api := n.attrs.text("openai.api.type"); {
	case api == "chat_completions":
		return `{"$api":"openai-chat"}`
	case api == "responses":
		return `{"$api":"openai-responses"}`
	case n.provider == "anthropic" && n.origin == "":
		return `{"$api":"anthropic"}`
	}
	return ""
}

// addInstructions opens the prompt with the system text that was recorded apart from it.
func (a *assembly) addInstructions(call *trajectory.ModelCall, n *node, s scope) {
	if len(call.Input) == 0 {
		return
	}
	system, opened := n.system, call.Input[0].Role == trajectory.RoleSystem
	// Only the Responses API takes instructions beside system messages. Elsewhere they are a copy.
	separate := n.attrs.text("openai.api.type") == "responses"
	if system == nil && !opened {
		system = s.system
	}
	if opened && !separate {
		return
	}
	instructions := a.read(system, trajectory.RoleSystem).Messages
	if len(instructions) == 0 || opened && instructions[0].Text() == call.Input[0].Text() {
		return
	}
	call.Input = slices.Concat(instructions, call.Input)
	if separate {
		call.Settings.Extra = message.JoinExtra(call.Settings.Extra, `{"$instructions":true}`)
	}
}

// replyAround finds the calls that a model span has lost, in what a span that wraps it returned.
func (a *assembly) replyAround(n *node) *trajectory.Message {
	const mostLevels = 3
	for range mostLevels {
		if n = n.parent; n == nil || n.kind != "" || n.modelCalls > 1 {
			break
		}
		if messages := a.read(n.output, trajectory.RoleAssistant).Messages; len(messages) > 0 {
			if last := messages[len(messages)-1]; len(last.PartsOf(trajectory.PartToolCall)) > 0 {
				return last
			}
		}
	}
	return nil
}

// reply makes one message of a response that came as several items.
func reply(messages []*trajectory.Message) *trajectory.Message {
	if len(messages) == 0 {
		return nil
	}
	if len(messages) == 1 && messages[0].Role == trajectory.RoleAssistant {
		return messages[0]
	}
	joined := &trajectory.Message{Role: trajectory.RoleAssistant}
	for _, m := range messages {
		joined.Parts = append(joined.Parts, m.Parts...)
	}
	return joined
}

var separators = strings.NewReplacer("_", "", "-", "")

func setFinish(call *trajectory.ModelCall, reported string) {
	call.FinishReason = finishReason(reported, call.Output)
	call.CallsUnderStop = reported == "stop" && call.FinishReason == trajectory.FinishToolCalls
}

func finishReason(reported string, output *trajectory.Message) trajectory.FinishReason {
	switch separators.Replace(strings.ToLower(reported)) {
	case "toolcalls", "toolcall", "tooluse", "functioncall", "functioncalls":
		return trajectory.FinishToolCalls
	case "length", "maxtokens", "maxoutputtokens", "modelcontextwindowexceeded":
		return trajectory.FinishLength
	case "contentfilter", "contentfiltered", "refusal", "safety", "blocked", "guardrailintervened":
		return trajectory.FinishContentFilter
	case "error":
		return trajectory.FinishError
	case "stop", "endturn", "stopsequence", "completed":
		if len(output.PartsOf(trajectory.PartToolCall)) > 0 {
			return trajectory.FinishToolCalls
		}
		return trajectory.FinishStop
	}
	return trajectory.FinishReason(reported)
}

// maxTokens is beyond any one call's count, and keeps sums of counts from overflowing.
const maxTokens = 1 << 40

// soundUsage drops counts that cannot be true, and adds the cache to an input count that is too
// small to include it.
func soundUsage(usage trajectory.Usage) trajectory.Usage {
	for _, tokens := range []**int64{&usage.Input, &usage.Output, &usage.CacheRead, &usage.CacheWrite, &usage.Reasoning} {
		if n := message.Count(*tokens); n < 0 || n > maxTokens {
			*tokens = nil
		}
	}
	if message.Count(usage.Input) < message.Count(usage.CacheRead)+message.Count(usage.CacheWrite) {
		return message.WithCache(usage)
	}
	return usage
}
