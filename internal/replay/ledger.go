package replay

import (
	"cmp"
	"slices"

	"github.com/backstep-dev/backstep/trajectory"
)

// ledger is what a session was asked and what it answered. It says where the steps in the
// program's spans came from, and is the fork itself if those spans never come.
type ledger struct {
	draft
	turns []ledgerTurn
	// insides says what to put inside a step that was answered without running.
	insides map[*trajectory.Step]inside
	// ids gives the ledger's id of a recorded step.
	ids  map[string]string
	seat seat
}

// ledgerTurn is a model call with the key of its prompt as the program sent it.
type ledgerTurn struct {
	*trajectory.Step
	key promptKey
}

type inside struct {
	from       *indexedRun
	recorded   *trajectory.Step
	simulation missAnswer
}

func newLedger(run *trajectory.Run) ledger {
	return ledger{draft: draft{Run: run}, insides: map[*trajectory.Step]inside{}, ids: map[string]string{}}
}

// place adds a step where the recorded one that it repeats stood, or else beside the last.
func (l *ledger) place(repeats *trajectory.Step, path []string, kind trajectory.Kind, name string) *trajectory.Step {
	switch {
	case repeats != nil:
		l.seat = seat{repeats.AgentPath, l.ids[repeats.ParentID]}
	case !isSubsequence(path, l.seat.path) || len(path) > 0 && path[len(path)-1] != l.seat.path[len(l.seat.path)-1]:
		l.seat = seat{path: path}
	}
	step := l.add(l.seat, kind, name)
	if repeats != nil {
		l.ids[repeats.ID] = step.ID
	}
	return step
}

func (l *ledger) addTurn(repeats *trajectory.Step, key promptKey) *trajectory.Step {
	step := l.place(repeats, nil, trajectory.KindModelCall, "")
	l.turns = append(l.turns, ledgerTurn{step, key})
	return step
}

// addStep adds a step that has no answer yet.
func (l *ledger) addStep(q question, repeats *trajectory.Step) *trajectory.Step {
	step := l.place(repeats, q.Agent, q.Kind, q.Name)
	switch step.Resolvable = true; q.Kind {
	case trajectory.KindToolCall:
		step.ToolCall = &trajectory.ToolCall{CallID: q.CallID, Name: q.Name, Arguments: &q.Request, Outcome: trajectory.OutcomeUnknown}
	case trajectory.KindRetrieval:
		step.Retrieval = &trajectory.Retrieval{Query: q.Request}
	case trajectory.KindPlan:
		step.Plan = &trajectory.Plan{}
	case trajectory.KindCritique:
		step.Critique = &trajectory.Critique{}
	case trajectory.KindRouting:
		step.Routing = &trajectory.Routing{}
	default:
		step.Approval = &trajectory.Approval{Tool: q.Name, Arguments: q.Request}
	}
	return step
}

// repeat gives a step the answer of a recorded one.
func (l *ledger) repeat(step *trajectory.Step, from *indexedRun, recorded *trajectory.Step) {
	clone := recordedCopy(recorded)
	clone.ID, clone.ParentID, clone.AgentPath, clone.Start, clone.End = step.ID, step.ParentID, step.AgentPath, step.Start, step.End
	if clone.ToolCall != nil {
		clone.ToolCall.CallID, clone.ToolCall.Arguments = step.ToolCall.CallID, step.ToolCall.Arguments
	}
	if *step = *clone; step.Plan == nil {
		l.insides[step] = inside{from: from, recorded: recorded}
	}
}

func (l *ledger) simulated(step *trajectory.Step, answer missAnswer) {
	l.insides[step] = inside{simulation: answer}
}

// fillIn returns a run's steps, each followed by what its step in the ledger has inside.
func (l *ledger) fillIn(run *trajectory.Run, ownStep func(*trajectory.Step) *trajectory.Step) {
	steps := run.Steps
	filled := draft{Run: run, made: l.made}
	filled.Steps = nil
	for _, step := range steps {
		filled.Steps = append(filled.Steps, step)
		in := l.insides[ownStep(step)]
		if filled.addSimulation(in.simulation, step); in.recorded != nil {
			filled.graft(in.from, in.recorded, step)
			step.State = cmp.Or(step.State, in.recorded.State)
		}
	}
}

// run returns the ledger as a run, without the model calls that got no reply.
func (l *ledger) run() *trajectory.Run {
	run := *l.Run
	run.Steps = slices.DeleteFunc(slices.Clone(l.Steps), func(step *trajectory.Step) bool {
		return step.Kind == trajectory.KindModelCall && step.ModelCall == nil
	})
	l.fillIn(&run, func(step *trajectory.Step) *trajectory.Step { return step })
	return &run
}
