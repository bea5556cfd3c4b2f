package grading

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/internal/policy"
	"github.com/backstep-dev/backstep/internal/policy/expr"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

const codeBrokenRule = "broken_rule"

// customGrader is completed for each run, with the codes of the policy's rules.
var customGrader = Grader{Name: "custom_rules", Version: 1, Asks: "Did the run keep the policy's own rules?", Codes: []Code{{
	Name:     codeBrokenRule,
	Meaning:  "A custom rule could not be evaluated at this step, or passed its cost limit. The grade is `error` unless a rule failed it.",
	Severity: "Info, since it is the rule's fault and not the run's.",
	Example:  "The condition is `call.args.amount > 100`, and the call has no `amount`.",
	Remedy:   "Fix the rule in the policy. Test for a key that may be absent with `has()`, and search earlier calls with `having()`.",
	Caveat:   "It says nothing of whether the run kept the rule. Only the first step at which a rule breaks is reported.",
}}}

// customRules returns the grader for the rules of the run's agents, if they have any.
func customRules(e *evidence) (g Grader, applies bool) {
	if e.policy == nil {
		return g, false
	}
	var rules []*policy.Rule
	seenAgents, seenRules := map[*policy.Rules]bool{}, map[*policy.Rule]bool{}
	for _, step := range slices.Concat([]*trajectory.Step{nil}, e.run.Steps) {
		agent := e.rules(step)
		if seenAgents[agent] {
			continue
		}
		seenAgents[agent] = true
		for _, rule := range agent.Custom {
			if !seenRules[rule] && agent.Severities[rule.Code] != "off" && (rule.Scope != expr.WholeRun || step == nil || customIsOwn(e, rule)) {
				rules, seenRules[rule] = append(rules, rule), true
			}
		}
	}
	g = customGrader
	g.Codes = slices.Clone(g.Codes)
	for _, rule := range rules {
		g.Codes = append(g.Codes, Code{Name: rule.Code, Remedy: "Change the agent so that it keeps the rule, or change the rule in the policy."})
	}
	g.run = func(p *pass) { (&customPass{pass: p, rules: rules, broken: map[*policy.Rule]error{}}).run() }
	return g, len(rules) > 0
}

// customIsOwn reports whether a sub-agent's rule about the run has a code that the run's own agent does not use.
func customIsOwn(e *evidence, rule *policy.Rule) bool {
	return !slices.ContainsFunc(e.rules(nil).Custom, func(r *policy.Rule) bool { return r.Code == rule.Code })
}

// addCustom adds the grade of the custom rules. They can fail a run, but keeping them is no
// evidence that it went well.
func (r *Report) addCustom(grade Grade) {
	r.Grades = append(r.Grades, grade)
	if grade.Verdict == VerdictFail || grade.Verdict == VerdictError && r.Verdict != VerdictFail {
		r.Verdict = grade.Verdict
	}
}

type customPass struct {
	*pass
	rules []*policy.Rule
	// broken holds each rule's first error.
	broken map[*policy.Rule]error
	// brokeWith and lacking say why the grade cannot be a pass.
	brokeWith, lacking string
}

func (p *customPass) run() {
	run := expr.NewRun(p.evidence.run)
	for i, step := range p.evidence.run.Steps {
		agent, judged := p.evidence.rules(step), false
		for _, rule := range agent.Custom {
			if customCovers(rule, step) && agent.Severities[rule.Code] != "off" {
				judged = p.apply(rule, run.Step(i), step) || judged
			}
		}
		if judged {
			p.checked++
		}
	}
	for _, rule := range p.rules {
		switch whole := p.evidence.run; {
		case rule.Scope != expr.WholeRun || whole.Fragment:
		case !whole.Finished:
			p.lacking = cmp.Or(p.lacking, fmt.Sprintf("The rule %s waits for the run to finish.", rule.Code))
		case len(whole.Steps) == 0:
			p.lacking = "The trace holds no steps."
		case p.apply(rule, run.Whole(), p.lastStep()):
			p.checked++
		}
	}
	switch failed := slices.ContainsFunc(p.grade.Findings, func(f Finding) bool { return f.Severity == SeverityError }); {
	case failed:
	case p.brokeWith != "":
		p.checked = 0
		p.abstain(VerdictError, p.brokeWith)
	case p.lacking != "":
		p.checked = 0
		p.abstain(VerdictNotEnoughData, p.lacking)
	case !p.callsAreKnown():
		p.abstain(VerdictNotEnoughData, "The trace does not show what the model replied.")
	default:
		p.abstain(VerdictNotApplicable, "No rule is about a step of this run.")
	}
}

func customCovers(rule *policy.Rule, step *trajectory.Step) bool {
	switch rule.Scope {
	case expr.EachToolCall:
		if step.ToolCall == nil {
			return false
		}
		_, named := slices.BinarySearch(rule.Tools, step.ToolCall.Name)
		return named || len(rule.Tools) == 0
	case expr.EachModelCall:
		return step.ModelCall != nil
	default:
		return rule.Scope == expr.EachStep
	}
}

// apply evaluates a rule once, and reports whether it gave an answer.
func (p *customPass) apply(rule *policy.Rule, subject *expr.Subject, step *trajectory.Step) bool {
	if errors.Is(p.broken[rule], expr.ErrTooCostly) {
		return false
	}
	holds, err := rule.When.Holds(subject)
	switch {
	case errors.Is(err, expr.ErrUnknown):
		if p.lacking == "" {
			p.lacking = fmt.Sprintf("The rule %s cannot be checked: %v.", rule.Code, err)
		}
	case err != nil:
		if p.broken[rule] == nil {
			message := fmt.Sprintf("The rule %s broke: %s.", rule.Code, text.Line(err.Error(), 200))
			p.report(step, Finding{Code: codeBrokenRule, Severity: SeverityInfo, Message: message})
			p.brokeWith = cmp.Or(p.brokeWith, message)
		}
		p.broken[rule] = err
	case holds:
		p.report(step, Finding{Code: rule.Code, Severity: Severity(rule.Severity), Message: rule.Message.Render(subject), Remedy: rule.Remedy})
	}
	return err == nil
}
