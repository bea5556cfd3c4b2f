package message

import (
	"cmp"

	"github.com/backstep-dev/backstep/trajectory"
)

// ReadUsage reads token counts from an object in any provider's words. The input count that it
// returns includes cached tokens.
func ReadUsage(o Object) trajectory.Usage {
	inputDetails := o.Object("prompt_tokens_details", "input_tokens_details")
	outputDetails := o.Object("completion_tokens_details", "output_tokens_details")
	return trajectory.Usage{
		Input:      o.Int("prompt_tokens", "input_tokens"),
		Output:     o.Int("completion_tokens", "output_tokens"),
		CacheRead:  cmp.Or(inputDetails.Int("cached_tokens"), o.Int("cached_tokens")),
		CacheWrite: inputDetails.Int("cache_write_tokens"),
		Reasoning:  outputDetails.Int("reasoning_tokens"),
	}
}
