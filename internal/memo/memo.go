// Package memo remembers work that repeats, such as that on the instructions and tool definitions of an agent.
package memo

import (
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Of returns work with a memory of its results for the latest 256 texts of up to 64 KiB. Callers share
// those results, and must not change them.
func Of[T any](work func(text string) T) func(text string) T {
	const texts, longest = 256, 64 << 10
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
