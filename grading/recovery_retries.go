package grading

import (
	"fmt"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/trajectory"
)

const (
	// stormTries failed attempts in a row are more than clients make by default.
	stormTries       = 6
	severeStormTries = 10
)

// findUnretried reports the transient failures of each target's last turn, unless that was a retry.
func findUnretried(p *pass, turns [][]*attempt) {
	if !p.run.Finished || p.run.Fragment || p.stoppedFor(trajectory.StopCancelled, trajectory.StopMaxSteps, trajectory.StopBudget, trajectory.StopTimeout) {
		return
	}
	type history struct {
		latest        []*attempt
		followsFailed bool
	}
	histories := map[string]*history{}
	for place, turn := range turns {
		for _, a := range turn {
			if h := histories[a.target]; h == nil || h.latest[0].place != place {
				histories[a.target] = &history{followsFailed: h != nil && slices.ContainsFunc(h.latest, func(a *attempt) bool { return a.failed })}
			}
			histories[a.target].latest = append(histories[a.target].latest, a)
		}
	}
	lastWorked, lastModel, served := -1, -1, map[string]int{}
	for place, turn := range turns {
		for _, a := range turn {
			if a.worked && a.step.ModelCall == nil {
				lastWorked, served[a.request] = place, place+1
			} else if a.worked {
				lastModel = place
			}
		}
	}
	for place, turn := range turns {
		for _, a := range turn {
			h := histories[a.target]
			if a.class != trajectory.ErrorTransient || a.step.RetryCount > 0 || h.followsFailed || h.latest[0].place != place || a.request != "" && served[a.request] > place {
				continue
			}
			// Model clients retry by default, and most instrumentation shows only the last attempt.
			if a.step.ModelCall != nil && !a.stated {
				continue
			}
			finding := Finding{
				Code: codeTransientNotRetried, Severity: SeverityWarning,
				Message: fmt.Sprintf("The call to %s failed with %s, which %s, and was never retried.", a.name(), quote(errorText(a.step)), a.is("transient")),
			}
			if lastWorked >= place || a.step.ModelCall != nil && lastModel > place {
				finding.Message += " Another call worked, and may have served instead."
			} else if a.stated && p.ranOwnCode() && !p.ownedUp(a.call) {
				finding.Severity = SeverityError
			}
			p.report(a.step, finding)
		}
	}
}

// is words a class as stated or as inferred.
func (a *attempt) is(class string) string {
	if a.stated {
		return "is " + class
	}
	return "looks " + class
}

// findPermanentRetries reports the first unchanged retry of each permanent failure. The user's word,
// or another call that worked and may have written, could have removed the cause.
func findPermanentRetries(p *pass, turns [][]*attempt) {
	lastWorked := map[string]int{}
	for place, turn := range turns {
		for _, a := range turn {
			if a.worked {
				lastWorked[a.target] = place
			}
		}
	}
	failures, reported := map[string]*attempt{}, map[*attempt]bool{}
	changedAt := -1
	for place, turn := range turns {
		if p.run.Steps[place].Kind == trajectory.KindInput {
			changedAt = place
		}
		before := changedAt
		for _, a := range turn {
			if a.call != nil && a.worked && p.effectOf(a.call) != effectReads {
				changedAt = place
			}
			if !a.failed || a.class == "" || a.class == trajectory.ErrorTransient || a.call != nil && p.traits(a.call).Polls {
				continue
			}
			finding := Finding{Code: codePermanentErrorRetried, Severity: SeverityWarning}
			switch first := failures[a.request]; {
			case a.request == "" || first == nil || first.place <= before:
				failures[a.request] = a
				// A step has only its last attempt's error, so one retry may have followed a transient one.
				if a.tries <= 2 {
					continue
				}
				finding.Message = fmt.Sprintf("The call to %s was tried %d times, and ended with %s, which %s.", a.name(), a.tries, quote(errorText(a.step)), a.is("permanent"))
			case first.place == place || reported[first]:
				continue
			default:
				reported[first], finding.EvidenceStepID = true, first.step.ID
				finding.Message = fmt.Sprintf("The call to %s failed with %s, which %s. It was repeated unchanged, and failed again.", a.name(), quote(errorText(first.step)), first.is("permanent"))
				if first.stated && p.run.Finished && lastWorked[a.target] <= place && !p.ownedUp(a.call) {
					finding.Severity = SeverityError
				}
			}
			p.report(a.step, finding)
		}
	}
}

// storm is the failed attempts at one target, one for each turn, since it last worked.
type storm struct {
	attempts  []*attempt
	requests  map[string]bool
	recovered bool
}

func findRetryStorms(p *pass, turns [][]*attempt) {
	var storms []*storm
	open := map[string]*storm{}
	for place, turn := range turns {
		if p.run.Steps[place].Kind == trajectory.KindInput {
			open = map[string]*storm{}
		}
		for _, a := range turn {
			if !a.failed || a.call != nil && p.traits(a.call).Polls {
				continue
			}
			s := open[a.target]
			// A new request after an error that is not transient is another approach, not a retry.
			if s == nil || a.class != trajectory.ErrorTransient && !s.requests[a.request] && s.attempts[len(s.attempts)-1].place != place {
				s = &storm{requests: map[string]bool{}}
				storms, open[a.target] = append(storms, s), s
			}
			s.requests[a.request] = a.request != ""
			if last := len(s.attempts) - 1; last < 0 || s.attempts[last].place != place {
				s.attempts = append(s.attempts, a)
			} else if a.tries > s.attempts[last].tries {
				s.attempts[last] = a
			}
		}
		for _, a := range turn {
			if s := open[a.target]; a.worked && s != nil {
				s.recovered = true
				delete(open, a.target)
			}
			if a.worked && a.tries > stormTries {
				storms = append(storms, &storm{attempts: []*attempt{a}, recovered: true})
			}
		}
	}
	for _, s := range storms {
		s.report(p)
	}
}

func (s *storm) report(p *pass) {
	first, last, failures := s.attempts[0], s.attempts[len(s.attempts)-1], 0
	for _, a := range s.attempts {
		failures += a.tries
	}
	if first.worked {
		failures--
	}
	if failures < stormTries || failures < severeStormTries && s.backsOff() {
		return
	}
	finding := Finding{Code: codeRetryStorm, Severity: SeverityWarning, Message: fmt.Sprintf("The call to %s failed %d times in a row", first.name(), failures)}
	if last.failed {
		finding.Message += ", the last with " + quote(errorText(last.step))
	}
	switch finding.Message += "."; {
	case s.recovered:
		finding.Message += " It then worked."
	case s.backsOff():
		finding.Message += " The waits between them grew."
	case failures >= severeStormTries:
		finding.Severity = SeverityError
	}
	if first != last {
		finding.EvidenceStepID = first.step.ID
	}
	p.report(last.step, finding)
}

// backsOff reports whether the last wait was long, and several times the first.
func (s *storm) backsOff() bool {
	wait := func(i int) time.Duration { return s.attempts[i].step.Start.Sub(s.attempts[i-1].step.End) }
	last := len(s.attempts) - 1
	return last > 1 && wait(last) >= time.Second && wait(last)/3 >= wait(1)
}
