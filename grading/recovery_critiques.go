package grading

import (
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// critiqueRound is a critique with a verdict, and what came before it.
type critiqueRound struct {
	step   *trajectory.Step
	passed bool
	// author is the model call whose work was judged, or nil.
	author *trajectory.Step
	// actions counts the different tool calls that had worked by then.
	actions int
	// previous is the same critic's last round since the user spoke, or nil.
	previous *critiqueRound
}

// critiqueRounds returns the run's rounds in order, and the steps that ran inside a critique.
func (e *evidence) critiqueRounds() (rounds []*critiqueRound, critics map[string]bool) {
	critics = map[string]bool{}
	latest, done := map[string]*critiqueRound{}, map[string]bool{}
	var author, earlierAuthor *trajectory.Step
	for place, calls := range e.callsByPlace() {
		step := e.run.Steps[place]
		if step.Critique != nil || critics[step.ParentID] {
			critics[step.ID] = true
		}
		switch {
		case step.Kind == trajectory.KindInput:
			latest, author, earlierAuthor = map[string]*critiqueRound{}, nil, nil
		case step.ModelCall != nil && step.Error == "" && !critics[step.ID]:
			author, earlierAuthor = step, author
		case step.Critique != nil && step.Critique.Passed != nil:
			// The critic's own model call may stand before the critique instead of inside it.
			const shortestFeedback = 8
			if feedback := step.Critique.Feedback; author != nil && len(feedback) >= shortestFeedback && e.run.Steps[place-1] == author && strings.Contains(author.ModelCall.Output.Text(), feedback) {
				critics[author.ID], author, earlierAuthor = true, earlierAuthor, nil
			}
			critic := step.Name + "\x00" + strings.Join(step.AgentPath, "\x00")
			round := &critiqueRound{step: step, passed: *step.Critique.Passed, author: author, actions: len(done), previous: latest[critic]}
			// A critic that judges one reply several times is judging its parts, such as each of its calls.
			if before := round.previous; before != nil && author != nil && before.author == author {
				if !before.passed {
					continue
				}
				round.previous = before.previous
			}
			rounds, latest[critic] = append(rounds, round), round
		}
		for _, c := range calls {
			if c.Outcome == trajectory.OutcomeOK && !critics[step.ID] {
				if c.Arguments == nil {
					done[c.step.ID] = true
				} else {
					done[c.key] = true
				}
			}
		}
	}
	return rounds, critics
}

// passingLater returns the rounds whose critic passed the work in a later round.
func passingLater(rounds []*critiqueRound) map[*critiqueRound]bool {
	passes := map[*critiqueRound]bool{}
	for _, r := range slices.Backward(rounds) {
		passes[r.previous] = passes[r.previous] || r.passed || passes[r]
	}
	return passes
}

// work returns what a round judged, as a key, or nothing if the trace does not show it.
func (r *critiqueRound) work() string {
	if r.author == nil || r.author.ModelCall.Output == nil {
		return strings.Join(strings.Fields(r.step.Input), " ")
	}
	output := r.author.ModelCall.Output
	var calls []string
	for _, part := range output.PartsOf(trajectory.PartToolCall) {
		if part.Omitted {
			return ""
		}
		calls = append(calls, canon.Call(part.ToolName, &part.Content))
	}
	if len(calls) > 0 {
		slices.Sort(calls)
		return strings.Join(calls, "\x00")
	}
	return strings.Join(strings.Fields(output.Text()), " ")
}

// findUnchangedRevisions reports the first round that changed nothing in each series of rejections.
func findUnchangedRevisions(p *pass) {
	if !slices.ContainsFunc(p.run.Steps, func(step *trajectory.Step) bool { return step.Critique != nil }) {
		return
	}
	rounds, _ := p.critiqueRounds()
	passesLater := passingLater(rounds)
	reported := map[*critiqueRound]bool{}
	for _, r := range rounds {
		before := r.previous
		if before == nil || before.passed {
			continue
		}
		p.checked++
		if reported[r] = reported[before]; r.passed || reported[r] {
			continue
		}
		finding := Finding{Code: codeUnchangedRevision, Severity: SeverityWarning, EvidenceStepID: before.step.ID}
		step, feedback, work := r.step, before.step.Critique.Feedback, r.work()
		switch earlier := before.previous; {
		case work != "" && work == before.work() && slices.Equal(strings.Fields(r.step.Input), strings.Fields(before.step.Input)) && r.actions == before.actions:
			finding.Message = fmt.Sprintf("%s rejected the work%s, and the same work was handed in again.", label(r.step.Name), saying(feedback))
			if r.author != nil && r.author.ModelCall.Output != nil {
				if step = r.author; p.run.Finished && !passesLater[r] && !p.ownedUp(nil) {
					finding.Severity = SeverityError
				}
			}
		case feedback != "" && feedback == r.step.Critique.Feedback && earlier != nil && !earlier.passed && feedback == earlier.step.Critique.Feedback:
			finding.Message = fmt.Sprintf("%s rejected the work three times in a row%s.", label(r.step.Name), saying(feedback))
		default:
			continue
		}
		reported[r] = true
		p.report(step, finding)
	}
}

func saying(feedback string) string {
	if feedback == "" {
		return ""
	}
	return " with " + quote(feedback)
}
