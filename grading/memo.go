package grading

import (
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
)

// remembered returns work with a memory of its latest results. It is for instructions and tool
// definitions, which every run of an agent repeats. It holds at most 32 MiB of them.
func remembered[T any](work func(text string) T) func(text string) T {
	const texts, longest = 512, 64 << 10
	results, _ := lru.New[string, T](texts) // The size is positive.
	return func(text string) T {
		if len(text) > longest {
			return work(text)
		}
		result, found := results.Get(text)
		if !found {
			// The text is a slice of a span, which must not be kept alive.
			text = strings.Clone(text)
			result = work(text)
			results.Add(text, result)
		}
		return result
	}
}
