package message

import (
	"cmp"

	"github.com/backstep-dev/backstep/trajectory"
)

// ReadUsage reads token counts from an object in any provider's words. The input count that it
// returns includes cached tokens, and the output count includes reasoning.
func ReadUsage(o Object) trajectory.Usage {
	if o == nil {
		return trajectory.Usage{}
	}
	inputDetails := o.Object("prompt_tokens_details", "input_tokens_details", "input_token_details", "inputTokenDetails")
	outputDetails := o.Object("completion_tokens_details", "output_tokens_details", "output_token_details", "outputTokenDetails")
	usage := trajectory.Usage{
		Input:  o.Int("prompt_tokens", "input_tokens", "promptTokens", "inputTokens", "promptTokenCount", "prompt_token_count"),
		Output: o.Int("completion_tokens", "output_tokens", "completionTokens", "outputTokens", "candidatesTokenCount", "candidates_token_count"),
		CacheRead: cmp.Or(
			inputDetails.Int("cached_tokens", "cache_read", "cacheReadTokens"),
			o.Int("cached_tokens", "cache_read_input_tokens", "cacheReadInputTokens", "cachedInputTokens", "cachedContentTokenCount", "cached_content_token_count", "cachedContentTokens"),
		),
		CacheWrite: cmp.Or(
			inputDetails.Int("cache_write_tokens", "cache_creation", "cache_creation_tokens", "cacheWriteTokens"),
			o.Int("cache_creation_input_tokens", "cacheWriteInputTokens"),
		),
		Reasoning: cmp.Or(outputDetails.Int("reasoning_tokens", "thinking_tokens", "reasoning", "reasoningTokens"), o.Int("reasoningTokens")),
	}
	total := o.Int("total_tokens", "totalTokens", "totalTokenCount", "total_token_count")
	// Gemini counts thoughts apart from the output.
	if thoughts := o.Int("thoughtsTokenCount", "thoughts_token_count", "thoughtsTokens"); thoughts != nil {
		usage.Output, usage.Reasoning = new(Count(usage.Output)+*thoughts), thoughts
	}
	// Anthropic's own counts have no total, and leave the cache out of the input.
	if total == nil && o.Has("input_tokens") && o.Has("cache_read_input_tokens", "cache_creation_input_tokens") {
		return WithCache(usage)
	}
	return WithCacheByTotal(usage, total)
}

// WithCache adds the cached tokens to an input count that leaves them out.
func WithCache(usage trajectory.Usage) trajectory.Usage {
	if usage.Input != nil {
		usage.Input = new(*usage.Input + Count(usage.CacheRead) + Count(usage.CacheWrite))
	}
	return usage
}

// WithCacheByTotal is WithCache where the reported total shows that the input leaves the cache out.
func WithCacheByTotal(usage trajectory.Usage, total *int64) trajectory.Usage {
	if whole := WithCache(usage); total != nil && Count(whole.Input)+Count(whole.Output) == *total {
		return whole
	}
	return usage
}

// Count is a number of tokens, or 0 where that is unknown.
func Count(tokens *int64) int64 {
	if tokens == nil {
		return 0
	}
	return *tokens
}

// FillUsage sets the counts that are still unknown.
func FillUsage(usage *trajectory.Usage, other trajectory.Usage) {
	usage.Input, usage.Output = cmp.Or(usage.Input, other.Input), cmp.Or(usage.Output, other.Output)
	usage.CacheRead, usage.CacheWrite = cmp.Or(usage.CacheRead, other.CacheRead), cmp.Or(usage.CacheWrite, other.CacheWrite)
	usage.Reasoning = cmp.Or(usage.Reasoning, other.Reasoning)
}
