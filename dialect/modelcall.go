package dialect

import (
	"cmp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

func (a *assembly) modelCall(n *node, s scope) *trajectory.ModelCall {
	request := a.read(n.input, trajectory.RoleUser)
	response := a.read(n.output, trajectory.RoleAssistant)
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
	fillUsage(&call.Usage, response.Usage)
	call.Usage = soundUsage(call.Usage)
	call.FinishReason = finishReason(cmp.Or(n.finishReason, response.FinishReason), call.Output)

	if len(call.Input) > 0 && call.Input[0].Role != trajectory.RoleSystem {
		system := n.system
		if system == nil {
			system = s.system
		}
		call.Input = slices.Concat(a.read(system, trajectory.RoleSystem).Messages, call.Input)
	}
	if call.Tools = a.tools(n.tools); call.Tools == nil {
		call.Tools = request.Tools
	}
	if call.Tools == nil {
		call.Tools = a.tools(s.tools)
	}
	return call
}

func (a *assembly) tools(candidates []string) []trajectory.Tool {
	for _, candidate := range candidates {
		if tools := a.messages.ReadTools(candidate); tools != nil {
			return tools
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

func finishReason(reported string, output *trajectory.Message) trajectory.FinishReason {
	switch strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(reported)) {
	case "toolcalls", "toolcall", "tooluse", "functioncall":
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
		if n := count(*tokens); n < 0 || n > maxTokens {
			*tokens = nil
		}
	}
	if cached := count(usage.CacheRead) + count(usage.CacheWrite); usage.Input != nil && *usage.Input < cached {
		usage.Input = new(*usage.Input + cached)
	}
	return usage
}

func count(tokens *int64) int64 {
	if tokens == nil {
		return 0
	}
	return *tokens
}
