// Package pyrepr reads the text of Python values, which several emitters write in place of JSON.
package pyrepr

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"
)

// ClassKey holds the name of an object that was written as a call, such as Interrupt(value=1).
const ClassKey = "__class__"

const maxDepth = 64

// JSON returns the JSON of a Python literal. Tuples and sets become lists, and a call becomes an
// object whose positional arguments are keyed by their index. It reads the text once.
func JSON(repr string) (string, bool) {
	p := parser{rest: repr}
	if !p.value(0) || strings.TrimSpace(p.rest) != "" {
		return "", false
	}
	return string(p.out), true
}

// Leading is JSON for the literal that opens a text.
func Leading(text string) (string, bool) {
	p := parser{rest: text}
	ok := p.value(0)
	return string(p.out), ok
}

// OrJSON returns the JSON of a Python dict or list, and any other text, JSON included, as it is.
func OrJSON(text string) string {
	if text == "" || text[0] != '{' && text[0] != '[' || json.Valid([]byte(text)) {
		return text
	}
	if converted, ok := JSON(text); ok {
		return converted
	}
	return text
}

type parser struct {
	rest string
	out  []byte
}

func (p *parser) take(token string) bool {
	var found bool
	p.rest, found = strings.CutPrefix(strings.TrimLeft(p.rest, " \t\r\n"), token)
	return found
}

func (p *parser) value(depth int) bool {
	switch {
	case depth > maxDepth:
		return false
	case p.take("["):
		return p.items('[', "]", ']', func(int) bool { return p.value(depth + 1) })
	case p.take("("):
		return p.items('[', ")", ']', func(int) bool { return p.value(depth + 1) })
	case p.take("{"):
		return p.dictOrSet(depth + 1)
	case p.take("<"):
		return p.opaque(depth + 1)
	}
	word := p.word()
	if p.rest != "" && (p.rest[0] == '\'' || p.rest[0] == '"') && (word == "" || word == "b") {
		return p.quoted()
	}
	if constant, known := constants[word]; known {
		p.out = append(p.out, constant...)
		return true
	}
	if word != "" && strings.IndexByte("-0123456789", word[0]) >= 0 {
		p.out = append(p.out, word...)
		return json.Valid([]byte(word))
	}
	return word != "" && p.take("(") && p.call(word, depth+1)
}

var constants = map[string]string{"None": "null", "True": "true", "False": "false", "nan": "null", "inf": "null", "-inf": "null"}

func (p *parser) word() string {
	end := strings.IndexFunc(p.rest, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("_.+-", r)
	})
	if end < 0 {
		end = len(p.rest)
	}
	word := p.rest[:end]
	p.rest = p.rest[end:]
	return word
}

// items reads what stands between commas up to the closer, and writes it between two JSON brackets.
func (p *parser) items(opening byte, closer string, closing byte, item func(index int) bool) bool {
	p.out = append(p.out, opening)
	for i := 0; !p.take(closer); i++ {
		if i > 0 {
			if !p.take(",") {
				return false
			}
			if p.take(closer) {
				break
			}
			p.out = append(p.out, ',')
		}
		if !item(i) {
			return false
		}
	}
	p.out = append(p.out, closing)
	return true
}

func (p *parser) dictOrSet(depth int) bool {
	start, isSet := len(p.out), false
	ok := p.items('{', "}", '}', func(i int) bool {
		key := len(p.out)
		if !p.value(depth) {
			return false
		}
		if !p.take(":") {
			isSet = isSet || i == 0
			return isSet
		}
		switch p.out[key] {
		case '[', '{':
			return false
		case '"':
		default:
			p.out = strconv.AppendQuote(p.out[:key], string(p.out[key:]))
		}
		p.out = append(p.out, ':')
		return !isSet && p.value(depth)
	})
	if ok && isSet {
		p.out[start], p.out[len(p.out)-1] = '[', ']'
	}
	return ok
}

func (p *parser) call(class string, depth int) bool {
	p.out = append(p.out, `{"`+ClassKey+`":"`+class+`"`...)
	if p.take(")") {
		p.out = append(p.out, '}')
		return true
	}
	return p.items(',', ")", '}', func(i int) bool {
		p.take("")
		before := p.rest
		key := p.word()
		if key == "" || !p.take("=") {
			key, p.rest = strconv.Itoa(i), before
		}
		p.out = append(p.out, `"`+key+`":`...)
		return p.value(depth)
	})
}

// opaque reads <Role.USER: 'user'> as its value, and <object at 0x1> as null.
func (p *parser) opaque(depth int) bool {
	if p.word() != "" && p.take(":") {
		return p.value(depth) && p.take(">")
	}
	var closed bool
	_, p.rest, closed = strings.Cut(p.rest, ">")
	p.out = append(p.out, "null"...)
	return closed
}

func (p *parser) quoted() bool {
	quote := p.rest[0]
	p.rest, p.out = p.rest[1:], append(p.out, '"')
	for p.rest != "" && p.rest[0] != quote {
		if len(p.rest) > 1 && p.rest[0] == '\\' && (p.rest[1] == '\'' || p.rest[1] == '"') {
			p.char(rune(p.rest[1]))
			p.rest = p.rest[2:]
			continue
		}
		char, _, rest, err := strconv.UnquoteChar(p.rest, quote)
		if err != nil {
			// Python keeps an escape that it does not know, and allows a lone surrogate.
			char, rest = rune(p.rest[0]), p.rest[1:]
		}
		p.char(char)
		p.rest = rest
	}
	p.out = append(p.out, '"')
	return p.take(string(quote))
}

func (p *parser) char(char rune) {
	const hex = "0123456789abcdef"
	switch {
	case char == '"' || char == '\\':
		p.out = utf8.AppendRune(append(p.out, '\\'), char)
	case char == '\n':
		p.out = append(p.out, `\n`...)
	case char < ' ':
		p.out = append(p.out, '\\', 'u', '0', '0', hex[char>>4], hex[char&15])
	default:
		p.out = utf8.AppendRune(p.out, char)
	}
}
