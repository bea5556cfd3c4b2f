package redact

import (
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

type pastKey struct {
	trace pcommon.TraceID
	// start stands in for the trace, to find another agent of the same kind.
	key, start string
}

// pastValue is an attribute's value in an earlier record of the request.
type pastValue struct {
	text, redacted string
	// clean is set if there was nothing in it to look at.
	clean bool
}

// redactRepeated is redact for an attribute. Tool definitions mostly equal those of the call
// before, and a prompt opens as the one before did, so only what follows their common start is read.
func (s *scanner) redactRepeated(key, text string) string {
	const block = 256
	if len(text) < 2*block {
		return s.redact(key, text)
	}
	// Many agents may share a request. The first record of each has at least the others' instructions.
	own, others := pastKey{trace: s.trace, key: key}, pastKey{key: key, start: text[:2*block]}
	last, found := s.last[own]
	if !found {
		last = s.last[others]
	}
	if last.text == text {
		s.last[own] = last
		return last.redacted
	}
	same := 0
	for last.clean && same+block <= min(len(last.text), len(text)) && last.text[same:same+block] == text[same:same+block] {
		same += block
	}
	// Nothing that mayHold looks for has a quote in it.
	now := pastValue{text: text, redacted: text, clean: !s.mayHold(text[max(0, strings.LastIndexByte(text[:same], '"')):])}
	if !now.clean {
		now.redacted = s.redact(key, text)
	}
	if s.last == nil {
		s.last = map[pastKey]pastValue{}
	}
	s.last[own], s.last[others] = now, now
	return now.redacted
}
