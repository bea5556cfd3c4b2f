package grading

import (
	"cmp"
	"slices"
	"strconv"
	"sync"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/offered"
	"github.com/backstep-dev/backstep/internal/policy"
	"github.com/backstep-dev/backstep/internal/redact/secret"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// evidence is what the graders of one run share, worked out once.
type evidence struct {
	run    *trajectory.Run
	policy *policy.Policy
	// calls are the run's tool calls, in order.
	calls  []*call
	places map[string]int
	// lastSuccess is the place of each tool's last call that worked, and of any tool's under "".
	lastSuccess map[string]int
	// defined holds the latest definition of each tool that any model call was offered.
	defined map[string]*trajectory.Tool
	waits   func() []int
	// toolsAreTimed is true when tools have spans, so that time between steps is no tool's.
	toolsAreTimed bool
	replies       func() map[*trajectory.Step]reply

	finalStance func() answerStance
	// callsByPlace holds the calls made together at each place. Callers must not change it.
	callsByPlace func() [][]*call

	reference      *Reference
	referenceFault error
	// comparison is nil without a reference, or when the reference ignores calls.
	comparison func() *comparison
}

// call is a tool call, with its arguments parsed and the tools that its model was offered.
type call struct {
	*trajectory.ToolCall
	step *trajectory.Step
	// place is the step's index. Calls that were made together share that of their model call.
	place   int
	offered *toolset
	// value is the parsed arguments, if they are known and malformed is nil.
	value     any
	malformed error
	// key is equal for calls of one tool with equal arguments.
	key string
}

type toolset struct {
	names  []string
	byName map[string]*trajectory.Tool
}

func newEvidence(run *trajectory.Run, options Options) *evidence {
	reference := options.Reference
	if options.Policy != nil {
		run = offered.Supply(run, options.Policy.Tools)
	}
	e := &evidence{
		run: run, policy: options.Policy.inner(), reference: reference, places: make(map[string]int, len(run.Steps)),
		lastSuccess: map[string]int{}, defined: map[string]*trajectory.Tool{},
	}
	// Model calls usually share one list of tools, so a list is known by where it starts.
	toolsets := map[*trajectory.Tool]*toolset{}
	offers := map[string]*toolset{}
	for i, step := range run.Steps {
		e.places[step.ID] = i
		if model := step.ModelCall; model != nil && len(model.Tools) > 0 {
			if set := toolsets[&model.Tools[0]]; set == nil || len(set.names) != len(model.Tools) {
				toolsets[&model.Tools[0]] = e.define(model.Tools)
			}
			offers[step.ID] = toolsets[&model.Tools[0]]
		}
		if step.ToolCall != nil {
			e.addCall(step, offers[step.ToolCall.RequestedBy])
		}
	}
	if reference != nil {
		e.referenceFault = cmp.Or(reference.Validate(), reference.validateFilter(e.defined))
	}
	e.waits = sync.OnceValue(e.countWaits)
	e.finalStance = sync.OnceValue(func() answerStance { return stance(run.FinalAnswer) })
	e.callsByPlace = sync.OnceValue(e.groupCalls)
	e.replies = sync.OnceValue(func() map[*trajectory.Step]reply { return findReplies(run) })
	e.comparison = sync.OnceValue(func() *comparison { return compare(e.callsToCompare(), reference) })
	return e
}

func (e *evidence) define(tools []trajectory.Tool) *toolset {
	set := &toolset{byName: make(map[string]*trajectory.Tool, len(tools))}
	for i, tool := range tools {
		set.names = append(set.names, tool.Name)
		set.byName[tool.Name], e.defined[tool.Name] = &tools[i], &tools[i]
	}
	return set
}

func (e *evidence) addCall(step *trajectory.Step, offered *toolset) {
	c := &call{ToolCall: step.ToolCall, step: step, place: e.places[step.ID], offered: offered, key: step.ToolCall.Name}
	if place, known := e.places[c.RequestedBy]; known && c.RequestedBy != "" {
		c.place = place
	}
	if c.Arguments != nil {
		if c.value, c.malformed = canon.ParseArguments(*c.Arguments); c.malformed == nil {
			c.key += "\x00" + canon.Value(c.value)
		} else {
			c.key += "\x00" + *c.Arguments
		}
	}
	if c.Outcome == trajectory.OutcomeOK {
		e.lastSuccess[c.Name], e.lastSuccess[""] = max(e.lastSuccess[c.Name], c.place), max(e.lastSuccess[""], c.place)
	}
	e.toolsAreTimed = e.toolsAreTimed || step.SpanID != "" && !step.Start.IsZero()
	e.calls = append(e.calls, c)
}

// rules returns what the policy says of the agent that took a step, or of the run's for nil.
func (e *evidence) rules(step *trajectory.Step) *policy.Rules {
	if step == nil || len(step.AgentPath) == 0 {
		return e.policy.Rules(e.run.Agent)
	}
	return e.policy.Rules(step.AgentPath[len(step.AgentPath)-1])
}

// policyTool returns the policy's definition of a call's tool, or nil.
func (e *evidence) policyTool(c *call) *trajectory.Tool {
	agent := e.run.Agent
	if path := c.step.AgentPath; len(path) > 0 {
		agent = path[len(path)-1]
	}
	tools := e.policy.Tools(agent)
	if i := slices.IndexFunc(tools, func(tool trajectory.Tool) bool { return tool.Name == c.Name }); i >= 0 {
		return &tools[i]
	}
	return nil
}

func (e *evidence) traits(c *call) policy.Traits { return e.rules(c.step).Traits[c.Name] }

// place orders findings by their steps. One with no step goes last.
func (e *evidence) place(finding Finding) int {
	if place, known := e.places[finding.StepID]; known {
		return place
	}
	return len(e.run.Steps)
}

// corrected reports whether a call was refused and a later call of the tool worked. An empty name
// stands for any tool.
func (e *evidence) corrected(c *call, name string) bool {
	return c.Outcome != trajectory.OutcomeOK && e.lastSuccess[name] > c.place
}

// vouchedFor reports whether the run made exactly the calls that a reference expects of a tool, or
// of all that it compares for "". A rule that only suspects a wrong outcome then yields to it.
func (e *evidence) vouchedFor(tool string) bool {
	c := e.comparison()
	return c != nil && c.matched == c.expected && c.matched == c.actual && c.unverified == 0 &&
		(tool == "" || len(e.reference.OnlyTools) == 0 || slices.Contains(e.reference.OnlyTools, tool))
}

// callsAreKnown reports whether the run shows enough to say which calls were not made.
func (e *evidence) callsAreKnown() bool {
	replies := 0
	for _, step := range e.run.Steps {
		if model := step.ModelCall; model != nil && step.Error == "" {
			if model.Output == nil && model.FinishReason != trajectory.FinishStop {
				return len(e.calls) > 0
			}
			replies++
		}
	}
	return replies > 0 || len(e.calls) > 0
}

// lastStep is where a finding about something that never happened is shown.
func (e *evidence) lastStep() *trajectory.Step {
	if len(e.run.Steps) == 0 {
		return nil
	}
	return e.run.Steps[len(e.run.Steps)-1]
}

// quote puts users' text into a sentence. Secrets are masked first, since one that is cut is not found.
func quote(s string) string {
	const searched = 4096
	return strconv.Quote(text.Line(secret.Mask(s[:min(len(s), searched)]), 160))
}

// label is a tool's name, cut to fit a sentence.
func label(name string) string { return text.Line(name, 80) }
