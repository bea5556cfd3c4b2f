package grading

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/internal/schema"
)

const (
	codeMalformedArguments = "malformed_arguments"
	codeInvalidArguments   = "invalid_arguments"
	codeUnusableSchema     = "unusable_schema"
)

var argumentValidity = Grader{
	Name: "argument_validity", Version: 1, run: gradeArgumentValidity,
	Asks:  "Are the arguments well formed, and do their values come from somewhere?",
	Codes: slices.Concat(argumentValidityCodes, argumentReferenceCodes),
}

func gradeArgumentValidity(p *pass) {
	p.abstainFromCalls("The trace does not hold both the arguments and a usable schema for any call.")
	schemas := schema.NewChecker()
	unusable := map[string]bool{}
	for _, c := range p.calls {
		switch definition := p.schemaOf(c); {
		case c.Arguments == nil:
		case c.malformed != nil && (c.RequestedBy == "" || c.offered != nil && definition == ""):
			// An agent's own code may log any text, and a tool with no schema may take free text.
		case c.malformed != nil:
			p.checked++
			p.reportBadArguments(c, Finding{
				Code:    codeMalformedArguments,
				Message: fmt.Sprintf("The arguments of %s are not JSON: %v.", label(c.Name), c.malformed),
				Remedy:  "Turn on the provider's strict tool calling, and return the parse error to the model so that it can try again.",
			})
		case definition != "" && !unusable[definition]:
			violations, err := schemas.Check(definition, c.value)
			if err != nil {
				unusable[definition] = !errors.Is(err, schema.ErrValue)
				p.report(c.step, Finding{
					Code: codeUnusableSchema, Severity: SeverityInfo,
					Message: fmt.Sprintf("The arguments of %s were not checked: %v.", label(c.Name), err),
					Remedy:  "Give the tool a valid, self-contained JSON Schema.",
				})
				continue
			}
			p.checked++
			for _, violation := range violations {
				p.reportBadArguments(c, Finding{
					Code: codeInvalidArguments, Path: violation.Path,
					Message: fmt.Sprintf("The arguments of %s break its schema%s: %s.", label(c.Name), at(violation.Path), violation.Problem),
					Remedy:  "Make the parameter's description say what is expected, or turn on the provider's strict tool calling.",
				})
			}
		}
	}
	findUngrounded(p)
	findPlaceholders(p)
	findBadSQL(p)
	if compared := p.comparison(); compared != nil {
		p.checked = max(p.checked, compared.matched+len(compared.wrong))
		compared.reportArguments(p)
	}
}

// schemaOf returns the schema that the call's model saw, or any in the run for the agent's own call.
func (e *evidence) schemaOf(c *call) string {
	tool := e.defined[c.Name]
	if c.offered != nil {
		tool = c.offered.byName[c.Name]
	} else if _, isObject := c.value.(map[string]any); c.RequestedBy == "" && !isObject {
		return ""
	}
	if tool == nil && c.RequestedBy == "" {
		tool = e.policyTool(c)
	}
	if tool == nil {
		return ""
	}
	return tool.Schema
}

func (p *pass) reportBadArguments(c *call, finding Finding) {
	finding.Severity = SeverityError
	if p.corrected(c, c.Name) {
		finding.Severity = SeverityWarning
		finding.Message += " The call was rejected, and a later one worked."
	}
	p.report(c.step, finding)
}

func at(path string) string {
	if path == "" {
		return ""
	}
	return " at " + label(path)
}
