package grading

import (
	"fmt"
	"regexp"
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
		if c.offered != nil {
			p.checked++
		}
		if c.offered == nil && refusedAsUnknown(c) || c.offered != nil && c.offered.byName[c.Name] == nil {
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

// refusedAsUnknown reports whether the framework said that it has no tool of the call's name.
func refusedAsUnknown(c *call) bool {
	const opening = 200
	if !c.Outcome.Rejected() {
		return false
	}
	named := noSuchTool.FindStringSubmatch(c.step.Error[:min(len(c.step.Error), opening)])
	return named != nil && c.Name != "" && slices.Contains(named[1:], c.Name)
}

var noSuchTool = regexp.MustCompile(`(?i)\b(?:(?:unknown|unavailable|no such|failed to find) tool(?: with name| name| available)?\W+([\w.-]*\w)` +
	`|tool\W+([\w.-]+)\W+(?:not found|does not exist)|([\w.-]+) is not a valid tool)`)

// maxSuggestions bounds the searches for a similar name in one run.
const maxSuggestions = 100

func reportUnknownTool(p *pass, c *call, nearest map[string]string) {
	finding := Finding{
		Code: codeUnknownTool, Severity: SeverityError,
		Message: fmt.Sprintf("The model called %s, which is not one of its tools.", quote(c.Name)),
		Remedy:  "Offer the tool, or remove what suggests it from the prompt. Return the error to the model so that it can choose again.",
	}
	if c.offered != nil {
		finding.Message += c.offered.suggestFor(c.Name, nearest)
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

// suggestFor names the nearest tool, or else the first few. nearest remembers the searches.
func (t *toolset) suggestFor(name string, nearest map[string]string) string {
	if _, searched := nearest[name]; !searched && len(nearest) < maxSuggestions {
		nearest[name] = text.Nearest(name, t.names)
	}
	if similar := nearest[name]; t.byName[similar] != nil {
		return fmt.Sprintf(" The nearest is %s.", label(similar))
	}
	const listed = 10
	sentence := " It has " + text.Line(strings.Join(t.names[:min(listed, len(t.names))], ", "), 200)
	if more := len(t.names) - listed; more > 0 {
		sentence += fmt.Sprintf(" and %d more", more)
	}
	return sentence + "."
}
