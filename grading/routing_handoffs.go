package grading

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/backstep-dev/backstep/internal/schema"
	"github.com/backstep-dev/backstep/trajectory"
)

// handoff is a move of control from one agent to another.
type handoff struct {
	step     *trajectory.Step
	from, to string
	// call carried the handoff's arguments, and may be nil. Unless certain, it only came just before.
	call    *call
	certain bool
}

// handoffs returns the run's handoffs, in order.
func (e *evidence) handoffs() []*handoff {
	isHandoff := func(step *trajectory.Step) bool {
		return step.Routing != nil && step.Routing.Type == trajectory.RoutingHandoff && step.Routing.Decision != "" && step.Error == ""
	}
	if !slices.ContainsFunc(e.run.Steps, isHandoff) {
		return nil
	}
	var handoffs []*handoff
	// latest holds the calls of the last turn inside each step, until a handoff takes them.
	latest, holder := map[string][]*call{}, map[string]string{}
	for place, calls := range e.callsByPlace() {
		step := e.run.Steps[place]
		if step.ModelCall != nil || len(calls) > 0 {
			latest[step.ParentID] = calls
		}
		if !isHandoff(step) {
			continue
		}
		h := &handoff{step: step, from: step.Routing.From, to: step.Routing.Decision}
		if h.from == "" {
			h.from = holder[step.ParentID]
		}
		if h.from == "" && len(step.AgentPath) > 0 {
			h.from = step.AgentPath[len(step.AgentPath)-1]
		}
		before := latest[step.ParentID]
		if i := slices.IndexFunc(before, h.isNamedBy); i >= 0 {
			h.call, h.certain = before[i], true
		} else if len(before) == 1 {
			h.call = before[0]
		}
		handoffs, latest[step.ParentID], holder[step.ParentID] = append(handoffs, h), nil, h.to
	}
	return handoffs
}

// isNamedBy reports whether a call's name or one of its arguments is that of the receiving agent.
func (h *handoff) isNamedBy(c *call) bool {
	plain := func(name string) string {
		return strings.ToLower(strings.Join(strings.FieldsFunc(label(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }), ""))
	}
	agent := plain(h.to)
	if agent == "" || c.Outcome == trajectory.OutcomeError {
		return false
	}
	for s := range c.scalars() {
		if plain(s.text()) == agent {
			return true
		}
	}
	return plain(c.Name) == agent || strings.HasSuffix(plain(c.Name), "to"+agent) || c.step.SpanID != "" && c.step.SpanID == h.step.SpanID
}

// idleSpell is the handoffs made since the last work.
type idleSpell struct {
	handoffs []*handoff
	made     map[[2]string][]*handoff
	// most is the handoff that was made most often.
	most [2]string
	// hidden is set when the trace leaves out what an agent replied.
	hidden bool
}

func findBounces(p *pass, handoffs []*handoff) {
	// shortestWork is more than a few words said while handing over.
	const shortestWork = 200
	made, carries := map[*trajectory.Step]*handoff{}, map[*call]bool{}
	for _, h := range handoffs {
		made[h.step], carries[h.call] = h, h.certain
	}
	seen := map[string]bool{}
	isNew := func(key string) bool {
		was := seen[key]
		seen[key] = true
		return !was
	}
	var spell idleSpell
	for place, calls := range p.callsByPlace() {
		step := p.run.Steps[place]
		worked := hearsFromPerson(step) || step.Retrieval != nil && isNew("retrieval\x00"+step.Retrieval.Query)
		for _, c := range calls {
			if !carries[c] && !c.Outcome.Rejected() && (c.Result == nil || isNew(c.key+"\x00"+*c.Result)) {
				worked = true
			}
		}
		if step.ModelCall != nil {
			said := step.ModelCall.Output.Text()
			worked = worked || said != "" && (len(calls) == 0 || len(said) >= shortestWork) && isNew("text\x00"+said)
			spell.hidden = spell.hidden || step.ModelCall.Output == nil
		}
		if worked {
			spell.report(p, false)
			spell = idleSpell{}
		}
		if h := made[step]; h != nil {
			p.checked++
			spell.add(h)
		}
	}
	spell.report(p, p.run.Finished && p.run.FinalAnswer == "" && !p.handedOver())
}

func (s *idleSpell) add(h *handoff) {
	if s.made == nil {
		s.made = map[[2]string][]*handoff{}
	}
	move := [2]string{h.from, h.to}
	s.handoffs, s.made[move] = append(s.handoffs, h), append(s.made[move], h)
	if len(s.made[move]) > len(s.made[s.most]) {
		s.most = move
	}
}

func (s *idleSpell) report(p *pass, endedThere bool) {
	repeats := s.made[s.most]
	if len(repeats) < 2 {
		return
	}
	const listed = 6
	chain := label(s.handoffs[0].from)
	for _, h := range s.handoffs[:min(listed, len(s.handoffs))] {
		chain += " → " + label(h.to)
	}
	if len(s.handoffs) > listed {
		chain += " → …"
	}
	finding := Finding{
		Code: codeHandoffBounce, Severity: SeverityWarning, EvidenceStepID: repeats[0].step.ID,
		Message: fmt.Sprintf("Control was handed over %d times with no work between: %s.", len(s.handoffs), strings.TrimPrefix(chain, " → ")),
	}
	if !s.hidden && (len(repeats) > 2 || endedThere) {
		finding.Severity = SeverityError
	}
	p.report(repeats[1].step, finding)
}

func checkHandoffSchemas(p *pass, handoffs []*handoff) {
	schemas := schema.NewChecker()
	unchecked := false
	for _, h := range handoffs {
		definition, c := p.policy.Rules(h.to).HandoffSchema, h.call
		if definition == "" {
			continue
		}
		if c == nil || c.Arguments == nil || c.malformed != nil {
			unchecked = true
			continue
		}
		violations, err := schemas.Check(definition, c.value)
		unchecked = unchecked || err != nil
		var own []schema.Violation
		if toolSchema := p.schemaOf(c); toolSchema != "" && len(violations) > 0 {
			// A tool's schema that cannot be used has reported nothing.
			own, _ = schemas.Check(toolSchema, c.value)
		}
		for _, violation := range violations {
			if slices.ContainsFunc(own, func(v schema.Violation) bool { return v.Path == violation.Path }) {
				continue
			}
			finding := Finding{
				Code: codeInvalidHandoff, Severity: SeverityWarning, Path: violation.Path,
				Message: fmt.Sprintf("The arguments of %s break the handoff schema of %s%s: %s.", label(c.Name), label(h.to), at(violation.Path), violation.Problem),
			}
			if h.certain {
				finding.Severity = SeverityError
			}
			p.report(c.step, finding)
		}
	}
	if unchecked {
		p.withholdPass("A handoff has a schema, and its arguments are not in the trace or could not be checked.")
	}
}
