package dialect

import (
	"cmp"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/trajectory"
)

// maxAgentDepth bounds an agent path. Deeper agents are counted to the one at this depth.
const maxAgentDepth = 64

// draft is a step on its way into a run.
type draft struct {
	*trajectory.Step
	// node is nil for a step with no span.
	node *node
	// inside is the step in which this one ran.
	inside *draft
	// joined is the step that a tool span became part of.
	joined *draft
	// at is the step's place in time. It differs from Start where a clock would put an effect
	// before its cause.
	at time.Time
}

// scope is what a span inherits from those above it.
type scope struct {
	path   []string
	inside *draft
	// tools and system are an agent span's, for model calls that state none.
	tools, system []string
}

// draftSteps makes a step of every span that is one, in order of time.
func (a *assembly) draftSteps() []*draft {
	var drafts []*draft
	scopes := make(map[*node]scope, len(a.nodes))
	for _, n := range a.nodes {
		s := scopes[n.parent]
		switch {
		case n.agentPath != nil:
			s.path = n.agentPath[:min(len(n.agentPath), maxAgentDepth)]
		case n.kind == kindAgent:
			s.path = enter(s.path, n.agentName())
		case n.isStep() && n.agent != "" && !slices.Contains(s.path, n.agent):
			s.path = enter(s.path, n.agent)
		}
		if n.kind == kindAgent {
			s.tools, s.system = n.tools, n.system
		}
		if n.isStep() {
			d := &draft{Step: a.step(n, s), node: n, inside: s.inside}
			d.at = d.Start
			if s.inside != nil {
				d.ParentID = s.inside.ID
				d.at = later(d.at, s.inside.at)
			}
			drafts = append(drafts, d)
			// Some frameworks hang a turn's tools under its model span; they are not part of it.
			if n.kind != trajectory.KindModelCall {
				s = scope{path: s.path, inside: d}
			}
		}
		scopes[n] = s
	}
	slices.SortStableFunc(drafts, func(a, b *draft) int { return a.at.Compare(b.at) })
	return drafts
}

func enter(path []string, agent string) []string {
	if len(path) >= maxAgentDepth || len(path) > 0 && path[len(path)-1] == agent {
		return path
	}
	return append(slices.Clip(path), agent)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (a *assembly) step(n *node, s scope) *trajectory.Step {
	step := &trajectory.Step{
		ID: n.id, SpanID: n.id, Kind: n.kind, Name: cmp.Or(n.name, n.Name()), AgentPath: s.path,
		Origin: n.origin, State: n.state,
		Error: n.failure(), ErrorClass: n.errorClass, Retries: n.retries,
	}
	step.Start, step.End = n.times()
	switch n.kind {
	case trajectory.KindModelCall:
		step.ModelCall = a.modelCall(n, s)
		a.continuePrompt(n, step.ModelCall)
		step.Name = cmp.Or(step.ModelCall.Model, step.ModelCall.ResponseModel, step.Name)
		return step
	case trajectory.KindToolCall:
		step.ToolCall = &trajectory.ToolCall{CallID: n.callID, Name: n.toolName(), Arguments: n.arguments, Result: n.result}
		return step
	case trajectory.KindPlan:
		step.Plan = &n.plan
	case trajectory.KindRetrieval:
		step.Retrieval = &n.retrieval
	case trajectory.KindCritique:
		step.Critique = &n.critique
	case trajectory.KindRouting:
		step.Routing = &n.routing
	case trajectory.KindApproval:
		step.Approval = &n.approval
	case trajectory.KindStop:
		step.Stop = &trajectory.Stop{Reason: n.stopReason}
	case trajectory.KindInput:
	}
	step.Input = a.text(n.input, trajectory.RoleUser)
	step.Output = a.text(n.output, trajectory.RoleAssistant)
	return step
}

func (n *node) toolName() string { return cmp.Or(n.name, n.Name()) }

// text returns the last thing that a role said in some content, or the content itself when it
// holds no messages.
func (a *assembly) text(candidates []string, role trajectory.Role) string {
	messages := a.read(candidates, role).Messages
	if messages == nil && candidates != nil {
		return candidates[0]
	}
	return lastText(messages, role)
}

func lastText(messages []*trajectory.Message, role trajectory.Role) string {
	for _, m := range slices.Backward(messages) {
		if m.Role == role {
			return m.Text()
		}
	}
	return ""
}

// orderSteps returns the steps in causal order, each pointing at the step that it ran inside.
func orderSteps(drafts []*draft) []*trajectory.Step {
	slices.SortStableFunc(drafts, func(a, b *draft) int { return a.at.Compare(b.at) })
	steps := make([]*trajectory.Step, len(drafts))
	for i, d := range drafts {
		if d.inside != nil {
			d.ParentID = cmp.Or(d.inside.joined, d.inside).ID
		}
		steps[i] = d.Step
	}
	return steps
}

// attachStates gives each snapshot that was taken between steps to the step before it.
func (a *assembly) attachStates() {
	type snapshot struct {
		at    time.Time
		state string
	}
	var snapshots []snapshot
	for _, n := range a.nodes {
		for _, e := range n.events {
			if e.name == "backstep.state" {
				snapshots = append(snapshots, snapshot{timeOf(e.time), e.attrs.text("backstep.state")})
			}
		}
		if _, end := n.times(); n.state != "" && !n.isStep() {
			snapshots = append(snapshots, snapshot{end, n.state})
		}
	}
	slices.SortStableFunc(snapshots, func(a, b snapshot) int { return a.at.Compare(b.at) })
	steps, next := a.run.Steps, 0
	for _, s := range snapshots {
		for next < len(steps) && !steps[next].Start.After(s.at) {
			next++
		}
		if next > 0 {
			steps[next-1].State = s.state
		}
	}
}
