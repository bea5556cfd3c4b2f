package grading

import (
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

const codeUnknownTool = "unknown_tool"

var toolChoice = Grader{
	Name: "tool_choice", Version: 1, run: gradeToolChoice,
	Asks:  "Did the agent call tools that it had and was allowed, when it needed them?",
	Codes: slices.Concat(toolChoiceCodes, choiceReferenceCodes),
}

func gradeToolChoice(p *pass) {
	p.abstainFromCalls("The trace does not list the tools that the model was offered.")
	nearest := map[string]string{}
	for _, c := range p.calls {
		if c.offered == nil {
			continue
		}
		p.checked++
		if c.offered.byName[c.Name] == nil {
			reportUnknownTool(p, c, nearest)
		}
	}
	findPolicyBreaches(p)
	findFlapping(p)
	findRepeatedCalls(p)
	if compared := p.comparison(); compared != nil && p.callsAreKnown() {
		p.checked = max(1, max(p.checked, compared.actual)+len(compared.missing))
		compared.reportChoice(p)
	}
}

// abstainFromCalls says why a grader of tool calls may have nothing to check.
func (p *pass) abstainFromCalls(lacking string) {
	switch {
	case len(p.calls) > 0:
		p.abstain(VerdictNotEnoughData, lacking)
	case !p.callsAreKnown():
		p.abstain(VerdictNotEnoughData, "The trace does not show what the model replied.")
	default:
		p.abstain(VerdictNotApplicable, "The run called no tool.")
	}
}

// maxSuggestions bounds the searches for a similar name in one run.
const maxSuggestions = 100

func reportUnknownTool(p *pass, c *call, nearest map[string]string) {
	finding := Finding{
		Code: codeUnknownTool, Severity: SeverityError,
		Message: fmt.Sprintf("The model called %s, which is not one of its tools.", quote(c.Name)),
		Remedy:  "Offer the tool, or remove what suggests it from the prompt. Return the error to the model so that it can choose again.",
	}
	if _, searched := nearest[c.Name]; !searched && len(nearest) < maxSuggestions {
		nearest[c.Name] = text.Nearest(c.Name, c.offered.names)
	}
	if similar := nearest[c.Name]; c.offered.byName[similar] != nil {
		finding.Message += fmt.Sprintf(" The nearest is %s.", label(similar))
	} else {
		const listed = 10
		finding.Message += " It has " + text.Line(strings.Join(c.offered.names[:min(listed, len(c.offered.names))], ", "), 200)
		if more := len(c.offered.names) - listed; more > 0 {
			finding.Message += fmt.Sprintf(" and %d more", more)
		}
		finding.Message += "."
	}
	switch {
	case c.Outcome == trajectory.OutcomeOK && c.step.SpanID != "":
		finding.Severity = SeverityWarning
		finding.Message += " The call ran, so the trace's list may be incomplete."
	case p.corrected(c, ""):
		finding.Severity = SeverityWarning
		finding.Message += " It was rejected, and a later call worked."
	}
	p.report(c.step, finding)
}
