package importer

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/text"
)

const (
	blanks = " \t\n"
	// betweenRecords also has the byte order mark that joining files leaves in the middle.
	betweenRecords = blanks + ",\uFEFF"
)

// json reads values that follow each other, however they are spread over lines.
func (r *reader) json(source *bufio.Reader) error {
	s := &scanner{limits: r.limits, source: source, line: 1, lineIsBlank: true}
	for first := true; !r.stopped; first = false {
		c := s.skip(betweenRecords)
		at := place{line: s.line}
		switch {
		case c == endOfText:
			r.closeGroup()
			return s.failure()
		case c == '{':
			r.next(s, at)
		case c == '[':
			r.closeGroup()
			r.list(s)
		case first:
			r.fail(at, fmt.Errorf("%w: %w", ErrForeignFile, s.junk(math.MaxInt)))
		default:
			r.fail(at, s.junk(math.MaxInt))
		}
	}
	return nil
}

// list reads a top-level list one item at a time.
func (r *reader) list(s *scanner) {
	start, indent := s.line, s.indent
	s.advance()
	r.group.inList = true
	defer r.closeList()
	for item, resumed := 1, false; !r.stopped; item++ {
		c := s.skip(blanks)
		switch {
		case item == 1 || resumed:
			resumed = false
		case c == ',':
			s.advance()
			c = s.skip(blanks)
		case opensValue(c) && s.lineIsBlank && s.indent <= indent:
			c = endOfText // The next record of JSON Lines has begun.
		}
		at := place{s.line, item}
		switch {
		case c == ']':
			s.advance()
			return
		case c == endOfText:
			r.failItem(place{line: start}, errors.New("it is not JSON: the list is cut off before its end"))
			return
		case opensValue(c) && r.next(s, at):
			continue
		case !opensValue(c) && item == 1:
			r.fail(place{line: start}, fmt.Errorf("%w: it is a list that starts with %q", ErrForeignRecord, text.Line(s.resume(indent), 40)))
			return
		case c == 'n' || '0' <= c && c <= '9':
			s.skip("nul0123456789.")
			r.failItem(at, errors.New("it is not a JSON object or list"))
			continue
		case !opensValue(c):
			r.failItem(at, s.junk(s.indent))
		}
		// The scanner has gone on to another line. The list goes on only if that is one of its own.
		if c = s.peek(); c == endOfText || at.line == start && s.indent <= indent || s.indent <= indent && c == '[' {
			r.note(at, "the list is not read past item %d", item)
			return
		}
		resumed = true
	}
}

// next reads one value, and reports whether it found the end of it.
func (r *reader) next(s *scanner, at place) bool {
	v, err := s.value()
	if err != nil {
		r.failItem(at, err)
		_, broken := errors.AsType[brokenError](err)
		return !broken
	}
	if r.plainOTLP(at, v.text) {
		return true
	}
	if !utf8.Valid(v.text) {
		r.failItem(at, errors.New("it is not UTF-8; save the file as UTF-8"))
		return true
	}
	tree, err := canon.Parse(string(v.text))
	if err != nil {
		r.failItem(at, err)
		return true
	}
	r.record(at, tree)
	r.weighGroup(v)
	return true
}

// record reads a value in whichever format its keys show.
func (r *reader) record(at place, tree any) {
	if items, isList := tree.([]any); isList {
		r.closeGroup()
		outer := r.group
		r.group = group{inList: true}
		for _, item := range items {
			r.record(at, item)
		}
		r.closeList()
		r.group = outer
		return
	}
	o := objectOf(tree)
	var read func(place, object) error
	switch {
	case isKnownStep(o):
		r.addStep(at, o)
		return
	case otlpIn(o) != nil:
		read = r.looseOTLP
	case isJaeger(o):
		read = r.jaeger
	case isSpan(o):
		read = r.listedSpan
	case len(o.list(stepsKey)) > 0 && objectOf(o.list(stepsKey)[0]).has("kind"):
		read = r.stepLog
	case o.has("messages") || o.object("transcript").has("messages"):
		read = r.transcript
	case o.has("steps") && !o.has("kind"):
		read = r.stepLog
	case len(o.list("spans")) > 0:
		read = r.spanList
	case o.has("role"):
		r.addToGroup(at, messagesKey, tree)
		return
	case o.has("kind") && (o.has("content") || r.group.key == stepsKey):
		r.addStep(at, o)
		return
	case r.group.key != "" && (r.group.inList || r.group.key == messagesKey && o.has("type")):
		// The group's reader knows more shapes, and says better what is wrong.
		r.addToGroup(at, r.group.key, tree)
		return
	default:
		r.failItem(at, fmt.Errorf("%w: %s", ErrForeignRecord, describe(tree)))
		return
	}
	r.closeGroup()
	if err := read(at, o); err != nil {
		r.fail(at, err)
	}
}

func describe(tree any) string {
	o := objectOf(tree)
	if len(o) == 0 {
		return "it is " + text.Line(canon.Marshal(tree), 40)
	}
	return fmt.Sprintf("its keys are %q", text.Line(strings.Join(slices.Sorted(maps.Keys(o)), ", "), 100))
}
