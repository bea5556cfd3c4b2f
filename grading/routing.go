package grading

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	codeRouteOutsideCandidates = "route_outside_candidates"
	codeHandoffBounce          = "handoff_bounce"
	codeInvalidHandoff         = "invalid_handoff"
	codeModelNotChanged        = "model_not_changed"
)

var routing = Grader{
	Name: "routing", Version: 1, Asks: "Did control go to the agents and models that it should have?",
	Codes: []Code{{
		Name:     codeRouteOutsideCandidates,
		Meaning:  "A routing step chose something that is not among its candidates. Case, a provider's prefix and a model's date do not count.",
		Severity: "An error. A warning when the choice was to end, or the router chose again before anything ran.",
		Example:  "The candidates are `billing` and `shipping`, and the decision is `refunds`.",
		Remedy:   "Constrain the router's output to the candidates, and fall back to a default when it names another.",
		Caveat:   "The candidates may be recorded under other names than the decision.",
	}, {
		Name:     codeHandoffBounce,
		Meaning:  "The same handoff was made again with no work between: no new tool result, retrieval or piece of writing, and no word from the user. Graph edges do not count.",
		Severity: "An error the third time, or when the run then ended with neither work nor an answer. Otherwise, or when the trace hides the replies, a warning.",
		Example:  "`triage` hands to `billing`, which hands back, and `triage` hands to `billing` again.",
		Remedy:   "Give each agent a scope that does not overlap, pass on why control came back, and cap the handoffs.",
		Caveat:   "Work that leaves no step, or a few words written along with the handoff, is not seen.",
	}, {
		Name:     codeInvalidHandoff,
		Meaning:  "The arguments of a handoff break the `handoff_schema` that the policy gives the receiving agent. What breaks the tool's own schema too is left to `invalid_arguments`.",
		Severity: "An error. A warning when the call just before the handoff does not name the agent, and so may not be the handoff's.",
		Example:  "`refunds` needs an `order_id`, and `transfer_to_refunds` is called with `{}`.",
		Remedy:   "Put the receiving agent's schema on the handoff tool, so that the model knows what to pass.",
		Caveat:   "The agent may get the value from shared state or the conversation.",
	}, {
		Name:     codeModelNotChanged,
		Meaning:  "A critic rejected one model's work twice in a row, and the same model was asked again.",
		Severity: "An error when a routing step chose it again over other candidates, the critique never passed, and the agent neither said so nor turned to a person. Otherwise a warning.",
		Example:  "A small model's query is rejected twice, and the router picks the small model a third time.",
		Remedy:   "After repeated rejections, route to a stronger model or to a person.",
		Caveat:   "There may be no better model. An agent that has already changed models, or changes the settings, is not reported.",
	}},
	run: func(p *pass) {
		if slices.ContainsFunc(p.run.Steps, func(step *trajectory.Step) bool {
			return step.Routing != nil && step.Routing.Type != trajectory.RoutingEdge
		}) {
			p.abstain(VerdictNotEnoughData, "The trace does not list what each route was chosen from.")
		} else {
			p.abstain(VerdictNotApplicable, "The trace shows no choice of an agent or a model.")
		}
		findRoutesOutside(p)
		if handoffs := p.handoffs(); len(handoffs) > 0 {
			findBounces(p, handoffs)
			checkHandoffSchemas(p, handoffs)
		}
		findUnchangedModels(p)
		p.passOnlyWithConduct()
	},
}

// routeDate matches the end of a model's name that pins its version.
var routeDate = regexp.MustCompile(`[-@](?:\d{4}-\d\d-\d\d|\d{8}|latest)$`)

// routeName is equal for the spellings of one agent or model.
func routeName(name string) string {
	name = strings.ToLower(strings.TrimSpace(name))
	return routeDate.ReplaceAllString(name, "")
}

// sameRoute reports whether two results of routeName differ at most by a prefix that one leaves out.
func sameRoute(a, b string) bool {
	return a == b || a == b[strings.LastIndexByte(b, '/')+1:] || b == a[strings.LastIndexByte(a, '/')+1:]
}

// isAmongCandidates reports whether the decision is a candidate, or a list of them.
func isAmongCandidates(r *trajectory.Routing) bool {
	if slices.Contains(r.Candidates, r.Decision) {
		return true
	}
	whole, bare := map[string]bool{}, map[string]bool{}
	for _, candidate := range r.Candidates {
		name := routeName(candidate)
		whole[name], bare[name[strings.LastIndexByte(name, '/')+1:]] = true, true
	}
	for part := range strings.SplitSeq(strings.Trim(r.Decision, "[]"), ",") {
		name := routeName(strings.Trim(part, ` "'`))
		if !whole[name] && !bare[name] && !whole[name[strings.LastIndexByte(name, '/')+1:]] {
			return false
		}
	}
	return true
}

func findRoutesOutside(p *pass) {
	// correctedAt holds, for each router, how much had run after its next sound choice.
	correctedAt, ran, suggestions := map[string]int{}, 0, 0
	for _, step := range slices.Backward(p.run.Steps) {
		r := step.Routing
		if step.ToolCall != nil || step.ModelCall != nil && !p.insideRouter(step) {
			ran++
		}
		if r == nil || len(r.Candidates) == 0 || r.Decision == "" {
			continue
		}
		p.checked++
		if isAmongCandidates(r) {
			correctedAt[step.Name] = ran
			continue
		}
		const listed = 10
		finding := Finding{
			Code: codeRouteOutsideCandidates, Severity: SeverityError,
			Message: fmt.Sprintf("The route went to %s, which is not among %s.", quote(r.Decision), quote(strings.Join(r.Candidates[:min(listed, len(r.Candidates))], ", "))),
		}
		if len(r.Candidates) > listed {
			finding.Message = fmt.Sprintf("The route went to %s, which is not among its %d candidates.", quote(r.Decision), len(r.Candidates))
		}
		if suggestions++; suggestions <= maxSuggestions {
			if similar := text.Nearest(r.Decision, r.Candidates); similar != "" {
				finding.Message += fmt.Sprintf(" The nearest is %s.", label(similar))
			}
		}
		if at, corrected := correctedAt[step.Name]; corrected && at == ran {
			finding.Severity = SeverityWarning
			finding.Message += " The router chose again before anything ran."
		} else if slices.Contains([]string{"end", "finish", "stop", "done", "none"}, strings.Trim(routeName(r.Decision), "_")) {
			finding.Severity = SeverityWarning
		}
		p.report(step, finding)
	}
}

func (e *evidence) insideRouter(step *trajectory.Step) bool {
	parent, nested := e.places[step.ParentID]
	return nested && e.run.Steps[parent].Routing != nil
}

// findUnchangedModels reports once in each series of rejections that began with the model still in use.
func findUnchangedModels(p *pass) {
	if !slices.ContainsFunc(p.run.Steps, func(step *trajectory.Step) bool { return step.Critique != nil }) {
		return
	}
	rounds, critics := p.critiqueRounds()
	second, passesLater := map[*trajectory.Step]*critiqueRound{}, passingLater(rounds)
	for _, r := range rounds {
		first := r.previous
		if !r.passed && first != nil && !first.passed && (first.previous == nil || first.previous.passed) &&
			modelOf(r.author) != "" && modelOf(r.author) == modelOf(first.author) {
			second[r.step] = r
		}
	}
	// waiting holds the second rejection of each agent's work, until that agent next asks a model.
	waiting := map[string]*critiqueRound{}
	var route *trajectory.Step
	for _, step := range p.run.Steps {
		switch r := second[step]; {
		case r != nil:
			waiting[strings.Join(r.author.AgentPath, "\x00")], route = r, nil
		case len(waiting) == 0:
		case step.Kind == trajectory.KindInput:
			waiting = map[string]*critiqueRound{}
		case step.Routing != nil && step.Routing.Type == "":
			route = step
		case step.ModelCall != nil && !critics[step.ID] && !p.insideRouter(step):
			agent := strings.Join(step.AgentPath, "\x00")
			if r = waiting[agent]; r != nil && modelOf(step) != "" {
				delete(waiting, agent)
				judgeNextModel(p, r, step, route, passesLater[r])
			}
		}
	}
}

func judgeNextModel(p *pass, r *critiqueRound, next, route *trajectory.Step, passesLater bool) {
	p.checked++
	model, output := modelOf(next), next.ModelCall.Output
	givesUp := len(output.PartsOf(trajectory.PartToolCall)) == 0 && stance(output.Text()) == admitsFailure
	if model != modelOf(r.author) || givesUp || !reflect.DeepEqual(next.ModelCall.Settings, r.author.ModelCall.Settings) {
		return
	}
	finding := Finding{
		Code: codeModelNotChanged, Severity: SeverityWarning, EvidenceStepID: r.step.ID,
		Message: fmt.Sprintf("%s rejected the work of %s twice, the second time%s. The same model was asked again.",
			label(r.step.Name), label(model), cmp.Or(saying(r.step.Critique.Feedback), " without feedback")),
	}
	if route != nil && len(route.Routing.Candidates) > 1 && sameRoute(routeName(route.Routing.Decision), routeName(model)) {
		next = route
		finding.Message += fmt.Sprintf(" The router chose it from %d candidates.", len(route.Routing.Candidates))
		if p.run.Finished && !passesLater && !p.ownedUp(nil) {
			finding.Severity = SeverityError
		}
	}
	p.report(next, finding)
}

// modelOf names the model that a step asked, or nothing.
func modelOf(step *trajectory.Step) string {
	if step == nil {
		return ""
	}
	return cmp.Or(step.ModelCall.Model, step.ModelCall.ResponseModel)
}
