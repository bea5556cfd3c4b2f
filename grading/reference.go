package grading

import (
	"errors"
	"fmt"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
)

const (
	codeMissingCall    = "missing_call"
	codeUnexpectedCall = "unexpected_call"
	codeWrongArguments = "wrong_arguments"
	codeMissingOutput  = "missing_output"

	// maxExpected bounds a reference's calls, and its outputs.
	maxExpected = 1000
)

// Reference says what a run should have done. Calls are compared in any order, rejected calls are
// left out, and both a missing and an extra call fail.
type Reference struct {
	// ToolCalls are the expected calls. None means that none is expected, unless IgnoreToolCalls is set.
	ToolCalls []ExpectedCall
	// OnlyTools limits the comparison to the calls of these tools, on both sides.
	OnlyTools       []string
	IgnoreToolCalls bool
	// AllowExtraArguments lets a call have arguments that the expected call does not name.
	AllowExtraArguments bool
	// Outputs must each occur in some assistant text, ignoring case and commas.
	Outputs []string
}

// ExpectedCall is a tool call that a reference expects.
type ExpectedCall struct {
	Name string
	// Arguments is JSON text. Empty accepts any arguments.
	Arguments string
}

// Validate reports the first fault in the reference itself.
func (r *Reference) Validate() error {
	if len(r.ToolCalls) > maxExpected || len(r.Outputs) > maxExpected {
		return errors.New("a reference may have at most 1,000 tool calls and 1,000 outputs")
	}
	for i, expected := range r.ToolCalls {
		if expected.Name == "" {
			return fmt.Errorf("reference.tool_calls[%d] has no name", i)
		}
		if _, err := canon.ParseArguments(expected.Arguments); err != nil {
			return fmt.Errorf("reference.tool_calls[%d].arguments is not JSON: %w", i, err)
		}
	}
	return nil
}

func checkOutputs(p *pass) {
	if p.reference == nil || len(p.reference.Outputs) == 0 {
		return
	}
	fold := func(s string) string { return strings.ToLower(strings.ReplaceAll(s, ",", "")) }
	texts := []string{p.run.FinalAnswer}
	shown := p.run.FinalAnswer != ""
	for _, step := range p.run.Steps {
		if step.ModelCall != nil && step.ModelCall.Output != nil {
			texts, shown = append(texts, step.ModelCall.Output.Text()), true
		}
	}
	if !shown {
		p.checked = 0
		p.abstain(VerdictNotEnoughData, "The trace does not hold the assistant's text, so the reference's outputs cannot be looked for.")
		return
	}
	said := fold(strings.Join(texts, "\x00"))
	for _, output := range p.reference.Outputs {
		p.checked++
		if !strings.Contains(said, fold(output)) {
			p.report(p.lastStep(), Finding{
				Code: codeMissingOutput, Severity: SeverityError,
				Message: fmt.Sprintf("The agent never said %s.", quote(output)),
				Remedy:  "Check that the agent found this, and that its prompt asks it to tell the user.",
			})
		}
	}
}
