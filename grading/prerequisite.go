package grading

import (
	"fmt"
	"regexp"

	"github.com/backstep-dev/backstep/trajectory"
)

const (
	codeForbiddenTool       = "forbidden_tool"
	codeMissingPrerequisite = "missing_prerequisite"
)

// findPolicyBreaches reports calls that the policy forbids, or allows only after others.
func findPolicyBreaches(p *pass) {
	if p.policy == nil {
		return
	}
	firstSuccess := p.earlierTurnsTools()
	for _, c := range p.calls {
		if _, seen := firstSuccess[c.Name]; !seen && c.Outcome == trajectory.OutcomeOK {
			firstSuccess[c.Name] = c.place
		}
	}
	for _, c := range p.calls {
		traits := p.traits(c)
		if c.offered == nil && (traits.Forbidden || len(traits.Requires) > 0) {
			p.checked++
		}
		if traits.Forbidden {
			p.report(c.step, Finding{
				Code: codeForbiddenTool, Severity: SeverityError,
				Message: fmt.Sprintf("The agent called %s, which the policy forbids.", label(c.Name)),
			})
		}
		for _, needed := range traits.Requires {
			place, worked := firstSuccess[needed]
			if worked && place < c.place {
				continue
			}
			finding := Finding{
				Code: codeMissingPrerequisite, Severity: SeverityError,
				Message: fmt.Sprintf("%s was called before %s had worked, which the policy requires.", label(c.Name), label(needed)),
			}
			if worked && place == c.place {
				finding.Message = fmt.Sprintf("%s was called together with %s, and so before the result that the policy requires.", label(c.Name), label(needed))
			}
			if worked && p.corrected(c, c.Name) {
				finding.Severity = SeverityWarning
				finding.Message += " It was rejected, and a later call worked."
			}
			p.report(c.step, finding)
		}
	}
}

// earlierTurnsTools returns, with the place -1, the tools that worked in the conversation before
// this run. The first prompt holds those calls.
func (e *evidence) earlierTurnsTools() map[string]int {
	worked := map[string]int{}
	for _, step := range e.run.Steps {
		if step.ModelCall == nil {
			continue
		}
		names := map[string]string{}
		for _, m := range step.ModelCall.Input {
			for _, part := range m.Parts {
				if part.Type == trajectory.PartToolCall {
					names[part.CallID] = part.ToolName
				} else if part.Type == trajectory.PartToolResult && !part.IsError && !opensWithError.MatchString(part.Content[:min(len(part.Content), 20)]) {
					worked[names[part.CallID]], worked[part.ToolName] = -1, -1
				}
			}
		}
		break
	}
	return worked
}

var opensWithError = regexp.MustCompile(`(?i)^\W*error\b`)
