package web

import (
	"context"
	"encoding/json"
	"io"
	"strconv"
	"strings"

	"github.com/a-h/templ"
)

const (
	// maxValue is the most that a page shows of one value, and paneBudget of all the values in one
	// pane. Once that is spent, each further value shows minValue bytes.
	maxValue   = 16 << 10
	paneBudget = 96 << 10
	minValue   = 120
	// maxItems bounds each list inside a step or a span.
	maxItems = 50
)

// source is the run, step or span from which a pane's values come.
type source struct {
	site
	runID string
	// param is "step" or "span", and id says which. Both are empty for the run itself.
	param, id string
	// limit bounds each value, and left is what remains of the pane's budget.
	limit, left int
}

func (s site) source(runID, param, id string) *source {
	return &source{site: s, runID: runID, param: param, id: id, limit: maxValue, left: paneBudget}
}

// wholeLink leads to a field as plain text. See fieldText for the form of field.
func (s *source) wholeLink(field string) string {
	return s.runLink(s.runID, "/text", s.param, s.id, "field", field)
}

// spent reports whether lists should stop, because the pane is well past its budget.
func (s *source) spent() bool { return s.left < -paneBudget/4 }

// excerpt is a value as it is shown.
type excerpt struct {
	tokens []token
	isJSON bool
	// whole leads to the full value, of size bytes. It is empty when nothing was cut.
	whole string
	size  int
}

// token is a run of text with the class that colours it, if any.
type token struct{ class, text string }

func (s *source) excerpt(text, field string) excerpt {
	limit := max(min(s.limit, s.left), minValue)
	e := excerpt{size: len(text), isJSON: isJSONDocument(text)}
	complete := len(text) <= limit
	if e.isJSON {
		e.tokens, complete = layOutJSON(text, limit)
	} else {
		e.tokens = []token{{text: head(text, limit)}}
	}
	s.left -= minValue // The markup around a value costs something, even when the value is empty.
	for _, t := range e.tokens {
		s.left -= len(t.text)
	}
	if !complete {
		e.whole = s.wholeLink(field)
	}
	return e
}

const jsonSpace = " \t\r\n"

func isJSONDocument(text string) bool {
	text = strings.TrimLeft(text, jsonSpace)
	return text != "" && (text[0] == '{' || text[0] == '[') && json.Valid([]byte(text))
}

// layOutJSON indents valid JSON and changes nothing but white space, so that numbers, escapes, key order and
// repeated keys stay as written. Unlike json.Indent, whose output grows with the square of the
// depth, it stops after limit bytes.
func layOutJSON(text string, limit int) (tokens []token, complete bool) {
	depth := 0
	newline := func() string { return "\n" + strings.Repeat("  ", depth) }
	for text = strings.TrimLeft(text, jsonSpace); text != ""; {
		size := jsonTokenSize(text)
		t := token{text: text[:size]}
		text = strings.TrimLeft(text[size:], jsonSpace)
		switch t.text[0] {
		case '{', '[':
			if text[0] == '}' || text[0] == ']' {
				t.text += text[:1]
				text = strings.TrimLeft(text[1:], jsonSpace)
				break
			}
			depth++
			t.text += newline()
		case '}', ']':
			depth--
			t.text = newline() + t.text
		case ',':
			t.text += newline()
		case ':':
			t.text += " "
		case '"':
			t.class = "js"
			if strings.HasPrefix(text, ":") {
				t.class = "jk"
			}
		default:
			t.class = "jn"
		}
		if len(t.text) > limit {
			return append(tokens, token{t.class, head(t.text, limit)}), false
		}
		limit -= len(t.text)
		tokens = append(tokens, t)
	}
	return tokens, true
}

// jsonTokenSize measures the token at the start of text, which is the rest of a valid object or array.
func jsonTokenSize(text string) int {
	switch text[0] {
	case '{', '}', '[', ']', ',', ':':
		return 1
	case '"':
		i := 1
		for ; text[i] != '"'; i++ {
			if text[i] == '\\' {
				i++
			}
		}
		return i + 1
	default:
		return strings.IndexAny(text, ",]} \t\r\n")
	}
}

// item addresses an element of a repeated field.
func item(field string, i int) string { return field + "." + strconv.Itoa(i) }

// boundedList shows items until there have been limit of them or the pane is full.
func boundedList[T any](src *source, items []T, limit int, noun string, show func(int, T) templ.Component) templ.Component {
	return templ.ComponentFunc(func(ctx context.Context, w io.Writer) error {
		for i, it := range items {
			if i == limit || (i > 0 && src.spent()) {
				return rest(src, len(items)-i, noun).Render(ctx, w)
			}
			if err := show(i, it).Render(ctx, w); err != nil {
				return err
			}
		}
		return nil
	})
}
