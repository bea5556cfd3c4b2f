// Package offered completes the lists of tools that a run's model calls were offered.
package offered

import (
	"cmp"
	"slices"

	"github.com/backstep-dev/backstep/trajectory"
)

// Supply returns a copy of a run whose model calls have the definitions that its spans lack. Where the
// spans name an agent's tools, only missing schemas are filled in. Where they name none, the given tools stand
// as what was offered, with any other that the run shows running.
func Supply(run *trajectory.Run, given func(agent string) []trajectory.Tool) *trajectory.Run {
	run = new(*run)
	run.Steps = slices.Clone(run.Steps)
	type agent struct {
		turns      []*trajectory.ModelCall
		namesTools bool
		running    []string
	}
	agents := map[string]*agent{}
	seen := map[[2]string]bool{}
	for i, step := range run.Steps {
		name := run.Agent
		if len(step.AgentPath) > 0 {
			name = step.AgentPath[len(step.AgentPath)-1]
		}
		if agents[name] == nil {
			agents[name] = &agent{}
		}
		a := agents[name]
		if call := step.ModelCall; call != nil && (step.ParentID == "" || len(call.Tools) > 0 || call.FinishReason == trajectory.FinishToolCalls) {
			run.Steps[i], call = new(*step), new(*call)
			run.Steps[i].ModelCall = call
			a.turns, a.namesTools = append(a.turns, call), a.namesTools || len(call.Tools) > 0
		}
		if call := step.ToolCall; call != nil && call.RequestedBy != "" && (call.Outcome == trajectory.OutcomeOK || step.SpanID != "" && call.Outcome != trajectory.OutcomeNotExecuted) && !seen[[2]string{name, call.Name}] {
			a.running, seen[[2]string{name, call.Name}] = append(a.running, call.Name), true
		}
	}
	for name, a := range agents {
		tools := given(name)
		if len(tools) == 0 {
			continue
		}
		byName := make(map[string]trajectory.Tool, len(tools))
		for _, tool := range tools {
			byName[tool.Name] = tool
		}
		if a.namesTools {
			fillSchemas(a.turns, byName)
			continue
		}
		tools = slices.Clone(tools)
		for _, name := range a.running {
			if _, listed := byName[name]; !listed {
				tools = append(tools, trajectory.Tool{Name: name})
			}
		}
		for _, call := range a.turns {
			call.Tools = tools
		}
	}
	return run
}

func fillSchemas(calls []*trajectory.ModelCall, given map[string]trajectory.Tool) {
	// Calls share their lists, so a list is known by where it starts.
	filled := map[*trajectory.Tool][]trajectory.Tool{}
	for _, call := range calls {
		if len(call.Tools) == 0 {
			continue
		}
		list := &call.Tools[0]
		if len(filled[list]) != len(call.Tools) {
			tools := slices.Clone(call.Tools)
			for i, tool := range tools {
				tools[i].Schema = cmp.Or(tool.Schema, given[tool.Name].Schema)
				tools[i].Description = cmp.Or(tool.Description, given[tool.Name].Description)
			}
			filled[list] = tools
		}
		call.Tools = filled[list]
	}
}
