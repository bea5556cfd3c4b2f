package importer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

// readMessageFields are those whose content a run's messages hold.
var readMessageFields = []string{
	"role", "name", "content", "parts", "refusal", "reasoning", "reasoning_content", "tool_calls", "function_call", "tool_call_id",
}

func (r *reader) transcript(at place, record object) error {
	l := newLoggedRun(record)
	if !record.has(messagesKey) {
		maps.Copy(record, objectOf(record.take("transcript")))
	}
	given, tools := record.take(messagesKey), record.take("tools", "functions")
	messages := listOf(given)
	if messages == nil {
		return errors.New("messages is not a list")
	}
	var system []any
	prompt := record.take("system")
	if prompt != nil && prompt != "" && len(messages) > 0 {
		system = []any{map[string]any{"role": "system", "content": prompt}}
	}
	run, err := dialect.Transcript(textOf(slices.Concat(system, messages)), textOf(tools))
	if err != nil {
		// Without the system prompt, the error counts messages as the file does.
		_, asGiven := dialect.Transcript(textOf(messages), textOf(tools))
		return cmp.Or(asGiven, err)
	}

	stepOf := map[int]*trajectory.Step{}
	model, lastReply := record.text("model"), -1
	for _, step := range slices.Backward(run.Steps[:len(run.Steps)-1]) {
		stepOf[*step.MessageIndex-len(system)] = step
		if call := step.ModelCall; call != nil {
			call.Model, lastReply = model, max(lastReply, *step.MessageIndex-len(system))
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
	return r.emitRun(at, l, run, "transcript")
}
