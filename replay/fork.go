package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// extraCalls is how many more model calls than its parent has that a fork may make.
const extraCalls = 25

// ErrNotRecorded means that the model made a tool call that the recording cannot answer.
var ErrNotRecorded = errors.New("the recording has no result for it")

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
	// callsLeft is how many more model calls may be made, and answered how many were.
	callsLeft, answered int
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
		recording: newRecording(append([]*trajectory.Run{p.run}, options.Ancestors...)),
		callsLeft: p.run.Totals().ModelCalls + extraCalls,
	}
	run := &trajectory.Run{
		Agent: p.run.Agent, Service: p.run.Service, UserID: p.run.UserID, Release: p.run.Release, Environment: p.run.Environment,
		Input: p.run.Input, Finished: true,
	}
	run.Start = f.copyPrefix(p)
	request := *p.request()
	request.Model, request.Input = model, f.applyEdit(p, run)

	run.FinalAnswer, err = f.continueFrom(ctx, p.turn, request)
	if f.answered == 0 {
		return nil, err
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

// applyEdit changes the copied steps, and returns the prompt of the first live call.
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
	prompt = f.Edit.applyToPrompt(prompt)
	if p.afterTools {
		prompt = withResults(prompt, p.turn.ModelCall.Output, callsOf(f.steps, p.turn))
	}
	return prompt
}

// setResult replaces a call's result. Whether the new one reports a failure is read from its text
// when the fork is assembled, as for any other result.
func setResult(step *trajectory.Step, result string, origin trajectory.Origin) {
	step.ToolCall.Result, step.ToolCall.Outcome = &result, ""
	step.Origin, step.Error, step.ErrorClass, step.Retries, step.State = origin, "", "", 0, ""
}

func withResults(prompt []*trajectory.Message, reply *trajectory.Message, calls []*trajectory.Step) []*trajectory.Message {
	prompt = append(slices.Clip(prompt), reply)
	asked := reply.PartsOf(trajectory.PartToolCall)
	for i, call := range calls {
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
		calls := callsOf(f.steps, turn)
		if i := slices.IndexFunc(calls, func(call *trajectory.Step) bool { return resultOf(call) == nil }); i >= 0 {
			return "", notRecorded(calls[i])
		}
		request = *turn.ModelCall
		if err := checkPrompt(&trajectory.Run{}, request.Input); err != nil {
			return "", err
		}
		request.Input = withResults(request.Input, request.Output, calls)
	}
}

// loop calls the model until it answers. Its steps belong to the same agent as like.
func (f *fork) loop(ctx context.Context, like *trajectory.Step, request trajectory.ModelCall) (string, error) {
	request.Output, request.ResponseModel, request.FinishReason = nil, "", ""
	request.Usage, request.CostUSD, request.TimeToFirstToken = trajectory.Usage{}, nil, nil
	for ; f.callsLeft > 0; f.callsLeft-- {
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
	}
	f.add(like, trajectory.KindStop, "stop").Stop = &trajectory.Stop{Reason: trajectory.StopMaxSteps}
	return "", fmt.Errorf("the fork was stopped after %d model calls without an answer", f.answered)
}

// answerCalls adds a step for each call in a reply, with its result from the recording.
func (f *fork) answerCalls(turn *trajectory.Step) (calls []*trajectory.Step, err error) {
	for _, part := range turn.ModelCall.Output.PartsOf(trajectory.PartToolCall) {
		step := f.add(turn, trajectory.KindToolCall, part.ToolName)
		step.ToolCall = &trajectory.ToolCall{
			CallID: part.CallID, Name: part.ToolName, Arguments: &part.Content, RequestedBy: turn.ID, Outcome: trajectory.OutcomeNotExecuted,
		}
		calls = append(calls, step)
		if f.OneCall {
			continue
		}
		if recorded := f.recording.next(step); recorded != nil {
			step.ToolCall.Result, step.ToolCall.Outcome = resultOf(recorded), recorded.ToolCall.Outcome
			step.Origin, step.Error, step.ErrorClass = trajectory.OriginRecorded, recorded.Error, recorded.ErrorClass
		} else if err == nil {
			err = notRecorded(step)
		}
	}
	return calls, err
}

func notRecorded(step *trajectory.Step) error {
	arguments := ""
	if step.ToolCall.Arguments != nil {
		arguments = *step.ToolCall.Arguments
	}
	return fmt.Errorf("the model called %s(%s), and %w; replay the fork from that call with a tool result",
		text.Line(step.Name, 80), text.Line(arguments, 200), ErrNotRecorded)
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
