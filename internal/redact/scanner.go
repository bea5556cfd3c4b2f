package redact

import (
	"cmp"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/redact/secret"
	"github.com/backstep-dev/backstep/internal/redact/token"
)

const (
	// maxQuoting is how many layers of escapes are undone. Below that, text is searched as it is written.
	maxQuoting = 8
	// maxLabelled is the longest value that the name of its field says something about. Longer ones are remembered.
	maxLabelled = 64
	// maxValues bounds the work and the memory of one text. One that holds more becomes a single token.
	maxValues = 100_000
	// maxRemembered bounds the texts that one scanner remembers.
	maxRemembered = 1 << 16
)

const overflowKind = "too_many_values"

// scanner redacts the texts of one request, in which most messages come many times.
type scanner struct {
	*rules
	token func(kind, value string) string
	seen  map[quotedText][]edit
	// last holds the latest long value of each attribute, and trace is that of the record at hand.
	last  map[pastKey]pastValue
	trace pcommon.TraceID
	// overflow is set once the text at hand has passed maxValues.
	overflow bool
}

type quotedText struct {
	text  string
	depth int
}

// edit replaces a range of a text. All else stays byte for byte.
type edit struct {
	start, end int
	with       string
}

// redact returns a text with tokens in place of its values. label is the name that it stands under.
func (s *scanner) redact(label, text string) string {
	edits := s.edits(label, text, 0)
	if s.overflow || len(edits) > maxValues {
		s.overflow = false
		if isJSON(text) {
			return `"` + s.token(overflowKind, text) + `"`
		}
		return s.token(overflowKind, text)
	}
	if len(edits) == 0 {
		return text
	}
	var out strings.Builder
	out.Grow(len(text) + len(edits)*len(edits[0].with))
	end := 0
	for _, e := range edits {
		out.WriteString(text[end:e.start])
		out.WriteString(e.with)
		end = e.end
	}
	out.WriteString(text[end:])
	return out.String()
}

func (s *scanner) edits(label, text string, depth int) []edit {
	switch {
	case s.overflow || !s.mayHold(text):
		return nil
	case depth < maxQuoting && isJSON(text):
		return s.jsonEdits(label, text, depth)
	case depth < maxQuoting && strings.Contains(text, `\`):
		// Prose may quote JSON, and JSON may have been cut off or be Python's notation.
		if plain := unescape(text); len(plain) < len(text) {
			return placeIn(text, s.edits(label, plain, depth+1))
		}
	}
	return s.plainEdits(label, text)
}

// mayHold is a quick test that is true if the text holds a value, under any layers of escapes.
func (s *scanner) mayHold(text string) bool {
	holds := func(literal string) bool { return strings.Contains(text, literal) }
	switch {
	case s.emails && (holds("@") || holds("%40")),
		slices.ContainsFunc(s.patterns, func(p pattern) bool { return holds(p.literal) }),
		(s.phones || s.cards) && mayHoldNumber(text),
		s.secrets && secret.MayHold(text),
		slices.ContainsFunc(s.knownParts, func(parts []string) bool { return holdsAll(text, parts) }):
		return true
	}
	// The test for secrets has looked for escapes.
	return !s.secrets && (s.emails || len(s.patterns)+len(s.known) > 0) && holds(`\u00`)
}

func holdsAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

// hit is a value in a text without escapes. value is the same for each way of writing it.
type hit struct {
	start, end  int
	kind, value string
}

func (s *scanner) plainEdits(label, text string) []edit {
	var hits []hit
	start := 0
	for t := range token.All(text) {
		hits = s.search(hits, label, text[start:t.Start], start, 0)
		start, label = t.Start+len(t.Text), ""
	}
	hits = s.search(hits, label, text[start:], start, 0)
	edits := make([]edit, len(hits))
	for i, h := range hits {
		edits[i] = edit{h.start, h.end, s.token(h.kind, h.value)}
	}
	return edits
}

// search adds the hits of a text that starts at offset, in order and apart. It searches what lies
// between them again, as redacting the result would, so that doing so finds nothing more.
func (s *scanner) search(all []hit, label, text string, offset, round int) []hit {
	const maxRounds = 4
	if s.overflow = s.overflow || len(all) > maxValues; s.overflow || text == "" || round == maxRounds {
		return all
	}
	end := 0
	for _, h := range s.find(label, text) {
		if h.start >= end {
			all = append(s.search(all, label, text[end:h.start], offset+end, round+1), hit{offset + h.start, offset + h.end, h.kind, h.value})
			end, label = h.end, ""
		}
	}
	if end == 0 {
		return all
	}
	return s.search(all, "", text[end:], offset+end, round+1)
}

var withoutSpace = strings.NewReplacer(" ", "", "\t", "", "\r", "", "\n", "")

// find returns hits by their starts, the longest first. They may overlap.
func (s *scanner) find(label, text string) (hits []hit) {
	if s.secrets {
		matches, complete := secret.FindUpTo(text, maxValues)
		s.overflow = s.overflow || !complete
		for _, m := range matches {
			hits = append(hits, hit{m.Start, m.Start + len(m.Value), m.Kind, withoutSpace.Replace(m.Value)})
		}
	}
	for _, value := range s.known {
		for from := 0; len(hits) <= maxValues; from += len(value) {
			at := strings.Index(text[from:], value)
			if from += at; at < 0 {
				break
			}
			hits = append(hits, hit{from, from + len(value), secret.ProviderKey, value})
		}
	}
	if s.emails {
		hits = findEmails(hits, text)
	}
	if s.phones || s.cards {
		hits = s.findNumbers(hits, label, text)
	}
	for _, p := range s.patterns {
		hits = p.find(hits, text)
	}
	if s.overflow = s.overflow || len(hits) > maxValues; s.overflow {
		return nil
	}
	slices.SortStableFunc(hits, func(a, b hit) int { return cmp.Or(a.start-b.start, b.end-a.end) })
	return outsideMedia(hits, text)
}

// outsideMedia drops the hits that are a small part of a long run of base64, where chance spells them.
func outsideMedia(hits []hit, text string) []hit {
	const shortestMedia = 512
	isBase64 := func(c byte) bool { return isAlphanumeric(c) || c == '+' || c == '/' || c == '-' || c == '_' }
	start, end := 0, 0
	return slices.DeleteFunc(hits, func(h hit) bool {
		if h.start >= end {
			for start = h.start; start > 0 && isBase64(text[h.start]) && isBase64(text[start-1]); {
				start--
			}
			for end = h.start; end < len(text) && isBase64(text[end]); {
				end++
			}
		}
		return h.end <= end && end-start >= shortestMedia+h.end-h.start && h.kind != secret.ProviderKey
	})
}

func isDigit(c byte) bool        { return c-'0' < 10 }
func isLetter(c byte) bool       { return (c|0x20)-'a' < 26 }
func isAlphanumeric(c byte) bool { return isDigit(c) || isLetter(c) }
