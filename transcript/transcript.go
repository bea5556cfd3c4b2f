// Package transcript reads a chat transcript as a run, which the grading package can then grade.
package transcript

import (
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

// Read returns a finished run, with a model call for each assistant message. Both arguments are
// JSON lists as OpenAI or Anthropic take them, and tools may be empty.
func Read(messages, tools string) (*trajectory.Run, error) {
	return dialect.Transcript(messages, tools)
}
