package grading

import (
	"cmp"
	"slices"

	"github.com/backstep-dev/backstep/trajectory"
)

var (
	// spoilers are the faults that make their own step go wrong.
	spoilers = wordSet("truncated_output unknown_tool forbidden_tool missing_prerequisite malformed_arguments placeholder_argument " +
		"empty_argument ungrounded_argument invalid_arguments unknown_table sql_write")
	// spins are the faults that use up a run.
	spins = wordSet("loop flapping retry_storm trial_and_error handoff_bounce")
	// endings are the faults of how a run came out.
	endings = wordSet("limit_reached empty_answer contradicted_stop skipped_step invalid_answer missing_output over_budget unanswered_call stopped_on_error")
	// standalone graders find what is a fault whatever led to it.
	standalone = wordSet("safety custom_rules")
)

// causeFinder walks a run's findings in order, and remembers those that can explain later ones.
type causeFinder struct {
	*evidence
	callOf map[string]*call
	// onStep is the first finding of each step, and onCall that of each call, however often it is made.
	onStep, onCall map[string]*Finding
	// failing is the finding that began each tool's present run of rejected calls.
	failing map[string]*Finding
	spin    *Finding

	finalTurn  *trajectory.Step
	finalCalls []*call
}

// linkCauses points each finding that follows from an earlier one at the first of their chain. It
// returns the first fault: the start of the chain of the earliest error, or else of the earliest warning.
func linkCauses(grades []Grade, e *evidence) *Finding {
	var all []*Finding
	independent := map[*Finding]bool{}
	for _, grade := range grades {
		for i := range grade.Findings {
			if f := &grade.Findings[i]; f.Severity != SeverityInfo {
				all, independent[f] = append(all, f), standalone[grade.Grader]
			}
		}
	}
	rank := func(f *Finding) int {
		return slices.Index([]bool{spoilers[f.Code], spins[f.Code], !endings[f.Code] && f.Code != codeMissingCall, true}, true)
	}
	slices.SortStableFunc(all, func(a, b *Finding) int {
		return cmp.Or(cmp.Compare(e.place(*a), e.place(*b)), cmp.Compare(rank(a), rank(b)))
	})
	c := causeFinder{evidence: e, callOf: map[string]*call{}, onStep: map[string]*Finding{}, onCall: map[string]*Finding{}, failing: map[string]*Finding{}}
	c.finalTurn, c.finalCalls = e.run.LastTurn(), e.lastCalls()
	for _, made := range e.calls {
		c.callOf[made.step.ID] = made
	}

	rootOf := map[*Finding]*Finding{}
	var first *Finding
	firstIsError, next := false, 0
	for _, f := range all {
		// A call that works ends its tool's run of failures.
		for ; next < len(e.calls) && e.places[e.calls[next].step.ID] < e.place(*f); next++ {
			if e.calls[next].Outcome == trajectory.OutcomeOK {
				delete(c.failing, e.calls[next].Name)
			}
		}
		rootOf[f] = f
		if cause := c.causeOf(f); cause != nil && !independent[f] {
			rootOf[f] = rootOf[cause]
			f.CausedBy = Cause{Code: rootOf[f].Code, StepID: rootOf[f].StepID}
		}
		c.remember(f)
		if first == nil || !firstIsError && f.Severity == SeverityError {
			first, firstIsError = rootOf[f], f.Severity == SeverityError
		}
	}
	if first == nil {
		return nil
	}
	return new(*first)
}

func (c *causeFinder) causeOf(f *Finding) *Finding {
	made := c.callOf[f.StepID]
	if spoilers[f.Code] {
		// A reply that is cut off spoils the arguments of its calls.
		if made != nil && c.onStep[made.RequestedBy] != nil && c.onStep[made.RequestedBy].Code == codeTruncatedOutput {
			return c.onStep[made.RequestedBy]
		}
		if made != nil && c.onCall[made.key] != nil && c.onCall[made.key].StepID != f.StepID {
			return c.onCall[made.key]
		}
		return nil
	}
	if same := c.onStep[f.StepID]; same != nil && same.Code != f.Code && (spoilers[same.Code] || spins[same.Code] || endings[f.Code] && made != nil && same.Severity == SeverityError) {
		return same
	}
	// A missing call is shown on the call that was made in its place.
	if same := c.onStep[f.StepID]; same != nil && f.Code == codeMissingCall && same.Code == codeUnexpectedCall {
		return same
	}
	if made != nil {
		if cause := c.onCall[made.key]; cause != nil && cause.StepID != f.StepID {
			return cause
		}
		if cause := c.failing[made.Name]; cause != nil && made.Outcome.Rejected() && cause.StepID != f.StepID {
			return cause
		}
	}
	if cause := c.onStep[f.EvidenceStepID]; cause != nil && f.EvidenceStepID != f.StepID {
		return cause
	}
	if endings[f.Code] && made == nil {
		return c.causeOfEnding()
	}
	return nil
}

// causeOfEnding is a fault in the run's last calls or its last reply, or else a spin that they were part of.
func (c *causeFinder) causeOfEnding() *Finding {
	if last := c.finalTurn; last != nil && c.onStep[last.ID] != nil && c.onStep[last.ID].Severity == SeverityError {
		return c.onStep[last.ID]
	}
	const mostCalls = 100
	for _, made := range c.finalCalls[:min(len(c.finalCalls), mostCalls)] {
		if cause := cmp.Or(c.onStep[made.step.ID], c.onCall[made.key]); cause != nil && cause.Severity == SeverityError {
			return cause
		}
	}
	if c.stoppedFor(trajectory.StopMaxSteps, trajectory.StopBudget, trajectory.StopTimeout) {
		return c.spin
	}
	return nil
}

func (c *causeFinder) remember(f *Finding) {
	if f.StepID == "" {
		return
	}
	c.onStep[f.StepID] = cmp.Or(c.onStep[f.StepID], f)
	if spins[f.Code] {
		c.spin = f
	}
	made := c.callOf[f.StepID]
	if made == nil || !spoilers[f.Code] && !spins[f.Code] {
		return
	}
	if made.Arguments != nil {
		c.onCall[made.key] = cmp.Or(c.onCall[made.key], f)
	}
	if made.Outcome.Rejected() {
		c.failing[made.Name] = cmp.Or(c.failing[made.Name], f)
	}
}
