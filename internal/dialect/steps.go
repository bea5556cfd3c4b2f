package dialect

import (
	"cmp"
	"slices"
	"strconv"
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
	// named is true inside an agent that has a model of its own, and so takes its steps itself,
	// whichever name they carry.
	named bool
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
		case n.isStep() && n.agent != "" && !s.named && !slices.Contains(s.path, n.agent):
			s.path = enter(s.path, n.agent)
		}
		if n.kind == kindAgent {
			s.tools, s.system = n.tools, n.system
			s.named = n.attrs.text("gen_ai.operation.name") == "invoke_agent" && n.attrs.has("gen_ai.request.model")
		}
		if n.value != nil {
			a.values = append(a.values, placedValue{n, s})
		}
		own := s
		if n.isStep() {
			d := s.place(a.step(n, s))
			d.node, drafts = n, append(drafts, d)
			// Some frameworks hang a turn's tools under its model span; they are not part of it.
			if n.kind != trajectory.KindModelCall {
				s = scope{path: s.path, inside: d}
			}
			if n.delegate != "" {
				s.path = enter(s.path, n.delegate)
			}
		}
		for i, step := range n.impliedSteps() {
			step.ID, step.SpanID, step.AgentPath = n.id+"_"+strconv.Itoa(i+1), n.id, own.path
			drafts = append(drafts, own.place(step))
		}
		scopes[n] = s
	}
	slices.SortStableFunc(drafts, func(a, b *draft) int { return a.at.Compare(b.at) })
	return drafts
}

func (s scope) place(step *trajectory.Step) *draft {
	d := &draft{Step: step, inside: s.inside, at: step.Start}
	if s.inside != nil {
		d.ParentID, d.at = s.inside.ID, later(d.at, s.inside.at)
	}
	return d
}

// tellOfRejection notes a call that reached no tool, on the span that shows why.
func (n *node) tellOfRejection(call *trajectory.ToolCall, why string) {
	_, end := n.times()
	call.Result = &why
	n.implied = append(n.implied, &trajectory.Step{Kind: trajectory.KindToolCall, Name: call.Name, Start: end, End: end, Error: why, ToolCall: call})
}

// impliedSteps returns the steps that a span tells of. A pause passes through every span around
// the one that raised it, and is a step only there.
func (n *node) impliedSteps() []*trajectory.Step {
	if !n.paused || slices.ContainsFunc(n.children, func(child *node) bool { return child.paused }) {
		return n.implied
	}
	_, end := n.times()
	pause := &trajectory.Step{Kind: trajectory.KindApproval, Name: "interrupt", Input: n.question, Start: end, End: end, Approval: &trajectory.Approval{}}
	if n.kind == trajectory.KindToolCall {
		pause.Approval.Tool = n.toolName()
		if n.arguments != nil {
			pause.Approval.Arguments = *n.arguments
		}
	}
	return append(n.implied, pause)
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
		Origin: n.origin, Resolvable: n.resolvable, State: n.state,
		Error: n.failure(), ErrorClass: n.errorClass, RetryCount: n.retries,
	}
	step.Start, step.End = n.times()
	switch n.kind {
	case trajectory.KindModelCall:
		step.ModelCall = a.modelCall(n, s)
		a.continuePrompt(n, step.ModelCall)
		step.Name = cmp.Or(step.ModelCall.Model, step.ModelCall.ResponseModel, step.Name)
		return step
	case trajectory.KindToolCall:
		step.ToolCall = &trajectory.ToolCall{CallID: n.callID, Name: n.toolName(), Arguments: n.arguments, Result: n.result, Attempts: n.attempts}
		if n.arguments == nil {
			step.Input = n.soleArgument
		}
		return step
	case trajectory.KindPlan:
		step.Plan = &n.plan
	case trajectory.KindRetrieval:
		step.Retrieval = &n.retrieval
	case trajectory.KindCritique:
		step.Critique = &n.critique
	case trajectory.KindRouting:
		step.Routing = &n.routing
		if n.routing.Type == trajectory.RoutingHandoff {
			return step
		}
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
