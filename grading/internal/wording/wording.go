// Package wording has regular expressions for prose. Go's take about 100 ns a byte on alternatives of
// words, so these first look for a literal that every match must hold, which most texts lack.
package wording

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
)

// Pattern gives the same results as a regexp.Regexp.
type Pattern struct {
	compiled func() *regexp.Regexp
	// cues are in lower case, and every match holds one.
	cues func() []string
}

// New returns a pattern, which is compiled when it is first used, and panics then if it is not valid.
func New(expression string) *Pattern {
	return &Pattern{
		compiled: sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) }),
		cues: sync.OnceValue(func() []string {
			tree, err := syntax.Parse(expression, syntax.Perl)
			if err != nil {
				panic(err)
			}
			// The long s is the one letter that matches another without becoming it in lower case.
			return append(fewest(required(tree)), "ſ")
		}),
	}
}

func (p *Pattern) mayMatch(text string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(p.cues(), func(cue string) bool { return strings.Contains(text, cue) })
}

// MatchString is [regexp.Regexp.MatchString].
func (p *Pattern) MatchString(text string) bool {
	return p.mayMatch(text) && p.compiled().MatchString(text)
}

// FindStringSubmatch is [regexp.Regexp.FindStringSubmatch].
func (p *Pattern) FindStringSubmatch(text string) []string {
	if !p.mayMatch(text) {
		return nil
	}
	return p.compiled().FindStringSubmatch(text)
}

// FindString is [regexp.Regexp.FindString].
func (p *Pattern) FindString(text string) string {
	if !p.mayMatch(text) {
		return ""
	}
	return p.compiled().FindString(text)
}

// Remove returns a text without its matches.
func (p *Pattern) Remove(text string) string {
	if !p.mayMatch(text) {
		return text
	}
	return p.compiled().ReplaceAllString(text, "")
}

// mostCues keeps the search for cues cheaper than the expression.
const mostCues = 48

// required returns literals of which every match holds one. The empty one says nothing.
func required(re *syntax.Regexp) (cues []string) {
	if all := spellings(re); all != nil {
		return all
	}
	switch re.Op {
	case syntax.OpCapture, syntax.OpPlus:
		return required(re.Sub[0])
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			cues = append(cues, required(sub)...)
		}
		return cues
	case syntax.OpConcat:
		cues, run := []string{""}, []string{""}
		for _, sub := range re.Sub {
			if run = joined(run, spellings(sub)); run == nil {
				run = spellings(sub)
			}
			if cues = rarer(rarer(cues, run), required(sub)); run == nil {
				run = []string{""}
			}
		}
		return cues
	default:
		return []string{""}
	}
}

// spellings returns all that an expression can match, or nil if that is too many.
func spellings(re *syntax.Regexp) (all []string) {
	switch re.Op {
	case syntax.OpLiteral:
		return []string{strings.ToLower(string(re.Rune))}
	case syntax.OpEmptyMatch, syntax.OpWordBoundary, syntax.OpNoWordBoundary, syntax.OpBeginText, syntax.OpEndText, syntax.OpBeginLine, syntax.OpEndLine:
		return []string{""}
	case syntax.OpCharClass:
		for bounds := range slices.Chunk(re.Rune, 2) {
			for r := bounds[0]; r <= bounds[1] && len(all) <= mostCues; r++ {
				all = append(all, strings.ToLower(string(r)))
			}
		}
	case syntax.OpConcat:
		all = []string{""}
		for _, sub := range re.Sub {
			all = joined(all, spellings(sub))
		}
	case syntax.OpQuest, syntax.OpCapture, syntax.OpAlternate:
		if re.Op == syntax.OpQuest {
			all = []string{""}
		}
		for _, sub := range re.Sub {
			some := spellings(sub)
			if some == nil {
				return nil
			}
			all = append(all, some...)
		}
	default:
	}
	if len(all) > mostCues {
		return nil
	}
	return all
}

func joined(heads, tails []string) (all []string) {
	if len(heads)*len(tails) > mostCues {
		return nil
	}
	for _, head := range heads {
		for _, tail := range tails {
			all = append(all, head+tail)
		}
	}
	return all
}

// rarer returns the list whose shortest cue is longer.
func rarer(a, b []string) []string {
	byLength := func(x, y string) int { return len(x) - len(y) }
	if b != nil && len(slices.MinFunc(b, byLength)) > len(slices.MinFunc(a, byLength)) {
		return b
	}
	return a
}

// fewest drops the cues that hold another.
func fewest(cues []string) (kept []string) {
	slices.SortStableFunc(cues, func(a, b string) int { return len(a) - len(b) })
	for _, cue := range cues {
		if !slices.ContainsFunc(kept, func(shorter string) bool { return strings.Contains(cue, shorter) }) {
			kept = append(kept, cue)
		}
	}
	return kept
}
