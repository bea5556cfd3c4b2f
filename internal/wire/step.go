package wire

import (
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

// WholeStep returns a step with its full prompt, its tools and its change of state.
func WholeStep(run *trajectory.Run, s *trajectory.Step) *pb.Step {
	var previousCall *trajectory.ModelCall
	previousState := ""
	for _, earlier := range run.Steps[:slices.Index(run.Steps, s)] {
		if earlier.ModelCall != nil && earlier.ParentID == s.ParentID && slices.Equal(earlier.AgentPath, s.AgentPath) {
			previousCall = earlier.ModelCall
		}
		if earlier.State != "" && slices.Equal(earlier.AgentPath, s.AgentPath) {
			previousState = earlier.State
		}
	}
	whole := step(s)
	if call := s.ModelCall; call != nil {
		whole.ModelCall.Input, whole.ModelCall.RepeatedMessages = messages(call.Input), Count(call.Repeated(previousCall))
		for _, tool := range call.Tools {
			whole.ModelCall.Tools = append(whole.ModelCall.Tools, &pb.Tool{Name: tool.Name, Description: tool.Description, Schema: tool.Schema})
		}
	}
	whole.StateChanges = stateChanges(previousState, s.State)
	return Valid(whole)
}

func stepKind(kind trajectory.Kind) pb.StepKind {
	return enum[pb.StepKind](pb.StepKind_value, "STEP_KIND_", kind)
}

// step converts all but a model call's prompt. It copies lists of strings, which Valid may change.
func step(s *trajectory.Step) *pb.Step {
	converted := &pb.Step{
		Id: s.ID, Kind: stepKind(s.Kind), Name: s.Name, Summary: summarize(s), AgentPath: slices.Clone(s.AgentPath),
		SpanId: s.SpanID, ParentId: s.ParentID, StartTime: timestamp(s.Start), EndTime: timestamp(s.End),
		Origin: enum[pb.Origin](pb.Origin_value, "ORIGIN_", s.Origin),
		Input:  s.Input, Output: s.Output, State: s.State,
		Error: s.Error, ErrorClass: string(s.ErrorClass), RetryCount: Count(s.RetryCount),
	}
	switch {
	case s.ModelCall != nil:
		converted.ModelCall = modelCall(s.ModelCall)
	case s.ToolCall != nil:
		converted.ToolCall = toolCall(s.ToolCall)
	case s.Plan != nil:
		converted.Plan = &pb.Plan{Text: s.Plan.Text, Steps: slices.Clone(s.Plan.Steps)}
	case s.Retrieval != nil:
		converted.Retrieval = &pb.Retrieval{Query: s.Retrieval.Query}
		for _, d := range s.Retrieval.Documents {
			converted.Retrieval.Documents = append(converted.Retrieval.Documents, &pb.Document{Id: d.ID, Content: d.Content, Score: d.Score})
		}
	case s.Critique != nil:
		converted.Critique = &pb.Critique{Passed: s.Critique.Passed, Feedback: s.Critique.Feedback, Score: s.Critique.Score}
	case s.Routing != nil:
		converted.Routing = &pb.Routing{
			Decision: s.Routing.Decision, Candidates: slices.Clone(s.Routing.Candidates), Reason: s.Routing.Reason,
			Type: string(s.Routing.Type), From: s.Routing.From,
		}
	case s.Approval != nil:
		converted.Approval = &pb.Approval{Granted: s.Approval.Granted, By: s.Approval.By, Tool: s.Approval.Tool, Arguments: s.Approval.Arguments}
	case s.Stop != nil:
		converted.Stop = &pb.Stop{Reason: string(s.Stop.Reason), Inferred: s.Stop.Inferred}
	}
	return converted
}

func toolCall(call *trajectory.ToolCall) *pb.ToolCall {
	return &pb.ToolCall{
		Name: call.Name, CallId: call.CallID, RequestedBy: call.RequestedBy,
		Arguments: orEmpty(call.Arguments), ArgumentsUnknown: call.Arguments == nil,
		Result: orEmpty(call.Result), ResultUnknown: call.Result == nil,
		Outcome: enum[pb.Outcome](pb.Outcome_value, "OUTCOME_", call.Outcome),
	}
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func modelCall(call *trajectory.ModelCall) *pb.ModelCall {
	converted := &pb.ModelCall{
		Provider: call.Provider, Model: call.Model, ResponseModel: call.ResponseModel, FinishReason: string(call.FinishReason),
		InputTokens: call.Usage.Input, OutputTokens: call.Usage.Output, CacheReadTokens: call.Usage.CacheRead,
		CacheWriteTokens: call.Usage.CacheWrite, ReasoningTokens: call.Usage.Reasoning, CostUsd: call.CostUSD,
		Temperature: call.Settings.Temperature, TopP: call.Settings.TopP, MaxTokens: call.Settings.MaxTokens,
		Seed: call.Settings.Seed, StopSequences: slices.Clone(call.Settings.StopSequences),
		PromptName: call.PromptName, PromptVersion: call.PromptVersion,
	}
	if call.Output != nil {
		converted.Output = message(call.Output)
	}
	if call.TimeToFirstToken != nil {
		converted.TimeToFirstToken = durationpb.New(*call.TimeToFirstToken)
	}
	return converted
}
