package store

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/trajectory"
)

// What a summary keeps of a run's names, and of the times of its tool calls.
const maxNames, maxCalls = 5000, 20_000

// Traits are what runs are searched, grouped and measured by. The lists of names are distinct and
// sorted. Models, tools and codes are searched in any case, and so are distinct in any case.
type Traits struct {
	// Models are those that answered, and AskedModels the other names that were asked for.
	Models, AskedModels, Tools, Codes, Routes []string
	// Prompts are NAME@VERSION, Grades are GRADER:VERDICT, and Faults are CODE:TOOL for errors and warnings.
	// A fault that is at no tool call is its code alone.
	Prompts, Grades, Faults []string
	// Uses has an entry for each of Tools.
	Uses []ToolUse
}

// ToolUse sums up a run's calls of one tool.
type ToolUse struct {
	// Outcomes counts the calls whose outcome is known, and Errors those that failed or were rejected.
	Calls, Outcomes, Errors uint32
	// Seconds are the times that are known.
	Seconds []float32
}

type nameSet map[string]bool

func (set nameSet) sorted() (names []string) {
	delete(set, "")
	for _, name := range slices.Sorted(maps.Keys(set))[:min(len(set), maxNames)] {
		names = append(names, cutName(name))
	}
	slices.Sort(names) // Names may be equal once they are cut.
	return slices.Compact(names)
}

// sortedInAnyCase keeps the last spelling of each name, unless it is among taken.
func (set nameSet) sortedInAnyCase(taken ...string) (names []string) {
	seen := nameSet{}
	for _, name := range taken {
		seen[strings.ToLower(name)] = true
	}
	for _, name := range slices.Backward(set.sorted()) {
		if lower := strings.ToLower(name); !seen[lower] {
			seen[lower], names = true, append(names, name)
		}
	}
	slices.Reverse(names)
	return names
}

func traitsOf(run *trajectory.Run, report grading.Report) Traits {
	var t Traits
	models, asked, tools, routes, prompts, toolAt := nameSet{}, nameSet{}, nameSet{}, nameSet{}, nameSet{}, map[string]string{}
	for _, step := range run.Steps {
		switch call := step.ModelCall; {
		case call != nil:
			// A provider may change the model behind a name, and only the answer shows it.
			models[cmp.Or(call.ResponseModel, call.Model)], asked[call.Model] = true, true
			prompts[strings.Trim(call.PromptName+"@"+call.PromptVersion, "@")] = true
		case step.Routing != nil:
			routes[step.Routing.Decision] = true
		case step.ToolCall != nil:
			tools[step.ToolCall.Name], toolAt[step.ID] = true, ":"+step.ToolCall.Name
		}
	}
	codes, grades, faults := nameSet{}, nameSet{}, nameSet{}
	for _, grade := range report.Grades {
		grades[grade.Grader+":"+string(grade.Verdict)] = true
		for _, f := range grade.Findings {
			if codes[f.Code] = true; f.Severity != grading.SeverityInfo {
				faults[f.Code+toolAt[f.StepID]] = true
			}
		}
	}
	t.Models, t.Tools, t.Codes = models.sortedInAnyCase(), tools.sortedInAnyCase(), codes.sortedInAnyCase()
	t.AskedModels, t.Uses = asked.sortedInAnyCase(t.Models...), usesOf(t.Tools, run)
	t.Routes, t.Prompts, t.Grades, t.Faults = routes.sorted(), prompts.sorted(), grades.sorted(), faults.sorted()
	return t
}

func usesOf(tools []string, run *trajectory.Run) []ToolUse {
	uses, byName := make([]ToolUse, len(tools)), map[string]*ToolUse{}
	for i, tool := range tools {
		byName[strings.ToLower(tool)] = &uses[i]
	}
	timed := 0
	for _, step := range run.Steps {
		if step.ToolCall == nil {
			continue
		}
		use := byName[strings.ToLower(cutName(step.ToolCall.Name))]
		if use == nil {
			continue
		}
		use.Calls++
		switch step.ToolCall.Outcome {
		case trajectory.OutcomeError, trajectory.OutcomeNotExecuted:
			use.Outcomes, use.Errors = use.Outcomes+1, use.Errors+1
		case trajectory.OutcomeOK:
			use.Outcomes++
		default:
		}
		if step.SpanID != "" && step.End.After(step.Start) && timed < maxCalls {
			use.Seconds, timed = append(use.Seconds, float32(step.End.Sub(step.Start).Seconds())), timed+1
		}
	}
	return unlessEmpty(uses)
}
