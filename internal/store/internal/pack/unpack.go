package pack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

var errMalformed = errors.New("a stored record is malformed")

// Unpacker restores the records of one trace. Equal values and emitters share their memory.
type Unpacker struct {
	content  map[Hash]string
	emitters map[Hash]Emitter
	texts    map[string]string // by their segments
	parts    []string
}

// NewUnpacker returns an Unpacker that takes pieces from content.
func NewUnpacker(content map[Hash]string) *Unpacker {
	return &Unpacker{content: content, emitters: map[Hash]Emitter{}, texts: map[string]string{}}
}

// Span restores a span from the body of its [Record].
func (u *Unpacker) Span(body []byte) (ptrace.Span, error) {
	_, scope, err := onlyScope(body)
	if err != nil || scope.Spans().Len() != 1 {
		return ptrace.Span{}, errMalformed
	}
	span := scope.Spans().At(0)
	return span, walkSpan(span, u.value)
}

// Log restores a log record from the body of its [Record].
func (u *Unpacker) Log(body []byte) (plog.LogRecord, error) {
	logs, err := new(plog.ProtoUnmarshaler).UnmarshalLogs(body)
	if err != nil || logs.LogRecordCount() != 1 ||
		logs.ResourceLogs().Len() != 1 || logs.ResourceLogs().At(0).ScopeLogs().Len() != 1 {
		return plog.LogRecord{}, errMalformed
	}
	log := logs.ResourceLogs().At(0).ScopeLogs().At(0).LogRecords().At(0)
	return log, walkLog(log, u.value)
}

// Emitter restores the emitter that was packed as the piece with this hash.
func (u *Unpacker) Emitter(hash Hash) (Emitter, error) {
	if emitter, ok := u.emitters[hash]; ok {
		return emitter, nil
	}
	text, err := u.piece(hash)
	if err != nil {
		return Emitter{}, err
	}
	resource, scope, err := onlyScope([]byte(text))
	if err != nil {
		return Emitter{}, err
	}
	u.emitters[hash] = Emitter{resource.Resource(), resource.SchemaUrl(), scope.Scope(), scope.SchemaUrl()}
	return u.emitters[hash], nil
}

func onlyScope(body []byte) (ptrace.ResourceSpans, ptrace.ScopeSpans, error) {
	traces, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(body)
	if err != nil || traces.ResourceSpans().Len() != 1 || traces.ResourceSpans().At(0).ScopeSpans().Len() != 1 {
		return ptrace.ResourceSpans{}, ptrace.ScopeSpans{}, errMalformed
	}
	resource := traces.ResourceSpans().At(0)
	return resource, resource.ScopeSpans().At(0), nil
}

func (u *Unpacker) piece(hash Hash) (string, error) {
	text, ok := u.content[hash]
	if !ok {
		return "", fmt.Errorf("the piece of content %x is missing", hash)
	}
	return text, nil
}

func (u *Unpacker) value(_ string, v pcommon.Value) error {
	if v.Type() != pcommon.ValueTypeBytes {
		return nil
	}
	packed := v.Bytes().AsRaw()
	if len(packed) == 0 || packed[0] > tagBytes {
		return errMalformed
	}
	if packed[0] == tagPlain {
		v.SetEmptyBytes().FromRaw(packed[1:])
		return nil
	}
	text, err := u.join(packed[1:])
	if err != nil {
		return err
	}
	if packed[0] == tagString {
		v.SetStr(text)
	} else {
		v.SetEmptyBytes().FromRaw([]byte(text))
	}
	return nil
}

func (u *Unpacker) join(packed []byte) (string, error) {
	if text, ok := u.texts[string(packed)]; ok {
		return text, nil
	}
	segments := string(packed)
	u.parts = u.parts[:0]
	for at := 0; at < len(packed); {
		header, n := binary.Uvarint(packed[at:])
		if n <= 0 {
			return "", errMalformed
		}
		at += n
		length, left := header>>1, len(packed)-at
		switch isReference := header&1 == 1; {
		case isReference && left >= len(Hash{}):
			text, err := u.piece(Hash(packed[at:]))
			if err != nil {
				return "", err
			}
			if uint64(len(text)) != length {
				return "", errMalformed
			}
			u.parts = append(u.parts, text)
			at += len(Hash{})
		case !isReference && length <= uint64(left): //nolint:gosec // left is not negative.
			u.parts = append(u.parts, segments[at:at+int(length)])
			at += int(length)
		default:
			return "", errMalformed
		}
	}
	text := strings.Join(u.parts, "")
	u.texts[segments] = text
	return text, nil
}
