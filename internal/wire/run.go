package wire

import (
	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/store"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
	"github.com/backstep-dev/backstep/trajectory"
)

// stripLength is how many steps' kinds a run names, as in a stored summary.
const stripLength = 64

// inlineState is the largest snapshot that a run includes. A graph's state holds its whole
// conversation, so all of them together grow with the square of its length.
const inlineState = 16 << 10

// Run returns a graded run with its steps. Prompts hold only their new messages, which keeps the
// reply linear in the length of the conversation.
func Run(project string, run *trajectory.Run, report grading.Report) *pb.Run {
	summary := &store.Summary{
		Project: project, Agent: run.Agent, Service: run.Service, ConversationID: run.ConversationID, UserID: run.UserID,
		Release: run.Release, Environment: run.Environment, Experiment: run.Experiment, TaskID: run.TaskID, Trial: run.Trial,
		Start: run.Start, End: run.End, Finished: run.Finished, SpanCount: run.SpanCount, StepCount: len(run.Steps),
		Totals: run.Totals(), Input: run.Input, FinalAnswer: run.FinalAnswer, Fork: run.Fork, Report: report,
	}
	if stop := run.Stop(); stop != nil && run.Finished {
		summary.StopReason = stop.Reason
	}
	for _, step := range run.Steps[:min(len(run.Steps), stripLength)] {
		summary.StepKinds = append(summary.StepKinds, step.Kind)
	}
	message := Summary(summary)
	message.Id, message.ReportedCostUsd = run.ID, run.ReportedCostUSD
	previous := map[string]*trajectory.ModelCall{}
	for _, s := range run.Steps {
		converted := step(s)
		if len(s.State) > inlineState {
			converted.State, converted.StateOmitted = "", true
		}
		if call := s.ModelCall; call != nil {
			repeated := call.Repeated(previous[s.Thread()])
			converted.ModelCall.Input, converted.ModelCall.RepeatedMessages = messages(call.Input[repeated:]), Count(repeated)
			previous[s.Thread()] = call
		}
		message.Steps = append(message.Steps, converted)
	}
	for _, gap := range run.Gaps {
		message.Gaps = append(message.Gaps, &pb.Gap{Code: gap.Code, Message: gap.Message, Remedy: gap.Remedy})
	}
	return Valid(message)
}

// Summary returns a run as lists show it.
func Summary(s *store.Summary) *pb.Run {
	report, usage := Report(s.Report), s.Totals.Usage
	run := &pb.Run{
		Id: s.ID.String(), Project: s.Project, Agent: s.Agent, Service: s.Service, ConversationId: s.ConversationID, UserId: s.UserID,
		Release: s.Release, Environment: s.Environment, Experiment: s.Experiment, TaskId: s.TaskID, Trial: s.Trial,
		StartTime: timestamp(s.Start), EndTime: timestamp(s.End), Running: !s.Finished,
		SpanCount: Count(s.SpanCount), StepCount: Count(s.StepCount), ModelCalls: Count(s.Totals.ModelCalls), ToolCalls: Count(s.Totals.ToolCalls),
		InputTokens: usage.Input, OutputTokens: usage.Output, CacheReadTokens: usage.CacheRead, CacheWriteTokens: usage.CacheWrite,
		ReasoningTokens: usage.Reasoning, CostUsd: s.Totals.CostUSD,
		Input: s.Input, FinalAnswer: s.FinalAnswer, StopReason: string(s.StopReason),
		Verdict: report.GetVerdict(), Grades: report.GetGrades(), FirstFault: report.GetFirstFault(),
	}
	for _, kind := range s.StepKinds {
		run.StepKinds = append(run.StepKinds, stepKind(kind))
	}
	if fork := s.Fork; fork != nil {
		run.Fork = &pb.Fork{
			ParentRunId: fork.ParentRunID, ParentStepId: fork.ParentStepID, ReplayId: fork.ReplayID,
			Mode: enum[pb.ReplayMode](pb.ReplayMode_value, "REPLAY_MODE_", fork.Mode),
		}
	}
	return run
}

// Report returns a run's grades.
func Report(report grading.Report) *pb.GradeResponse {
	response := &pb.GradeResponse{Verdict: verdict(report.Verdict)}
	for _, g := range report.Grades {
		grade := &pb.Grade{
			Grader: g.Grader, Version: Count(g.Version), Verdict: verdict(g.Verdict), Reason: g.Reason,
			Score: g.Score, Precision: g.Precision, Recall: g.Recall, F1: g.F1, PolicyVersion: g.PolicyVersion,
		}
		for _, f := range g.Findings {
			grade.Findings = append(grade.Findings, finding(f))
		}
		response.Grades = append(response.Grades, grade)
	}
	if report.FirstFault != nil {
		response.FirstFault = finding(*report.FirstFault)
	}
	return Valid(response)
}

func verdict(v grading.Verdict) pb.Verdict { return enum[pb.Verdict](pb.Verdict_value, "VERDICT_", v) }

func finding(f grading.Finding) *pb.Finding {
	converted := &pb.Finding{
		Code: f.Code, Severity: enum[pb.Severity](pb.Severity_value, "SEVERITY_", f.Severity),
		StepId: f.StepID, Path: f.Path, Message: f.Message, Remedy: f.Remedy,
		Expected: f.Expected, Actual: f.Actual, EvidenceStepId: f.EvidenceStepID,
	}
	if f.CausedBy != (grading.Cause{}) {
		converted.CausedBy = &pb.Cause{Code: f.CausedBy.Code, StepId: f.CausedBy.StepID}
	}
	if f.MessageIndex != nil {
		converted.MessageIndex = new(Count(*f.MessageIndex))
	}
	return converted
}
