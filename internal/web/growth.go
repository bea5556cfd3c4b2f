package web

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// curvePoints bounds a drawing over the scrubber, which is 1,000 units wide and 100 high.
const curvePoints = 100

func promptLength(step *pb.Step) int {
	return int(step.GetModelCall().GetRepeatedMessages()) + len(step.GetModelCall().GetInput())
}

func (v *runView) isOfSelectedAgent(step *pb.Step) bool {
	return slices.Equal(step.GetAgentPath(), v.step().GetAgentPath())
}

// promptIndex finds the model call that led to the selected step, which may be that step, or gives -1.
func (v *runView) promptIndex() int {
	return v.lastAtOrBefore(func(step *pb.Step) bool {
		if asker := v.step().GetToolCall().GetRequestedBy(); asker != "" {
			return step.GetId() == asker
		}
		return step.GetModelCall() != nil && v.isOfSelectedAgent(step)
	})
}

// stateIndex finds the agent's latest snapshot, or gives -1.
func (v *runView) stateIndex() int {
	return v.lastAtOrBefore(func(step *pb.Step) bool {
		return (step.GetState() != "" || step.GetStateOmitted()) && v.isOfSelectedAgent(step)
	})
}

// growthFacts need a promptIndex.
func (v *runView) growthFacts() []fact {
	steps, at := v.run.GetSteps(), v.promptIndex()
	var previous *pb.ModelCall
	spent := new(0.0)
	for i, step := range steps[:v.selected+1] {
		call := step.GetModelCall()
		if call == nil {
			continue
		}
		if i < at && v.isOfSelectedAgent(step) {
			previous = call
		}
		if call.CostUsd == nil && step.GetOrigin() != pb.Origin_ORIGIN_RECORDED {
			spent = nil
		} else if spent != nil {
			*spent += call.GetCostUsd()
		}
	}
	call, tokens := steps[at].GetModelCall(), ""
	if call.InputTokens != nil {
		tokens = count(call.GetInputTokens(), "token")
		if previous != nil && previous.InputTokens != nil {
			tokens += fmt.Sprintf(" (%+d)", call.GetInputTokens()-previous.GetInputTokens())
		}
	}
	messages := ""
	if n := promptLength(steps[at]); n > 0 {
		if messages = number(n); call.GetRepeatedMessages() > 0 {
			messages += ", " + number(len(call.GetInput())) + " new"
		}
	}
	return []fact{{"Context", orUnknown(tokens)}, {"Messages", messages}, {"Cost so far", orUnknown(dollars(spent))}}
}

// curves are the points of the drawings over the scrubber. One that is unknown is empty.
type curves struct {
	context, cost string
	faults        []string
}

func (v *runView) curves() (c curves) {
	steps := v.run.GetSteps()
	x := func(i int) string { return strconv.Itoa(1000 * i / max(len(steps)-1, 1)) }
	context, cost := make([]float64, len(steps)), make([]float64, len(steps))
	var tokens, spent float64
	for i, step := range steps {
		if call := step.GetModelCall(); call != nil && call.InputTokens != nil {
			tokens = float64(call.GetInputTokens())
		}
		spent += step.GetModelCall().GetCostUsd()
		context[i], cost[i] = tokens, spent
		if findings := v.findings[step.GetId()]; len(findings) > 0 && findings[0].GetSeverity() == pb.Severity_SEVERITY_ERROR && len(c.faults) < maxFlaggedSteps {
			c.faults = append(c.faults, x(i))
		}
	}
	line := func(values []float64) string {
		highest := slices.Max(append(values, 0))
		if highest <= 0 {
			return ""
		}
		var points []string
		n := min(len(values), curvePoints)
		for p := range n {
			i := p * (len(values) - 1) / max(n-1, 1)
			points = append(points, x(i)+","+strconv.Itoa(100-int(95*values[i]/highest)))
		}
		return strings.Join(points, " ")
	}
	if c.context = line(context); c.context != "" {
		c.context = "0,100 " + c.context + " 1000,100"
	}
	if v.run.CostUsd != nil {
		c.cost = line(cost)
	}
	return c
}
