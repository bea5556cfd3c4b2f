package replay

import (
	"context"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/internal/fielddiff"
	"github.com/backstep-dev/backstep/trajectory"
)

// answerModel answers a program's request to a model. The step holds the reply, or the error that
// the recorded call met. An error means that the session has halted, or that the program gave up waiting.
// whole is the request with what it continues, if it gives only what is new.
func (s *Session) answerModel(ctx context.Context, request, whole trajectory.ModelCall) (*trajectory.Step, error) {
	// A fork's recording holds requests made whole, and as the edits of earlier forks left them.
	forms := []trajectory.ModelCall{request}
	if len(whole.Input) > len(request.Input) {
		forms = append(forms, whole)
	}
	for _, r := range s.script.inherited {
		forms = append(forms, r.applyWhereAlike(forms[len(forms)-1], s.plan.volatile))
	}
	keys := make([]promptKey, len(forms))
	for i, form := range forms {
		keys[i] = s.plan.volatile.promptKey(form.Input)
	}
	step, request, err := s.placeTurn(forms, keys)
	if err != nil || step.ModelCall != nil {
		return step, err
	}

	ctx, stop := s.whileLive(ctx)
	defer stop()
	call, err := s.caller.complete(ctx, request)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil && ctx.Err() != nil && s.live.Err() == nil:
		return nil, err
	case err != nil:
		return nil, s.halt(err)
	}
	step.ModelCall, step.Name, step.End = call, call.Model, time.Now()
	return step, nil
}

// whileLive returns a context that ends with a request or with the session.
func (s *Session) whileLive(request context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(s.live)
	unwatch := context.AfterFunc(request, cancel)
	return ctx, func() { unwatch(); cancel() }
}

// placeTurn adds the request's step to the ledger. If that has no ModelCall yet, the returned
// request is to be sent to a provider.
func (s *Session) placeTurn(forms []trajectory.ModelCall, keys []promptKey) (*trajectory.Step, trajectory.ModelCall, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := forms[len(forms)-1]
	if s.asked = true; s.cause != nil {
		return nil, request, s.cause
	}
	live := s.pastFork()
	recorded := s.matchTurn(forms, keys)
	if recorded == nil && !live {
		var err error
		if recorded, err = s.nearestTurn(forms); err != nil {
			return nil, request, s.halt(err)
		}
	}
	if recorded != nil {
		s.take(recorded)
	}
	s.forgetEditedAnswers()
	step := s.ledger.addTurn(recorded, keys[0])
	atFork := recorded != nil && recorded == s.script.target
	if recorded != nil && !atFork && (!live || s.script.kept[recorded]) {
		step.ModelCall, step.Origin, step.Name = new(*recorded.ModelCall), originOfCopy(recorded), recorded.Name
		// Some instrumentations write "stop" for every reply. Only calls that were dropped bear it out.
		step.ModelCall.CallsUnderStop = step.ModelCall.CallsUnderStop && !slices.ContainsFunc(s.plan.run.calls[recorded.ID], hasAnswer)
		if s.last = &request; recorded.ModelCall.Output == nil {
			step.Error, step.ErrorClass = recorded.Error, recorded.ErrorClass
		}
		return step, request, nil
	}

	s.fork()
	if s.plan.turn != nil {
		request = s.plan.rewrite.applyWhereAlike(request, s.plan.volatile)
	}
	s.last = &request
	if reply := s.editedReply(); atFork && reply != nil {
		call := request
		call.Output, call.FinishReason = reply, finishOf(reply)
		step.ModelCall, step.Origin, step.Name = &call, trajectory.OriginEdited, call.Model
		delete(s.unapplied, "model_output")
		delete(s.unapplied, "tool_arguments")
	}
	return step, request, nil
}

func (s *Session) editedReply() *trajectory.Message {
	switch edit := s.plan.request.Edit; {
	case edit.ModelOutput != nil:
		return edit.reply()
	case edit.ToolArguments != nil:
		return s.plan.withArguments(*edit.ToolArguments)
	}
	return nil
}

// matchTurn returns the first recorded call with an equal request that has not been served. It
// passes over attempts that failed, so that a rate limit of the past is not waited out again.
func (s *Session) matchTurn(forms []trajectory.ModelCall, keys []promptKey) *trajectory.Step {
	var failed *trajectory.Step
	for i, key := range keys {
		for _, step := range s.script.turns[key] {
			switch {
			case s.taken[step] || len(s.plan.volatile.settingsDiff(step.ModelCall, &forms[i])) > 0:
			case step.ModelCall.Output != nil || step == s.script.target:
				return step
			case failed == nil:
				failed = step
			}
		}
	}
	return failed
}

// nearestTurn deals with a request before the fork that the recording lacks. It returns the
// recorded call that the request may stand for, if any, or else how the two differ.
func (s *Session) nearestTurn(forms []trajectory.ModelCall) (*trajectory.Step, error) {
	const mostTried = 8
	var open []*trajectory.Step
	for _, step := range append(slices.Clip(s.script.owed), s.script.target) {
		if step != nil && step.ModelCall != nil && !s.taken[step] && len(open) < mostTried {
			open = append(open, step)
		}
	}
	var nearest *trajectory.Step
	var differences []fielddiff.Difference
	for _, step := range open {
		// A changed request is the fork's own only if its agent has no earlier call left to make.
		if step == s.script.target && slices.ContainsFunc(open, func(other *trajectory.Step) bool { return other != step && other.Thread() == step.Thread() }) {
			continue
		}
		for i := range forms {
			if d := s.plan.volatile.requestDiff(step.ModelCall, &forms[i]); nearest == nil || len(d) < len(differences) {
				nearest, differences = step, d
			}
		}
	}
	tolerant := s.plan.test != nil && s.plan.test.AllowPromptChanges
	switch {
	case nearest != nil && (nearest == s.script.target || tolerant && sameModel(nearest.ModelCall, forms[0].Model)):
		return nearest, nil
	case s.mayForkHere():
		return nil, nil //nolint:nilnil // The request is the first of the fork, and stands for no recorded call.
	case nearest == nil:
		return nil, diverged("it asked the model again, where the recording has %s", s.inWords(s.nextOwed()))
	}
	return nil, diverged("its request is not that of %s:%s", s.inWords(nearest), listed(differences))
}
