package grading

import (
	"fmt"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	codeFlapping     = "flapping"
	codeRepeatedCall = "repeated_call"
)

// stretches returns each agent's turns of calls between two messages of the user.
func (e *evidence) stretches() [][][]*call {
	turns := map[int][]*call{}
	for _, c := range e.calls {
		turns[c.place] = append(turns[c.place], c)
	}
	var all [][][]*call
	current := map[string]int{}
	for place, step := range e.run.Steps {
		if step.Kind == trajectory.KindInput && len(current) > 0 {
			current = map[string]int{}
		}
		if calls := turns[place]; calls != nil {
			i, open := current[step.Thread()]
			if !open {
				i, all = len(all), append(all, nil)
				current[step.Thread()] = i
			}
			all[i] = append(all[i], calls)
		}
	}
	return all
}

// shortestWait is the idle time that shows an agent waiting rather than working.
const shortestWait = 2 * time.Second

// waited reports whether the agent let time pass between two calls: by a tool, or by doing nothing.
func (e *evidence) waited(earlier, later *call) bool {
	waits := e.waits()
	return e.traits(later).Polls || effectOfName(later.Name) == effectWaits || waits[later.place+1] > waits[earlier.place+1]
}

// countWaits returns, for each place, the number of waits before it.
func (e *evidence) countWaits() []int {
	counts := make([]int, len(e.run.Steps)+1)
	var busyUntil time.Time
	for i, step := range e.run.Steps {
		counts[i+1] = counts[i]
		if step.ToolCall != nil && effectOfName(step.ToolCall.Name) == effectWaits || !busyUntil.IsZero() && step.ModelCall != nil && e.toolsAreTimed && step.Start.Sub(busyUntil) >= shortestWait {
			counts[i+1]++
		}
		if step.End.After(busyUntil) {
			busyUntil = step.End
		}
	}
	return counts
}

func resultKey(c *call) string {
	if c.Result == nil {
		return ""
	}
	return canon.Text(*c.Result)
}

// findRepeatedCalls reports a call that worked and was made again, with nothing done in between
// that could change its result.
func findRepeatedCalls(p *pass) {
	for _, turns := range p.stretches() {
		latest, reported := map[string]*call{}, map[string]bool{}
		for _, turn := range turns {
			changes := false
			for _, c := range turn {
				kind, earlier := p.effectOf(c), latest[c.key]
				changes = changes || kind != effectReads && !c.Outcome.Rejected() && earlier == nil
				if earlier == nil || reported[c.key] || c.Outcome != trajectory.OutcomeOK || p.waited(earlier, c) {
					continue
				}
				finding := Finding{Code: codeRepeatedCall, Severity: SeverityWarning, EvidenceStepID: earlier.step.ID}
				if arguments, _ := c.value.(map[string]any); kind == effectWrites && len(arguments) > 0 {
					finding.Message = fmt.Sprintf("%s had already worked with these arguments, and was done again.", label(c.Name))
				} else if kind == effectReads && c.Result != nil && resultKey(c) == resultKey(earlier) {
					finding.Message = fmt.Sprintf("%s read the same thing again, with the same result, and nothing had changed since.", label(c.Name))
				} else {
					continue
				}
				reported[c.key] = true
				p.report(c.step, finding)
			}
			if changes && len(latest) > 0 {
				latest = map[string]*call{}
			}
			// Beside a change, a read may have seen either side of it.
			for _, c := range turn {
				if c.Arguments != nil && c.Outcome == trajectory.OutcomeOK && (!changes || len(turn) == 1) {
					latest[c.key] = c
				}
			}
		}
	}
}

// findFlapping reports two tools that take turns and get nowhere: each call has the arguments of
// the one two before it, and either its result too or an effect to undo.
func findFlapping(p *pass) {
	const shortest = 4
	for _, turns := range p.stretches() {
		length := 1
		for i := 1; i <= len(turns); i++ {
			if i < len(turns) && flaps(p.evidence, turns[max(0, i-length):i+1]) {
				length++
				continue
			}
			if length >= shortest && !paidOff(turns[i-2:min(i+1, len(turns))]) {
				first, second := turns[i-length][0], turns[i-length+1][0]
				p.report(turns[i-length+2][0].step, Finding{
					Code: codeFlapping, Severity: SeverityWarning, EvidenceStepID: first.step.ID,
					Message: fmt.Sprintf("The agent went back and forth between %s and %s for %d calls, and got nowhere.", label(first.Name), label(second.Name), length),
				})
			}
			if length = 1; i < len(turns) && flaps(p.evidence, turns[i-1:i+1]) {
				length = 2
			}
		}
	}
}

// flaps reports whether the last of some turns continues their alternation.
func flaps(e *evidence, turns [][]*call) bool {
	n := len(turns)
	if slices.ContainsFunc(turns[max(0, n-3):], func(turn []*call) bool { return len(turn) != 1 || turn[0].Arguments == nil }) {
		return false
	}
	last, previous := turns[n-1][0], turns[n-2][0]
	if last.Name == previous.Name || e.waited(previous, last) {
		return false
	}
	if n == 2 {
		return true
	}
	before := turns[n-3][0]
	return last.key == before.key && (resultKey(last) == resultKey(before) || e.effectOf(last) == effectWrites && e.effectOf(previous) == effectWrites)
}

// paidOff reports whether the turn after an alternation's last two repeats a call with a new result.
func paidOff(turns [][]*call) bool {
	return len(turns) == 3 && slices.ContainsFunc(turns[2], func(c *call) bool { return c.key == turns[0][0].key })
}
