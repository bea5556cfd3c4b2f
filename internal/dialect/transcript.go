package dialect

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/internal/react"
	"github.com/backstep-dev/backstep/trajectory"
)

// Transcript reads a chat transcript as a finished run, with a model call for each assistant
// message. Both arguments are JSON lists, and tools may be empty.
func Transcript(messages, tools string) (*trajectory.Run, error) {
	list := gjson.Parse(messages)
	if !list.IsArray() || !list.Get("0").Exists() {
		return nil, errors.New("the transcript has no messages")
	}
	reader := message.NewReader()
	t := transcript{run: &trajectory.Run{Finished: true}}
	for i, definition := range gjson.Parse(tools).Array() {
		read := reader.ReadTools(definition.Raw)
		if read == nil {
			return nil, fmt.Errorf("tools[%d] has no name", i)
		}
		t.tools = append(t.tools, read...)
	}
	for i, item := range list.Array() {
		document := reader.Read(item.Raw, "")
		if len(document.Messages) == 0 || document.Messages[0].Role == "" {
			if role := item.Get("role").Str; role != "" {
				return nil, fmt.Errorf("messages[%d] %w", i, errRole(role))
			}
			return nil, fmt.Errorf("messages[%d] has no role", i)
		}
		for _, m := range document.Messages {
			if err := t.add(i, m, document); err != nil {
				return nil, fmt.Errorf("messages[%d] %w", i, err)
			}
		}
	}
	t.closeTurn()
	t.end(len(list.Array()) - 1)
	return t.run, nil
}

// transcript builds a run from messages in order.
type transcript struct {
	run     *trajectory.Run
	tools   []trajectory.Tool
	history []*trajectory.Message

	// The calls that await results, and the results seen since.
	calls    []trajectory.Part
	requests []*request
	results  []trajectory.Part
	// action is the call that the latest reply wrote as plain text, or nil.
	action *react.Action
}

func (t *transcript) add(index int, m *trajectory.Message, document message.Document) error {
	id := "m" + strconv.Itoa(index)
	switch m.Role {
	case trajectory.RoleSystem:
	case trajectory.RoleTool:
		t.results = append(t.results, m.PartsOf(trajectory.PartToolResult)...)
	case trajectory.RoleUser:
		if t.action != nil {
			if result := t.action.Result([]*trajectory.Message{t.history[len(t.history)-1], m}); result != nil {
				t.results = append(t.results, *result)
				break
			}
		}
		fill(&t.run.Input, m.Text())
		t.run.Steps = append(t.run.Steps, &trajectory.Step{ID: t.unique(id), Kind: trajectory.KindInput, Name: "input", Input: m.Text(), MessageIndex: &index})
	case trajectory.RoleAssistant:
		if len(t.results) > 0 {
			t.closeTurn()
		}
		step := &trajectory.Step{ID: t.unique(id), Kind: trajectory.KindModelCall, Name: "model", MessageIndex: &index, ModelCall: &trajectory.ModelCall{
			Input: t.history[:len(t.history):len(t.history)], Tools: t.tools, Output: m,
			FinishReason: finishReason(document.FinishReason, m), Usage: soundUsage(document.Usage), ResponseModel: document.Model,
		}}
		t.run.Steps = append(t.run.Steps, step)
		calls := m.PartsOf(trajectory.PartToolCall)
		if t.action = react.ActionIn(m); t.action != nil {
			calls = append(calls, t.action.Call(t.tools))
		}
		for i, call := range calls {
			if call.ToolName == "" {
				return fmt.Errorf("has a tool call, number %d, with no name", i+1)
			}
			r := &request{draft: &draft{Step: requestedStep(step, i, call)}}
			t.calls, t.requests = append(t.calls, call), append(t.requests, r)
			t.run.Steps = append(t.run.Steps, r.Step)
		}
	default:
		return errRole(string(m.Role))
	}
	t.history = append(t.history, m)
	return nil
}

func errRole(role string) error {
	return fmt.Errorf("has the role %.60q; the roles are system, developer, user, assistant and tool", role)
}

// unique keeps ids apart when one item of the list makes several steps.
func (t *transcript) unique(id string) string {
	if steps := t.run.Steps; len(steps) > 0 && "m"+strconv.Itoa(*steps[len(steps)-1].MessageIndex) == id {
		return id + "." + strconv.Itoa(len(steps))
	}
	return id
}

// closeTurn gives the waiting calls their results. The latest calls choose first, since an earlier
// call that went unanswered may have the same id.
func (t *transcript) closeTurn() {
	start := len(t.requests)
	for start > 0 && t.requests[start-1].ToolCall.RequestedBy == t.requests[len(t.requests)-1].ToolCall.RequestedBy {
		start--
	}
	calls := slices.Concat(t.calls[start:], t.calls[:start])
	requests := slices.Concat(t.requests[start:], t.requests[:start])
	for i, result := range pairResults(calls, t.results) {
		requests[i].seen = result
		requests[i].resolve(false, false)
	}
	t.calls, t.requests, t.results = nil, nil, nil
}

func (t *transcript) end(lastIndex int) {
	if last := t.run.LastTurn(); last != nil {
		t.run.FinalAnswer = answerIn(last.ModelCall.Output)
	}
	stop := stopStep(t.run)
	stop.MessageIndex, stop.Output = &lastIndex, t.run.FinalAnswer
	stop.Stop = &trajectory.Stop{Reason: inferStopReason(t.run, ""), Inferred: true}
	t.run.Steps = append(t.run.Steps, stop)
}
