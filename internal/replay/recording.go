package replay

import (
	"cmp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/fielddiff"
	"github.com/backstep-dev/backstep/trajectory"
)

// stepKey is what a step is matched by, beside how often it has been taken. Its position in the run
// never counts.
type stepKey struct {
	agent   string
	kind    trajectory.Kind
	name    string
	request string
}

// recording indexes the steps of runs that already happened. Forks share it, and never change it.
type recording struct {
	volatile volatile
	// agent stands in for an empty path. A stored fork names its agent even if its parent did not.
	agent string
	// asProgram keys tools by the arguments that the program passed, and not those that the model wrote.
	asProgram bool
	// takes holds the steps of each run by key: the parent's first, then those of its ancestors.
	takes []map[stepKey][]*trajectory.Step
	// agents lists the agents that took a step, by its key without one.
	agents map[stepKey][]string
	places map[*trajectory.Step]place
}

// place is where a recorded step stands.
type place struct {
	run        *indexedRun
	key        stepKey
	occurrence int
}

// newRecording indexes the parent and its ancestors. The later runs of the conversation continue
// the last of those.
func newRecording(lineage, later []*indexedRun, v volatile, asProgram bool) *recording {
	r := &recording{
		volatile: v, agent: lineage[0].Agent, asProgram: asProgram,
		agents: map[stepKey][]string{}, places: map[*trajectory.Step]place{},
	}
	for i, run := range slices.Concat(lineage, later) {
		if i < len(lineage) {
			r.takes = append(r.takes, map[stepKey][]*trajectory.Step{})
		}
		take := r.takes[len(r.takes)-1]
		for _, step := range run.Steps {
			if asProgram && !step.Resolvable || !asProgram && step.ToolCall == nil {
				continue
			}
			key := r.keyOf(step)
			r.places[step] = place{run, key, len(take[key])}
			take[key] = append(take[key], step)
			anyAgent := stepKey{"", key.kind, key.name, key.request}
			if !slices.Contains(r.agents[anyAgent], key.agent) {
				r.agents[anyAgent] = append(r.agents[anyAgent], key.agent)
			}
		}
	}
	return r
}

const agentSeparator = "\x00"

func (r *recording) key(path []string, kind trajectory.Kind, name, request string) stepKey {
	return stepKey{cmp.Or(strings.Join(path, agentSeparator), r.agent), kind, name, canon.Value(r.volatile.argumentsView(request))}
}

func (r *recording) keyOf(step *trajectory.Step) stepKey {
	name, request := r.requestOf(step)
	return r.key(step.AgentPath, step.Kind, name, request)
}

func (r *recording) requestOf(step *trajectory.Step) (name, request string) {
	switch call := step.ToolCall; {
	case call != nil && r.asProgram && len(call.Attempts) > 0:
		return call.Name, call.Attempts[0].Arguments
	case call != nil && call.Arguments == nil:
		return call.Name, "(unknown)"
	case call != nil:
		return call.Name, *call.Arguments
	case step.Approval != nil:
		return step.Approval.Tool, step.Approval.Arguments
	case step.Retrieval != nil:
		return step.Name, step.Retrieval.Query
	}
	return step.Name, ""
}

// nearest compares a request with the recorded one of that kind and name which it is most like.
func (r *recording) nearest(steps []*trajectory.Step, kind trajectory.Kind, name, request string) (differences []fielddiff.Difference, found bool) {
	const mostTried = 50
	tried, sent := 0, r.volatile.argumentsView(request)
	for _, step := range steps {
		if recordedName, recorded := r.requestOf(step); step.Kind == kind && recordedName == name && tried < mostTried {
			tried++
			if d := fielddiff.Values(r.volatile.argumentsView(recorded), sent); !found || len(d) < len(differences) {
				differences, found = d, true
			}
		}
	}
	return differences, found
}

// playhead is one fork's use of a recording. An answer is served once: a step that is taken more
// often than it was recorded has none.
type playhead struct {
	*recording
	used map[occurrence]bool
	// spent counts, by key, the leading occurrences that are all used.
	spent map[stepKey]int
}

type occurrence struct {
	key stepKey
	n   int
}

func (r *recording) play() *playhead {
	return &playhead{recording: r, used: map[occurrence]bool{}, spent: map[stepKey]int{}}
}

// pass counts a recorded step as taken.
func (p *playhead) pass(step *trajectory.Step) {
	if at, indexed := p.places[step]; indexed {
		p.used[occurrence{at.key, at.occurrence}] = true
	}
}

// next counts a step as taken. It returns the parent's step that it repeats, and the nearest run's
// that has an answer; either may be nil. Equal calls that run at once are told apart by callID.
func (p *playhead) next(key stepKey, callID string) (repeats, answer *trajectory.Step) {
	for p.used[occurrence{key, p.spent[key]}] {
		p.spent[key]++
	}
	n, own := p.spent[key], p.takes[0][key]
	for i := n; callID != "" && i < len(own) && own[i].ToolCall != nil && own[i].ToolCall.RequestedBy == own[n].ToolCall.RequestedBy; i++ {
		if own[i].ToolCall.CallID == callID && !p.used[occurrence{key, i}] {
			n = i
			break
		}
	}
	p.used[occurrence{key, n}] = true
	if n < len(own) {
		repeats = own[n]
	}
	for _, take := range p.takes {
		if steps := take[key]; n < len(steps) && hasAnswer(steps[n]) {
			return repeats, steps[n]
		}
	}
	return repeats, nil
}

func hasAnswer(step *trajectory.Step) bool {
	switch {
	case step.ToolCall != nil:
		return resultOf(step) != nil || len(step.ToolCall.Attempts) > 0
	case step.Error != "":
		return true
	case step.Approval != nil:
		return step.Approval.Granted != nil
	case step.Retrieval != nil:
		return step.Retrieval.Documents != nil || step.Origin != trajectory.OriginLive
	case step.Critique != nil:
		return step.Critique.Passed != nil
	case step.Routing != nil:
		return step.Routing.Decision != ""
	}
	return step.Plan != nil && (step.Plan.Text != "" || len(step.Plan.Steps) > 0)
}

// resultOf returns what a model is told of a call: its result, or the error that it threw.
func resultOf(step *trajectory.Step) *string {
	if step.ToolCall.Result == nil && step.Error != "" {
		return new("Error: " + step.Error)
	}
	return step.ToolCall.Result
}
