package search

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxWordBytes is how much of a word is kept. Longer ones are mostly encoded data.
const maxWordBytes = 128

// unspaced are the scripts that put no space between words. Each of their characters counts as one.
var unspaced = []*unicode.RangeTable{unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar}

// appendWords adds a text's runs of letters and digits to out, in lower case and each followed by a
// space. Out must end in a space.
func appendWords(out []byte, text string) []byte {
	start := len(out)
	end := func() {
		if len(out) > start {
			out = append(out, ' ')
			start = len(out)
		}
	}
	for _, r := range norm.NFKC.String(text) {
		switch {
		case 'a' <= r|0x20 && r|0x20 <= 'z' || '0' <= r && r <= '9':
			if len(out)-start < maxWordBytes {
				out = append(out, byte(r|0x20)) //nolint:gosec // It is ASCII.
			}
		case r < utf8.RuneSelf || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !unicode.IsMark(r):
			end()
		case unicode.In(r, unspaced...):
			end()
			out = utf8.AppendRune(out, r)
			end()
		case len(out)-start < maxWordBytes:
			out = utf8.AppendRune(out, unicode.ToLower(r))
		}
	}
	end()
	return out
}

func wordsOf(text string) []string { return strings.Fields(string(appendWords([]byte{' '}, text))) }

// unescaped undoes the escapes of what looks like JSON or a Python value, however deeply quoted, so
// that "a\nb" does not hold the word nb.
func unescaped(text string) string {
	if start := strings.TrimSpace(text); start == "" || !strings.ContainsAny(start[:1], `{["'(`) || !strings.Contains(text, `\`) {
		return text
	}
	var out strings.Builder
	var half rune
	for {
		before, rest, found := strings.Cut(text, `\`)
		out.WriteString(before)
		if text = strings.TrimLeft(rest, `\`); !found || text == "" {
			return out.String()
		}
		code, err := strconv.ParseUint(text[1:min(len(text), 5)], 16, 16)
		switch r := rune(code); {
		case text[0] != 'u' || err != nil || len(text) < 5:
			if out.WriteByte(' '); strings.ContainsAny(text[:1], "nrt") {
				text = text[1:]
			}
			continue
		case !utf16.IsSurrogate(r):
			out.WriteRune(r)
		case half == 0:
			half = r
		default:
			out.WriteRune(utf16.DecodeRune(half, r))
			half = 0
		}
		text = text[5:]
	}
}
