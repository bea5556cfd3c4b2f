package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/react"
	"github.com/backstep-dev/backstep/trajectory"
)

// fork is one fork of call or loop mode.
type fork struct {
	*Plan
	draft
	caller
	head *playhead
	// copies holds the copied steps by their recorded ids, and repeats the recorded call that a call repeats.
	copies  map[string]*trajectory.Step
	repeats map[*trajectory.Step]*trajectory.Step
	// editedReply is what the next model call gives in place of a live reply.
	editedReply *trajectory.Message
}

// agent is a conversation with a model, and the request that would continue it.
type agent struct {
	seat
	request trajectory.ModelCall
}

// Fork makes a fork of call or loop mode. With an error it may still return one, which ends where
// it had to stop.
func (p *Plan) Fork(ctx context.Context, world World) (*trajectory.Run, error) {
	f := &fork{
		Plan: p, draft: draft{Run: p.newRun()}, caller: caller{world: world, most: p.MaxModelCalls()}, head: p.recording().play(),
		copies: map[string]*trajectory.Step{}, repeats: map[*trajectory.Step]*trajectory.Step{},
	}
	if p.request.Edit.ModelOutput != nil {
		f.editedReply = p.request.Edit.reply()
	}
	f.copyPrefix()
	a, err := f.open(ctx)
	if err == nil {
		a, f.FinalAnswer, err = f.climb(ctx, a)
	}
	for turns := f.laterTurns(); err == nil && len(turns) > 0 && a.parentID == ""; turns = turns[1:] {
		f.add(a.seat, trajectory.KindInput, "input").Origin = trajectory.OriginRecorded
		f.Steps[len(f.Steps)-1].Input = turns[0].text
		a.request.Input = slices.Concat(a.request.Input, turns[0].messages)
		f.FinalAnswer, err = f.loop(ctx, a)
	}
	if err != nil {
		reason := stopReasonFor(ctx, err)
		if f.answered.Load() == 0 && reason != trajectory.StopNeedsInput && !errors.Is(err, errStopped) {
			return nil, err
		}
		f.stop(reason, err)
	}
	f.End = time.Now()
	return f.Run, err
}

// climb runs an agent's loop. A sub-agent's answer becomes the result of the tool call that started
// it, and the agent above goes on from there. It returns the last agent to run.
func (f *fork) climb(ctx context.Context, a *agent) (*agent, string, error) {
	for level := f.run.level(f.turn); ; {
		for outer := f.copies[level]; outer != nil && outer.ToolCall != nil; outer = f.copies[outer.ParentID] {
			// Its recorded result came from the steps that are being replaced.
			clearAnswer(outer, trajectory.OriginLive)
			outer.ToolCall.Outcome = trajectory.OutcomeUnknown
		}
		answer, err := f.loop(ctx, a)
		starter := f.copies[level]
		if err != nil || starter == nil || starter.ToolCall == nil || answer == "" && f.request.Mode == ModeCall {
			return a, answer, err
		}
		setAnswer(starter, trajectory.Attempt{Result: answer}, trajectory.OriginLive)
		starter.End = time.Now()
		above := locate(f.run, f.run.step(level))
		if !above.afterTools || f.request.Mode == ModeCall {
			return a, answer, nil
		}
		if a, err = f.resume(ctx, above, a.request.Model); err != nil {
			return a, "", err
		}
		level = a.parentID
	}
}

// resume returns the agent that had called a sub-agent, ready to be sent its results.
func (f *fork) resume(ctx context.Context, at *point, modelBelow string) (*agent, error) {
	a := &agent{seat: seat{at.turn.AgentPath, f.run.level(at.turn)}, request: *at.request()}
	a.request.Model = *cmp.Or(f.request.Edit.Model, new(cmp.Or(a.request.Model, a.request.ResponseModel, modelBelow)))
	if err := checkContent(f.run.Run, at.turn.ModelCall.Input); err != nil {
		return a, err
	}
	var calls []*trajectory.Step
	for _, recorded := range at.calls() {
		call := f.copies[recorded.ID]
		if calls = append(calls, call); resultOf(call) == nil {
			call.Origin = trajectory.OriginLive
			if err := f.answer(ctx, a, call, false); err != nil {
				return a, err
			}
		}
	}
	a.request.Input = at.promptAfter(at.turn.ModelCall.Output, calls)
	return a, checkPairs(&a.request)
}

// loop calls the model until it answers, and leaves that answer at the end of the agent's prompt.
func (f *fork) loop(ctx context.Context, a *agent) (string, error) {
	for {
		turn, err := f.ask(ctx, a)
		if err != nil {
			return "", err
		}
		reply := turn.ModelCall.Output
		calls := f.addCalls(a, turn)
		if len(calls) == 0 {
			a.request.Input = append(slices.Clip(a.request.Input), reply)
			return reply.Text(), nil
		}
		if f.request.Mode == ModeCall {
			return "", nil
		}
		for _, call := range calls {
			if f.answersByArguments(call) {
				setAnswer(call, trajectory.Attempt{}, trajectory.OriginLive)
				a.request.Input = withResults(a.request.Input, reply, calls)
				return soleText(*call.ToolCall.Arguments), nil
			}
			// Once a call has failed for good, no other is worth paying for, or running.
			if err == nil || errors.Is(err, ErrNeedsInput) {
				err = cmp.Or(err, f.answer(ctx, a, call, false))
			}
		}
		if err != nil {
			return "", err
		}
		a.request.Input = withResults(a.request.Input, reply, calls)
		a.request.Settings.Extra = modelapi.WithoutForcedTool(a.request.Settings.Extra)
		f.followHandoff(a, calls)
	}
}

func (f *fork) ask(ctx context.Context, a *agent) (*trajectory.Step, error) {
	request := unanswered(a.request)
	call, origin := &request, trajectory.OriginEdited
	started := time.Now()
	if request.Output, f.editedReply = f.editedReply, nil; request.Output == nil {
		var err error
		if call, err = f.complete(ctx, request); err != nil {
			return nil, err
		}
		origin = trajectory.OriginLive
	} else {
		call.FinishReason = finishOf(call.Output)
	}
	step := f.add(a.seat, trajectory.KindModelCall, request.Model)
	step.ModelCall, step.Origin, step.Start = call, origin, started
	if plan := f.copies[a.parentID]; plan != nil && plan.Plan != nil {
		plan.Plan, plan.Origin, plan.End, a.parentID = &trajectory.Plan{Text: call.Output.Text()}, origin, step.End, plan.ParentID
	}
	return step, nil
}

// unanswered returns a recorded call as it was before its reply.
func unanswered(call trajectory.ModelCall) trajectory.ModelCall {
	call.Output, call.ResponseModel, call.FinishReason, call.CallsUnderStop = nil, "", "", false
	call.Usage, call.CostUSD, call.TimeToFirstToken = trajectory.Usage{}, nil, nil
	return call
}

func finishOf(reply *trajectory.Message) trajectory.FinishReason {
	if len(reply.PartsOf(trajectory.PartToolCall)) > 0 {
		return trajectory.FinishToolCalls
	}
	return trajectory.FinishStop
}

// addCalls adds a step for each call in a turn's reply.
func (f *fork) addCalls(a *agent, turn *trajectory.Step) (calls []*trajectory.Step) {
	asked := turn.ModelCall.Output.PartsOf(trajectory.PartToolCall)
	if action := react.ActionIn(turn.ModelCall.Output); action != nil {
		asked = append(asked, action.Call(turn.ModelCall.Tools))
	}
	for _, part := range asked {
		step := f.add(a.seat, trajectory.KindToolCall, part.ToolName)
		step.ToolCall = &trajectory.ToolCall{
			CallID: part.CallID, Name: part.ToolName, Arguments: &part.Content, RequestedBy: turn.ID, Outcome: trajectory.OutcomeNotExecuted,
		}
		calls = append(calls, step)
	}
	return calls
}

// answer gives a call its result, from the recording or as its tool's policy says. approved is
// true if the edit approved it.
func (f *fork) answer(ctx context.Context, a *agent, call *trajectory.Step, approved bool) error {
	_, recorded := f.head.next(f.head.keyOf(call), "")
	if recorded != nil && approved && recorded.ToolCall.Outcome == trajectory.OutcomeNotExecuted {
		recorded = nil
	}
	if recorded == nil {
		return f.answerMiss(ctx, a, call)
	}
	from := f.head.places[recorded].run
	if approval := from.approvals[recorded]; approval != nil && !approved && (from != f.run || f.copies[approval.ID] == nil) {
		if err := f.askApproval(from, approval, call); err != nil {
			return err
		}
	}
	f.repeats[call] = recorded
	call.ToolCall.Result, call.ToolCall.Outcome = resultOf(recorded), recorded.ToolCall.Outcome
	call.Origin, call.Error, call.ErrorClass, call.RetryCount = originOfCopy(recorded), recorded.Error, recorded.ErrorClass, recorded.RetryCount
	for _, inner := range from.inside(recorded) {
		f.head.pass(inner)
	}
	f.graft(from, recorded, call)
	return nil
}

// askApproval puts an approval before a call whose recorded result followed one.
func (f *fork) askApproval(from *indexedRun, recorded, call *trajectory.Step) error {
	reuse := f.request.OnApproval == ApprovalReuse
	if reuse && from.step(recorded.ParentID) != nil && from.approvals[from.step(recorded.ParentID)] == recorded {
		return nil // It comes with the steps inside the call.
	}
	step := f.add(seatOf(call), trajectory.KindApproval, recorded.Name)
	step.Start, step.End = call.Start, call.Start
	f.Steps = slices.Insert(f.Steps[:len(f.Steps)-1], slices.Index(f.Steps, call), step)
	if reuse {
		step.Approval, step.Origin, step.Input, step.Output = recorded.Approval, trajectory.OriginRecorded, recorded.Input, recorded.Output
		return nil
	}
	step.Approval = &trajectory.Approval{Tool: call.Name, Arguments: *call.ToolCall.Arguments}
	return fmt.Errorf("%s waits for an approval, and a fork does not reuse the recorded one unless on_approval says so; %w",
		f.callInWords(call.Name, *call.ToolCall.Arguments), ErrNeedsInput)
}

func (f *fork) answerMiss(ctx context.Context, a *agent, call *trajectory.Step) error {
	m := miss{kind: trajectory.KindToolCall, name: call.Name, arguments: *call.ToolCall.Arguments, last: &a.request}
	got, err := f.resolveMiss(ctx, &f.caller, m)
	if err != nil {
		return err
	}
	setAnswer(call, got.Attempt, got.origin)
	call.End = time.Now()
	f.addSimulation(got, call)
	return nil
}

// followHandoff hands the conversation to the agent that took it over after the same recorded call.
func (f *fork) followHandoff(a *agent, calls []*trajectory.Step) {
	for _, call := range calls {
		recorded := f.repeats[call]
		if recorded == nil {
			continue
		}
		next := f.head.places[recorded].run.following[recorded.ToolCall.RequestedBy]
		if next == nil || slices.Equal(next.AgentPath, recorded.AgentPath) {
			continue
		}
		prompt, model := underSystemOf(next.ModelCall, a.request.Input), a.request.Model
		a.path, a.request = next.AgentPath, *next.ModelCall
		a.request.Input = prompt
		a.request.Model = *cmp.Or(f.request.Edit.Model, new(cmp.Or(a.request.Model, a.request.ResponseModel, model)))
		return
	}
}

// answersByArguments reports whether a call is to the tool through which the recorded agent gave
// its final answer.
func (f *fork) answersByArguments(call *trajectory.Step) bool {
	run := f.lineage[len(f.lineage)-1]
	last := run.LastTurn()
	return last != nil && run.FinalAnswer != "" && slices.ContainsFunc(run.calls[last.ID], func(recorded *trajectory.Step) bool {
		arguments := recorded.ToolCall.Arguments
		return recorded.Name == call.Name && arguments != nil && canon.Text(soleText(*arguments)) == canon.Text(run.FinalAnswer)
	})
}

// soleText returns the one text in some arguments, or else all of them.
func soleText(arguments string) string {
	if fields, _ := structured(arguments).(object); len(fields) == 1 {
		for _, value := range fields {
			if text, isText := value.(string); isText {
				return text
			}
		}
	}
	return strings.TrimSpace(arguments)
}
