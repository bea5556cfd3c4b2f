package replay

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// script says, for program mode, which recorded steps stay as they were. Sessions share it.
type script struct {
	// target is the step at which the fork begins. It is nil if the program does not ask about that
	// step, and the fork then begins once nothing is owed.
	target *trajectory.Step
	// around holds the ids of the steps that the fork is inside. Their own code has to run.
	around map[string]bool
	// kept holds the steps before the fork, and those of the branches that run beside it.
	kept map[*trajectory.Step]bool
	// owed lists the steps before the fork that the program must ask about.
	owed   []*trajectory.Step
	isOwed map[*trajectory.Step]bool

	turns map[promptKey][]*trajectory.Step
	// values lists places in the run's values, by their kind and name.
	values map[valueKey][]int
	// real holds the tools that were allowed to run since they do not go through the resolve call.
	real map[string]bool
	// inherited are the edits that made the run what it is, oldest first. The program knows nothing of them.
	inherited []rewrite
}

type valueKey struct{ kind, name string }

// asks reports whether a program tells a session of the step.
func asks(step *trajectory.Step) bool { return step.ModelCall != nil || step.Resolvable }

// anchor returns the step from which a program runs live, or nil in a test, where none does.
func (p *Plan) anchor() *trajectory.Step {
	switch {
	case p.test != nil && !p.test.LiveModel:
		return nil
	case p.turn != nil && (p.request.Edit.ToolArguments != nil || p.step.Stop != nil && p.cut < p.run.position[p.step.ID]):
		return p.turn
	}
	return p.step
}

func newScript(p *Plan) *script {
	s := &script{kept: map[*trajectory.Step]bool{}, isOwed: map[*trajectory.Step]bool{}, turns: map[promptKey][]*trajectory.Step{}, values: map[valueKey][]int{}}
	s.real = map[string]bool{}
	for _, name := range p.realTools() {
		s.real[name] = true
	}
	before := p.run.Steps
	if anchor := p.anchor(); anchor != nil {
		before, s.around = p.run.Steps[:p.run.position[anchor.ID]], p.run.around(anchor)
		// A plan is resolved after its work, which stays as recorded only if the plan is to be replaced.
		if anchor.Plan != nil && p.request.Edit.Plan != nil {
			before = slices.Concat(before, p.run.inside(anchor))
		}
		if asks(anchor) && p.test == nil && (anchor.Plan == nil || p.request.Edit.Plan != nil) {
			s.target = anchor
		}
	}
	for _, step := range before {
		s.kept[step] = !s.around[step.ID]
		if s.kept[step] && (step.ModelCall != nil && step.ModelCall.Output != nil || step.Resolvable && hasAnswer(step)) {
			s.owed, s.isOwed[step] = append(s.owed, step), true
		}
	}
	if p.test == nil {
		s.keepOtherBranches(p.run, p.anchor())
	}
	for _, step := range p.run.Steps {
		if step.ModelCall != nil {
			key := p.volatile.promptKey(step.ModelCall.Input)
			s.turns[key] = append(s.turns[key], step)
		}
	}
	for i, value := range p.run.Values {
		key := valueKey{value.Kind, value.Name}
		s.values[key] = append(s.values[key], i)
	}
	for i, ancestor := range slices.Backward(p.request.Ancestors) {
		if step := p.lineage[i+1].step(ancestor.StepID); step != nil {
			if at := locate(p.lineage[i+1], step); at.turn != nil {
				if r := (rewrite{ancestor.Edit, at.request()}); r.checkIndexes() == nil && r.changesRequests() {
					s.inherited = append(s.inherited, r)
				}
			}
		}
	}
	return s
}

// keepOtherBranches adds the later steps that the anchor cannot have influenced: those that began
// before it ended, those of another agent that was already at work or of a conversation beside its
// own, and what continues any of them.
func (s *script) keepOtherBranches(run *indexedRun, anchor *trajectory.Step) {
	at := run.position[anchor.ID]
	busy, changed, continues := map[string]bool{}, map[string]bool{anchor.ID: true}, map[*trajectory.Step]bool{}
	for _, step := range run.Steps[:at] {
		outer := len(step.AgentPath) <= len(anchor.AgentPath) && slices.Equal(step.AgentPath, anchor.AgentPath[:len(step.AgentPath)])
		busy[step.Thread()] = !outer
	}
	beside := run.conversationsBeside(anchor)
	for _, step := range run.Steps[at+1:] {
		requestedBy := ""
		if step.ToolCall != nil {
			requestedBy = step.ToolCall.RequestedBy
		}
		if changed[step.ParentID] || changed[requestedBy] {
			changed[step.ID] = true
			continue
		}
		overlaps := !anchor.Start.IsZero() && !step.Start.IsZero() && step.Start.Before(anchor.End)
		if overlaps || beside[step] || busy[step.Thread()] || continues[step] || s.kept[run.step(step.ParentID)] || s.kept[run.step(requestedBy)] {
			s.kept[step], continues[run.following[step.ID]] = true, true
		}
	}
}

// checkProgram refuses a run that cannot be served to its program, or whose tools would really run.
func (p *Plan) checkProgram() error {
	before := p.run.Steps
	if anchor := p.anchor(); anchor != nil {
		before = before[:p.run.position[anchor.ID]]
	}
	for _, step := range before {
		if call := step.ModelCall; call != nil && step.Error == "" {
			if err := checkContent(p.run.Run, call.Input); err != nil {
				return err
			}
			if call.Output == nil {
				return errors.New("the trace does not hold a model's reply; turn on content capture in the agent's instrumentation")
			}
		}
	}
	if p.request.AllowRealTools {
		return nil
	}
	const remedy = "wrap them in an SDK's tool helper, or as docs/program-mode.md shows for other languages, and record a new run, or allow it with allow_real_tools"
	if unserved := p.realTools(); unserved != nil {
		return fmt.Errorf("these tools do not go through the resolve call, and would really run: %s; %s", listOf(unserved), remedy)
	}
	if unseen, seen := p.unseenTools(); !seen && unseen != nil && p.anchor() != nil {
		return fmt.Errorf("no run shows that this agent's tools go through the resolve call, so these might really run: %s; record one that calls a tool, or allow it with allow_real_tools", listOf(unseen))
	}
	return nil
}

// realTools names the recorded tools that a program would run without asking.
func (p *Plan) realTools() (names []string) {
	var around map[string]bool
	if anchor := p.anchor(); anchor != nil {
		around = p.run.around(anchor)
	}
	served, elsewhere := map[string]bool{}, p.resolvedElsewhere()
	for _, step := range p.run.Steps {
		call := step.ToolCall
		if served[step.ID] = served[step.ParentID] || call != nil && step.Resolvable && !around[step.ID]; call == nil || served[step.ID] || step.Resolvable {
			continue
		}
		next := p.run.following[call.RequestedBy]
		handsOver := next != nil && !slices.Equal(next.AgentPath, step.AgentPath) && len(p.run.calls[call.RequestedBy]) == 1
		ran := call.Outcome == trajectory.OutcomeOK || call.Outcome == trajectory.OutcomeError
		if ran && !handsOver && !elsewhere[step.Name] {
			names = append(names, step.Name)
		}
	}
	return names
}

// resolvedElsewhere holds the tools of which a fork's original run asked about every call. The calls
// that a loop made bear no mark of their own.
func (p *Plan) resolvedElsewhere() map[string]bool {
	resolved := map[string]bool{}
	for _, step := range p.lineage[len(p.lineage)-1].Steps {
		if call := step.ToolCall; call != nil && call.Outcome != trajectory.OutcomeNotExecuted {
			so, seen := resolved[step.Name]
			resolved[step.Name] = step.Resolvable && (so || !seen)
		}
	}
	return resolved
}

// unseenTools names the offered tools of which no recorded call was resolved. seen is true if any was.
func (p *Plan) unseenTools() (names []string, seen bool) {
	known := map[string]bool{}
	runs := slices.Clone(p.request.Others)
	for _, run := range p.lineage {
		runs = append(runs, run.Run)
	}
	for _, run := range runs {
		for _, step := range run.Steps {
			if step.ToolCall != nil && step.Resolvable {
				known[step.Name], seen = true, true
			}
		}
	}
	for _, step := range p.run.Steps {
		if step.ModelCall == nil {
			continue
		}
		for _, tool := range step.ModelCall.Tools {
			if !known[tool.Name] {
				names, known[tool.Name] = append(names, tool.Name), true
			}
		}
	}
	return names, seen
}

func (p *Plan) warnOfProgram(w *warnings) {
	unserved := p.realTools()
	w.add(unserved != nil, "real_tools", "These tools do not go through the resolve call, and really run in each fork, also before the fork's step: "+listOf(unserved)+".", "Wrap them in the SDK's tool helper.")
	unseen, _ := p.unseenTools()
	unseen = slices.DeleteFunc(unseen, func(name string) bool { return slices.Contains(unserved, name) })
	w.add(len(unseen) > 0, "unseen_tools", "The run never called "+listOf(unseen)+". If the model does, and they do not go through the resolve call, they really run.", "")
	var searches []string
	for _, step := range p.run.Steps {
		if step.Retrieval != nil && !step.Resolvable {
			searches = append(searches, step.Name)
		}
	}
	w.add(searches != nil, "real_retrieval", "These searches do not go through the resolve call, and really run: "+listOf(searches)+".", "")
	if anchor := p.anchor(); anchor != nil {
		for outer := p.run.step(anchor.ParentID); outer != nil; outer = p.run.step(outer.ParentID) {
			w.add(outer.ToolCall != nil, "enclosing_tool", "The fork is inside the tool "+text.Line(outer.Name, 80)+", so that tool's own code runs. The steps that it took before the fork stay recorded.", "")
		}
	}
}
