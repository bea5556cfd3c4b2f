package replay

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/trajectory"
)

// This file takes a fork of call or loop mode as far as its first request.

// keepGoingName tells the input step that an edit adds from those of the conversation.
const keepGoingName = "keep going"

// copyPrefix copies the steps before the fork, moved in time so that they end now. A copied model
// call brings its tool calls, and any step that the fork is not inside brings what ran in it.
func (f *fork) copyPrefix() {
	around := f.run.around(f.turn)
	latest := f.run.Start
	for i, step := range f.run.Steps {
		asked := step.ToolCall != nil && f.copies[step.ToolCall.RequestedBy] != nil
		if i >= f.cut && !asked && (f.copies[step.ParentID] == nil || around[step.ParentID]) || f.replaces(step) {
			continue
		}
		f.copies[step.ID] = recordedCopy(step)
		f.Steps = append(f.Steps, f.copies[step.ID])
		if step.ToolCall != nil && !f.reopens(step) {
			f.head.pass(step)
		}
		if step.End.After(latest) {
			latest = step.End
		}
	}
	now := time.Now()
	// A clock that was unset, or years off, must not carry over.
	shift := func(t time.Time) time.Time { return now.Add(-min(latest.Sub(t), 24*time.Hour)) }
	for _, step := range f.Steps {
		step.Start, step.End = shift(step.Start), shift(step.End)
	}
	f.Start = shift(f.run.Start)
}

// replaces reports whether a step before the cut belongs to an answer that the edit does away with.
func (f *fork) replaces(step *trajectory.Step) bool {
	edit := f.request.Edit
	if edit.ToolArguments != nil && f.run.approvals[f.subject] == step {
		return true
	}
	return f.subject != nil && step != f.step && !edit.answersTool() && f.reopens(f.subject) && f.run.around(step)[f.subject.ID]
}

// reopens reports whether one of the point's calls is answered anew, as a live one would be.
func (f *fork) reopens(call *trajectory.Step) bool {
	if !f.afterTools || call.ToolCall.RequestedBy != f.turn.ID {
		return false
	}
	edit := f.request.Edit
	switch {
	case call != f.subject:
	case edit.ToolArguments != nil:
		return true
	case edit.answersTool(), edit.ApprovalGranted != nil && !*edit.ApprovalGranted:
		return false
	case edit.ApprovalGranted != nil && call.ToolCall.Outcome == trajectory.OutcomeNotExecuted:
		return true
	}
	return resultOf(call) == nil
}

// open applies the edit to the copied steps, and returns the agent with its first request.
func (f *fork) open(ctx context.Context) (*agent, error) {
	edit := f.request.Edit
	a := &agent{seat: seatOf(f.turn), request: *f.rewrite.recorded}
	switch {
	case f.afterTools:
		a.seat = seat{cmp.Or(f.followed(), f.turn).AgentPath, f.run.level(f.turn)}
		a.request.Model = f.rewrite.apply(a.request).Model
		if err := f.openAfterTools(ctx, a); err != nil {
			return nil, err
		}
	case edit.answersTool():
		step := f.copies[f.step.ID]
		setAnswer(step, edit.toolAnswer(), trajectory.OriginEdited)
		a.request.Input = replaceQuote(a.request.Input, *f.step.ToolCall.Result, *resultOf(step))
	case edit.Plan != nil:
		step := f.copies[f.step.ID]
		step.Plan, step.Origin = &trajectory.Plan{Text: edit.planText(f.step.Plan), Steps: edit.Plan.Steps}, trajectory.OriginEdited
		a.request.Input = replaceQuote(a.request.Input, f.step.Plan.Text, step.Plan.Text)
	}
	a.request = f.rewrite.apply(a.request)
	f.markEditedInputs()
	f.markEditedResults()
	if edit.KeepGoing != nil && (*edit.KeepGoing != "" || len(f.calls()) == 0) {
		said := f.add(a.seat, trajectory.KindInput, keepGoingName)
		said.Input, said.Origin = cmp.Or(*edit.KeepGoing, "Keep going."), trajectory.OriginEdited
		a.request.Input = append(slices.Clip(a.request.Input), trajectory.TextMessage(trajectory.RoleUser, said.Input))
	}
	return a, nil
}

// openAfterTools gives each of the point's calls its answer, and puts those in the agent's prompt.
func (f *fork) openAfterTools(ctx context.Context, a *agent) error {
	turn := f.copies[f.turn.ID]
	f.editSubject(turn)
	var calls []*trajectory.Step
	var failure error
	for _, recorded := range f.calls() {
		call := f.copies[recorded.ID]
		calls = append(calls, call)
		if f.reopens(recorded) && (recorded != f.subject || !f.request.Edit.answersTool()) {
			clearAnswer(call, trajectory.OriginLive)
			failure = cmp.Or(failure, f.answer(ctx, a, call, recorded == f.subject && f.request.Edit.ApprovalGranted != nil))
			if recorded == f.subject && f.request.Edit.ToolArguments != nil && call.Origin == trajectory.OriginRecorded {
				call.Origin = trajectory.OriginEdited
			}
		}
	}
	if failure == nil {
		a.request.Input = f.promptAfter(turn.ModelCall.Output, calls)
	}
	return failure
}

// promptAfter returns the prompt that follows a point's calls, given the fork's own reply and calls.
// Where it can, that is the recorded prompt with only the changed results replaced.
func (p *point) promptAfter(reply *trajectory.Message, calls []*trajectory.Step) []*trajectory.Message {
	var prompt []*trajectory.Message
	if p.reusesFollowed() && reply == p.turn.ModelCall.Output {
		prompt = p.followed().ModelCall.Input
	}
	for i, recorded := range p.calls() {
		if prompt != nil && (*resultOf(calls[i]) != *resultOf(recorded) || calls[i].Error != recorded.Error) {
			prompt = p.replaceResult(prompt, recorded, calls[i])
		}
	}
	if prompt == nil {
		return p.continued(reply, calls)
	}
	return prompt
}

func (f *fork) editSubject(turn *trajectory.Step) {
	if f.subject == nil {
		return
	}
	edit, call := f.request.Edit, f.copies[f.subject.ID]
	if edit.ToolArguments != nil {
		turn.ModelCall.Output, turn.Origin = f.withArguments(*edit.ToolArguments), trajectory.OriginEdited
		call.ToolCall.Arguments = edit.ToolArguments
	}
	if edit.answersTool() {
		setAnswer(call, edit.toolAnswer(), trajectory.OriginEdited)
	}
	if granted := edit.ApprovalGranted; granted != nil {
		approval := f.copies[f.step.ID]
		approval.Approval = &trajectory.Approval{Granted: granted, Tool: f.step.Approval.Tool, Arguments: f.step.Approval.Arguments}
		approval.Origin, approval.Output = trajectory.OriginEdited, ""
		if !*granted {
			setAnswer(call, trajectory.Attempt{Error: "permission denied: the call was not approved", ErrorClass: trajectory.ErrorDenied}, trajectory.OriginEdited)
			call.ToolCall.Outcome = trajectory.OutcomeNotExecuted
		}
	}
}

// withArguments returns the turn's reply, with other arguments for the subject.
func (p *point) withArguments(arguments string) *trajectory.Message {
	reply, at := p.turn.ModelCall.Output, partAt{0, p.askedAt(p.subject)}
	part := reply.Parts[at.part]
	part.Content = arguments
	return withPart([]*trajectory.Message{reply}, at, part)[0]
}

// markEditedInputs carries an edit of a user's message over to the input step that it came from.
func (f *fork) markEditedInputs() {
	for before, after := range f.rewrite.editedInputs() {
		if f.Input == before {
			f.Input = after
		}
		for _, step := range slices.Backward(f.Steps) {
			if step.Kind == trajectory.KindInput && step.Input == before {
				step.Input, step.Origin = after, trajectory.OriginEdited
				break
			}
		}
	}
}

// markEditedResults carries an edit of a tool's message over to the call that it answers.
func (f *fork) markEditedResults() {
	for _, edit := range f.rewrite.Messages {
		results := f.rewrite.recorded.Input[edit.Index].PartsOf(trajectory.PartToolResult)
		if len(results) == 0 || edit.Remove || edit.Text == results[0].Content {
			continue
		}
		for _, step := range slices.Backward(f.Steps) {
			if call := step.ToolCall; call != nil && call.CallID == results[0].CallID && resultOf(step) != nil && *resultOf(step) == results[0].Content {
				setAnswer(step, trajectory.Attempt{Result: edit.Text}, trajectory.OriginEdited)
				break
			}
		}
	}
}
