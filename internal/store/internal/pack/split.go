package pack

import (
	"iter"
	"strings"
)

// part is a range of a text. For an object that is closed, arrays is how many it is inside of.
type part struct{ start, end, arrays int }

// split cuts JSON text around each outermost object that sits directly in an array, which is
// where every chat format keeps its messages and tools. Other text comes back whole.
//
// The parts always add up to text, valid JSON or not. A cut depends only on the bytes before
// it, so a history that has grown is cut in the same places as before, and can be cut from the
// end of one of those parts on.
func split(text string, start, arrays int) iter.Seq[part] {
	return func(yield func(part) bool) {
		if opensJSON(text) {
			for i := start; i < len(text); i++ {
				switch text[i] {
				case '"':
					i = closingQuote(text, i)
				case '[':
					arrays++
				case ']':
					arrays--
				case '{':
					if arrays <= 0 {
						continue
					}
					object := part{i, objectEnd(text, i), arrays}
					if object.end == len(text) {
						object.arrays = 0 // It may have been cut off.
					}
					if i > start && !yield(part{start: start, end: i}) || !yield(object) {
						return
					}
					start, i = object.end, object.end-1
				}
			}
		}
		if start < len(text) {
			yield(part{start: start, end: len(text)})
		}
	}
}

func opensJSON(text string) bool {
	text = strings.TrimLeft(text, " \t\r\n")
	return text != "" && (text[0] == '[' || text[0] == '{')
}

// objectEnd returns the offset after the object that opens at start, or len(text) if it never closes.
func objectEnd(text string, start int) int {
	depth := 0
	for i := start; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = closingQuote(text, i)
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
	return len(text)
}

// closingQuote returns the offset of the quote that ends the string opened at open, or len(text).
func closingQuote(text string, open int) int {
	for i := open; ; {
		n := strings.IndexByte(text[i+1:], '"')
		if n < 0 {
			return len(text)
		}
		i += 1 + n
		before := i - 1
		for text[before] == '\\' {
			before--
		}
		if (i-before)%2 == 1 {
			return i
		}
	}
}
