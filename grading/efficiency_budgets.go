package grading

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/backstep-dev/backstep/internal/policy"
	"github.com/backstep-dev/backstep/trajectory"
)

// budgetMeter measures one thing that a budget limits.
type budgetMeter struct {
	// name is the policy's.
	name  string
	limit func(policy.Budgets) float64
	// used returns what a step used, which is a lower bound unless it is known.
	used func(*trajectory.Step) (amount float64, known bool)
	show func(amount float64) string
}

var budgetMeters = []budgetMeter{{
	name: "steps", limit: func(b policy.Budgets) float64 { return float64(b.Steps) }, show: showCount("steps"),
	used: countSteps(func(s *trajectory.Step) bool { return s.Kind != trajectory.KindInput && s.Kind != trajectory.KindStop }),
}, {
	name: "model_calls", limit: func(b policy.Budgets) float64 { return float64(b.ModelCalls) }, show: showCount("model calls"),
	used: countSteps(func(s *trajectory.Step) bool { return s.ModelCall != nil }),
}, {
	name: "tool_calls", limit: func(b policy.Budgets) float64 { return float64(b.ToolCalls) }, show: showCount("tool calls"),
	used: countSteps(func(s *trajectory.Step) bool { return s.ToolCall != nil }),
}, {
	name: "tokens", limit: func(b policy.Budgets) float64 { return float64(b.Tokens) }, show: showCount("tokens"),
	used: func(s *trajectory.Step) (float64, bool) {
		if !isBilled(s) {
			return 0, true
		}
		return tokensIn(s.ModelCall.Usage), s.ModelCall.Usage.Input != nil && s.ModelCall.Usage.Output != nil
	},
}, {
	name: "cost_usd", limit: func(b policy.Budgets) float64 { return b.CostUSD },
	show: func(amount float64) string { return "$" + strconv.FormatFloat(amount, 'f', -1, 64) },
	used: func(s *trajectory.Step) (float64, bool) {
		if !isBilled(s) || s.ModelCall.CostUSD == nil {
			return 0, !isBilled(s)
		}
		return *s.ModelCall.CostUSD, true
	},
}, {
	name: "time", limit: func(b policy.Budgets) float64 { return float64(b.Time) },
	show: func(amount float64) string { return time.Duration(amount).String() },
}}

func countSteps(counts func(*trajectory.Step) bool) func(*trajectory.Step) (float64, bool) {
	return func(step *trajectory.Step) (float64, bool) {
		if counts(step) {
			return 1, true
		}
		return 0, true
	}
}

func showCount(unit string) func(float64) string {
	return func(amount float64) string { return fmt.Sprintf("%.0f %s", amount, unit) }
}

// isBilled agrees with Run.Totals: copies from a recording are free, and so are failures without usage.
func isBilled(s *trajectory.Step) bool {
	return s.ModelCall != nil && s.Origin != trajectory.OriginRecorded && s.Origin != trajectory.OriginEdited &&
		(s.Error == "" || s.ModelCall.Usage != trajectory.Usage{} || s.ModelCall.CostUSD != nil)
}

func tokensIn(usage trajectory.Usage) (sum float64) {
	for _, count := range []*int64{usage.Input, usage.Output} {
		if count != nil {
			sum += float64(*count)
		}
	}
	return sum
}

// checkBudgets holds the run to its agent's budgets, and each other agent to those that are its own.
// It returns why one of them could not be checked, or nothing.
func checkBudgets(p *pass) (unmeasured string) {
	if p.policy == nil {
		return ""
	}
	common := p.policy.Rules("").Budgets
	agents, stepsOf := []string{p.run.Agent}, map[string][]*trajectory.Step{p.run.Agent: p.run.Steps}
	for _, step := range p.run.Steps {
		for i, agent := range step.AgentPath {
			if agent != p.run.Agent && p.policy.Rules(agent).Budgets != common && !slices.Contains(step.AgentPath[:i], agent) {
				if stepsOf[agent] == nil {
					agents = append(agents, agent)
				}
				stepsOf[agent] = append(stepsOf[agent], step)
			}
		}
	}
	for _, agent := range agents {
		for _, meter := range budgetMeters {
			limit := meter.limit(p.policy.Rules(agent).Budgets)
			if limit <= 0 || agent != p.run.Agent && limit == meter.limit(common) {
				continue
			}
			switch known := meter.check(p, agent, stepsOf[agent], limit); {
			case !p.run.Finished:
				unmeasured = "The run is still going, and may yet exceed its budget."
			case p.run.Fragment:
				unmeasured = "A lone model call does not show what the whole of the agent's work used."
			case !known:
				unmeasured = fmt.Sprintf("The budget of %s cannot be checked: the trace does not show all that was used.", meter.name)
			}
		}
	}
	return unmeasured
}

// check reports the step that crossed the limit, if one did, and returns whether the total is known.
func (m budgetMeter) check(p *pass, agent string, steps []*trajectory.Step, limit float64) (known bool) {
	whole, used := agent == p.run.Agent, m.used
	timed := used == nil
	if timed {
		used = elapsedMeter(p.run, whole)
	}
	// Without model calls, the trace leaves out a part of every count.
	known = timed || m.name == "tool_calls" && p.callsAreKnown() || m.name != "tool_calls" && slices.ContainsFunc(steps, func(s *trajectory.Step) bool { return s.ModelCall != nil })
	total := 0.0
	var crossed *trajectory.Step
	for _, step := range steps {
		amount, isKnown := used(step)
		total, known = total+amount, known && isKnown
		// The margin is for the dust that summing binary fractions leaves.
		if crossed == nil && total > limit+1e-12 {
			crossed = step
		}
	}
	if whole {
		total = max(total, m.stated(p.run))
	}
	p.checked++
	if total <= limit+1e-12 {
		return known
	}
	who, amount := "The run", m.show(total)
	if m.name == "cost_usd" {
		amount = m.show(math.Round(total*1e9) / 1e9)
	}
	if !whole {
		who = "The agent " + label(agent)
	}
	if !known {
		amount = "at least " + amount
	}
	if crossed == nil {
		crossed = p.lastStep()
	} else if crossed.ToolCall != nil {
		// Calls made together have no order, so the limit is crossed by the turn that asks for them.
		if turn, requested := p.places[crossed.ToolCall.RequestedBy]; requested {
			crossed = p.run.Steps[turn]
		}
	}
	p.report(crossed, Finding{Code: codeOverBudget, Severity: SeverityError, Message: fmt.Sprintf("%s used %s, over its budget of %s.", who, amount, m.show(limit))})
	return true
}

// stated returns what the run as a whole shows or says that it used. That can fail a budget, and
// never pass one.
func (m budgetMeter) stated(run *trajectory.Run) float64 {
	switch {
	case m.name == "time" && !run.Start.IsZero():
		return float64(run.End.Sub(run.Start))
	case m.name == "tokens" && run.Totals().ModelCalls == 0:
		return tokensIn(run.ReportedUsage)
	case m.name == "cost_usd" && run.ReportedCostUSD != nil && run.Totals().CostUSD == nil:
		return *run.ReportedCostUSD
	}
	return 0
}

// elapsedMeter returns how far each step moves the clock: since the run began, or for one agent, only
// while its own steps ran.
func elapsedMeter(run *trajectory.Run, whole bool) func(*trajectory.Step) (float64, bool) {
	reached := run.Start
	return func(step *trajectory.Step) (float64, bool) {
		if run.Start.IsZero() {
			return 0, false
		}
		if !whole && step.Start.After(reached) {
			reached = step.Start
		}
		if !step.End.After(reached) {
			return 0, true
		}
		elapsed := step.End.Sub(reached)
		reached = step.End
		return float64(elapsed), true
	}
}
