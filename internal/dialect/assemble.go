package dialect

import (
	"cmp"
	"math"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/internal/offered"
	"github.com/backstep-dev/backstep/trajectory"
)

// Options say what the spans alone cannot.
type Options struct {
	// Idle says that no more spans are expected, so the run is finished even without its root.
	Idle bool
	// Tools, if set, returns the definitions that a policy gives an agent, for what its spans lack.
	Tools func(agent string) []trajectory.Tool
}

// assembly is the work of reading one trace.
type assembly struct {
	nodes    []*node
	messages *message.Reader
	run      *trajectory.Run
	// truncated is set when a model call's content broke off.
	truncated   bool
	answerTools map[string]bool
	// exchanges holds, by span id, the model calls that a later one may continue.
	exchanges map[string]exchange
	values    []placedValue
}

func newAssembly(nodes []*node) *assembly {
	return &assembly{nodes: nodes, messages: message.NewReader(), answerTools: map[string]bool{}}
}

// Assemble reads a trace as a run. The same spans give the same run, in any order and however
// often each was sent. Spans in no known format make no steps.
func Assemble(t *Trace, options Options) *trajectory.Run {
	a := newAssembly(buildTree(t))
	a.run = &trajectory.Run{ID: t.ID.String(), SpanCount: len(a.nodes), Finished: options.Idle}
	if len(a.nodes) == 0 {
		return a.run
	}
	readFacts(a.nodes)
	for _, n := range a.nodes {
		a.readPayload(n)
		n.noteAttempt()
	}
	collapseNested(a.nodes)
	a.describe()

	drafts := a.draftSteps()
	drafts = joinToolCalls(drafts, a.run.Finished)
	a.run.Steps = addHandoffs(orderSteps(drafts))
	a.attachStates()
	a.addValues()
	a.addInputs()
	a.addEnding()
	a.fillOrigins()
	if options.Tools != nil {
		a.run = offered.Supply(a.run, options.Tools)
	}
	a.run.Gaps = a.gaps(len(drafts) > 0)
	return a.run
}

// fillOrigins marks the steps of a fork that were worked out from others.
func (a *assembly) fillOrigins() {
	if a.run.Fork == nil {
		return
	}
	for _, step := range a.run.Steps {
		if step.Kind == trajectory.KindInput {
			fill(&step.Origin, trajectory.OriginRecorded)
		}
		fill(&step.Origin, trajectory.OriginLive)
	}
}

// describe sets what is true of the run as a whole. Shallow spans are believed before deep ones.
func (a *assembly) describe() {
	run, top := a.run, a.nodes[0]
	run.Finished = run.Finished || top.isRoot()

	var about runFacts
	var agent string
	for _, n := range a.nodes {
		about.fill(n.run)
		fill(&agent, n.agent)
		start, end := n.times()
		if run.Start.IsZero() || !start.IsZero() && start.Before(run.Start) {
			run.Start = start
		}
		if end.After(run.End) {
			run.End = end
		}
	}
	resource := attributes{top.Resource.Attributes()}
	about.fill(backstepRunFacts(resource))
	about.fill(openTelemetryRunFacts(resource))

	run.Service = resource.text("service.name")
	if outer := a.outerAgent(); outer != nil {
		agent = outer.agentName()
	}
	if top.isRoot() && top.kind == "" {
		fill(&agent, cmp.Or(top.name, top.Name()))
	}
	run.Agent = cmp.Or(agent, run.Service, top.Name())
	run.ConversationID, run.UserID = about.conversationID, about.userID
	run.Release, run.Environment = about.release, about.environment
	run.Experiment, run.TaskID, run.Trial = about.experiment, about.taskID, about.trial
	if about.fork.ParentRunID != "" {
		run.Fork = &about.fork
	}
	run.ReportedCostUSD = a.reportedCost()
	for _, n := range a.outerSpans() {
		message.FillUsage(&run.ReportedUsage, soundUsage(n.usage))
	}
}

// reportedCost is the cost that the agent's span states, or else the sum that its model calls do.
func (a *assembly) reportedCost() *float64 {
	for _, n := range a.outerSpans() {
		if n.reportedCost != nil {
			return n.reportedCost
		}
	}
	var sum *float64
	for _, n := range a.nodes {
		if n.kind != trajectory.KindModelCall || n.reportedCost == nil && n.failed {
			continue
		}
		if n.reportedCost == nil {
			return nil
		}
		sum = cmp.Or(sum, new(float64))
		if *sum += *n.reportedCost; math.IsInf(*sum, 0) {
			return nil
		}
	}
	return sum
}

// outerAgent returns the first agent span that is inside no other, or nil.
func (a *assembly) outerAgent() *node {
	if i := slices.IndexFunc(a.nodes, func(n *node) bool { return n.kind == kindAgent }); i >= 0 {
		return a.nodes[i]
	}
	return nil
}

// outerSpans returns the spans that speak for the whole run: its root, and an agent span that
// holds all of its steps.
func (a *assembly) outerSpans() []*node {
	var outer []*node
	if top := a.nodes[0]; top.isRoot() && !top.isStep() {
		outer = append(outer, top)
	}
	agent := a.outerAgent()
	if agent == nil || slices.Contains(outer, agent) {
		return outer
	}
	inside := false
	for _, n := range a.nodes {
		inside = n == agent || inside && n.depth > agent.depth
		if n.isStep() && !inside {
			return outer
		}
	}
	return append(outer, agent)
}

func (n *node) isStep() bool { return n.kind != "" && n.kind != kindAgent }

func (n *node) agentName() string { return cmp.Or(n.agent, n.name, n.Name()) }

// times returns when the span began and ended. An unset time is zero, and no span ends before it began.
func (n *node) times() (start, end time.Time) {
	began := n.StartTimestamp()
	if n.begun != nil {
		began = min(began, n.begun.StartTimestamp())
	}
	return timeOf(began), timeOf(max(began, n.EndTimestamp()))
}

func timeOf(timestamp pcommon.Timestamp) time.Time {
	if timestamp == 0 {
		return time.Time{}
	}
	return timestamp.AsTime()
}
