package replay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/backstep-dev/backstep/internal/modelapi"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// Session is one fork of program mode: the world as the agent's process sees it. It serves the
// routes under the fork's URL, and is safe for concurrent use.
type Session struct {
	plan   *Plan
	script *script
	caller caller
	// live ends with the session, and bounds its calls to models and tools.
	live    context.Context //nolint:containedctx // The agent's requests do not carry the replay's deadline.
	endLive context.CancelFunc
	halted  chan struct{}

	mu   sync.Mutex
	head *playhead
	// taken holds the parent's steps that the program has asked about, and owing counts those of script.owed that it has not.
	taken map[*trajectory.Step]bool
	owing int
	// usedValues holds places in the run's values, and spentValues counts the leading ones of each key that are all used.
	usedValues  map[int]bool
	spentValues map[valueKey]int
	// forked is true once the program has come to the fork.
	forked bool
	// unapplied names the edit's fields that the program has yet to give a chance to.
	unapplied map[string]bool
	// stateDue is the edited state that the program's next snapshot is replaced by.
	stateDue *string
	retries  map[stepKey][]*retry
	// last is the latest request to a model.
	last  *trajectory.ModelCall
	asked bool
	// cause is why the session halted, and stopReason how its fork is recorded to have stopped.
	cause         error
	stopReason    trajectory.StopReason
	ledger        ledger
	conversations modelapi.Conversations
	traces        traces
}

// Session begins a fork of program mode, which halts when ctx ends. Finish must follow.
func (p *Plan) Session(ctx context.Context, world World) *Session {
	s := &Session{
		plan: p, script: p.script(), caller: caller{world: world, most: p.MaxModelCalls()}, halted: make(chan struct{}),
		head: p.recording().play(), taken: map[*trajectory.Step]bool{}, usedValues: map[int]bool{},
		unapplied: map[string]bool{}, retries: map[stepKey][]*retry{}, ledger: newLedger(p.newRun()),
		conversations: modelapi.Conversations{}, spentValues: map[valueKey]int{},
	}
	s.owing = len(s.script.owed)
	for _, f := range fields {
		if f.set(p.request.Edit) && (f.needs != "" || f.name == "state") {
			s.unapplied[f.name] = true
		}
	}
	s.ledger.Start, s.ledger.Input = time.Now(), s.Input()
	s.live, s.endLive = context.WithCancel(ctx)
	context.AfterFunc(s.live, func() { s.Halt(context.Cause(s.live)) })
	return s
}

// Input is what the agent is to be asked. An edit changes it only where no recorded step depends on it.
func (s *Session) Input() string {
	if s.plan.turn != nil && len(s.script.owed) == 0 {
		if edited, found := s.plan.rewrite.editedInputs()[s.plan.run.Input]; found {
			return edited
		}
	}
	return s.plan.run.Input
}

// Halted is closed when the fork cannot go on, and the agent should be ended.
func (s *Session) Halted() <-chan struct{} { return s.halted }

// Halt ends the fork, unless it has ended. The session still takes spans until Finish.
func (s *Session) Halt(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.halt(cause)
}

// halt returns the first cause.
func (s *Session) halt(cause error) error {
	if s.cause == nil {
		s.cause, s.stopReason = cause, stopReasonFor(s.live, cause)
		close(s.halted)
	}
	return s.cause
}

// Cause returns why the session halted, or nil.
func (s *Session) Cause() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause
}

// pastFork reports whether steps run live by now.
func (s *Session) pastFork() bool {
	if s.script.target == nil && s.owing == 0 && s.plan.anchor() != nil {
		s.fork()
	}
	return s.forked
}

func (s *Session) fork() {
	if !s.forked {
		s.forked, s.stateDue = true, s.plan.request.Edit.State
	}
}

// mayForkHere reports whether a request that the recording lacks can be taken for the start of the
// fork: all before it has happened, and the edit is not of the recorded step itself.
func (s *Session) mayForkHere() bool {
	return s.owing == 0 && s.plan.anchor() != nil && len(s.unapplied) == 0
}

func (s *Session) take(step *trajectory.Step) {
	if !s.taken[step] && s.script.isOwed[step] {
		s.owing--
	}
	s.taken[step] = true
}

// skipInside counts what ran inside a step as taken, since the step is answered without running.
func (s *Session) skipInside(from *indexedRun, step *trajectory.Step) {
	for _, inner := range from.inside(step) {
		s.take(inner)
		s.head.pass(inner)
	}
	if from == s.plan.run {
		for _, i := range from.valuesInside(step) {
			s.usedValues[i] = true
		}
	}
}

// nextOwed returns the first step that the program has yet to take before the fork, or else the fork's own.
func (s *Session) nextOwed() *trajectory.Step {
	for _, step := range s.script.owed {
		if !s.taken[step] {
			return step
		}
	}
	return s.script.target
}

func (s *Session) inWords(step *trajectory.Step) string {
	if step == nil {
		return "nothing more"
	}
	name, request := s.head.requestOf(step)
	return fmt.Sprintf("step %d, %s", s.plan.run.position[step.ID]+1, s.plan.requestInWords(step.Kind, name, request))
}

func (p *Plan) requestInWords(kind trajectory.Kind, name, request string) string {
	switch kind {
	case trajectory.KindModelCall:
		return "a call to the model " + text.Line(name, 80)
	case trajectory.KindToolCall:
		return "the call " + p.callInWords(name, request)
	default:
		return "the " + string(kind) + " " + p.callInWords(name, request)
	}
}

func diverged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDiverged, fmt.Sprintf(format, args...))
}

var errFinished = errors.New("the fork has ended")

// Finish ends the session once the agent's process has, and returns the fork. failure says how the
// process ended, and is empty if it succeeded. With an error there may still be a fork, which ends
// where it had to stop.
func (s *Session) Finish(failure string) (*trajectory.Run, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cause, forked := s.cause, s.pastFork()
	_ = s.halt(errFinished)
	s.endLive()
	ended := "ended"
	if failure != "" {
		ended = "failed"
		failure = ": " + failure
	}
	switch {
	case cause != nil && s.stopReason != trajectory.StopNeedsInput && !errors.Is(cause, errStopped) && s.caller.answered.Load() == 0:
		return nil, cause
	case cause != nil:
		run, _ := s.fullestRun()
		endWithHalt(run, s.stopReason, cause)
		return run, cause
	case !s.asked && failure != "":
		return nil, errors.New("the program failed without a request to the fork's URL" + failure)
	case !s.asked:
		return nil, errors.New("the program ended without a request to the fork's URL; it must take its model's address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL")
	case !forked && s.nextOwed() != nil:
		return nil, diverged("it %s before %s%s", ended, s.inWords(s.nextOwed()), failure)
	}
	run, traced := s.fullestRun()
	if failure != "" {
		endWithCrash(run, failure)
	}
	for _, f := range fields {
		if s.unapplied[f.name] {
			return run, fmt.Errorf("the program never asked for what edit.%s changes, so this fork is unedited there", f.name)
		}
	}
	if traced && s.plan.anchor() == nil {
		if err := s.compareEnding(run); err != nil && failure != "" {
			return run, fmt.Errorf("%w\nIt failed%s", err, failure)
		} else if err != nil {
			return run, err
		}
	}
	return run, nil
}
