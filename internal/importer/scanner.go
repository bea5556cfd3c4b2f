package importer

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/text"
)

// scanner cuts text into JSON values. Unlike a decoder it can go on after a broken one, which it
// does at the next line that opens a value and is indented no further.
type scanner struct {
	limits limits
	source *bufio.Reader
	// The text to come is window, then held, and then the source's.
	window, held []byte
	err          error

	line int
	// indent counts the blanks that open the line, and lineIsBlank says that they are all of it so far.
	indent      int
	lineIsBlank bool

	buffer []byte
}

const endOfText = -1

// peek returns the next byte. Every kind of line end is one '\n'.
func (s *scanner) peek() int {
	if len(s.window) == 0 && !s.refill() {
		return endOfText
	}
	return int(s.window[0])
}

func (s *scanner) refill() bool {
	if s.window, s.held = s.held, nil; len(s.window) > 0 {
		return true
	}
	if s.err != nil {
		return false
	}
	if _, s.err = s.source.Peek(1); s.err != nil {
		return false
	}
	s.window, _ = s.source.Peek(s.source.Buffered())
	_, _ = s.source.Discard(len(s.window))
	if bytes.IndexByte(s.window, '\r') >= 0 {
		endsInReturn := s.window[len(s.window)-1] == '\r'
		s.window = bytes.ReplaceAll(bytes.ReplaceAll(s.window, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
		if endsInReturn {
			if next, _ := s.source.Peek(1); string(next) == "\n" {
				_, _ = s.source.Discard(1)
			}
		}
	}
	return true
}

// advance passes the byte that peek returned.
func (s *scanner) advance() {
	switch c := s.window[0]; {
	case c == '\n':
		s.line, s.indent, s.lineIsBlank = s.line+1, 0, true
	case c != ' ' && c != '\t':
		s.lineIsBlank = false
	case s.lineIsBlank:
		s.indent++
	}
	s.window = s.window[1:]
}

// skip passes the bytes of a set, and returns the next.
func (s *scanner) skip(set string) int {
	c := s.peek()
	for ; c != endOfText && strings.IndexByte(set, byte(c)) >= 0; c = s.peek() { //nolint:gosec // It is a byte.
		s.advance()
	}
	return c
}

func opensValue(c int) bool { return c == '{' || c == '[' }

// resume goes on to the next line that opens a value within an indentation, and returns the start
// of what it passed.
func (s *scanner) resume(indent int) string {
	const quoted = 200
	var passed []byte
	for c := s.peek(); c != endOfText && (!opensValue(c) || !s.lineIsBlank || s.indent > indent); c = s.peek() {
		if len(passed) < quoted {
			passed = append(passed, s.window[0])
		}
		s.advance()
	}
	return string(passed)
}

// junk passes text that opens no value, and says what it was.
func (s *scanner) junk(indent int) error {
	passed := s.resume(indent)
	hint := ""
	switch {
	case strings.HasPrefix(passed, "```"):
		hint = "; remove the code fence"
	case strings.HasPrefix(passed, "/"), strings.HasPrefix(passed, "#"):
		hint = "; JSON has no comments"
	}
	return fmt.Errorf("%q is not a JSON object or list%s", text.Line(passed, 40), hint)
}

// value is the text of an object or a list. It is valid until the scanner's next use.
type value struct {
	text   []byte
	values int
}

// brokenError is a value whose end was not found.
type brokenError struct{ error }

// value reads the object or list that opens at the next byte.
func (s *scanner) value() (value, error) {
	var (
		line, indent      = s.line, s.indent
		depth, values     int
		inString, escaped bool
		previous          byte
		overLimit         error
		// second is where the second line starts, if that looks like a record of its own.
		second int
	)
	s.buffer = s.buffer[:0]
	broken := func(cause string) (value, error) {
		if second > 0 && overLimit == nil && !bytes.Contains(bytes.TrimSpace(s.buffer[second:]), []byte("\n")) {
			// A line of JSON Lines was cut off, and has swallowed the next. Nothing is held now,
			// since what was given back before was one line, and this value has passed two.
			s.window, s.held = bytes.Clone(s.buffer[second:]), s.window
			s.line, s.indent, s.lineIsBlank = line+1, indent, true
			cause = "it is cut off before its end"
		}
		s.resume(indent)
		return value{}, brokenError{errors.New("it is not JSON: " + cause)}
	}
	for {
		if inString && !escaped && overLimit == nil {
			s.takePlainText()
		}
		c := s.peek()
		switch {
		case c == endOfText:
			return broken("it is cut off before its end")
		case inString && c == '\n':
			return broken(fmt.Sprintf("a string is still open at the end of line %d", s.line))
		case inString:
			inString, escaped = escaped || c != '"', !escaped && c == '\\'
		case c == '"':
			inString = true
		case c == ',':
			values++
		case opensValue(c):
			if depth > 0 && s.lineIsBlank && s.indent <= indent {
				if previous != '[' && previous != ':' && previous != ',' {
					return broken("it is cut off before its end")
				}
				if s.line == line+1 && len(bytes.TrimSpace(s.buffer)) > 1 {
					second = len(s.buffer)
				}
			}
			depth, values = depth+1, values+1
		case c == '}' || c == ']':
			depth--
		}
		if c > ' ' {
			previous = s.window[0]
		}
		switch {
		case overLimit != nil:
		case len(s.buffer) >= s.limits.bytes:
			overLimit = s.limits.errBytes()
		case values > s.limits.values:
			overLimit = s.limits.errValues()
		case depth > s.limits.depth:
			overLimit = fmt.Errorf("it is nested more than %d levels deep", s.limits.depth)
		default:
			s.buffer = append(s.buffer, s.window[0])
		}
		s.advance()
		if depth == 0 {
			break
		}
	}
	if overLimit != nil {
		return value{}, overLimit
	}
	valid, err := validJSON(s.buffer, line)
	return value{valid, values}, err
}

// takePlainText keeps the bytes of a string that come before its next quote, escape or line end.
func (s *scanner) takePlainText() {
	n := 0
	for room := min(len(s.window), s.limits.bytes-len(s.buffer)); n < room && s.window[n] != '"' && s.window[n] != '\\' && s.window[n] != '\n'; {
		n++
	}
	s.buffer, s.window = append(s.buffer, s.window[:n]...), s.window[n:]
}

// failure returns what ended the text, unless that was its end.
func (s *scanner) failure() error {
	if errors.Is(s.err, io.EOF) {
		return nil
	}
	return s.err
}

// stringOrNonNumber matches strings too, so that what is inside one is passed over.
var stringOrNonNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

// validJSON checks a value that starts at a line. Python writes NaN and Infinity bare, and those
// become strings.
func validJSON(value []byte, line int) ([]byte, error) {
	if gjson.ValidBytes(value) {
		return value, nil
	}
	if bytes.Contains(value, []byte("NaN")) || bytes.Contains(value, []byte("Infinity")) {
		value = stringOrNonNumber.ReplaceAllFunc(value, func(token []byte) []byte {
			if token[0] == '"' {
				return token
			}
			return []byte(`"` + string(token) + `"`)
		})
	}
	fault, isFault := errors.AsType[*json.SyntaxError](json.Unmarshal(value, new(json.RawMessage)))
	if !isFault {
		return value, nil
	}
	end := max(int(fault.Offset), 1)
	before, cause := value[:end-1], fault.Error()
	switch c := value[end-1]; {
	case (c == '}' || c == ']') && bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")):
		cause = "a comma follows the last item"
	case c == '/' || c == '#':
		cause = "JSON has no comments"
	case c == '\'':
		cause = "JSON takes double quotes"
	}
	const context = 30
	return nil, fmt.Errorf("it is not JSON: %s, in line %d at %q", cause,
		line+bytes.Count(before, []byte("\n")), text.Line(string(value[max(end-context, 0):end]), context+1))
}
