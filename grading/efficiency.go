package grading

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

const (
	codeOverBudget         = "over_budget"
	codeOversizedResult    = "oversized_result"
	codeCachePrefixChanged = "cache_prefix_changed"
	codeContextDropped     = "context_dropped"

	// defaultResultBytes is about 25,000 tokens.
	defaultResultBytes = 100_000
)

var efficiency = Grader{
	Name: "efficiency", Version: 1, Asks: "Did the run keep to its budgets, and use its context well?",
	Codes: []Code{{
		Name: codeOverBudget,
		Meaning: "The run, or an agent with a budget of its own, used more steps, model calls, tool calls, tokens, money or time than the policy allows. " +
			"Inputs and stops are not counted as steps. Where usage, cost or time is unknown, the budget cannot pass.",
		Severity: "An error, at the step that crossed the limit.",
		Example:  "The budget is 20,000 tokens, and the fifth model call brings the run to 23,400.",
		Remedy:   "Find what grew: a loop, a large result or a long prompt. Enforce the limit in the agent, or raise the budget.",
		Caveat:   "Time includes waits for a person. Cost is worked out from list prices.",
	}, {
		Name:     codeOversizedResult,
		Meaning:  "A tool returned more than `tool_result_bytes`, or without that budget, gave a model more than 100,000 bytes of text.",
		Severity: "An error over the policy's limit, and a warning over the default.",
		Example:  "A search returns 400,000 bytes, which every later prompt repeats.",
		Remedy:   "Page, filter or summarise the result in the tool, or store it and return a reference.",
		Caveat:   "The task may need the whole document.",
	}, {
		Name: codeCachePrefixChanged,
		Meaning: "Two prompts in a row, of one agent and one model, differ early and then share 4,096 bytes or more, which a prompt cache cannot reuse. " +
			"The finding gives the message, the offset and both texts. Tools that only change their order count too.",
		Severity: "A warning, once for each agent.",
		Example:  "The system prompt opens with the current time.",
		Remedy:   "Keep the tools, the instructions and the history byte for byte the same, and put what changes at the end.",
		Caveat:   "The provider may have no prompt cache.",
	}, {
		Name:     codeContextDropped,
		Meaning:  "A prompt continues a conversation, and lacks an instruction or a user's message that the prompt before it had. No summary took its place.",
		Severity: "An error when history was trimmed and no instructions, or no user's message, remain. Otherwise a warning. Each is reported once for each agent.",
		Example:  "The agent keeps the last ten messages, and the system prompt falls out.",
		Remedy:   "Keep the instructions and the user's requests when trimming history, or summarise what is removed.",
		Caveat:   "The message may no longer matter, or the provider may hold it. Text removed from inside a message is missed.",
	}},
	run: func(p *pass) {
		if len(p.calls) > 0 || !p.callsAreKnown() {
			p.abstain(VerdictNotEnoughData, "The trace holds no tool's result and no two prompts to compare, and no budget applies.")
		} else {
			p.abstain(VerdictNotApplicable, "The run has no budget, no tool's result and no second prompt.")
		}
		unmeasured := cmp.Or(findOversizedResults(p), checkBudgets(p))
		comparePrompts(p)
		if unmeasured != "" {
			p.withholdPass(unmeasured)
		}
		p.passOnlyWithConduct()
	},
}

// findOversizedResults returns why the policy's limit could not be checked, or nothing.
func findOversizedResults(p *pass) (unmeasured string) {
	for _, c := range p.calls {
		limit := p.rules(c.step).Budgets.ToolResultBytes
		if c.Result == nil {
			if limit > 0 && c.Outcome == trajectory.OutcomeOK {
				unmeasured = "The budget of tool_result_bytes cannot be checked: the trace lacks a tool's result."
			}
			continue
		}
		p.checked++
		finding := Finding{Code: codeOversizedResult}
		switch size := len(*c.Result); {
		case limit > 0 && size > limit:
			finding.Severity, finding.Message = SeverityError, fmt.Sprintf("%s returned %d bytes, over the budget of %d.", label(c.Name), size, limit)
		case limit == 0 && size > defaultResultBytes && c.RequestedBy != "" && !holdsMedia(*c.Result):
			finding.Severity, finding.Message = SeverityWarning, fmt.Sprintf("%s gave the model %d bytes, over the default limit of %d.", label(c.Name), size, defaultResultBytes)
		default:
			continue
		}
		p.report(c.step, finding)
	}
	return unmeasured
}

// holdsMedia reports whether a result holds an image or a file, which a model is not given as text.
func holdsMedia(result string) bool {
	return strings.Contains(result, ";base64,") || strings.Contains(result, `"base64"`) || strings.Contains(result, `"image/`)
}
