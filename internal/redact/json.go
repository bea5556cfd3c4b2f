package redact

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/backstep-dev/backstep/internal/canon"
)

// maxNesting keeps the validator, which recurses, within its stack. Deeper JSON is searched as prose.
const maxNesting = 10_000

func isJSON(text string) bool {
	start := strings.TrimLeft(text, " \t\r\n")
	if start == "" || strings.IndexByte(`{["`, start[0]) < 0 {
		return false
	}
	if strings.Count(text, "[")+strings.Count(text, "{") > maxNesting {
		for i, depth := 0, 0; i < len(text); i++ {
			switch text[i] {
			case '"':
				i = stringEnd(text, i)
			case ']', '}':
				depth--
			case '[', '{':
				if depth++; depth > maxNesting {
					return false
				}
			}
		}
	}
	return canon.Valid(text)
}

// stringEnd returns the place of the quote that closes the one at open, or the text's length.
func stringEnd(text string, open int) int {
	for i := open + 1; ; i++ {
		at := strings.IndexByte(text[i:], '"')
		if i += at; at < 0 {
			return len(text)
		}
		before := i
		for text[before-1] == '\\' {
			before--
		}
		if (i-before)%2 == 0 {
			return i
		}
	}
}

// jsonEdits searches each key, string and number of valid JSON. A number that is redacted becomes a string.
func (s *scanner) jsonEdits(label, text string, depth int) (edits []edit) {
	for i := 0; i < len(text) && !s.overflow; i++ {
		s.overflow = len(edits) > maxValues
		switch c := text[i]; {
		case c == '"':
			start := i + 1
			i = stringEnd(text, i)
			for _, e := range s.stringEdits(label, text[start:i], depth) {
				edits = append(edits, edit{start + e.start, start + e.end, e.with})
			}
			if strings.HasPrefix(strings.TrimLeft(text[i+1:], " \t\r\n"), ":") {
				label = text[start:i]
			}
		case c == '}':
			label = ""
		case c == '-' || isDigit(c):
			start := i
			for i+1 < len(text) && (isDigit(text[i+1]) || strings.IndexByte("+-.eE", text[i+1]) >= 0) {
				i++
			}
			if with, found := s.number(label, text[start:i+1]); found {
				edits = append(edits, edit{start, i + 1, `"` + with + `"`})
			}
		}
	}
	return edits
}

// number returns the token for a number that is a value as a whole.
func (s *scanner) number(label, literal string) (with string, found bool) {
	if !s.mayHold(literal) || countsTokens(label) {
		return "", false
	}
	if edits := s.plainEdits(label, literal); len(edits) == 1 && edits[0].end-edits[0].start == len(literal) {
		return edits[0].with, true
	}
	return "", false
}

// countsTokens keeps a custom pattern for digits away from a model's usage.
func countsTokens(label string) bool {
	return strings.HasSuffix(label, "_tokens") || strings.HasSuffix(label, "Tokens") || strings.Contains(label, "token_count") || strings.HasSuffix(label, "TokenCount")
}

// stringEdits searches what stands between a string's quotes.
func (s *scanner) stringEdits(label, quoted string, depth int) []edit {
	search := func(label string) []edit {
		switch {
		case !strings.Contains(quoted, `\`):
			return placeIn(quoted, s.edits(label, quoted, depth+1))
		case s.mayHold(quoted):
			return placeIn(quoted, s.edits(label, unescape(quoted), depth+1))
		}
		return nil
	}
	if len(quoted) <= maxLabelled {
		return search(label)
	}
	key := quotedText{quoted, depth}
	edits, seen := s.seen[key]
	if !seen {
		if edits = search(""); s.seen == nil || len(s.seen) == maxRemembered {
			s.seen = map[quotedText][]edit{}
		}
		if !s.overflow {
			s.seen[key] = edits
		}
	}
	return edits
}

// escapeAt reads the escape that a text starts with. A backslash that opens none stands for itself.
func escapeAt(text string) (r rune, length int) {
	if len(text) < 2 {
		return '\\', 1
	}
	if i := strings.IndexByte(`"\/'bfnrt`, text[1]); i >= 0 {
		return rune("\"\\/'\b\f\n\r\t"[i]), 2
	}
	first, isCode := codeAt(text)
	if !isCode {
		return '\\', 1
	}
	if !utf16.IsSurrogate(first) {
		return first, 6
	}
	second, _ := codeAt(text[6:])
	if r = utf16.DecodeRune(first, second); r != utf8.RuneError {
		return r, 12
	}
	return r, 6
}

func codeAt(text string) (rune, bool) {
	if len(text) < 6 || text[:2] != `\u` {
		return 0, false
	}
	code, err := strconv.ParseUint(text[2:6], 16, 16)
	return rune(code), err == nil
}

// unescape undoes one layer of escapes.
func unescape(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	for at := strings.IndexByte(text, '\\'); at >= 0; at = strings.IndexByte(text, '\\') {
		r, length := escapeAt(text[at:])
		out.WriteString(text[:at])
		out.WriteRune(r)
		text = text[at+length:]
	}
	out.WriteString(text)
	return out.String()
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// placeIn turns edits of the unescaped text into edits of the text itself.
func placeIn(text string, edits []edit) []edit {
	written, plain := 0, 0
	place := func(target int) int {
		for plain < target {
			run := strings.IndexByte(text[written:written+target-plain], '\\')
			if run < 0 {
				written, plain = written+target-plain, target
				break
			}
			r, length := escapeAt(text[written+run:])
			written, plain = written+run+length, plain+run+utf8.RuneLen(r)
		}
		return written
	}
	for i, e := range edits {
		edits[i] = edit{place(e.start), place(e.end), escaper.Replace(e.with)}
	}
	return edits
}
