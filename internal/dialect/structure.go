package dialect

import (
	"regexp"
	"slices"
	"strings"
)

// This file says which attributes hold no content.

// maxStructureBytes is the longest name or id that stays.
const maxStructureBytes = 256

var structuralMetadata = []string{
	"conversation_id", "conversationId", "session_id", "sessionId", "thread_id", "threadId", "user_id", "userId", "release", "revision_id", "environment",
	"langgraph_node", "langgraph_step", "langgraph_checkpoint_ns", "ls_provider", "ls_model_name",
}

var (
	// measure matches the keys that stay if their value is a number.
	measure = regexp.MustCompile(`(?i)usage|tokens\b|token_count|\bcost|duration|latency|time_to_first|msTo|_ms$|status_code$|^gen_ai\.request\.`)

	structure = func() *regexp.Regexp {
		var patterns []string
		for _, format := range formats {
			if format.structure != "" {
				patterns = append(patterns, format.structure)
			}
		}
		return regexp.MustCompile(`^(?:` + strings.Join(patterns, "|") + `)$`)
	}()
)

func isStructure(key string) bool {
	return structure.MatchString(key) || slices.ContainsFunc(metadataPrefixes, func(prefix string) bool {
		name, found := strings.CutPrefix(key, prefix)
		return found && slices.Contains(structuralMetadata, name)
	})
}
