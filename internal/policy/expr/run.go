package expr

import (
	"fmt"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// Run is a run as rules see it, with what they may still spend. It is not safe for concurrent use.
type Run struct {
	run    *trajectory.Run
	totals trajectory.Totals
	// answer is nil where the trace does not show what was said last.
	answer       *string
	whole        *node
	nodes        []*node
	steps, calls ref.Val
	history      *history
	costLeft     int64
}

// node is a step, or the run where step is nil.
type node struct {
	run  *Run
	step *trajectory.Step
	// began and ended are indexes of steps. Calls that were made together share both.
	began, ended int
	cache        map[string]ref.Val
}

// NewRun prepares a run, in time that is near linear in its steps.
func NewRun(run *trajectory.Run) *Run {
	r := &Run{run: run, totals: run.Totals()}
	r.whole, r.costLeft = &node{run: r, began: len(run.Steps)}, r.allowance()
	if last := run.LastTurn(); run.Finished && (run.FinalAnswer != "" || last != nil && last.ModelCall.Output != nil) {
		r.answer = &run.FinalAnswer
	}
	var steps []ref.Val
	var calls []*node
	places, lastCall := map[string]int{}, map[int]int{}
	for i, step := range run.Steps {
		n := &node{run: r, step: step, began: i}
		places[step.ID], r.nodes, steps = i, append(r.nodes, n), append(steps, &object{stepType, n})
		if call := step.ToolCall; call != nil {
			if place, known := places[call.RequestedBy]; known && call.RequestedBy != "" {
				n.began = place
			}
			calls, lastCall[n.began] = append(calls, n), i
		}
	}
	for _, n := range calls {
		n.ended = lastCall[n.began]
	}
	r.history = newHistory(calls)
	r.steps, r.calls = types.NewRefValList(types.DefaultTypeAdapter, steps), r.history.oldestFirst()
	return r
}

func (r *Run) allowance() int64 { return runCost + stepCost*int64(len(r.run.Steps)) }

func (r *Run) exhausted() error {
	return fmt.Errorf("%w: the rules together have used up the %d that this run allows", ErrTooCostly, r.allowance())
}

// AgentOf names the agent that took a step.
func AgentOf(run *trajectory.Run, step *trajectory.Step) string {
	if len(step.AgentPath) == 0 {
		return run.Agent
	}
	return step.AgentPath[len(step.AgentPath)-1]
}

func (n *node) name() string {
	if n.step == nil {
		return n.run.run.Agent
	}
	return n.step.Name
}

func (n *node) once(key string, compute func() ref.Val) ref.Val {
	value, known := n.cache[key]
	if !known {
		if value = compute(); n.cache == nil {
			n.cache = map[string]ref.Val{}
		}
		n.cache[key] = value
	}
	return value
}

func (n *node) arguments() ref.Val {
	return n.once("arguments", func() ref.Val {
		if written := n.step.ToolCall.Arguments; written != nil {
			if value, err := canon.ParseArguments(*written); err == nil {
				return fromJSON(value)
			}
		}
		return nil
	})
}

func (n *node) reply() ref.Val {
	if n.step.ModelCall.Output == nil {
		return nil
	}
	return n.once("reply", func() ref.Val { return types.String(n.step.ModelCall.Output.Text()) })
}

// Subject is what an expression is evaluated on: one step, or the whole run.
type Subject node

// Step returns the subject for the step at an index.
func (r *Run) Step(index int) *Subject { return (*Subject)(r.nodes[index]) }

// Whole returns the subject for rules about the run.
func (r *Run) Whole() *Subject { return (*Subject)(r.whole) }

// ResolveName gives CEL the value of a variable.
func (s *Subject) ResolveName(name string) (any, bool) {
	switch name {
	case "run":
		return &object{runType, s.run.whole}, true
	case "earlier":
		return s.run.history.before(s.began), true
	case "step", "call", "model":
		return &object{variableTypes[name], (*node)(s)}, true
	}
	return nil, false
}

// Parent tells CEL that there are no other variables.
func (*Subject) Parent() interpreter.Activation { return nil }
