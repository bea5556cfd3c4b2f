package grading

import (
	"strings"
	"unicode"
)

// effect is what a tool does to the world.
type effect int

const (
	effectUnknown effect = iota
	effectReads
	effectWrites
	// effectWaits is a tool that only lets time pass.
	effectWaits
)

// Tools are mostly named with an English verb. One that is in none of these lists says nothing.
var effectOfVerb = func() map[string]effect {
	verbs := map[string]effect{}
	for kind, list := range map[effect]string{
		effectWaits: "wait sleep delay",
		effectReads: "get list search find lookup look read fetch retrieve describe view show check count inspect browse",
		effectWrites: "create add insert append update modify edit change set write save upload delete remove drop cancel send post submit publish " +
			"book reserve buy purchase pay charge refund return exchange schedule enable disable suspend resume deploy merge approve assign grant revoke",
	} {
		for _, verb := range strings.Fields(list) {
			verbs[verb] = kind
		}
	}
	return verbs
}()

// effectOf believes the policy, and otherwise the first verb in the tool's name.
func (e *evidence) effectOf(c *call) effect {
	guess := effectOfName(c.Name)
	switch traits := e.traits(c); {
	case traits.ReadOnly != nil && *traits.ReadOnly && guess != effectWaits:
		return effectReads
	case traits.ReadOnly != nil && !*traits.ReadOnly, traits.Outward, traits.NeedsApproval && guess != effectReads:
		return effectWrites
	}
	return guess
}

func effectOfName(name string) effect {
	// A name may open with its server's or its plugin's, and a later word is more likely a noun.
	const mostWords = 3
	words := nameWords(name[strings.LastIndex(name, "__")+1:])
	for i, word := range words[:min(len(words), mostWords)] {
		if kind := effectOfVerb[word]; kind != effectUnknown && (i == 0 || kind != effectWrites || !verbIsAlsoNoun[word]) {
			// In refund_status or return_policy, even the first word is one.
			if kind == effectWrites && verbIsAlsoNoun[word] && wordsForFacts[words[len(words)-1]] {
				return effectUnknown
			}
			return kind
		}
	}
	return effectUnknown
}

var (
	verbIsAlsoNoun = wordSet("book change charge drop exchange post purchase refund resume return schedule set pay")
	wordsForFacts  = wordSet("status policy info details history rate rates search lookup")
)

func wordSet(list string) map[string]bool {
	set := map[string]bool{}
	for _, word := range strings.Fields(list) {
		set[word] = true
	}
	return set
}

// nameWords splits snake_case, camelCase and the like into lower-case words.
func nameWords(name string) []string {
	const longestName = 200
	var spaced strings.Builder
	spaced.Grow(min(len(name), longestName))
	previous := ' '
	for _, r := range name[:min(len(name), longestName)] {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			r = ' '
		} else if unicode.IsUpper(r) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(r))
		previous = r
	}
	return strings.Fields(spaced.String())
}
