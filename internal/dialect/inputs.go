package dialect

import (
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/react"
	"github.com/backstep-dev/backstep/trajectory"
)

// addInputs adds a step for what the agent was asked, and one for each user message that joined
// the conversation later. Turns before the request are context, not steps of this run.
func (a *assembly) addInputs() {
	run := a.run
	for _, n := range a.outerSpans() {
		fill(&run.Input, a.asked(n))
	}
	if i := slices.IndexFunc(run.Steps, func(s *trajectory.Step) bool { return s.Kind == trajectory.KindInput }); i >= 0 {
		fill(&run.Input, run.Steps[i].Input)
		return
	}

	var steps []*trajectory.Step
	latest := map[string]*trajectory.ModelCall{}
	for _, step := range run.Steps {
		if call := step.ModelCall; call != nil && step.ParentID == "" {
			if len(latest) == 0 {
				fill(&run.Input, lastText(call.Input, trajectory.RoleUser))
			}
			thread := step.Thread()
			if text := newUserText(call, latest[thread]); text != "" {
				steps = append(steps, inputStep(step.ID+"-input", text, step))
			}
			latest[thread] = call
		}
		steps = append(steps, step)
	}
	for _, n := range a.outerSpans() {
		if whole := first(n.input); whole != "{}" && whole != "null" && a.read(n.input, trajectory.RoleUser).Messages == nil {
			fill(&run.Input, whole)
		}
	}
	if run.Input != "" {
		opening := &trajectory.Step{Start: run.Start}
		if len(steps) > 0 && len(steps[0].AgentPath) > 0 {
			opening.AgentPath = steps[0].AgentPath[:1]
		}
		steps = slices.Insert(steps, 0, inputStep("input", run.Input, opening))
	}
	// An agent that greets first is asked later.
	if i := slices.IndexFunc(steps, func(s *trajectory.Step) bool { return s.Kind == trajectory.KindInput }); i >= 0 {
		fill(&run.Input, steps[i].Input)
	}
	run.Steps = steps
}

// asked returns the request in an agent span's input, and nothing where it cannot be told.
func (a *assembly) asked(n *node) string {
	if messages := a.read(n.input, trajectory.RoleUser).Messages; messages != nil {
		return lastText(messages, trajectory.RoleUser)
	}
	if text := mainText(first(n.input), "input", "question", "query", "task", "user_msg", "message", "request"); !printedObject.MatchString(text) {
		return text
	}
	return ""
}

// newUserText returns what a user added to a prompt that continues an earlier one.
func newUserText(call, earlier *trajectory.ModelCall) string {
	repeated := call.Repeated(earlier)
	if earlier == nil || repeated <= len(earlier.Input) || react.ActionIn(earlier.Output) != nil {
		return ""
	}
	var texts []string
	for _, m := range call.Input[repeated:] {
		if text := m.Text(); m.Role == trajectory.RoleUser && text != "" && !strings.HasPrefix(text, "Observation:") {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n")
}

func inputStep(id, text string, before *trajectory.Step) *trajectory.Step {
	return &trajectory.Step{
		ID: id, Kind: trajectory.KindInput, Name: "input", Input: text,
		AgentPath: before.AgentPath, Start: before.Start, End: before.Start,
	}
}
