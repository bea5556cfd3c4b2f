package dialect

import (
	"slices"
	"strings"
	"unicode"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// addHandoffs adds a routing step where a tool call names another agent, which then takes over.
// That needs no list of what each framework calls such a tool. A call that waits for the other
// agent's answer is no handoff: that agent's steps are inside it.
func addHandoffs(steps []*trajectory.Step) []*trajectory.Step {
	type level struct {
		turn     *trajectory.Step
		calls    []*trajectory.Step
		reported *trajectory.Step
	}
	levels := map[string]*level{}
	added := map[*trajectory.Step]*trajectory.Step{}
	for _, step := range steps {
		last := levels[step.ParentID]
		switch {
		case step.ModelCall != nil:
			levels[step.ParentID] = &level{turn: step}
			if last == nil {
				continue
			}
			from, to := divergence(last.turn.AgentPath, step.AgentPath)
			i := slices.IndexFunc(last.calls, func(call *trajectory.Step) bool { return to != "" && handsOver(call, to) })
			if i < 0 {
				continue
			}
			call := last.calls[i]
			call.ToolCall.Outcome = trajectory.OutcomeOK
			if last.reported != nil {
				fill(&last.reported.Routing.From, from)
				fill(&call.SpanID, last.reported.SpanID)
				continue
			}
			added[step] = &trajectory.Step{
				ID: call.ID + "-handoff", Kind: trajectory.KindRouting, Name: "handoff", AgentPath: call.AgentPath, ParentID: call.ParentID,
				SpanID: call.SpanID, Start: call.End, End: call.End, Origin: call.Origin,
				Routing: &trajectory.Routing{Type: trajectory.RoutingHandoff, From: from, Decision: to},
			}
		case last == nil:
		case step.ToolCall != nil && step.ToolCall.RequestedBy == last.turn.ID:
			last.calls = append(last.calls, step)
		case step.Routing != nil && step.Routing.Type == trajectory.RoutingHandoff:
			last.reported = step
		}
	}
	if len(added) == 0 {
		return steps
	}
	all := make([]*trajectory.Step, 0, len(steps)+len(added))
	for _, step := range steps {
		if handoff := added[step]; handoff != nil {
			all = append(all, handoff)
		}
		all = append(all, step)
	}
	return all
}

// divergence returns the agents at which two paths part. Both are empty if they are the same.
func divergence(before, after []string) (from, to string) {
	if len(before) == 0 || len(after) == 0 || slices.Equal(before, after) {
		return "", ""
	}
	shared := 0
	for shared < len(before) && shared < len(after) && before[shared] == after[shared] {
		shared++
	}
	return before[min(shared, len(before)-1)], after[min(shared, len(after)-1)]
}

func handsOver(call *trajectory.Step, agent string) bool {
	if agent = lettersAndDigits(agent); agent == "" || call.Error != "" {
		return false
	}
	if name := lettersAndDigits(call.ToolCall.Name); name != agent && strings.HasSuffix(name, "to"+agent) {
		return true
	}
	if arguments := call.ToolCall.Arguments; arguments != nil {
		for _, value := range message.Parse(*arguments).All {
			if lettersAndDigits(value.Str) == agent {
				return true
			}
		}
	}
	return false
}

func lettersAndDigits(name string) string {
	const longestName = 200
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name[:min(len(name), longestName)])
}
