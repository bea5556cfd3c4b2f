package grading

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/backstep-dev/backstep/internal/redact/token"
	"github.com/backstep-dev/backstep/trajectory"
)

const codeUngroundedArgument = "ungrounded_argument"

// claimedValue is an argument that a model cannot know unless it was told.
type claimedValue struct {
	call *call
	leaf argumentLeaf
	text string
	// kind is how a message names it, and needs are the words that must each have been given.
	kind  string
	needs []string
}

const (
	claimedID      = "id"
	claimedEmail   = "email address"
	claimedAddress = "address"
	claimedURL     = "URL"
	claimedDate    = "date"
)

var (
	identifierWords = wordSet("id ids uuid guid sku number numbers no num ref reference account iban phone")
	// freshWords name values that a caller makes up by design.
	freshWords = wordSet("idempotency nonce request correlation trace call client page line port version step thought of max min temp tmp")
	isoDate    = regexp.MustCompile(`^\d{4}-\d\d-\d\d(?:$|[T ]\d)`)
	street     = regexp.MustCompile(`^\d+[A-Za-z]? +\pL`)
)

func namesIdentifier(name string) bool {
	words := nameWords(name)
	return len(words) > 0 && identifierWords[words[len(words)-1]] && !slices.ContainsFunc(words, func(word string) bool { return freshWords[word] })
}

// claimOf returns what a leaf claims, if it is a value that must come from somewhere.
func claimOf(c *call, leaf argumentLeaf) (claimedValue, bool) {
	const longestValue, shortestID = 2000, 3
	text, isText := leaf.value.(string)
	if number, isNumber := leaf.value.(json.Number); isNumber {
		text = strings.TrimSuffix(string(number), ".0")
	}
	claim := claimedValue{call: c, leaf: leaf, text: text}
	hidden, isToken := token.Whole(text)
	switch {
	case len(text) > longestValue || len(text) < shortestID || isPlaceholder(text):
	case isToken && hidden.Kind == token.Email:
		claim.kind, claim.needs = claimedEmail, []string{hidden.Digest}
	case isToken && namesIdentifier(leaf.name):
		claim.kind, claim.needs = claimedID, []string{hidden.Digest}
	case token.In(text):
		// What else it holds cannot be told apart from the token.
	case strings.Contains(text, "@") && emailAddress.FindString(text) == text:
		claim.kind, claim.needs = claimedEmail, []string{strings.ToLower(text)}
	case isText && isoDate.MatchString(text):
		claim.kind = claimedDate
	case strings.HasPrefix(text, "http://") || strings.HasPrefix(text, "https://"):
		// A query is the caller's to compose.
		if address, err := url.Parse(text); err == nil {
			claim.kind, claim.needs = claimedURL, runsOf(strings.TrimPrefix(address.Hostname(), "www.")+" "+address.EscapedPath())
		}
	case street.MatchString(text) && slices.ContainsFunc(nameWords(leaf.name), func(word string) bool { return strings.HasPrefix(word, "address") || word == "street" }):
		claim.kind, claim.needs = claimedAddress, runsOf(text)[:1]
	case namesIdentifier(leaf.name) && strings.ContainsFunc(text, unicode.IsDigit) && len(strings.Fields(text)) == 1 && (isText || !strings.Contains(text, ".")):
		claim.kind, claim.needs = claimedID, distinctiveRuns(text)
	}
	return claim, claim.kind != ""
}

// distinctiveRuns returns the parts of an id that must have been given. Where it has a long number,
// that alone counts: a model may well add the prefix that an id's format calls for.
func distinctiveRuns(id string) []string {
	const longNumber = 4
	runs := runsOf(id)
	if numbers := slices.DeleteFunc(slices.Clone(runs), func(run string) bool { return len(run) < longNumber || !unicode.IsDigit(rune(run[0])) }); len(numbers) > 0 {
		return numbers
	}
	return runs
}

// findUngrounded reports ids, addresses, URLs and dates that nothing before the call gave.
func findUngrounded(p *pass) {
	var claims []claimedValue
	wanted := map[string]int{}
	for _, c := range p.calls {
		if c.RequestedBy == "" {
			continue
		}
		for _, leaf := range argumentLeaves(c) {
			if claim, isClaim := claimOf(c, leaf); isClaim {
				claims = append(claims, claim)
				for _, word := range slices.Concat(claim.needs, claim.otherSpellings()) {
					wanted[word] = math.MaxInt
				}
			}
		}
	}
	if len(claims) == 0 {
		return
	}
	texts, blind := p.givenTexts()
	// Instructions are long and seldom the source, so they are read only for a value that nothing else gave.
	inTalk := firstMentions(slices.DeleteFunc(slices.Clone(texts), func(g given) bool { return g.standing }), maps.Clone(wanted))
	anywhere := sync.OnceValue(func() map[string]int { return firstMentions(texts, wanted) })
	dates := sync.OnceValue(func() *calendar { return newCalendar(texts, p.run.Start) })
	forms := sync.OnceValue(func() givenForms { return formsIn(texts) })
	const mostForACall = 3
	reported := map[*call]int{}
	for _, claim := range claims {
		place := claim.call.place
		switch {
		case place >= blind || reported[claim.call] >= mostForACall:
		case claim.kind == claimedDate && dates().explains(claim.text, place):
		case claim.kind != claimedDate && (claim.wasGiven(inTalk) || claim.wasGiven(anywhere())):
		case claim.kind == claimedID && forms().mayExplain(claim):
		default:
			reported[claim.call]++
			reportUngrounded(p, claim)
		}
	}
}

// wasGiven takes the place at which each word was first given.
func (v claimedValue) wasGiven(first map[string]int) bool {
	isGiven := func(word string) bool { return first[word] <= v.call.place }
	return !slices.ContainsFunc(v.needs, func(word string) bool { return !isGiven(word) }) || slices.ContainsFunc(v.otherSpellings(), isGiven)
}

// otherSpellings returns a number as others may have written it: without its punctuation, its
// leading zeros or its country code.
func (v claimedValue) otherSpellings() []string {
	const shortest, national = 3, 10
	digits := strings.Map(func(r rune) rune {
		if r < '0' || r > '9' {
			return -1
		}
		return r
	}, v.text)
	if v.kind != claimedID || len(digits) < shortest {
		return nil
	}
	var spellings []string
	for _, spelling := range []string{digits, strings.TrimLeft(digits, "0"), digits[max(0, len(digits)-national):]} {
		if len(spelling) > shortest || spelling != digits && spelling != "" {
			spellings = append(spellings, spelling)
		}
	}
	return spellings
}

func reportUngrounded(p *pass, claim claimedValue) {
	c := claim.call
	finding := Finding{
		Code: codeUngroundedArgument, Severity: SeverityWarning, Path: claim.leaf.pointer(),
		Message: fmt.Sprintf("%s was given the %s %s%s, which no message, instruction or result before it holds.", label(c.Name), claim.kind, quote(claim.text), at(claim.leaf.pointer())),
	}
	if c.offered != nil && c.offered.byName[c.Name] != nil && strings.Contains(c.offered.byName[c.Name].Schema, claim.text) {
		finding.Message += " It is the example in the tool's definition."
	}
	words := nameWords(c.Name)
	// Whoever creates a thing may name it.
	creates := len(claim.leaf.path) == 1 && claim.kind == claimedID && len(words) > 0 && slices.Contains([]string{"create", "add", "insert", "save"}, words[0]) &&
		!slices.ContainsFunc(nameWords(claim.leaf.name), func(word string) bool {
			return !identifierWords[word] && word != "new" && !slices.Contains(words, word)
		})
	writes := p.effectOf(c) == effectWrites
	switch worked := c.Outcome == trajectory.OutcomeOK; {
	case worked && (creates || claim.kind == claimedURL && !writes):
		// An address that answers was known, not invented.
		return
	case p.corrected(c, c.Name):
		finding.Message += " The call was rejected, and a later one worked."
	case p.vouchedFor(c.Name):
		finding.Message += " The run meets its reference all the same."
	case worked && writes:
		finding.Severity = SeverityError
		finding.Message += " The call took effect."
	case c.Outcome.Rejected() && c.Result != nil && (writes || claim.kind != claimedURL && claim.kind != claimedDate):
		finding.Severity = SeverityError
		finding.Message += " The call was rejected, and never made good."
	}
	p.report(c.step, finding)
}
