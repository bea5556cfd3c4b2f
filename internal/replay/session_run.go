package replay

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/fielddiff"
	"github.com/backstep-dev/backstep/trajectory"
)

// This file makes a session's fork out of the program's own spans, or failing those the ledger.

// fullestRun returns the fork so far. traced is false if the program's spans were of no use.
func (s *Session) fullestRun() (run *trajectory.Run, traced bool) {
	if run = s.tracedRun(); run != nil {
		return run, true
	}
	return s.ledgerRun(), false
}

// endWithCrash makes sure that a run whose process failed does not read as finished.
func endWithCrash(run *trajectory.Run, failure string) {
	if last := len(run.Steps) - 1; last >= 0 && run.Steps[last].Stop != nil {
		if stop := run.Steps[last]; stop.Error != "" || !stop.Stop.Inferred && stop.Stop.Reason != trajectory.StopCompleted {
			return
		}
		run.Steps = run.Steps[:last]
	}
	endEarly(run, trajectory.StopError, errors.New("the program failed"+failure))
}

// endWithHalt leaves out what the program did as it unwound.
func endWithHalt(run *trajectory.Run, reason trajectory.StopReason, cause error) {
	hasInside := map[string]bool{}
	for _, step := range run.Steps {
		hasInside[step.ParentID] = true
	}
	run.Steps = slices.DeleteFunc(run.Steps, func(step *trajectory.Step) bool {
		if step.Origin == trajectory.OriginLive && hasInside[step.ID] && step.Error != "" {
			reopen(step)
		}
		return step.Stop != nil && step.ParentID == "" || step.ModelCall != nil && step.ModelCall.Output == nil && step.Origin == trajectory.OriginLive
	})
	endEarly(run, reason, cause)
}

func endEarly(run *trajectory.Run, reason trajectory.StopReason, cause error) {
	run.FinalAnswer = ""
	(&draft{Run: run}).stop(reason, cause)
	run.Steps[len(run.Steps)-1].ID = "stop"
}

// reopen takes from a step the error that the end of the session gave it.
func reopen(step *trajectory.Step) {
	if step.Error, step.ErrorClass = "", ""; step.ToolCall != nil {
		clearAnswer(step, trajectory.OriginLive)
	}
}

func (s *Session) ledgerRun() *trajectory.Run {
	run := s.ledger.run()
	run.End = time.Now()
	trace := &dialect.Trace{ID: pcommon.TraceID{1}}
	trace.Add(dialect.Encode(run, trace.ID))
	return s.asFork(dialect.Assemble(trace, dialect.Options{Idle: true}))
}

// tracedRun returns the program's trace with each step's origin, or nil if none holds every model call.
func (s *Session) tracedRun() *trajectory.Run {
	var fullest *trajectory.Run
	for _, trace := range s.traces.all {
		if run := dialect.Assemble(trace, dialect.Options{Idle: true}); fullest == nil || len(run.Steps) > len(fullest.Steps) {
			fullest = run
		}
	}
	if fullest == nil || !s.markTurns(fullest) {
		return nil
	}
	s.markOrigins(fullest)
	return s.asFork(fullest)
}

// markTurns puts into each model call what the session really sent and answered.
func (s *Session) markTurns(run *trajectory.Run) (complete bool) {
	open := slices.DeleteFunc(slices.Clone(s.ledger.turns), func(turn ledgerTurn) bool { return turn.ModelCall == nil || turn.Error != "" })
	for _, step := range run.Steps {
		if step.ModelCall == nil || len(open) == 0 || step.Error != "" && step.ModelCall.Output == nil {
			continue
		}
		key := s.plan.volatile.promptKey(step.ModelCall.Input)
		i := max(0, slices.IndexFunc(open, func(turn ledgerTurn) bool { return turn.key == key }))
		step.ModelCall, step.Origin, step.Name = new(*open[i].ModelCall), open[i].Origin, open[i].Name
		open = slices.Delete(open, i, i+1)
	}
	return len(open) == 0
}

// markOrigins marks the other steps, and puts back what ran inside those that were answered without running.
func (s *Session) markOrigins(run *trajectory.Run) {
	answered := map[stepKey][]*trajectory.Step{}
	anyAgent := func(step *trajectory.Step) stepKey {
		key := s.head.keyOf(step)
		key.agent = string(step.Origin)
		return key
	}
	for _, step := range s.ledger.Steps {
		if step.Resolvable {
			answered[anyAgent(step)] = append(answered[anyAgent(step)], step)
		}
	}
	own, origins := map[*trajectory.Step]*trajectory.Step{}, map[string]trajectory.Origin{}
	for i, step := range run.Steps {
		switch {
		case step.Resolvable && step.Origin == "":
			// The program does not record origins, or the session ended before this step had one.
			for _, origin := range []trajectory.Origin{trajectory.OriginRecorded, trajectory.OriginEdited, trajectory.OriginSimulated, trajectory.OriginLive} {
				step.Origin = origin
				if key := anyAgent(step); len(answered[key]) > 0 {
					own[step], answered[key] = answered[key][0], answered[key][1:]
					break
				}
			}
			if step.Origin == trajectory.OriginLive && !errors.Is(s.cause, errFinished) {
				reopen(step)
			}
		case step.Resolvable:
			if key := anyAgent(step); len(answered[key]) > 0 {
				own[step], answered[key] = answered[key][0], answered[key][1:]
			}
		case step.Kind == trajectory.KindInput && i+1 < len(run.Steps) && run.Steps[i+1].Origin == trajectory.OriginRecorded:
			step.Origin = trajectory.OriginRecorded
		case step.ToolCall != nil && step.SpanID == "" && step.ToolCall.Outcome == trajectory.OutcomeNotExecuted:
			step.Origin = origins[step.ToolCall.RequestedBy]
		}
		step.Origin = cmp.Or(step.Origin, trajectory.OriginLive)
		origins[step.ID] = step.Origin
	}
	if state := s.plan.request.Edit.State; state != nil {
		if i := slices.IndexFunc(run.Steps, func(step *trajectory.Step) bool { return canon.Text(step.State) == canon.Text(*state) }); i >= 0 && run.Steps[i].Origin == trajectory.OriginRecorded {
			run.Steps[i].Origin = trajectory.OriginEdited
		}
	}
	s.ledger.fillIn(run, func(step *trajectory.Step) *trajectory.Step { return own[step] })
}

// asFork gives a run the parent's identity, and takes it out of any conversation or experiment.
func (s *Session) asFork(run *trajectory.Run) *trajectory.Run {
	fork := s.plan.newRun()
	fork.Input, fork.FinalAnswer, fork.Start, fork.End = cmp.Or(run.Input, s.Input()), run.FinalAnswer, run.Start, run.End
	fork.Steps, fork.Values = run.Steps, run.Values
	if len(run.Steps) > 0 && run.Steps[0].Kind == trajectory.KindInput {
		if run.Steps[0].Origin = originOfCopy(s.plan.run.Steps[0]); s.Input() != s.plan.run.Input {
			run.Steps[0].Origin = trajectory.OriginEdited
		}
	}
	return fork
}

// compareEnding checks what a test's requests cannot show: the program's own decisions and its answer.
func (s *Session) compareEnding(run *trajectory.Run) error {
	v := s.plan.volatile
	if differences := fielddiff.Values(v.hide(v.redactedValue(conductOf(s.plan.run.Run))), v.hide(v.redactedValue(conductOf(run)))); len(differences) > 0 {
		return diverged("it made the recorded requests, but:%s", listed(differences))
	}
	return nil
}

func conductOf(run *trajectory.Run) object {
	decisions := object{}
	for _, step := range run.Steps {
		var decision any
		switch {
		case step.Routing != nil && step.Resolvable:
			decision = step.Routing.Decision
		case step.Critique != nil && step.Resolvable && step.Critique.Passed != nil:
			decision = *step.Critique.Passed
		default:
			continue
		}
		key := strings.TrimSpace(string(step.Kind) + " " + step.Name)
		earlier, _ := decisions[key].([]any)
		decisions[key] = append(earlier, decision)
	}
	conduct := object{"decisions": decisions, "final_answer": structured(run.FinalAnswer)}
	if stop := run.Stop(); stop != nil {
		conduct["stop_reason"] = string(stop.Reason)
	}
	return conduct
}
