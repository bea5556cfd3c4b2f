package replay

import (
	"strconv"
	"time"

	"github.com/backstep-dev/backstep/trajectory"
)

// draft is a fork in the making.
type draft struct {
	*trajectory.Run
	made int
}

// seat is where an agent's steps go.
type seat struct {
	path     []string
	parentID string
}

func seatOf(step *trajectory.Step) seat { return seat{step.AgentPath, step.ParentID} }

func (d *draft) newID() string {
	d.made++
	return "fork-" + strconv.Itoa(d.made)
}

// add appends a live step that happens now.
func (d *draft) add(at seat, kind trajectory.Kind, name string) *trajectory.Step {
	now := time.Now()
	step := &trajectory.Step{
		ID: d.newID(), Kind: kind, Name: name, Origin: trajectory.OriginLive,
		AgentPath: at.path, ParentID: at.parentID, Start: now, End: now,
	}
	d.Steps = append(d.Steps, step)
	return step
}

func (d *draft) stop(reason trajectory.StopReason, cause error) {
	step := d.add(seat{}, trajectory.KindStop, "stop")
	if step.Stop = (&trajectory.Stop{Reason: reason}); reason == trajectory.StopError {
		step.Error = cause.Error()
	}
}

// recordedCopy returns a step that can be changed, and priced, without changing the original.
func recordedCopy(step *trajectory.Step) *trajectory.Step {
	clone := *step
	clone.Origin = originOfCopy(step)
	if step.ToolCall != nil {
		clone.ToolCall = new(*step.ToolCall)
	}
	if step.ModelCall != nil {
		clone.ModelCall = new(*step.ModelCall)
	}
	return &clone
}

// originOfCopy keeps the mark of an answer that was made up in an earlier fork.
func originOfCopy(step *trajectory.Step) trajectory.Origin {
	if step.Origin == trajectory.OriginEdited || step.Origin == trajectory.OriginSimulated && step.ModelCall == nil {
		return step.Origin
	}
	return trajectory.OriginRecorded
}

// graft appends what ran inside a recorded step, under the fork's step that repeats it.
func (d *draft) graft(from *indexedRun, recorded, onto *trajectory.Step) {
	ids := map[string]string{recorded.ID: onto.ID}
	for _, step := range from.inside(recorded) {
		clone := recordedCopy(step)
		clone.ID = d.newID()
		ids[step.ID] = clone.ID
		clone.ParentID, clone.Start, clone.End = ids[step.ParentID], onto.Start, onto.Start
		if clone.ToolCall != nil {
			clone.ToolCall.RequestedBy = ids[step.ToolCall.RequestedBy]
		}
		d.Steps = append(d.Steps, clone)
	}
	for _, i := range from.valuesInside(recorded) {
		value := from.Values[i]
		value.ParentID = ids[value.ParentID]
		d.Values = append(d.Values, value)
	}
}

// setAnswer replaces what a tool gave. Whether a result reports a failure is read from its text
// when the fork is assembled, as for any other result.
func setAnswer(step *trajectory.Step, answer trajectory.Attempt, origin trajectory.Origin) {
	step.Origin, step.Error, step.ErrorClass, step.RetryCount, step.State, step.Output = origin, answer.Error, answer.ErrorClass, 0, "", ""
	call := step.ToolCall
	call.Result, call.Outcome, call.Attempts = &answer.Result, "", nil
	if answer.Error != "" {
		call.Result, call.Outcome = nil, trajectory.OutcomeError
	}
}

// clearAnswer makes a call one that has not run yet.
func clearAnswer(step *trajectory.Step, origin trajectory.Origin) {
	setAnswer(step, trajectory.Attempt{}, origin)
	step.ToolCall.Result, step.ToolCall.Outcome = nil, trajectory.OutcomeNotExecuted
}
