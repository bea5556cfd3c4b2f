package replay

import (
	"cmp"
	"context"
	"errors"

	"github.com/backstep-dev/backstep/trajectory"
)

// Test runs a program against the whole of a recording. Its plans, critiques and routing are its
// own; its model, its tools and its approvals are the recording's.
type Test struct {
	Options
	// AllowPromptChanges serves a recorded reply although its request has changed.
	AllowPromptChanges bool
	// LiveModel sends every model call to the world's model.
	LiveModel bool
}

// Start begins the test's session. Its error says why the run cannot be tested. A change of
// behaviour is an [ErrDiverged] from [Session.Finish].
func (t Test) Start(ctx context.Context, recorded *trajectory.Run, world World) (*Session, error) {
	if len(recorded.Steps) == 0 {
		return nil, errors.New("the run has no steps")
	}
	// Nobody is there to answer a pause.
	t.OnMiss, t.OnApproval = cmp.Or(t.OnMiss, MissStop), cmp.Or(t.OnApproval, ApprovalReuse)
	p, err := newPlan(Request{Run: recorded, Step: recorded.Steps[0], Mode: ModeProgram, Options: t.Options, Redact: blurFor(recorded)})
	if err != nil {
		return nil, err
	}
	if p.test = &t; p.turn != nil {
		p.rewrite = rewrite{recorded: p.point.request()}
	}
	if err := p.checkProgram(); err != nil {
		return nil, err
	}
	return p.Session(ctx, world), nil
}
