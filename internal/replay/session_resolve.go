package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// question is a program's request to resolve a step.
type question struct {
	Kind    trajectory.Kind `json:"kind"`
	Name    string          `json:"name"`
	Agent   []string        `json:"agent"`
	Request string          `json:"request"`
	CallID  string          `json:"call_id"`
}

// Beside the kinds of step, a program asks about these.
const kindState, kindClock, kindRandom trajectory.Kind = "state", "clock", "random"

var resolvableKinds = []trajectory.Kind{
	trajectory.KindToolCall, trajectory.KindRetrieval, trajectory.KindPlan, trajectory.KindCritique,
	trajectory.KindRouting, trajectory.KindApproval, kindState, kindClock, kindRandom,
}

// retry holds the answers for the further attempts of a call that has just failed.
type retry struct {
	callID string
	left   []trajectory.Attempt
	// edited answers hold for every attempt, until the program goes on to its model.
	edited bool
}

// resolve decides what a program does about a step. An error means that the session has halted.
func (s *Session) resolve(ctx context.Context, q question) (ruling, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asked = true; s.cause != nil {
		return ruling{}, s.cause
	}
	switch q.Kind {
	case kindState:
		return s.resolveState(), nil
	case kindClock, kindRandom:
		return s.resolveValue(q), nil
	default:
	}
	key := s.keyFor(q)
	// Some forms of a helper ask, though they cannot skip their work.
	if q.Kind == trajectory.KindToolCall && s.script.real[q.Name] && len(s.head.takes[0][key]) == 0 {
		return runIt, nil
	}
	if again, found := s.nextAttempt(key, q.CallID); found {
		return again, nil
	}
	r, err := s.resolveStep(ctx, q, key)
	if err != nil {
		return ruling{}, s.halt(err)
	}
	return r, nil
}

// keyFor allows for the agents that a framework's spans add to the path that an SDK knows. It never
// takes a call for that of a sub-agent inside another step.
func (s *Session) keyFor(q question) stepKey {
	key := s.head.key(q.Agent, q.Kind, q.Name, q.Request)
	agents := s.head.agents[stepKey{"", key.kind, key.name, key.request}]
	if slices.Contains(agents, key.agent) {
		return key
	}
	for _, agent := range agents {
		other := stepKey{agent, key.kind, key.name, key.request}
		for _, take := range s.head.takes {
			if steps := take[other]; len(steps) > 0 && isSubsequence(q.Agent, steps[0].AgentPath) && (steps[0].ParentID == "" || s.script.around[steps[0].ParentID] || len(q.Agent) == 0) {
				return other
			}
		}
	}
	return key
}

func isSubsequence(names, path []string) bool {
	for _, name := range path {
		if len(names) > 0 && names[0] == name {
			names = names[1:]
		}
	}
	return len(names) == 0
}

func (s *Session) resolveStep(ctx context.Context, q question, key stepKey) (ruling, error) {
	live := s.pastFork()
	repeats, answer := s.head.next(key, q.CallID)
	if repeats == nil && !live {
		if !s.mayForkHere() {
			return ruling{}, s.unexpected(q)
		}
		s.fork()
	}
	if repeats != nil {
		s.take(repeats)
	}
	step := s.ledger.addStep(q, repeats)
	atFork := repeats != nil && repeats == s.script.target
	if atFork {
		s.fork()
	}
	if atFork && s.editStep(step, repeats) || s.editRewrittenCall(q, step) {
		if repeats != nil && step.Plan == nil {
			s.skipInside(s.plan.run, repeats)
		}
		return s.ruleEdited(step, key, q), nil
	}
	kept := repeats != nil && (!live || s.script.kept[repeats] || atFork)
	switch options := s.plan.request.Options; {
	case repeats != nil && s.script.around[repeats.ID]:
		return runIt, nil
	case q.Kind == trajectory.KindToolCall || q.Kind == trajectory.KindRetrieval:
		if answer == nil {
			return s.resolveMiss(ctx, q, step)
		}
		from := s.head.places[answer].run
		if approval := from.approvals[answer]; approval != nil && approval.ParentID == answer.ID && !kept && options.OnApproval != ApprovalReuse {
			return ruling{}, fmt.Errorf("%s asked for an approval when it was recorded, which a fork does not reuse unless on_approval says so; %w", s.plan.callInWords(q.Name, q.Request), ErrNeedsInput)
		}
	case q.Kind == trajectory.KindApproval:
		if answer == nil || !kept && options.OnApproval != ApprovalReuse || answer != repeats && options.OnApproval != ApprovalReuse {
			if options.OnApproval == ApprovalRun {
				return runIt, nil
			}
			return ruling{}, fmt.Errorf("%s waits for an approval, and a fork reuses a recorded one only if on_approval says so; %w", s.plan.callInWords(q.Name, q.Request), ErrNeedsInput)
		}
	case !kept || atFork || answer != repeats || s.plan.test != nil:
		// The program's own judgement is what a fork, or a test, is there to exercise.
		return runIt, nil
	}
	return s.ruleRecorded(step, answer, key, q), nil
}

func (s *Session) unexpected(q question) error {
	var open []*trajectory.Step
	for _, step := range append(slices.Clip(s.script.owed), s.script.target) {
		if step != nil && !s.taken[step] {
			open = append(open, step)
		}
	}
	asked := s.plan.requestInWords(q.Kind, q.Name, q.Request)
	if differences, _ := s.head.nearest(open, q.Kind, q.Name, q.Request); len(differences) > 0 {
		return diverged("%s is not the recorded one:%s", asked, listed(differences))
	}
	return diverged("it came to %s, where the recording has %s", asked, s.inWords(s.nextOwed()))
}

// editStep gives the fork's own step its edited answer, if the edit has one.
func (s *Session) editStep(step, recorded *trajectory.Step) bool {
	switch edit := s.plan.request.Edit; {
	case edit.answersTool():
		answerStep(step, edit.toolAnswer(), trajectory.OriginEdited)
	case edit.Plan != nil:
		step.Plan = &trajectory.Plan{Text: edit.planText(recorded.Plan), Steps: edit.Plan.Steps}
	case edit.Critique != nil:
		step.Critique = edit.critique(recorded.Critique)
	case edit.RoutingDecision != nil:
		step.Routing = &trajectory.Routing{Decision: *edit.RoutingDecision, Candidates: recorded.Routing.Candidates, Reason: "Chosen in a replay."}
	case edit.ApprovalGranted != nil:
		step.Approval.Granted, step.Approval.By = edit.ApprovalGranted, "replay"
	default:
		return false
	}
	return true
}

// editRewrittenCall answers the call whose arguments were edited, if its result was too.
func (s *Session) editRewrittenCall(q question, step *trajectory.Step) bool {
	edit, subject := s.plan.request.Edit, s.plan.subject
	if edit.ToolArguments == nil || !s.forked || !s.unapplied["tool_result"] && !s.unapplied["tool_error"] || q.Kind != trajectory.KindToolCall {
		return false
	}
	if q.CallID != "" && q.CallID != subject.ToolCall.CallID || !names(&trajectory.Approval{Tool: q.Name, Arguments: q.Request}, &trajectory.ToolCall{Name: subject.Name, Arguments: edit.ToolArguments}) {
		return false
	}
	answerStep(step, edit.toolAnswer(), trajectory.OriginEdited)
	return true
}

func (s *Session) ruleEdited(step *trajectory.Step, key stepKey, q question) ruling {
	step.Origin = trajectory.OriginEdited
	for name := range s.unapplied {
		if name != "state" {
			delete(s.unapplied, name)
		}
	}
	if edit := s.plan.request.Edit; edit.ToolError != nil {
		s.retries[key] = append(s.retries[key], &retry{q.CallID, []trajectory.Attempt{edit.toolAnswer()}, true})
	}
	return s.rulingOn(step)
}

func (s *Session) ruleRecorded(step, recorded *trajectory.Step, key stepKey, q question) ruling {
	from := s.head.places[recorded].run
	s.ledger.repeat(step, from, recorded)
	if recorded.Plan == nil {
		s.skipInside(from, recorded)
	}
	if recorded.Origin == trajectory.OriginEdited && len(s.plan.request.Ancestors) > 0 && from == s.plan.run {
		s.stateDue = cmp.Or(s.stateDue, s.plan.request.Ancestors[0].Edit.State)
	}
	if call := recorded.ToolCall; call != nil && len(call.Attempts) > 1 {
		s.retries[key] = append(s.retries[key], &retry{callID: q.CallID, left: call.Attempts[1:]})
	}
	return s.rulingOn(step)
}

// nextAttempt answers a call that is being tried again.
func (s *Session) nextAttempt(key stepKey, callID string) (ruling, bool) {
	for _, r := range s.retries[key] {
		if len(r.left) == 0 || callID != r.callID {
			continue
		}
		if r.edited {
			return attemptRuling(r.left[0], trajectory.OriginEdited), true
		}
		attempt := r.left[0]
		r.left = r.left[1:]
		return attemptRuling(attempt, trajectory.OriginRecorded), true
	}
	return ruling{}, false
}

func (s *Session) forgetEditedAnswers() {
	if s.plan.request.Edit.ToolError == nil {
		return
	}
	for key, retries := range s.retries {
		s.retries[key] = slices.DeleteFunc(retries, func(r *retry) bool { return r.edited })
	}
}

// resolveMiss gives up the lock while a model or a tool answers.
func (s *Session) resolveMiss(ctx context.Context, q question, step *trajectory.Step) (ruling, error) {
	if s.plan.request.policyFor(q.Name).OnMiss == MissRun {
		return runIt, nil
	}
	ctx, stop := s.whileLive(ctx)
	defer stop()
	m := miss{kind: q.Kind, name: q.Name, arguments: q.Request, last: s.last}
	got, err := func() (missAnswer, error) {
		s.mu.Unlock()
		defer s.mu.Lock()
		return s.plan.resolveMiss(ctx, &s.caller, m)
	}()
	if errors.Is(err, errStopped) && s.plan.test != nil {
		return ruling{}, fmt.Errorf("%w: %w", ErrDiverged, err)
	} else if err != nil {
		return ruling{}, err
	}
	answerStep(step, got.Attempt, got.origin)
	s.ledger.simulated(step, got)
	return s.rulingOn(step), nil
}

func (s *Session) resolveState() ruling {
	s.pastFork()
	state := s.stateDue
	if state == nil {
		return runIt
	}
	if s.stateDue = nil; s.forked {
		delete(s.unapplied, "state")
	}
	return ruling{Action: "return", Origin: trajectory.OriginEdited, Value: json.RawMessage(canon.Marshal(json.RawMessage(*state)))}
}

// resolveValue serves recorded values for as long as they last, after the fork too: a call whose
// arguments hold one can then still be found in the recording.
func (s *Session) resolveValue(q question) ruling {
	key, next := valueKey{string(q.Kind), q.Name}, -1
	places := s.script.values[key]
	for s.spentValues[key] < len(places) && s.usedValues[places[s.spentValues[key]]] {
		s.spentValues[key]++
	}
	// Agents that work at once take their values somewhat out of order.
	const lookAhead = 1000
	places = places[s.spentValues[key]:]
	for _, i := range places[:min(len(places), lookAhead)] {
		path := s.plan.run.Values[i].AgentPath
		if s.usedValues[i] || !isSubsequence(q.Agent, path) {
			continue
		}
		if strings.Join(path, agentSeparator) == strings.Join(q.Agent, agentSeparator) {
			next = i
			break
		}
		if next < 0 {
			next = i
		}
	}
	if next < 0 {
		return runIt
	}
	value := s.plan.run.Values[next]
	s.usedValues[next], value.ParentID = true, ""
	s.ledger.Values = append(s.ledger.Values, value)
	return ruling{Action: "return", Origin: trajectory.OriginRecorded, Value: value.Text, Format: value.Format}
}
