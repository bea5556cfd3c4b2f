package grading

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/backstep-dev/backstep/internal/canon"
)

// findVariedLoops reports a tool that is called again and again with reworded arguments, and answers
// the same each time. Other numbers or other words make another question, as in a scan of pages.
func findVariedLoops(p *pass) {
	for _, turns := range p.stretches() {
		var series []*call
		// These are of the series' first call, and are worked out only if its tool is called again.
		var words func() map[string]bool
		var result func() string
		for _, turn := range append(slices.Clip(turns), nil) {
			if len(turn) == 1 && len(series) > 0 {
				last, next := series[len(series)-1], turn[0]
				if next.Name == last.Name && next.Result != nil && p.effectOf(next) != effectWrites && !p.waited(last, next) && rewords(words(), argumentWords(next)) && resultKey(next) == result() {
					series = append(series, next)
					continue
				}
			}
			reportVariedLoop(p, series)
			series = nil
			if len(turn) == 1 && turn[0].Result != nil && turn[0].Arguments != nil {
				series = []*call{turn[0]}
				words = sync.OnceValue(func() map[string]bool { return argumentWords(turn[0]) })
				result = sync.OnceValue(func() string { return resultKey(turn[0]) })
			}
		}
	}
}

func reportVariedLoop(p *pass, series []*call) {
	counts := map[string]int{}
	for _, c := range series {
		// The exact repeats among them are a loop already.
		if counts[c.key]++; counts[c.key] >= loopLength {
			return
		}
	}
	// A tool that only takes notes answers nothing to anything.
	if len(series) < loopLength || strings.TrimSpace(*series[0].Result) == "" {
		return
	}
	first, last := series[0], series[len(series)-1]
	finding := Finding{
		Code: codeLoop, Severity: SeverityError,
		Message: fmt.Sprintf("%s was called %d times with slight variations, from %s to %s, and always answered %s.",
			label(first.Name), len(series), show(first.value), show(last.value), quote(*first.Result)),
	}
	// A few rewordings are a fair way to search, if they end in something.
	if last != p.calls[len(p.calls)-1] && len(series) == loopLength || p.replyAfter(last).stance() == admitsFailure && len(series) == loopLength {
		finding.Severity = SeverityWarning
	}
	p.report(first.step, finding)
}

// argumentWords returns the words of a call's values, without their plurals.
func argumentWords(c *call) map[string]bool {
	const longestValue = 500
	words := map[string]bool{}
	for _, leaf := range argumentLeaves(c) {
		text, isText := leaf.value.(string)
		if !isText {
			text = canon.Marshal(leaf.value)
		}
		if len(text) > longestValue {
			return nil
		}
		// A code is one thing, however many words stand beside it.
		if isText && !strings.Contains(text, " ") {
			words["="+strings.Join(runsOf(text), "")] = true
			continue
		}
		for _, run := range runsOf(text) {
			words[strings.TrimSuffix(run, "s")] = true
		}
	}
	return words
}

// rewords reports whether two calls share at least half of their words, and all their numbers and codes.
func rewords(a, b map[string]bool) bool {
	shared := 0
	for _, pair := range [][2]map[string]bool{{a, b}, {b, a}} {
		for word := range pair[0] {
			if pair[1][word] {
				shared++
			} else if strings.HasPrefix(word, "=") || strings.ContainsFunc(word, unicode.IsDigit) {
				return false
			}
		}
	}
	return shared > 0 && shared >= max(len(a), len(b))
}
