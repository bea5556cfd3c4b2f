// Package draft writes a first policy from what runs show.
package draft

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/policy/expr"
	"github.com/backstep-dev/backstep/trajectory"
)

// What a draft keeps. Names come from traces, so there may be any number of them.
const (
	maxAgents    = 200
	maxTools     = 500
	maxNameBytes = 200
)

// Draft gathers runs, in any order. The zero value has seen none.
type Draft struct {
	runs   int
	agents map[string]*agent
}

type agent struct {
	runs  int
	tools map[string]*tool
	// most is the largest figure for each budget, in the runs that the agent led.
	most map[string]float64
	// Each of these is the finding for which a part is commented out.
	toolsWithheld, budgetsWithheld string
}

type tool struct {
	trajectory.Tool
	// definedAt is the start of the newest run that gave the schema.
	definedAt      time.Time
	schemaWithheld string
	// real is false for a name that was never offered and never ran.
	real bool

	calls, runs, approvals, polls int
	// after holds the tools that had worked before the first call, in every run with one.
	after map[string]bool
}

func usable(name string) bool {
	return strings.TrimSpace(name) != "" && len(name) <= maxNameBytes && utf8.ValidString(name)
}

// agent and tool return a value that is not kept where the name cannot be.
func (d *Draft) agent(name string) *agent {
	a := d.agents[name]
	if a == nil {
		if a = (&agent{tools: map[string]*tool{}, most: map[string]float64{}}); usable(name) {
			d.agents[strings.Clone(name)] = a
		}
	}
	return a
}

func (a *agent) tool(name string) *tool {
	t := a.tools[name]
	if t == nil {
		if t = (&tool{Tool: trajectory.Tool{Name: strings.Clone(name)}}); usable(name) && len(a.tools) < maxTools {
			a.tools[t.Name] = t
		}
	}
	return t
}

// Add notes what a finished run shows, and keeps none of its memory.
func (d *Draft) Add(run *trajectory.Run) {
	if d.runs++; d.agents == nil {
		d.agents = map[string]*agent{}
	}
	d.agent(run.Agent).measure(run)
	stepsOf := map[string][]*trajectory.Step{run.Agent: nil}
	for _, step := range run.Steps {
		name := expr.AgentOf(run, step)
		stepsOf[name] = append(stepsOf[name], step)
	}
	for name, steps := range stepsOf {
		a := d.agent(name)
		a.runs++
		a.noteDefinitions(steps, run.Start)
		a.noteCalls(steps)
	}
}

func (a *agent) measure(run *trajectory.Run) {
	if run.Fragment {
		return
	}
	totals := run.Totals()
	usage, none := totals.Usage, new(int64)
	for name, figure := range map[string]float64{
		"model_calls": float64(totals.ModelCalls), "tool_calls": float64(totals.ToolCalls),
		"tokens":   float64(*cmp.Or(usage.Input, none)) + float64(*cmp.Or(usage.Output, none)),
		"cost_usd": *cmp.Or(totals.CostUSD, run.ReportedCostUSD, new(float64)),
	} {
		a.most[name] = max(a.most[name], figure)
	}
	if !run.Start.IsZero() {
		a.most["time"] = max(a.most["time"], run.End.Sub(run.Start).Seconds())
	}
}

func (a *agent) noteDefinitions(steps []*trajectory.Step, start time.Time) {
	// Model calls usually share one list, so a list is known by where it starts.
	seen := map[*trajectory.Tool]int{}
	for _, step := range steps {
		call := step.ModelCall
		if call == nil || len(call.Tools) == 0 || seen[&call.Tools[0]] == len(call.Tools) {
			continue
		}
		seen[&call.Tools[0]] = len(call.Tools)
		for _, offered := range call.Tools {
			t := a.tool(offered.Name)
			t.real = true
			if newer := cmp.Or(cmp.Compare(min(len(offered.Schema), 1), min(len(t.Schema), 1)), start.Compare(t.definedAt),
				cmp.Compare(offered.Schema, t.Schema), cmp.Compare(offered.Description, t.Description)); newer > 0 {
				t.Schema, t.Description, t.definedAt = strings.Clone(offered.Schema), strings.Clone(offered.Description), start
			}
		}
	}
}

func (a *agent) noteCalls(steps []*trajectory.Step) {
	// workedIn has the model call that asked for each tool's first success.
	workedIn, called := map[string]string{}, map[*tool]bool{}
	var previous *trajectory.ToolCall
	for _, step := range steps {
		if step.Approval != nil {
			a.tool(step.Approval.Tool).approvals++
		}
		call := step.ToolCall
		if call == nil {
			continue
		}
		t := a.tool(call.Name)
		t.real = t.real || call.Outcome == trajectory.OutcomeOK || step.SpanID != ""
		if t.calls++; !called[t] && a.tools[call.Name] == t {
			called[t] = true
			t.noteFirstCall(workedIn, call.RequestedBy)
		}
		if call.Outcome != trajectory.OutcomeOK {
			previous = nil
			continue
		}
		if _, worked := workedIn[t.Name]; !worked && called[t] {
			workedIn[t.Name] = call.RequestedBy
		}
		if previous != nil && previous.Name == call.Name && previous.Result != nil && call.Result != nil && *previous.Result != *call.Result &&
			call.Arguments != nil && canon.Call(call.Name, call.Arguments) == canon.Call(call.Name, previous.Arguments) {
			t.polls++
		}
		previous = call
	}
}

func (t *tool) noteFirstCall(workedIn map[string]string, turn string) {
	before := map[string]bool{}
	for name, other := range workedIn {
		// Calls made together have no order.
		if (turn == "" || other != turn) && (t.runs == 0 || t.after[name]) {
			before[name] = true
		}
	}
	t.runs, t.after = t.runs+1, before
}

// Withhold comments out the smallest part of the draft that can have caused a finding at a step,
// which may be nil. It reports whether there was one left.
func (d *Draft) Withhold(run *trajectory.Run, step *trajectory.Step, code string, aboutBudget bool) bool {
	reason := code + " in run " + run.ID
	names := []string{run.Agent}
	if step != nil {
		names = append(names, step.AgentPath...)
		slices.Reverse(names)
	}
	for _, name := range names {
		a := d.agents[name]
		if a == nil {
			continue
		}
		target := &a.toolsWithheld
		if aboutBudget {
			target = &a.budgetsWithheld
		} else if step != nil && step.ToolCall != nil {
			if t := a.tools[step.ToolCall.Name]; t != nil && t.Schema != "" && t.schemaWithheld == "" {
				target = &t.schemaWithheld
			}
		}
		if *target == "" {
			*target = reason
			return true
		}
	}
	return false
}

// busiestAgents returns the names of the agents that the draft has room for, in order.
func (d *Draft) busiestAgents() []string {
	names := slices.SortedFunc(maps.Keys(d.agents), func(a, b string) int {
		return cmp.Or(cmp.Compare(d.agents[b].runs, d.agents[a].runs), cmp.Compare(a, b))
	})
	return slices.Sorted(slices.Values(names[:min(len(names), maxAgents)]))
}
