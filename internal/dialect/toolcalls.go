package dialect

import (
	"cmp"
	"strconv"
	"sync"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/internal/react"
	"github.com/backstep-dev/backstep/trajectory"
)

// request is a tool call as a model asked for it. Calls are taken from the model's output, since
// one that was rejected usually has no span.
type request struct {
	*draft
	turn *turn
	// attempts are the tool spans that ran it, in order.
	attempts []*draft
	// seen is the result as a later prompt shows it.
	seen *trajectory.Part
}

// turn is a model call with the tool calls that it asked for.
type turn struct {
	*draft
	requests []*request
	// next is the following model call of the same thread.
	next *turn
	// sequel is the model call with which this one's conversation went on. Parallel branches of one
	// agent share a thread, so it may be later than next.
	sequel *turn
}

// joinToolCalls returns the drafts with one step for each tool call, made of the model's request,
// the spans that ran it and the result that the model was shown.
func joinToolCalls(drafts []*draft, finished bool) []*draft {
	turns := findTurns(drafts)
	readResults(turns)
	turnOf := make(map[*draft]*turn, len(turns))
	for _, t := range turns {
		turnOf[t.draft] = t
	}
	matchSpans(drafts, turnOf)

	toolsHaveSpans := false
	for _, d := range drafts {
		toolsHaveSpans = toolsHaveSpans || d.joined != nil
	}
	joined := make([]*draft, 0, len(drafts))
	for _, d := range drafts {
		if d.joined != nil {
			continue
		}
		joined = append(joined, d)
		if d.ToolCall != nil {
			(&request{draft: d, attempts: []*draft{d}}).resolve(false, false)
		}
		if t := turnOf[d]; t != nil {
			at := t.at
			for _, r := range t.requests {
				// A missing span says something only once it can no longer arrive.
				r.resolve(toolsHaveSpans, toolsHaveSpans && finished)
				if len(r.attempts) > 0 {
					at = later(at, r.attempts[0].at)
				}
				r.at = at
				joined = append(joined, r.draft)
			}
		}
	}
	return joined
}

func findTurns(drafts []*draft) []*turn {
	var turns []*turn
	type conversation struct{ thread, opening string }
	latest, latestOf := map[string]*turn{}, map[conversation]*turn{}
	for _, d := range drafts {
		if d.ModelCall == nil {
			continue
		}
		t := &turn{draft: d}
		thread := d.Thread()
		if previous := latest[thread]; previous != nil {
			previous.next = t
		}
		own := conversation{thread, opening(d.ModelCall.Input)}
		if previous := latestOf[own]; previous != nil {
			previous.sequel = t
		}
		latest[thread], latestOf[own] = t, t
		turns = append(turns, t)
	}
	ran := sync.OnceValue(func() map[string]string { return toolsByArguments(drafts) })
	for _, t := range turns {
		t.repairReply(ran)
		calls, action := t.ModelCall.Output.PartsOf(trajectory.PartToolCall), react.ActionIn(t.ModelCall.Output)
		if action != nil {
			calls = append(calls, action.Call(t.ModelCall.Tools))
		}
		for i, part := range calls {
			r := &request{draft: &draft{Step: requestedStep(t.Step, i, part), inside: t.inside}, turn: t}
			if action != nil && t.next != nil {
				r.seen = action.Result(t.next.ModelCall.Input)
			}
			t.requests = append(t.requests, r)
		}
	}
	return turns
}

// opening returns the first thing that a prompt's user said.
func opening(prompt []*trajectory.Message) string {
	for _, m := range prompt {
		if m.Role == trajectory.RoleUser {
			return m.Text()
		}
	}
	return ""
}

// requestedStep returns the step for the i-th tool call of a model call's output.
func requestedStep(model *trajectory.Step, i int, part trajectory.Part) *trajectory.Step {
	call := &trajectory.ToolCall{CallID: part.CallID, Name: part.ToolName, RequestedBy: model.ID, Outcome: trajectory.OutcomeUnknown}
	if !part.Omitted {
		call.Arguments = &part.Content
	}
	return &trajectory.Step{
		ID: model.ID + "-" + strconv.Itoa(i+1), Kind: trajectory.KindToolCall, Name: part.ToolName,
		AgentPath: model.AgentPath, ParentID: model.ParentID, MessageIndex: model.MessageIndex,
		Start: model.End, End: model.End, Origin: model.Origin, ToolCall: call,
	}
}

// resolve settles the call's result and outcome.
func (r *request) resolve(toolsHaveSpans, spansAreComplete bool) {
	call := r.ToolCall
	if len(r.attempts) > 0 {
		r.takeAttempts()
	}
	if r.seen != nil && !r.seen.Omitted {
		if call.Result != nil && *call.Result != r.seen.Content && canon.Text(message.Unquote(*call.Result)) != canon.Text(r.seen.Content) {
			r.Output = *call.Result
		}
		call.Result = &r.seen.Content
	}
	reportsFailure := r.seen != nil && r.seen.IsError || call.Result != nil && looksLikeFailure(*call.Result)
	// Some SDKs never export the span of a tool that throws. That and the result's words are each
	// too little alone.
	if spansAreComplete && len(r.attempts) == 0 && call.Result != nil {
		reportsFailure = reportsFailure || mentionsFailure(*call.Result)
	}
	var span *node
	if len(r.attempts) > 0 {
		span = r.attempts[len(r.attempts)-1].node
	}
	switch {
	case span != nil && span.paused:
		call.Outcome, call.Result = trajectory.OutcomeUnknown, nil
	case span != nil && span.outcome != "":
		call.Outcome = span.outcome
	case span == nil && len(r.attempts) > 0:
		// Another span only tells of a call that was rejected.
		call.Outcome = trajectory.OutcomeNotExecuted
	case r.Error != "", reportsFailure && (len(r.attempts) > 0 || !toolsHaveSpans):
		call.Outcome = trajectory.OutcomeError
	case reportsFailure:
		call.Outcome = trajectory.OutcomeNotExecuted
	case len(r.attempts) > 0 || r.seen != nil:
		call.Outcome = trajectory.OutcomeOK
	case spansAreComplete:
		call.Outcome = trajectory.OutcomeNotExecuted
	default:
		call.Outcome = trajectory.OutcomeUnknown
	}
	if call.Outcome.Rejected() && call.Result != nil && *call.Result != "" && (r.Error == "" || r.Error == unexplained) {
		r.Error = *call.Result
	}
}

func (r *request) takeAttempts() {
	first, last := r.attempts[0], r.attempts[len(r.attempts)-1]
	var attempts []trajectory.Attempt
	for _, attempt := range r.attempts {
		r.ErrorClass = cmp.Or(attempt.ErrorClass, r.ErrorClass)
		attempts = append(attempts, attempt.ToolCall.Attempts...)
	}
	r.Resolvable, r.ToolCall.Attempts = last.Resolvable, attempts
	r.RetryCount = max(len(r.attempts)-1, last.RetryCount)
	r.SpanID, r.Start, r.End = last.SpanID, first.Start, last.End
	r.Error, r.State, r.Origin = last.Error, last.State, cmp.Or(last.Origin, r.Origin)
	r.ToolCall.Result = last.ToolCall.Result
	fill(&r.ToolCall.Arguments, last.ToolCall.Arguments)
	fill(&r.ToolCall.CallID, last.ToolCall.CallID)
}
