package traffic

import (
	"math/rand/v2"
	"regexp"
	"strings"
)

// Each copy of a script has its own text, of the same length. Its ids and amounts are respelled, all in
// one way, so that they still agree with each other. In prose, one word in wordsPerSwap becomes another.
const (
	wordsPerSwap              = 4
	shortestWord, longestWord = 4, 16
	shortestCode              = 3
)

// tokens matches escapes and dates too, so that they are stepped over whole.
var tokens = regexp.MustCompile(`\\+u[0-9a-fA-F]{4}|\\+.|\d{4}-\d\d-\d\d(?:[T ][\d:]+)?|[A-Za-z0-9]+`)

// vocabulary has the words of some prose by their length, each as often as it was used.
type vocabulary [longestWord + 1][]string

func isWord(token string) bool {
	return len(token) >= shortestWord && len(token) <= longestWord && strings.Trim(token, "abcdefghijklmnopqrstuvwxyz") == ""
}

func (v *vocabulary) learn(prose string) {
	for _, token := range tokens.FindAllString(prose, -1) {
		if isWord(token) {
			v[len(token)] = append(v[len(token)], token)
		}
	}
}

// places are where the copies of a text differ.
type places struct {
	codes, words []stretch
	vocabulary   *vocabulary
}

func (p *places) findWords(text []byte, prose stretch, v *vocabulary) {
	p.vocabulary = v
	for _, at := range tokens.FindAllIndex(text[prose.start:prose.end], -1) {
		if word := (stretch{prose.start + at[0], prose.start + at[1]}); isWord(string(text[word.start:word.end])) && len(v[at[1]-at[0]]) > 0 {
			p.words = append(p.words, word)
		}
	}
}

func (p *places) findCodes(text []byte) {
	for _, at := range tokens.FindAllIndex(text, -1) {
		if token := string(text[at[0]:at[1]]); len(token) >= shortestCode && strings.ContainsAny(token, "0123456789") && !strings.ContainsAny(token, `\-`) {
			p.codes = append(p.codes, stretch{at[0], at[1]})
		}
	}
}

func (p *places) vary(text []byte, random *rand.Rand) {
	var spelling [256]byte
	for i := range spelling {
		spelling[i] = byte(i)
	}
	// Zero stays, since no number in JSON may start with it.
	for _, class := range [][]byte{spelling['1' : '9'+1], spelling['A' : 'Z'+1]} {
		random.Shuffle(len(class), func(i, j int) { class[i], class[j] = class[j], class[i] })
	}
	for _, code := range p.codes {
		for i := code.start; i < code.end; i++ {
			text[i] = spelling[text[i]]
		}
	}
	for i := random.IntN(wordsPerSwap); i < len(p.words); i += 1 + random.IntN(2*wordsPerSwap-1) {
		word := p.words[i]
		alike := p.vocabulary[word.end-word.start]
		copy(text[word.start:], alike[random.IntN(len(alike))])
	}
}
