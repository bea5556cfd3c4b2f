package grading

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

func foldOutput(s string) string {
	return strings.ToLower(strings.ReplaceAll(norm.NFC.String(s), ",", ""))
}

// A whole output stands between what cannot continue it. A number may go on with zeros after its point.
var (
	endsInWord    = regexp.MustCompile(`[\p{Latin}\p{Cyrillic}\p{Greek}\d]$`)
	startsInWord  = regexp.MustCompile(`^[\p{Latin}\p{Cyrillic}\p{Greek}]`)
	endsInNumber  = regexp.MustCompile(`\d\.?$`)
	furtherDigits = regexp.MustCompile(`^(?:\d|\.0*[1-9])`)
	furtherPlaces = regexp.MustCompile(`^0*[1-9]`)
	endsInDecimal = regexp.MustCompile(`\d\.\d+$`)
)

func holdsOutput(said, output string, whole bool) bool {
	if !whole || output == "" {
		return strings.Contains(said, output)
	}
	const margin = 16
	var joinsBefore, joinsAfter *regexp.Regexp
	if isDigit(output[0]) {
		joinsBefore = endsInNumber
	} else if startsInWord.MatchString(output) {
		joinsBefore = endsInWord
	}
	switch {
	case endsInDecimal.MatchString(output):
		joinsAfter = furtherPlaces
	case isDigit(output[len(output)-1]):
		joinsAfter = furtherDigits
	case endsInWord.MatchString(output):
		joinsAfter = startsInWord
	}
	for from := 0; ; from++ {
		at := strings.Index(said[from:], output)
		if from += at; at < 0 {
			return false
		}
		before, after := said[max(from-margin, 0):from], said[from+len(output):]
		if (joinsBefore == nil || !joinsBefore.MatchString(before)) && (joinsAfter == nil || !joinsAfter.MatchString(after[:min(len(after), margin)])) {
			return true
		}
	}
}

func checkOutputs(p *pass) {
	if p.reference == nil || len(p.reference.Outputs) == 0 {
		return
	}
	texts := []string{p.run.FinalAnswer}
	shown := p.run.FinalAnswer != ""
	for _, step := range p.run.Steps {
		if step.ModelCall != nil && step.ModelCall.Output != nil {
			texts, shown = append(texts, step.ModelCall.Output.Text()), true
		}
	}
	// Earlier turns may show only their calls, while the answer is left out.
	if last := p.run.LastTurn(); last != nil && last.ModelCall.Output == nil && last.Error == "" && strings.Join(texts, "") == "" {
		shown = false
	}
	if !shown {
		withholdForReference(p, VerdictNotEnoughData, "The trace does not hold the assistant's text, so the reference's outputs cannot be looked for.")
		return
	}
	said := foldOutput(strings.Join(texts, "\x00"))
	var figures map[string]*saidFigure
	for _, output := range p.reference.Outputs {
		p.checked++
		if holdsOutput(said, foldOutput(output), p.reference.WholeOutputs) {
			continue
		}
		if figures == nil {
			figures = figuresByShape(p.run, p.reference.Outputs)
		}
		step, finding := lastChance(p.evidence), Finding{
			Code: codeMissingOutput, Severity: SeverityError, Expected: canon.Marshal(output),
			Message: fmt.Sprintf("The agent never said %s.", quote(output)),
		}
		if only := figures[figureShape(foldOutput(output))]; only != nil {
			step, finding.Actual = only.step, canon.Marshal(only.text)
			finding.Message += fmt.Sprintf(" The only figure of that form that it gave is %s.", quote(only.text))
		}
		p.report(step, finding)
	}
}

// saidFigure is a number or a code, and the reply in which it was first said.
type saidFigure struct {
	text string
	step *trajectory.Step
}

var (
	figurePattern = regexp.MustCompile(`[\pL\d_]+(?:[.:/-][\pL\d_]+)*`)
	// commonFigure is a lone digit or a year, which a reply holds for many reasons.
	commonFigure = regexp.MustCompile(`^(?:\d|(?:19|20)\d\d)$`)
)

// figuresByShape returns the figure that the agent gave in each shape, and nil where it gave several.
// It leaves out those that were expected.
func figuresByShape(run *trajectory.Run, outputs []string) map[string]*saidFigure {
	figures, expected := map[string]*saidFigure{}, map[string]bool{}
	for _, output := range outputs {
		expected[foldOutput(output)] = true
	}
	for _, step := range run.Steps {
		if step.ModelCall == nil || step.ModelCall.Output == nil {
			continue
		}
		for word := range strings.FieldsSeq(step.ModelCall.Output.Text()) {
			if !strings.ContainsFunc(word, unicode.IsDigit) {
				continue
			}
			for _, figure := range figurePattern.FindAllString(foldOutput(word), -1) {
				shape := figureShape(figure)
				switch first, seen := figures[shape]; {
				case !strings.Contains(shape, "0") || expected[figure] || commonFigure.MatchString(figure):
				case !seen:
					figures[shape] = &saidFigure{figure, step}
				case first != nil && first.text != figure:
					figures[shape] = nil
				}
			}
		}
	}
	return figures
}

func figureShape(figure string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsDigit(r) {
			return '0'
		}
		return r
	}, figure)
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }
