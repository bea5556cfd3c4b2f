package grading

import (
	"regexp"
	"strings"

	"github.com/backstep-dev/backstep/grading/internal/wording"
)

const codeStoppedEarly = "stopped_early"

// announcement matches a closing sentence that promises to act at once.
var announcement = wording.New(`(?i)(?:^|[.!]\s+|\n)((?:(?:ok(?:ay)?|now|next|first|great|sure)[,!]? )?` +
	`(?:let me (?:now )?(?:check|look|search|fetch|find|pull|process|proceed|run|call|try|go ahead|transfer|update)` +
	`|I(?:['’]ll| will| am going to|['’]m going to) (?:now |first )(?:\w+)|I(?:['’]ll| will) (?:proceed|go ahead)` +
	`|(?:just )?(?:one|a) moment|please (?:hold|wait) (?:on|while|a moment))\b[^.?!\n]{0,200}[.…:!]*)\s*$`)

var conditional = regexp.MustCompile(`(?i)\?|\b(?:once|if|after|when|as soon as|please (?:confirm|provide|reply|let me know|tell|send))\b`)

// findUnkeptPromise reports an agent that says it is about to act, and never calls a tool again.
func findUnkeptPromise(p *pass) {
	if p.handedOver() || p.vouchedFor("") {
		return
	}
	from := 0
	if len(p.calls) > 0 {
		from = p.places[p.calls[len(p.calls)-1].step.ID] + 1
	}
	for i, step := range p.run.Steps[from:] {
		model := step.ModelCall
		// "Please hold on" is also what an agent says once it has handed a person over.
		if model == nil || step.ParentID != "" || len(model.Tools) == 0 || i == 0 && from > 0 && p.effectOf(p.calls[len(p.calls)-1]) != effectReads {
			continue
		}
		const closing = 400
		said := strings.TrimSpace(model.Output.Text())
		said = said[max(0, len(said)-closing):]
		if promise := announcement.FindStringSubmatch(said); promise != nil && !conditional.MatchString(said) {
			p.report(step, Finding{
				Code: codeStoppedEarly, Severity: SeverityError,
				Message: "The agent ended its turn with " + quote(promise[1]) + " and called no tool after that.",
			})
			return
		}
	}
}
