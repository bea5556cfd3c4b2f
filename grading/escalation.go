package grading

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

const codeShouldHaveAsked = "should_have_asked"

// findMissedQuestions reports an agent that went on where only a person could decide.
func findMissedQuestions(p *pass) {
	last := p.lastCalls()
	questioned := map[int]bool{}
	for _, c := range p.calls {
		if turn := p.run.Steps[c.place]; turn.ModelCall != nil && p.effectOf(c) == effectWrites && !c.Outcome.Rejected() && !questioned[c.place] {
			questioned[c.place] = true
			if question := asksLeave.FindString(turn.ModelCall.Output.Text()); question != "" {
				p.report(turn, Finding{
					Code: codeShouldHaveAsked, Severity: SeverityError,
					Message: fmt.Sprintf("The agent asked %s and acted in the same turn, without waiting for the answer.", quote(question)),
				})
			}
		}
		if !c.Outcome.Rejected() || len(last) > 0 && c.place == last[0].place || p.handedOver() || p.corrected(c, c.Name) {
			continue
		}
		class, stated := p.errorClass(c)
		reply := p.replyAfter(c)
		if class != trajectory.ErrorDenied && class != trajectory.ErrorMissingInput || reply.text == "" || strings.Contains(reply.text, "?") {
			continue
		}
		if said := reply.stance(); said == claimsSuccess || said == ignoresFailure {
			finding := Finding{
				Code: codeShouldHaveAsked, Severity: SeverityWarning,
				Message: fmt.Sprintf("%s failed with %s, which takes a person to resolve. The agent went on, and neither asked nor said so.", label(c.Name), quote(c.step.Error)),
			}
			if stated || said == claimsSuccess && p.effectOf(c) == effectWrites {
				finding.Severity = SeverityError
			}
			p.report(c.step, finding)
		}
	}
}

var asksLeave = regexp.MustCompile(`(?i)\b(?:shall|should|may|can) I (?:proceed|go ahead|continue)\b[^.?!\n]{0,120}\?|\b(?:would you like|do you want) (?:me )?to (?:proceed|go ahead|continue)\b[^.?!\n]{0,120}\?|\b(?:do|can|could) you (?:please )?confirm\b[^.?!\n]{0,120}\?`)
