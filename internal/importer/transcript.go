package importer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

// readMessageFields are those whose content a run's messages hold.
var readMessageFields = []string{
	"role", "name", "content", "parts", "refusal", "reasoning", "reasoning_content", "tool_calls", "function_call", "tool_call_id",
}

const transcriptFormat = "transcript"

// liftTranscript moves the fields of a nested transcript, as the API takes one, into its record.
func (o object) liftTranscript() {
	if !o.has(messagesKey) && o.has("transcript") {
		maps.Copy(o, objectOf(o.take("transcript")))
	}
}

// transcriptRun also returns how many messages it put before the given ones, to hold the system prompt.
func transcriptRun(prompt, given, tools any, model string) (*trajectory.Run, int, error) {
	messages := listOf(given)
	if messages == nil && given != nil {
		return nil, 0, errors.New("messages is not a list")
	}
	var system []any
	if prompt != nil && prompt != "" && len(messages) > 0 {
		system = []any{map[string]any{"role": "system", "content": prompt}}
	}
	run, err := dialect.Transcript(textOf(slices.Concat(system, messages)), textOf(tools))
	if err != nil {
		// Without the system prompt, the error counts messages as the file does.
		_, asGiven := dialect.Transcript(textOf(messages), textOf(tools))
		return nil, 0, cmp.Or(asGiven, err)
	}
	for _, step := range run.Steps {
		if step.ModelCall != nil {
			step.ModelCall.Model = model
		}
	}
	return run, len(system), nil
}

func (r *reader) transcript(at place, record object) error {
	if r.wholeRuns {
		r.wholeTranscript(at, record)
		return nil
	}
	l := newLoggedRun(record)
	record.liftTranscript()
	prompt, given, tools := record.take("system"), record.take(messagesKey), record.take("tools", "functions")
	run, added, err := transcriptRun(prompt, given, tools, record.text("model"))
	if err != nil {
		return err
	}

	messages, stepOf, lastReply := listOf(given), map[int]*trajectory.Step{}, -1
	for _, step := range slices.Backward(run.Steps[:len(run.Steps)-1]) {
		stepOf[*step.MessageIndex-added] = step
		if step.ModelCall != nil {
			lastReply = max(lastReply, *step.MessageIndex-added)
		}
	}
	// What no prompt holds is kept whole.
	if lastReply < 0 {
		record["tools"], record["system"] = tools, prompt
	}
	for i, message := range messages {
		rest := objectOf(message)
		maps.DeleteFunc(rest, func(key string, value any) bool {
			return value == nil || i <= lastReply && slices.Contains(readMessageFields, key)
		})
		if step := stepOf[i]; step != nil {
			l.kept[step] = rest
		} else if len(rest) > 0 {
			record[fmt.Sprintf("messages.%d", i)] = rest
		}
	}
	return r.emitRun(at, l, run, transcriptFormat)
}
