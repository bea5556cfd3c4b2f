// Package replay forks a run: it keeps the steps before a chosen one, applies an edit, and goes on
// with tools answered from the recording. No tool runs unless the options ask for it.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// Mode says what runs in a fork.
type Mode string

// The modes: one model call, the model and tool loop, and the agent's own program.
const (
	ModeCall    Mode = "call"
	ModeLoop    Mode = "loop"
	ModeProgram Mode = "program"
)

// MissAction is what happens to a tool call that the recording lacks.
type MissAction string

// The actions, of which the last two really run the tool.
const (
	MissPause    MissAction = "pause"
	MissStop     MissAction = "stop"
	MissError    MissAction = "error"
	MissFixed    MissAction = "fixed"
	MissSimulate MissAction = "simulate"
	MissMCP      MissAction = "mcp"
	MissRun      MissAction = "run"
)

// ApprovalAction is what happens at an approval after the fork.
type ApprovalAction string

// The actions: wait for a person, take the recorded answer for an equal call, or let the program ask.
const (
	ApprovalPause ApprovalAction = "pause"
	ApprovalReuse ApprovalAction = "reuse"
	ApprovalRun   ApprovalAction = "run"
)

// ToolPolicy decides on the calls of one tool that the recording lacks.
type ToolPolicy struct {
	// Name may hold *, which stands for any text.
	Name   string     `yaml:"name"`
	OnMiss MissAction `yaml:"on_miss"`
	// Result is the result for MissFixed, and the message for MissError.
	Result string `yaml:"result"`
}

// Options say how forks run. The zero value pauses at whatever the recording cannot answer.
type Options struct {
	LaterTurns bool
	// The first of Tools that names a tool decides, and otherwise OnMiss.
	Tools      []ToolPolicy
	OnMiss     MissAction
	OnApproval ApprovalAction
	// VolatileFields are keys' names or paths, and VolatilePatterns regular expressions. What they
	// match is left out when requests are compared.
	VolatileFields, VolatilePatterns []string
	// AllowRealTools lets a program run whose tools do not go through the resolve call.
	AllowRealTools bool
	// MaxModelCalls bounds a fork's live calls. If it is 0, that is the recording's plus 25.
	MaxModelCalls int
}

// Model answers model calls.
type Model interface {
	// Complete sends the call's request, and returns a copy of the call with the reply.
	Complete(ctx context.Context, call trajectory.ModelCall) (*trajectory.ModelCall, error)
}

// LiveTools are the tools that may really run for MissMCP.
type LiveTools interface {
	Has(name string) bool
	// Call returns failed for an error that the tool reports, and err when it gave no answer.
	Call(ctx context.Context, name, arguments string) (result string, failed bool, err error)
}

// World is all that a fork can reach beyond its recording. Tools may be nil.
type World struct {
	Model Model
	Tools LiveTools
}

// The ways in which a fork ends early that callers tell apart.
var (
	ErrNeedsInput = errors.New("the fork has paused for an answer")
	ErrDiverged   = errors.New("the program differs from its recording")
)

const maxToolPolicies = 1000

// Validate checks what can be checked without a run.
func (o Options) Validate(mode Mode) error {
	if len(o.Tools) > maxToolPolicies {
		return fmt.Errorf("there are %d tool policies, and the limit is %d", len(o.Tools), maxToolPolicies)
	}
	actions := []MissAction{MissPause, MissStop, MissError, MissFixed, MissSimulate, MissMCP, MissRun}
	for _, policy := range append(slices.Clip(o.Tools), ToolPolicy{Name: "*", OnMiss: cmp.Or(o.OnMiss, MissPause)}) {
		switch name := text.Line(policy.Name, 80); {
		case policy.Name == "":
			return errors.New("a tool policy has no name")
		case !slices.Contains(actions, policy.OnMiss):
			return fmt.Errorf("on_miss for %s is %q; use pause, stop, error, fixed, simulate, mcp or run", name, text.Line(string(policy.OnMiss), 40))
		case policy.OnMiss == MissRun && mode != ModeProgram:
			return fmt.Errorf("%s mode cannot run the agent's own tools, as on_miss for %s asks; program mode can", mode, name)
		}
	}
	switch {
	case o.OnMiss == MissFixed:
		return errors.New("a fixed result belongs to a tool: give it in a tool policy, whose name may be *")
	case !slices.Contains([]ApprovalAction{"", ApprovalPause, ApprovalReuse, ApprovalRun}, o.OnApproval):
		return fmt.Errorf("on_approval is %q; use pause, reuse or run", text.Line(string(o.OnApproval), 40))
	case o.OnApproval == ApprovalRun && mode != ModeProgram:
		return fmt.Errorf("%s mode cannot ask for an approval through the agent's own code; program mode can", mode)
	case o.LaterTurns && mode != ModeLoop:
		return fmt.Errorf("%s mode cannot go on through later turns; loop mode can", mode)
	case o.MaxModelCalls < 0:
		return errors.New("the limit on model calls is negative")
	}
	_, err := newVolatile(o.VolatileFields, o.VolatilePatterns)
	return err
}

func (o Options) policyFor(tool string) ToolPolicy {
	for _, policy := range o.Tools {
		if text.Matches(policy.Name, tool) {
			return policy
		}
	}
	return ToolPolicy{OnMiss: cmp.Or(o.OnMiss, MissPause)}
}
