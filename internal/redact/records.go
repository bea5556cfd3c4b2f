package redact

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/redact/secret"
	"github.com/backstep-dev/backstep/internal/redact/token"
	"github.com/backstep-dev/backstep/internal/text"
)

// Traces redacts a project's spans in place. A span comes out the same whatever it is sent with.
func (r *Redactor) Traces(project string, traces ptrace.Traces) {
	s := r.scanner(project)
	if s.noContent {
		dialect.StripTraces(traces, s.keeps)
	}
	for _, resource := range traces.ResourceSpans().All() {
		s.attributes(resource.Resource().Attributes())
		for _, scope := range resource.ScopeSpans().All() {
			s.attributes(scope.Scope().Attributes())
			for _, span := range scope.Spans().All() {
				s.span(span)
			}
		}
	}
}

// Logs is [Redactor.Traces] for log records.
func (r *Redactor) Logs(project string, logs plog.Logs) {
	s := r.scanner(project)
	if s.noContent {
		dialect.StripLogs(logs, s.keeps)
	}
	for _, resource := range logs.ResourceLogs().All() {
		s.attributes(resource.Resource().Attributes())
		for _, scope := range resource.ScopeLogs().All() {
			s.attributes(scope.Scope().Attributes())
			for _, record := range scope.LogRecords().All() {
				s.log(record)
			}
		}
	}
}

// Copy returns a stored trace with the tokens that it would get if it came now. It keeps its content.
func (r *Redactor) Copy(project string, stored *dialect.Trace) *dialect.Trace {
	s := r.scanner(project)
	copied := &dialect.Trace{ID: stored.ID, Spans: slices.Clone(stored.Spans), Logs: slices.Clone(stored.Logs)}
	for i, span := range stored.Spans {
		copied.Spans[i].Span = ptrace.NewSpan()
		span.CopyTo(copied.Spans[i].Span)
		s.span(copied.Spans[i].Span)
	}
	for i, log := range stored.Logs {
		copied.Logs[i].LogRecord = plog.NewLogRecord()
		log.CopyTo(copied.Logs[i].LogRecord)
		s.log(copied.Logs[i].LogRecord)
	}
	return copied
}

func (r *rules) keeps(key string) bool {
	return slices.ContainsFunc(r.keep, func(pattern string) bool { return text.Matches(pattern, key) })
}

func (s *scanner) span(span ptrace.Span) {
	s.trace = span.TraceID()
	span.SetName(s.redact("", span.Name()))
	span.Status().SetMessage(s.redact("", span.Status().Message()))
	span.TraceState().FromRaw(s.redact("", span.TraceState().AsRaw()))
	s.attributes(span.Attributes())
	for _, event := range span.Events().All() {
		event.SetName(s.redact("", event.Name()))
		s.attributes(event.Attributes())
	}
	for _, link := range span.Links().All() {
		link.TraceState().FromRaw(s.redact("", link.TraceState().AsRaw()))
		s.attributes(link.Attributes())
	}
}

func (s *scanner) log(record plog.LogRecord) {
	s.trace = record.TraceID()
	record.SetEventName(s.redact("", record.EventName()))
	s.attributes(record.Attributes())
	s.value("", record.Body())
}

var (
	// linkKeys hold the ids by which Backstep finds one record from another, which a custom pattern must not change.
	linkKeys = []string{
		"backstep.fork.run_id", "backstep.fork.step_id", "backstep.fork.replay_id", "backstep.prompt.continues",
		"backstep.experiment", "backstep.task.id", "backstep.attempt", "backstep.trial",
	}
	plainID = regexp.MustCompile(`^[0-9a-z-]{1,48}$`)
	// credentialHeader matches the attributes in which HTTP and RPC instrumentations record one.
	credentialHeader = regexp.MustCompile(`(?i)\.(?:headers?|metadata)\.(?:(?:proxy[-_])?authorization|(?:set[-_])?cookie|(?:x[-_](?:goog[-_])?)?api[-_]key)$`)
)

func (s *scanner) attributes(attributes pcommon.Map) {
	var renamed [][2]string
	for key, value := range attributes.All() {
		if !slices.Contains(linkKeys, key) || !plainID.MatchString(value.AsString()) {
			s.value(key, value)
		}
		if redacted := s.redact("", key); redacted != key {
			renamed = append(renamed, [2]string{key, redacted})
		}
	}
	if renamed != nil {
		rename(attributes, renamed)
	}
}

// maxRenamed bounds the keys of one map that get a token, since each costs a scan of the map.
// Attributes with further such keys are dropped.
const maxRenamed = 256

func rename(attributes pcommon.Map, renamed [][2]string) {
	old := map[string]bool{}
	for i, names := range renamed {
		if old[names[0]] = true; i < maxRenamed {
			moved := pcommon.NewValueEmpty()
			value, _ := attributes.Get(names[0])
			value.CopyTo(moved)
			moved.MoveTo(attributes.PutEmpty(names[1]))
		}
	}
	attributes.RemoveIf(func(key string, _ pcommon.Value) bool { return old[key] })
}

func (s *scanner) value(key string, value pcommon.Value) {
	switch value.Type() {
	case pcommon.ValueTypeStr:
		if redacted := s.text(key, value.Str()); redacted != value.Str() {
			value.SetStr(redacted)
		}
	case pcommon.ValueTypeBytes:
		// Other bytes are media.
		if data := value.Bytes().AsRaw(); utf8.Valid(data) {
			value.Bytes().FromRaw([]byte(s.text(key, string(data))))
		}
	case pcommon.ValueTypeInt:
		s.setNumber(key, value, strconv.FormatInt(value.Int(), 10))
	case pcommon.ValueTypeDouble:
		s.setNumber(key, value, strconv.FormatFloat(value.Double(), 'f', -1, 64))
	case pcommon.ValueTypeMap:
		s.attributes(value.Map())
	case pcommon.ValueTypeSlice:
		for _, item := range value.Slice().All() {
			s.value(key, item)
		}
	case pcommon.ValueTypeEmpty, pcommon.ValueTypeBool:
	}
}

func (s *scanner) setNumber(key string, value pcommon.Value, literal string) {
	if with, found := s.number(key, literal); found {
		value.SetStr(with)
	}
}

func (s *scanner) text(key, value string) string {
	redacted := s.redactRepeated(key, value)
	isHeader := s.secrets && (strings.Contains(key, ".header") || strings.HasPrefix(key, "rpc.")) && credentialHeader.MatchString(key)
	if _, isToken := token.Whole(strings.TrimPrefix(redacted, "Bearer ")); isHeader && !isToken && value != "" {
		return s.token(secret.Other, value)
	}
	return redacted
}
