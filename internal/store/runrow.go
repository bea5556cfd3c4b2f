package store

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/judge"
	"github.com/backstep-dev/backstep/trajectory"
)

// runRow is a row of runs.
type runRow struct {
	Project          string      `ch:"project"`
	TraceID          string      `ch:"trace_id"`
	Version          uint64      `ch:"version"`
	FirstReceived    time.Time   `ch:"first_received"`
	Listed           int64       `ch:"listed_ns"`
	Start            int64       `ch:"start_ns"`
	End              int64       `ch:"end_ns"`
	Finished         bool        `ch:"finished"`
	Agent            string      `ch:"agent"`
	Service          string      `ch:"service"`
	ConversationID   string      `ch:"conversation_id"`
	UserID           string      `ch:"user_id"`
	Release          string      `ch:"release"`
	Environment      string      `ch:"environment"`
	Experiment       string      `ch:"experiment"`
	TaskID           string      `ch:"task_id"`
	Trial            string      `ch:"trial"`
	SpanCount        int64       `ch:"span_count"`
	StepCount        int64       `ch:"step_count"`
	StepKinds        []string    `ch:"step_kinds"`
	ModelCalls       int64       `ch:"model_calls"`
	ToolCalls        int64       `ch:"tool_calls"`
	InputTokens      *int64      `ch:"input_tokens"`
	OutputTokens     *int64      `ch:"output_tokens"`
	CacheReadTokens  *int64      `ch:"cache_read_tokens"`
	CacheWriteTokens *int64      `ch:"cache_write_tokens"`
	ReasoningTokens  *int64      `ch:"reasoning_tokens"`
	CostUSD          *float64    `ch:"cost_usd"`
	Input            string      `ch:"input"`
	FinalAnswer      string      `ch:"final_answer"`
	StopReason       string      `ch:"stop_reason"`
	IsFork           bool        `ch:"is_fork"`
	ParentRunID      string      `ch:"parent_run_id"`
	ParentStepID     string      `ch:"parent_step_id"`
	ReplayID         string      `ch:"replay_id"`
	ReplayMode       string      `ch:"replay_mode"`
	Models           []string    `ch:"models"`
	ModelsAnswered   uint16      `ch:"models_answered"`
	Codes            []string    `ch:"codes"`
	Routes           []string    `ch:"routes"`
	Prompts          []string    `ch:"prompts"`
	Grades           []string    `ch:"grades"`
	Faults           []string    `ch:"faults"`
	Tools            []string    `ch:"tools"`
	CallsByTool      []uint32    `ch:"calls_by_tool"`
	OutcomesByTool   []uint32    `ch:"outcomes_by_tool"`
	ErrorsByTool     []uint32    `ch:"errors_by_tool"`
	SecondsByTool    [][]float32 `ch:"seconds_by_tool"`
	ToolOutcomes     uint32      `ch:"tool_outcomes"`
	ToolErrors       uint32      `ch:"tool_errors"`
	Judged           string      `ch:"judged"`
	FaultStep        string      `ch:"fault_step"`
	Verdict          string      `ch:"verdict"`
	Report           string      `ch:"report"`
}

func (s *Store) insertRuns(ctx context.Context, summaries []*Summary) error {
	return s.insert(ctx, "runs", func(rows driver.Batch) error {
		for _, summary := range summaries {
			if err := rows.AppendStruct(newRunRow(summary)); err != nil {
				return err
			}
		}
		return nil
	})
}

func newRunRow(s *Summary) *runRow {
	usage := s.Totals.Usage
	r := &runRow{
		Project: s.Project, TraceID: string(s.ID[:]), Version: s.Version, FirstReceived: s.FirstReceived,
		Listed: s.FirstReceived.UnixNano(), Start: toNanos(s.Start), End: toNanos(s.End), Finished: s.Finished,
		Agent: s.Agent, Service: s.Service, ConversationID: s.ConversationID, UserID: s.UserID,
		Release: s.Release, Environment: s.Environment, Experiment: s.Experiment, TaskID: s.TaskID, Trial: s.Trial,
		SpanCount: int64(s.SpanCount), StepCount: int64(s.StepCount),
		ModelCalls: int64(s.Totals.ModelCalls), ToolCalls: int64(s.Totals.ToolCalls), CostUSD: s.Totals.CostUSD,
		InputTokens: usage.Input, OutputTokens: usage.Output, ReasoningTokens: usage.Reasoning,
		CacheReadTokens: usage.CacheRead, CacheWriteTokens: usage.CacheWrite,
		Input: s.Input, FinalAnswer: s.FinalAnswer, StopReason: string(s.StopReason),
		Models: slices.Concat(s.Models, s.AskedModels), ModelsAnswered: uint16(len(s.Models)), //nolint:gosec // There are at most maxNames.
		Tools: s.Tools, Codes: s.Codes, Routes: s.Routes, Prompts: s.Prompts, Grades: s.Grades, Faults: s.Faults,
		Judged: judge.Conclusion(s.Report), FaultStep: s.FaultStep,
	}
	for _, use := range s.Uses {
		r.CallsByTool, r.OutcomesByTool = append(r.CallsByTool, use.Calls), append(r.OutcomesByTool, use.Outcomes)
		r.ErrorsByTool, r.SecondsByTool = append(r.ErrorsByTool, use.Errors), append(r.SecondsByTool, use.Seconds)
		r.ToolOutcomes, r.ToolErrors = r.ToolOutcomes+use.Outcomes, r.ToolErrors+use.Errors
	}
	if r.Start > 0 {
		r.Listed = min(r.Listed, r.Start)
	}
	for _, kind := range s.StepKinds {
		r.StepKinds = append(r.StepKinds, string(kind))
	}
	if fork := s.Fork; fork != nil {
		r.IsFork, r.ParentRunID, r.ParentStepID = true, fork.ParentRunID, fork.ParentStepID
		r.ReplayID, r.ReplayMode = fork.ReplayID, fork.Mode
	}
	r.Verdict, r.Report = encodeReport(s.Report)
	return r
}

// encodeReport cannot fail, or one score of NaN would keep every run settled with it from being listed.
func encodeReport(report grading.Report) (verdict, text string) {
	encoded, err := json.Marshal(report)
	if err != nil {
		return encodeReport(ErrorReport("The grades could not be stored: " + err.Error()))
	}
	return string(report.Verdict), string(encoded)
}

// ErrorReport is the report of a run that could not be graded at all.
func ErrorReport(reason string) grading.Report {
	return grading.Report{
		Verdict: grading.VerdictError,
		Grades:  []grading.Grade{{Grader: "settle", Verdict: grading.VerdictError, Reason: reason}},
	}
}

func (r *runRow) summary() (*Summary, error) {
	s := &Summary{
		Project: r.Project, Version: r.Version, FirstReceived: r.FirstReceived,
		Start: fromNanos(r.Start), End: fromNanos(r.End), Finished: r.Finished,
		Agent: r.Agent, Service: r.Service, ConversationID: r.ConversationID, UserID: r.UserID,
		Release: r.Release, Environment: r.Environment, Experiment: r.Experiment, TaskID: r.TaskID, Trial: r.Trial,
		SpanCount: int(r.SpanCount), StepCount: int(r.StepCount),
		Totals: trajectory.Totals{
			ModelCalls: int(r.ModelCalls), ToolCalls: int(r.ToolCalls), CostUSD: r.CostUSD,
			Usage: trajectory.Usage{
				Input: r.InputTokens, Output: r.OutputTokens, Reasoning: r.ReasoningTokens,
				CacheRead: r.CacheReadTokens, CacheWrite: r.CacheWriteTokens,
			},
		},
		Input: r.Input, FinalAnswer: r.FinalAnswer, StopReason: trajectory.StopReason(r.StopReason),
		FaultStep: r.FaultStep, Traits: Traits{
			Models: unlessEmpty(r.Models[:r.ModelsAnswered:r.ModelsAnswered]), AskedModels: unlessEmpty(r.Models[r.ModelsAnswered:]), Tools: unlessEmpty(r.Tools), Codes: unlessEmpty(r.Codes),
			Routes: unlessEmpty(r.Routes), Prompts: unlessEmpty(r.Prompts), Grades: unlessEmpty(r.Grades), Faults: unlessEmpty(r.Faults),
		},
	}
	copy(s.ID[:], r.TraceID)
	for i, calls := range r.CallsByTool {
		s.Uses = append(s.Uses, ToolUse{calls, r.OutcomesByTool[i], r.ErrorsByTool[i], unlessEmpty(r.SecondsByTool[i])})
	}
	for _, kind := range r.StepKinds {
		s.StepKinds = append(s.StepKinds, trajectory.Kind(kind))
	}
	if r.IsFork {
		s.Fork = &trajectory.Fork{ParentRunID: r.ParentRunID, ParentStepID: r.ParentStepID, ReplayID: r.ReplayID, Mode: r.ReplayMode}
	}
	if err := json.Unmarshal([]byte(r.Report), &s.Report); err != nil {
		return nil, fmt.Errorf("%w: the grades of run %s: %w", ErrDamaged, s.ID, err)
	}
	return s, nil
}

func unlessEmpty[T any](list []T) []T {
	if len(list) == 0 {
		return nil
	}
	return list
}

func toNanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func fromNanos(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos).UTC()
}
