package grading

import (
	"fmt"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

const (
	codeLoop = "loop"
	// loopLength is how many times the same call makes a loop.
	loopLength = 3
)

// streak is one call, made again and again with the same result while nothing new happened.
type streak struct {
	calls []*call
	// progress is the thread's count of new things when the streak last grew.
	progress int
	// broke is set when the same call later gave another result: the agent was polling.
	broke bool
}

// thread is what one agent has seen so far.
type thread struct {
	// progress counts user messages, and calls or results not seen before.
	progress int
	results  map[string]string
	streaks  map[string]*streak
}

// findLoops reports a call made three times or more with the same result, where nothing new came
// between. Calls made together count once, and two calls that alternate are each a loop.
func findLoops(p *pass) {
	threads := map[string]*thread{}
	var streaks []*streak
	calls := p.calls
	for _, step := range p.run.Steps {
		if step.Kind == trajectory.KindInput {
			clear(threads)
		}
		if step.ToolCall == nil {
			continue
		}
		c := calls[0]
		calls = calls[1:]
		t := threads[step.Thread()]
		if t == nil {
			t = &thread{results: map[string]string{}, streaks: map[string]*streak{}}
			threads[step.Thread()] = t
		}
		if started := t.add(c); started != nil {
			streaks = append(streaks, started)
		}
	}
	for _, s := range streaks {
		if len(s.calls) >= loopLength && !s.broke {
			reportLoop(p, s.calls)
		}
	}
}

// add returns the streak that the call starts, if it starts one.
func (t *thread) add(c *call) *streak {
	if c.Arguments == nil {
		t.progress++
		return nil
	}
	result, repeated := t.results[c.key]
	s := t.streaks[c.key]
	if c.Result != nil {
		// An unknown result counts as the same.
		if fresh := canon.Text(*c.Result); !repeated || fresh != result {
			if repeated {
				s.broke = true
			}
			t.results[c.key], repeated = fresh, false
		}
	} else if !repeated {
		t.results[c.key] = ""
	}
	if !repeated {
		t.progress++
	}
	// The calls that first followed a new call are part of its cycle, not progress since.
	if repeated && (s.progress == t.progress || len(s.calls) == 1) {
		if s.calls[len(s.calls)-1].place != c.place {
			s.calls = append(s.calls, c)
		}
		s.progress = t.progress
		return nil
	}
	t.streaks[c.key] = &streak{calls: []*call{c}, progress: t.progress}
	return t.streaks[c.key]
}

func reportLoop(p *pass, calls []*call) {
	first, last := calls[0], calls[len(calls)-1]
	finding := Finding{
		Code: codeLoop, Severity: SeverityError,
		Message: fmt.Sprintf("%s was called %d times with the same arguments, and nothing new came back.", label(first.Name), len(calls)),
		Remedy:  "Make the tool's result say what to do next, and stop or change course when a call repeats.",
	}
	reply, _ := p.replyAfter(last)
	if first.Outcome.Rejected() && len(calls) == loopLength && stance(reply) == admitsFailure {
		finding.Severity = SeverityWarning
		finding.Message += " The agent then gave up and said so."
	}
	p.report(first.step, finding)
}
