package dialect

import (
	"encoding/binary"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// Encode writes a finished run as the spans of a trace, in the GenAI conventions and our own
// attributes. Assembling them gives the same steps, under new ids. The root comes first, and then
// one span for each step but an inferred stop, in order, and one for each value.
func Encode(run *trajectory.Run, id pcommon.TraceID) ptrace.Traces {
	traces := ptrace.NewTraces()
	resource := traces.ResourceSpans().AppendEmpty()
	writer{resource.Resource().Attributes()}.text("service.name", run.Service)
	scope := resource.ScopeSpans().AppendEmpty()
	scope.Scope().SetName("backstep")

	e := encoder{id: id, spans: scope.Spans(), written: map[*trajectory.Message]string{}}
	root := e.root(run)
	spanOf := map[string]pcommon.SpanID{"": root.SpanID()}
	for _, step := range run.Steps {
		if step.Stop != nil && step.Stop.Inferred {
			setFailure(root, step)
			continue
		}
		parent, known := spanOf[step.ParentID]
		if !known {
			parent = root.SpanID()
		}
		spanOf[step.ID] = e.step(step, parent).SpanID()
	}
	e.values(run.Values, spanOf)
	root.SetEndTimestamp(max(root.EndTimestamp(), e.clock))
	return traces
}

type encoder struct {
	id    pcommon.TraceID
	spans ptrace.SpanSlice
	// clock is the start of the latest span. Each starts after it, so that time keeps their order.
	// In a run with no times it stays unset, and the ids keep the order.
	clock   pcommon.Timestamp
	written map[*trajectory.Message]string
	prompts promptChain
}

func (e *encoder) span(name string, start, end time.Time) ptrace.Span {
	span := e.spans.AppendEmpty()
	var id pcommon.SpanID
	binary.BigEndian.PutUint64(id[:], uint64(e.spans.Len())) //nolint:gosec // A length is not negative.
	span.SetTraceID(e.id)
	span.SetSpanID(id)
	span.SetName(name)
	if e.clock > 0 || !start.IsZero() {
		e.clock = max(e.clock+1, timestampOf(start))
	}
	span.SetStartTimestamp(e.clock)
	span.SetEndTimestamp(max(e.clock, timestampOf(end)))
	return span
}

func timestampOf(t time.Time) pcommon.Timestamp {
	if t.IsZero() {
		return 0
	}
	return pcommon.NewTimestampFromTime(t)
}

func (e *encoder) root(run *trajectory.Run) ptrace.Span {
	span := e.span("invoke_agent "+run.Agent, run.Start, run.End)
	w := writer{span.Attributes()}
	w.text("gen_ai.operation.name", "invoke_agent")
	w.text("gen_ai.agent.name", run.Agent)
	w.text("gen_ai.conversation.id", run.ConversationID)
	w.text("user.id", run.UserID)
	w.text("service.version", run.Release)
	w.text("deployment.environment.name", run.Environment)
	w.text("backstep.experiment", run.Experiment)
	w.text("backstep.task.id", run.TaskID)
	w.text("backstep.trial", run.Trial)
	put(w.PutDouble, "backstep.cost.usd", run.ReportedCostUSD)
	if run.Fork == nil {
		w.usage(run.ReportedUsage)
	}
	returned := run.FinalAnswer
	if run.Stop() != nil {
		fill(&returned, run.Steps[len(run.Steps)-1].Output)
	}
	w.said(run.Input, returned)
	if fork := run.Fork; fork != nil {
		w.text("backstep.fork.run_id", fork.ParentRunID)
		w.text("backstep.fork.step_id", fork.ParentStepID)
		w.text("backstep.fork.replay_id", fork.ReplayID)
		w.text("backstep.fork.mode", fork.Mode)
	}
	return span
}

func (e *encoder) step(step *trajectory.Step, parent pcommon.SpanID) ptrace.Span {
	span := e.span(step.Name, step.Start, step.End)
	span.SetParentSpanID(parent)
	setFailure(span, step)
	w := writer{span.Attributes()}
	w.text("backstep.step.kind", string(step.Kind))
	w.text("backstep.step.origin", string(step.Origin))
	w.list("backstep.agent.path", step.AgentPath)
	w.text("backstep.state", step.State)
	w.resolvable(step)
	if step.RetryCount > 0 {
		w.PutInt("backstep.retry.count", int64(step.RetryCount))
	}
	switch {
	case step.ModelCall != nil:
		e.prompt(w, step.ModelCall, span.SpanID())
		e.modelCall(w, step.ModelCall)
	case step.ToolCall != nil:
		w.text("gen_ai.operation.name", "execute_tool")
		w.text("gen_ai.tool.name", step.ToolCall.Name)
		w.text("gen_ai.tool.call.id", step.ToolCall.CallID)
		put(w.PutStr, "gen_ai.tool.call.arguments", step.ToolCall.Arguments)
		put(w.PutStr, "gen_ai.tool.call.result", step.ToolCall.Result)
		w.text("backstep.tool.outcome", string(step.ToolCall.Outcome))
	default:
		w.said(step.Input, step.Output)
		w.detail(step)
	}
	return span
}

func setFailure(span ptrace.Span, step *trajectory.Step) {
	writer{span.Attributes()}.text("backstep.error.class", string(step.ErrorClass))
	if step.Error != "" {
		span.Status().SetCode(ptrace.StatusCodeError)
		span.Status().SetMessage(step.Error)
	}
}

func (e *encoder) modelCall(w writer, call *trajectory.ModelCall) {
	w.text("gen_ai.operation.name", "chat")
	w.text("gen_ai.provider.name", call.Provider)
	w.text("gen_ai.request.model", call.Model)
	w.text("gen_ai.response.model", call.ResponseModel)
	w.text("gen_ai.prompt.name", call.PromptName)
	w.text("gen_ai.prompt.version", call.PromptVersion)
	if call.Output != nil {
		w.text("gen_ai.output.messages", e.messages(call.Output))
	}
	if call.CallsUnderStop {
		w.list("gen_ai.response.finish_reasons", []string{string(trajectory.FinishStop)})
	} else if call.FinishReason != "" {
		w.list("gen_ai.response.finish_reasons", []string{string(call.FinishReason)})
	}
	if call.TimeToFirstToken != nil {
		w.PutDouble("gen_ai.response.time_to_first_chunk", call.TimeToFirstToken.Seconds())
	}
	put(w.PutDouble, "gen_ai.request.temperature", call.Settings.Temperature)
	put(w.PutDouble, "gen_ai.request.top_p", call.Settings.TopP)
	put(w.PutInt, "gen_ai.request.max_tokens", call.Settings.MaxTokens)
	put(w.PutInt, "gen_ai.request.seed", call.Settings.Seed)
	w.list("gen_ai.request.stop_sequences", call.Settings.StopSequences)
	w.text("backstep.request.extra", call.Settings.Extra)
	w.usage(call.Usage)
}

func (w writer) usage(usage trajectory.Usage) {
	put(w.PutInt, "gen_ai.usage.input_tokens", usage.Input)
	put(w.PutInt, "gen_ai.usage.output_tokens", usage.Output)
	put(w.PutInt, "gen_ai.usage.cache_read.input_tokens", usage.CacheRead)
	put(w.PutInt, "gen_ai.usage.cache_write.input_tokens", usage.CacheWrite)
	put(w.PutInt, "gen_ai.usage.reasoning.output_tokens", usage.Reasoning)
}

func (e *encoder) messages(messages ...*trajectory.Message) string {
	items := make([]string, len(messages))
	for i, m := range messages {
		if e.written[m] == "" {
			e.written[m] = message.WriteMessage(m)
		}
		items[i] = e.written[m]
	}
	return joinLists(items)
}

// writer sets the attributes whose values are known.
type writer struct{ pcommon.Map }

func put[T any](set func(string, T), key string, value *T) {
	if value != nil {
		set(key, *value)
	}
}

func (w writer) text(key, value string) {
	if value != "" {
		w.PutStr(key, value)
	}
}

func (w writer) list(key string, values []string) {
	if values == nil {
		return
	}
	list := w.PutEmptySlice(key)
	for _, value := range values {
		list.AppendEmpty().SetStr(value)
	}
}

func (w writer) said(input, output string) {
	if input != "" {
		w.PutStr("gen_ai.input.messages", "["+message.WriteMessage(trajectory.TextMessage(trajectory.RoleUser, input))+"]")
	}
	if output != "" {
		w.PutStr("gen_ai.output.messages", "["+message.WriteMessage(trajectory.TextMessage(trajectory.RoleAssistant, output))+"]")
	}
}

func (w writer) detail(step *trajectory.Step) {
	switch {
	case step.Plan != nil:
		w.text("backstep.plan.text", step.Plan.Text)
		w.list("backstep.plan.steps", step.Plan.Steps)
	case step.Retrieval != nil:
		w.text("gen_ai.retrieval.query.text", step.Retrieval.Query)
		documents := make([]map[string]any, len(step.Retrieval.Documents))
		for i, document := range step.Retrieval.Documents {
			documents[i] = map[string]any{"id": document.ID, "content": document.Content, "score": document.Score}
		}
		w.text("gen_ai.retrieval.documents", canon.Marshal(documents))
	case step.Critique != nil:
		put(w.PutBool, "backstep.critique.passed", step.Critique.Passed)
		put(w.PutDouble, "backstep.critique.score", step.Critique.Score)
		w.text("backstep.critique.feedback", step.Critique.Feedback)
	case step.Routing != nil:
		w.text("backstep.routing.type", string(step.Routing.Type))
		w.text("backstep.routing.from", step.Routing.From)
		w.text("backstep.routing.decision", step.Routing.Decision)
		w.list("backstep.routing.candidates", step.Routing.Candidates)
		w.text("backstep.routing.reason", step.Routing.Reason)
	case step.Approval != nil:
		put(w.PutBool, "backstep.approval.granted", step.Approval.Granted)
		w.text("backstep.approval.by", step.Approval.By)
		w.text("gen_ai.tool.name", step.Approval.Tool)
		w.text("gen_ai.tool.call.arguments", step.Approval.Arguments)
	case step.Stop != nil:
		w.text("backstep.stop.reason", string(step.Stop.Reason))
	}
}
