package replay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// extraCalls is how many more model calls than its recording has that a fork may make by default.
const extraCalls = 25

// Request describes a fork.
type Request struct {
	Run  *trajectory.Run
	Step *trajectory.Step
	Mode Mode
	Edit Edit
	Options
	// Ancestors are the runs that Run descends from, nearest first. They answer what it cannot.
	Ancestors []Ancestor
	// Later are the runs of the conversation that followed the oldest of those, for LaterTurns.
	Later []*trajectory.Run
	// Others are further runs of the agent, which may show what this one does not: that its tools
	// go through the resolve call.
	Others []*trajectory.Run
	// Redact, if set, does to a text what was done to the recording before it was stored.
	Redact func(string) string
}

// Ancestor is a run with the step and the edit by which it was forked.
type Ancestor struct {
	Run    *trajectory.Run
	StepID string
	Edit   Edit
}

// Plan is a request that can be carried out, any number of times and at once. It never changes a run.
type Plan struct {
	request Request
	*point
	rewrite rewrite
	// lineage holds the run and its ancestors, and later the runs that followed.
	lineage, later []*indexedRun
	volatile       volatile
	recording      func() *recording
	// script is for program mode, and test is set if the program is run as a test.
	script func() *script
	test   *Test
}

// Prepare checks a request without spending anything. Its error says why there can be no such fork.
func Prepare(request Request) (*Plan, error) {
	p, err := newPlan(request)
	if err != nil {
		return nil, err
	}
	if err := request.Edit.check(p.point, request.Mode); err != nil {
		return nil, err
	}
	if p.turn == nil && (request.Mode != ModeProgram || !request.Step.Resolvable) {
		return nil, errors.New("the run has no model call to continue from")
	}
	if request.Mode != ModeProgram {
		p.point = p.forEdit(request.Edit)
	}
	if p.turn != nil {
		p.rewrite = rewrite{request.Edit, p.point.request()}
		if err := p.rewrite.checkIndexes(); err != nil {
			return nil, err
		}
	}
	if request.Mode == ModeProgram {
		return p, p.checkProgram()
	}
	return p, p.checkLoop()
}

func newPlan(request Request) (*Plan, error) {
	if !slices.Contains(allModes, request.Mode) {
		return nil, fmt.Errorf("the mode is %q; use call, loop or program", text.Line(string(request.Mode), 40))
	}
	if request.Run.Withheld() {
		return nil, errors.New("the run was stored without its content, as no_content under redaction in the server's config says")
	}
	if err := request.Validate(request.Mode); err != nil {
		return nil, err
	}
	p := &Plan{request: request, lineage: []*indexedRun{index(request.Run)}}
	p.volatile, _ = newVolatile(request.VolatileFields, request.VolatilePatterns) // Validate has checked them.
	p.volatile.redact = request.Redact
	p.point = locate(p.lineage[0], request.Step)
	for _, ancestor := range request.Ancestors {
		p.lineage = append(p.lineage, index(ancestor.Run))
	}
	for _, run := range request.Later {
		p.later = append(p.later, index(run))
	}
	p.recording = sync.OnceValue(func() *recording { return newRecording(p.lineage, p.later, p.volatile, request.Mode == ModeProgram) })
	p.script = sync.OnceValue(func() *script { return newScript(p) })
	return p, nil
}

func (p *Plan) checkLoop() error {
	if err := checkContent(p.run.Run, p.turn.ModelCall.Input); err != nil {
		return err
	}
	for _, call := range p.calls() {
		if call.ToolCall.Arguments == nil {
			return fmt.Errorf("the trace leaves out the arguments of the call to %s; turn on content capture", text.Line(call.Name, 80))
		}
	}
	edit := p.request.Edit
	if p.step == p.subject && resultOf(p.step) == nil && !edit.answersTool() && edit.ToolArguments == nil && p.request.policyFor(p.step.Name).OnMiss == MissPause {
		return errors.New("this call has no recorded result; give one in edit.tool_result")
	}
	first := p.rewrite.apply(*p.rewrite.recorded)
	if first.Model == "" {
		return errors.New("the trace does not name the model; give one in edit.model")
	}
	return checkPairs(&first)
}

// MaxModelCalls is how many live model calls each fork may make.
func (p *Plan) MaxModelCalls() int {
	calls := p.run.Totals().ModelCalls
	if p.request.LaterTurns {
		for _, run := range append(slices.Clip(p.later), p.lineage[len(p.lineage)-1]) {
			calls += run.Totals().ModelCalls
		}
	}
	return cmp.Or(p.request.MaxModelCalls, calls+extraCalls)
}

// LiveCalls returns the calls that a fork would make if it went as the recording did, with the
// recorded usage. The first is the one that it is sure to make, as it would be sent.
func (p *Plan) LiveCalls() []trajectory.ModelCall {
	if p.turn == nil {
		return nil
	}
	edit := p.request.Edit
	first := p.rewrite.apply(*p.rewrite.recorded)
	if p.afterTools && p.followed() == nil || edit.ModelOutput != nil {
		first.Usage = trajectory.Usage{}
	}
	if edit.Model != nil {
		first.ResponseModel = ""
	}
	calls := []trajectory.ModelCall{first}
	if p.request.Mode == ModeCall {
		return calls
	}
	rest := p.run.Steps[p.cut:]
	if p.request.LaterTurns {
		for _, run := range p.later {
			rest = append(slices.Clip(rest), run.Steps...)
		}
	}
	around, beyond := p.run.around(p.turn), map[*trajectory.Step]bool{}
	for _, step := range p.beyondLoop() {
		beyond[step] = true
	}
	for _, step := range rest {
		if step.Kind == trajectory.KindInput && step.ParentID == "" && !p.request.LaterTurns && p.request.Mode == ModeLoop {
			break
		}
		// The steps inside a recorded call stay recorded.
		outer := p.run.step(step.ParentID)
		served := outer != nil && !around[outer.ID] && (outer.ToolCall != nil || p.request.Mode == ModeLoop && outer.Plan == nil)
		if step.ModelCall == nil || step.ModelCall.Output == nil || served || beyond[step] || step == cmp.Or(p.followed(), p.turn) {
			continue
		}
		call := *step.ModelCall
		call.Model = cmp.Or(call.Model, call.ResponseModel, first.Model)
		if edit.Model != nil && (p.request.Mode != ModeProgram || sameModel(p.rewrite.recorded, call.Model)) {
			call.Model, call.ResponseModel = *edit.Model, ""
		}
		calls = append(calls, call)
	}
	return calls[:min(len(calls), p.MaxModelCalls())]
}

// newRun returns a fork of the plan's run, with no steps yet. It belongs to no conversation or experiment.
func (p *Plan) newRun() *trajectory.Run {
	run := p.run
	return &trajectory.Run{
		Agent: run.Agent, Service: run.Service, UserID: run.UserID, Release: run.Release, Environment: run.Environment,
		Input: run.Input, Finished: true,
	}
}
