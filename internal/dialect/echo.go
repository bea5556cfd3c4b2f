package dialect

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// repairReply completes a reply from its echo in the next prompt. Instrumentations that gather a
// stream themselves lose calls, merge them or drop their ids, while the agent's history is right.
func (t *turn) repairReply(toolsByArguments func() map[string]string) {
	call := t.ModelCall
	own := call.Output.PartsOf(trajectory.PartToolCall)
	echo := t.echo()
	echoed := echo.PartsOf(trajectory.PartToolCall)
	switch {
	case echo != nil && (call.Output == nil || len(call.Output.Parts) == 0):
		call.Output = echo
	case len(own) < len(echoed) && joinedArguments(own) == joinedArguments(echoed), len(own) == 0 && len(echoed) > 0:
		call.Output = withCalls(call.Output, echoed)
	case len(own) == 1 && own[0].CallID == "" && echo == nil:
		if split := splitMerged(own[0].Content, toolsByArguments); split != nil {
			call.Output = withCalls(call.Output, split)
		}
	case slices.ContainsFunc(own, func(part trajectory.Part) bool { return part.CallID == "" || lacksArguments(part) }) &&
		slices.EqualFunc(own, echoed, func(a, b trajectory.Part) bool { return a.ToolName == b.ToolName }):
		for i := range own {
			fill(&own[i].CallID, echoed[i].CallID)
			if lacksArguments(own[i]) && !echoed[i].Omitted {
				own[i].Content, own[i].Omitted = echoed[i].Content, echoed[i].Omitted
			}
		}
		call.Output = withCalls(call.Output, own)
	}
	call.FinishReason = finishReason(string(call.FinishReason), call.Output)
	if t.next != nil && call.FinishReason == "" && message.Count(call.Usage.Output) > 0 && isBlank(call.Output) {
		// The model wrote something on which the agent went on, and the span has lost it.
		call.Output = nil
	}
}

func isBlank(m *trajectory.Message) bool {
	return m != nil && !slices.ContainsFunc(m.Parts, func(part trajectory.Part) bool { return part.Type != trajectory.PartText || part.Content != "" })
}

// lacksArguments is also true of {}, which a stream's first event holds before the real ones come.
func lacksArguments(call trajectory.Part) bool {
	return call.Omitted || call.Content == "" || call.Content == "{}"
}

// echo returns the turn's reply as the next prompt has it, or nil.
func (t *turn) echo() *trajectory.Message {
	if t.next == nil || t.Error != "" || t.next.ModelCall.Repeated(t.ModelCall) <= len(t.ModelCall.Input) {
		return nil
	}
	after := t.next.ModelCall.Input[len(t.ModelCall.Input):]
	end := slices.IndexFunc(after, func(m *trajectory.Message) bool { return m.Role != trajectory.RoleAssistant })
	if end < 0 {
		end = len(after)
	}
	return reply(after[:end])
}

func joinedArguments(calls []trajectory.Part) string {
	var joined strings.Builder
	for _, call := range calls {
		joined.WriteString(strings.Join(strings.Fields(call.Content), ""))
	}
	return joined.String()
}

func withCalls(m *trajectory.Message, calls []trajectory.Part) *trajectory.Message {
	others := slices.DeleteFunc(slices.Clone(m.Parts), func(part trajectory.Part) bool { return part.Type == trajectory.PartToolCall })
	return &trajectory.Message{Role: m.Role, Name: m.Name, Parts: append(others, calls...), Extra: m.Extra}
}

// splitMerged takes apart arguments such as {"a":1}{"a":2}, if a tool span ran with each piece.
func splitMerged(arguments string, toolsByArguments func() map[string]string) []trajectory.Part {
	if !strings.Contains(arguments, "}{") || json.Valid([]byte(arguments)) {
		return nil
	}
	var calls []trajectory.Part
	for decoder := json.NewDecoder(strings.NewReader(arguments)); decoder.More(); {
		var piece json.RawMessage
		if decoder.Decode(&piece) != nil {
			return nil
		}
		name := toolsByArguments()[canon.Text(string(piece))]
		if name == "" {
			return nil
		}
		calls = append(calls, trajectory.Part{Type: trajectory.PartToolCall, ToolName: name, Content: string(piece)})
	}
	return calls
}

func toolsByArguments(drafts []*draft) map[string]string {
	names := map[string]string{}
	for _, d := range drafts {
		if call := d.ToolCall; call != nil && call.Arguments != nil {
			names[canon.Text(*call.Arguments)] = call.Name
		}
	}
	return names
}
