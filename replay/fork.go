package replay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/react"
	"github.com/backstep-dev/backstep/trajectory"
)

// extraCalls is how many more model calls than its parent has that a fork may make.
const extraCalls = 25

// Model answers model calls.
type Model interface {
	// Complete sends the call's request, and returns a copy of the call with the reply.
	Complete(ctx context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error)
}

// Options describe one fork.
type Options struct {
	Edit  Edit
	Model Model
	// OneCall ends the fork after its first model call.
	OneCall bool
	// Ancestors are the runs that the point's run was itself forked from, nearest first. They answer
	// the calls that it cannot.
	Ancestors []*trajectory.Run
}

// fork is a run in the making.
type fork struct {
	Options
	steps     []*trajectory.Step
	recording *recording
	// mostCalls is how many model calls may be made, and answered how many were.
	mostCalls, answered int
}

// Fork continues the run from the point until the model answers the user. It never changes the
// run. With an error it may still return a fork, which ends where it had to stop.
func (p *Point) Fork(ctx context.Context, options Options) (*trajectory.Run, error) {
	model, err := p.Check(options.Edit)
	if err != nil {
		return nil, err
	}
	f := &fork{
		Options:   options,
		recording: newRecording(p, options.Ancestors),
		mostCalls: p.run.Totals().ModelCalls + extraCalls,
	}
	run := &trajectory.Run{
		Agent: p.run.Agent, Service: p.run.Service, UserID: p.run.UserID, Release: p.run.Release, Environment: p.run.Environment,
		Input: p.run.Input, Finished: true,
	}
	run.Start = f.copyPrefix(p)
	request := *p.request()
	request.Model, request.Input = model, f.applyEdit(p, run)
	if p.afterTools {
		request.Input, err = f.withResultsOf(p.turn, request.Input)
	}
	if err == nil {
		run.FinalAnswer, err = f.continueFrom(ctx, p.turn, request)
	}
	if f.answered == 0 && !errors.Is(err, ErrNotRecorded) {
		return nil, err
	}
	if errors.Is(err, ErrNotRecorded) {
		// The replay has paused, which is no fault of the agent's.
		f.add(&trajectory.Step{}, trajectory.KindStop, "stop").Stop = &trajectory.Stop{Reason: trajectory.StopNeedsInput}
	}
	run.Steps, run.End = f.steps, time.Now()
	return run, err
}

// copyPrefix copies the steps before the fork, moved in time so that they end now, and returns
// when they start. A copied model call brings all of its tool calls.
func (f *fork) copyPrefix(p *Point) time.Time {
	copied := map[string]bool{}
	latest := p.run.Start
	for i, step := range p.run.Steps {
		if i >= p.cut && (step.ToolCall == nil || !copied[step.ToolCall.RequestedBy]) {
			continue
		}
		copied[step.ID] = true
		clone := *step
		clone.Origin = trajectory.OriginRecorded
		if step.ToolCall != nil {
			clone.ToolCall = new(*step.ToolCall)
			f.recording.next(step)
		}
		if step.End.After(latest) {
			latest = step.End
		}
		f.steps = append(f.steps, &clone)
	}
	now := time.Now()
	// A clock that was unset, or years off, must not carry over.
	shift := func(t time.Time) time.Time { return now.Add(-min(latest.Sub(t), 24*time.Hour)) }
	for _, step := range f.steps {
		step.Start, step.End = shift(step.Start), shift(step.End)
	}
	return shift(p.run.Start)
}

func (f *fork) step(id string) *trajectory.Step {
	return (&trajectory.Run{Steps: f.steps}).Step(id)
}

// applyEdit changes the copied steps, and returns the edited prompt of the point's turn.
func (f *fork) applyEdit(p *Point, run *trajectory.Run) []*trajectory.Message {
	prompt := p.turn.ModelCall.Input
	if result := f.Edit.ToolResult; result != nil {
		if !p.afterTools {
			prompt = replaceInPrompt(prompt, *p.step.ToolCall.Result, *result)
		}
		setResult(f.step(p.step.ID), *result, trajectory.OriginEdited)
	}
	if message := f.Edit.UserMessage; message != nil {
		before := *p.Recorded().UserMessage
		if run.Input == before {
			run.Input = *message
		}
		for _, step := range slices.Backward(f.steps) {
			if step.Kind == trajectory.KindInput && step.Input == before {
				step.Input, step.Origin = *message, trajectory.OriginEdited
				break
			}
		}
	}
	return f.Edit.applyToPrompt(prompt)
}

// setResult replaces a call's result. Whether the new one reports a failure is read from its text
// when the fork is assembled, as for any other result.
func setResult(step *trajectory.Step, result string, origin trajectory.Origin) {
	step.ToolCall.Result, step.ToolCall.Outcome = &result, ""
	step.Origin, step.Error, step.ErrorClass, step.Retries, step.State = origin, "", "", 0, ""
}

// withResultsOf adds a copied turn's reply and results to its prompt, once every call has one.
func (f *fork) withResultsOf(turn *trajectory.Step, prompt []*trajectory.Message) ([]*trajectory.Message, error) {
	calls := callsOf(f.steps, turn)
	for _, call := range calls {
		if resultOf(call) == nil {
			return nil, notRecorded(call, noResult)
		}
	}
	return withResults(prompt, turn.ModelCall.Output, calls), nil
}

func withResults(prompt []*trajectory.Message, reply *trajectory.Message, calls []*trajectory.Step) []*trajectory.Message {
	prompt = append(slices.Clip(prompt), reply)
	asked := reply.PartsOf(trajectory.PartToolCall)
	for i, call := range calls {
		if i >= len(asked) {
			prompt = append(prompt, react.Observed(*resultOf(call)))
			continue
		}
		prompt = append(prompt, &trajectory.Message{Role: trajectory.RoleTool, Parts: []trajectory.Part{{
			Type: trajectory.PartToolResult, CallID: asked[i].CallID, ToolName: call.ToolCall.Name, Content: *resultOf(call),
		}}})
	}
	return prompt
}

// continueFrom runs the loop of the agent that made a turn. A sub-agent's answer becomes the result
// of the tool call that started it, and the agent above goes on from there.
func (f *fork) continueFrom(ctx context.Context, turn *trajectory.Step, request trajectory.ModelCall) (string, error) {
	for {
		caller := f.step(turn.ParentID)
		if caller != nil && caller.ToolCall != nil {
			// Its recorded result came from the steps that are being replaced.
			caller.ToolCall.Result, caller.ToolCall.Outcome, caller.Error = nil, trajectory.OutcomeUnknown, ""
		}
		answer, err := f.loop(ctx, turn, request)
		if err != nil || caller == nil || caller.ToolCall == nil {
			return answer, err
		}
		if answer != "" {
			setResult(caller, answer, trajectory.OriginLive)
			caller.End = time.Now()
		}
		if turn = f.step(caller.ToolCall.RequestedBy); turn == nil || f.OneCall {
			return answer, nil
		}
		model := request.Model
		request = *turn.ModelCall
		if f.Edit.Model == nil {
			model = cmp.Or(request.Model, request.ResponseModel, model)
		}
		request.Model = model
		if err := checkPrompt(&trajectory.Run{}, request.Input); err != nil {
			return "", err
		}
		if request.Input, err = f.withResultsOf(turn, request.Input); err != nil {
			return "", err
		}
	}
}

// loop calls the model until it answers. Its steps belong to the same agent as like.
func (f *fork) loop(ctx context.Context, like *trajectory.Step, request trajectory.ModelCall) (string, error) {
	request.Output, request.ResponseModel, request.FinishReason = nil, "", ""
	request.Usage, request.CostUSD, request.TimeToFirstToken = trajectory.Usage{}, nil, nil
	for f.answered < f.mostCalls {
		step := f.add(like, trajectory.KindModelCall, request.Model)
		call, err := f.Model.Complete(ctx, request)
		step.End, step.ModelCall = time.Now(), call
		if err != nil {
			step.ModelCall, step.Error = &request, err.Error()
			return "", err
		}
		f.answered++
		calls, err := f.answerCalls(step)
		if len(calls) == 0 {
			return call.Output.Text(), nil
		}
		if f.OneCall {
			return "", nil
		}
		if err != nil {
			return "", err
		}
		request.Input = withResults(request.Input, call.Output, calls)
		request.Settings.Extra = withoutForcedTool(request.Settings.Extra)
	}
	f.add(like, trajectory.KindStop, "stop").Stop = &trajectory.Stop{Reason: trajectory.StopMaxSteps}
	return "", fmt.Errorf("the fork was stopped after %d model calls without an answer", f.answered)
}

// withoutForcedTool drops a tool_choice that names one tool. Kept for every call, it would never
// let the model answer.
func withoutForcedTool(extra string) string {
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(extra), &fields) != nil || !bytes.Contains(fields["tool_choice"], []byte(`"name"`)) {
		return extra
	}
	delete(fields, "tool_choice")
	return canon.Marshal(fields)
}

// answerCalls adds a step for each call in a reply, with its result from the recording.
func (f *fork) answerCalls(turn *trajectory.Step) (calls []*trajectory.Step, err error) {
	asked := turn.ModelCall.Output.PartsOf(trajectory.PartToolCall)
	if action := react.ActionIn(turn.ModelCall.Output); action != nil {
		asked = append(asked, action.Call(turn.ModelCall.Tools))
	}
	for _, part := range asked {
		step := f.add(turn, trajectory.KindToolCall, part.ToolName)
		step.ToolCall = &trajectory.ToolCall{
			CallID: part.CallID, Name: part.ToolName, Arguments: &part.Content, RequestedBy: turn.ID, Outcome: trajectory.OutcomeNotExecuted,
		}
		calls = append(calls, step)
		if f.OneCall {
			continue
		}
		switch recorded := f.recording.next(step); {
		case recorded == nil:
			err = cmp.Or(err, notRecorded(step, noResult))
		case f.recording.needsApproval[recorded]:
			err = cmp.Or(err, notRecorded(step, "its recorded result followed an approval, which a fork does not reuse"))
		default:
			step.ToolCall.Result, step.ToolCall.Outcome = resultOf(recorded), recorded.ToolCall.Outcome
			step.Origin, step.Error, step.ErrorClass = trajectory.OriginRecorded, recorded.Error, recorded.ErrorClass
		}
	}
	return calls, err
}

func (f *fork) add(like *trajectory.Step, kind trajectory.Kind, name string) *trajectory.Step {
	now := time.Now()
	step := &trajectory.Step{
		ID: "live-" + strconv.Itoa(len(f.steps)), Kind: kind, Name: name, Origin: trajectory.OriginLive,
		AgentPath: like.AgentPath, ParentID: like.ParentID, Start: now, End: now,
	}
	f.steps = append(f.steps, step)
	return step
}
