package replay

import (
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// indexedRun is a run with the links between its steps made quick to follow.
type indexedRun struct {
	*trajectory.Run
	position map[string]int
	// children lists the steps directly inside a step, and calls the tool calls of a model call.
	children, calls map[string][]*trajectory.Step
	// following is the model call that was sent a turn's results.
	following map[string]*trajectory.Step
	// approvals holds the approval that ruled on a tool call.
	approvals map[*trajectory.Step]*trajectory.Step
	// values lists the places in Values of those directly inside a step.
	values map[string][]int
}

func index(run *trajectory.Run) *indexedRun {
	r := &indexedRun{
		Run: run, position: make(map[string]int, len(run.Steps)),
		children: map[string][]*trajectory.Step{}, calls: map[string][]*trajectory.Step{},
		following: map[string]*trajectory.Step{}, approvals: map[*trajectory.Step]*trajectory.Step{}, values: map[string][]int{},
	}
	for i, value := range run.Values {
		r.values[value.ParentID] = append(r.values[value.ParentID], i)
	}
	latestInThread, latestInLevel := map[string]*trajectory.Step{}, map[string]*trajectory.Step{}
	handingOver, awaiting := map[string]*trajectory.Step{}, map[string]*trajectory.Step{}
	for i, step := range run.Steps {
		r.position[step.ID] = i
		if step.ParentID != "" {
			r.children[step.ParentID] = append(r.children[step.ParentID], step)
		}
		if call := step.ToolCall; call != nil && call.RequestedBy != "" {
			r.calls[call.RequestedBy] = append(r.calls[call.RequestedBy], step)
		}
		if step.Routing != nil && step.Routing.Type == trajectory.RoutingHandoff {
			handingOver[step.ParentID] = latestInLevel[step.ParentID]
		}
		if step.ModelCall == nil || step.ModelCall.Output == nil && step.Error != "" {
			continue
		}
		// After a handoff the thread is another.
		level := r.level(step)
		thread := level + agentSeparator + strings.Join(step.AgentPath, agentSeparator)
		earlier := []*trajectory.Step{latestInThread[thread], latestInLevel[level]}
		// Parallel branches of one agent take turns in its thread.
		if results := lastResults(step.ModelCall.Input); len(results) > 0 {
			earlier = append(earlier, awaiting[thread+step.ModelCall.Input[results[0].message].Parts[results[0].part].CallID])
		}
		for _, turn := range earlier {
			if turn != nil && r.following[turn.ID] == nil && (turn == handingOver[level] || answers(step.ModelCall, turn.ModelCall)) {
				r.following[turn.ID] = step
			}
		}
		for _, call := range step.ModelCall.Output.PartsOf(trajectory.PartToolCall) {
			awaiting[thread+call.CallID] = step
		}
		latestInThread[thread], latestInLevel[level] = step, step
	}
	r.linkApprovals()
	return r
}

// level is the id of the step that a step ran in. A plan does not count: the call that makes one
// is often a turn of the agent's own conversation.
func (r *indexedRun) level(step *trajectory.Step) string {
	if outer := r.step(step.ParentID); outer != nil && outer.Plan != nil {
		return outer.ParentID
	}
	return step.ParentID
}

// answers reports whether a call's prompt is an earlier call's with just one more reply, or ends
// with that call's results.
func answers(call, earlier *trajectory.ModelCall) bool {
	if n := len(earlier.Input); n > 0 && call.Repeated(earlier) > n {
		isReply := func(m *trajectory.Message) bool { return m.Role == trajectory.RoleAssistant }
		for n < len(call.Input) && isReply(call.Input[n]) {
			n++
		}
		return !slices.ContainsFunc(call.Input[n:], isReply)
	}
	asked := earlier.Output.PartsOf(trajectory.PartToolCall)
	return len(asked) > 0 && asked[0].CallID != "" && slices.ContainsFunc(lastResults(call.Input), func(at partAt) bool {
		return call.Input[at.message].Parts[at.part].CallID == asked[0].CallID
	})
}

// partAt is a place in a prompt.
type partAt struct{ message, part int }

// lastResults finds the tool results that follow a prompt's last reply.
func lastResults(prompt []*trajectory.Message) []partAt {
	from := len(prompt)
	for from > 0 && prompt[from-1].Role != trajectory.RoleAssistant {
		from--
	}
	var results []partAt
	for i := from; i < len(prompt); i++ {
		for j, part := range prompt[i].Parts {
			if part.Type == trajectory.PartToolResult {
				results = append(results, partAt{i, j})
			}
		}
	}
	return results
}

// step returns the step with an id, or nil.
func (r *indexedRun) step(id string) *trajectory.Step {
	if i, found := r.position[id]; found {
		return r.Steps[i]
	}
	return nil
}

// inside returns every step within a step, each after the one that it ran in.
func (r *indexedRun) inside(step *trajectory.Step) []*trajectory.Step {
	steps := slices.Clone(r.children[step.ID])
	for i := 0; i < len(steps); i++ {
		steps = append(steps, r.children[steps[i].ID]...)
	}
	slices.SortFunc(steps, func(a, b *trajectory.Step) int { return r.position[a.ID] - r.position[b.ID] })
	return steps
}

// valuesInside returns the places of the values within a step, in order.
func (r *indexedRun) valuesInside(step *trajectory.Step) []int {
	places := slices.Clone(r.values[step.ID])
	for _, inner := range r.inside(step) {
		places = append(places, r.values[inner.ID]...)
	}
	slices.Sort(places)
	return places
}

// around returns the ids of the steps that a step ran in.
func (r *indexedRun) around(step *trajectory.Step) map[string]bool {
	ids := map[string]bool{}
	for outer := r.step(step.ParentID); outer != nil && !ids[outer.ID]; outer = r.step(outer.ParentID) {
		ids[outer.ID] = true
	}
	return ids
}

// Approvals returns the approval that ruled on each of a run's tool calls that had one.
func Approvals(run *trajectory.Run) map[*trajectory.Step]*trajectory.Step {
	return index(run).approvals
}

// linkApprovals finds the calls that each approval is about: the call that it ran in, or those
// that it names among the calls of the model call before it, or else the next that it names.
func (r *indexedRun) linkApprovals() {
	turnCalls := map[string][]*trajectory.Step{}
	var waiting []*trajectory.Step
	for _, step := range r.Steps {
		switch {
		case step.ModelCall != nil:
			turnCalls[r.level(step)] = r.calls[step.ID]
		case step.ToolCall != nil && r.approvals[step] == nil:
			if i := slices.IndexFunc(waiting, func(approval *trajectory.Step) bool { return names(approval.Approval, step.ToolCall) }); i >= 0 {
				r.approvals[step] = waiting[i]
				waiting = slices.Delete(waiting, i, i+1)
			}
		case step.Approval != nil:
			if !r.linkApproval(step, turnCalls[step.ParentID]) && step.Approval.Tool != "" {
				const mostWaiting = 100
				waiting = append(waiting[max(0, len(waiting)-mostWaiting):], step)
			}
		}
	}
}

func (r *indexedRun) linkApproval(step *trajectory.Step, turnCalls []*trajectory.Step) (linked bool) {
	if outer := r.step(step.ParentID); outer != nil && outer.ToolCall != nil && len(turnCalls) == 0 {
		turnCalls = []*trajectory.Step{outer}
	}
	for _, call := range turnCalls {
		if r.approvals[call] == nil && (step.Approval.Tool == "" || names(step.Approval, call.ToolCall)) {
			if r.approvals[call], linked = step, true; step.Approval.Arguments != "" {
				break
			}
		}
	}
	return linked
}

// names reports whether an approval is for a call. A program may have filled in defaults, or left
// arguments out, before it asked, so only those that both have must agree.
func names(approval *trajectory.Approval, call *trajectory.ToolCall) bool {
	if approval.Tool != call.Name {
		return false
	}
	if call.Arguments == nil {
		return true
	}
	approved, _ := structured(approval.Arguments).(object)
	given, _ := structured(*call.Arguments).(object)
	for key, value := range approved {
		if other, found := given[key]; found && canon.Value(value) != canon.Value(other) {
			return false
		}
	}
	return true
}

// callOf returns the first tool call that an approval is about, or nil.
func (r *indexedRun) callOf(approval *trajectory.Step) *trajectory.Step {
	for _, step := range r.Steps {
		if r.approvals[step] == approval {
			return step
		}
	}
	return nil
}
