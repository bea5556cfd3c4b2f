package importer

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/backstep-dev/backstep/internal/dialect"
)

// A trace has the limits that it has in the server.
const (
	maxTraceRecords = 500_000
	maxTraceBytes   = 2 << 30
)

// Spool gathers requests into traces. It keeps their bytes in a temporary file, so that memory holds
// only an index. The zero value is ready.
type Spool struct {
	file   *os.File
	writer *bufio.Writer
	size   int64
	traces map[pcommon.TraceID][]spooled
}

// extent is a stretch of the spool's file.
type extent struct {
	offset int64
	size   int
}

// spooled is a span or a log record.
type spooled struct {
	extent
	from     *spooledScope
	position uint32
}

// spooledScope is what the records of one scope share.
type spooledScope struct {
	resource, scope extent
	logs            bool
	request         uint64
}

// Add keeps a request's records. It returns the traces that it is the first to name, and the number
// of spans that it left out for want of ids. Log records of no trace are left out too, as no run has them.
func (s *Spool) Add(request *Request) (fresh []pcommon.TraceID, withoutIDs int, err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "backstep-spans-*"); err != nil {
			return nil, 0, err
		}
		// The open file lives on, and no crash can leave it behind.
		_ = os.Remove(s.file.Name())
		s.writer, s.traces = bufio.NewWriter(s.file), map[pcommon.TraceID][]spooled{}
	}
	hash, position := xxh3.Hash(request.Body), uint32(0)
	for resource := range resources(request.Body, &err) {
		resourceHeader := s.write(header(resource, &err))
		for scope := range children(resource, &err) {
			from := &spooledScope{resource: resourceHeader, scope: s.write(header(scope, &err)), logs: request.Logs, request: hash}
			for record := range children(scope, &err) {
				if id, found := traceOf(record, request.Logs); found {
					if s.traces[id] == nil {
						fresh = append(fresh, id)
					}
					s.traces[id] = append(s.traces[id], spooled{s.write(record), from, position})
				} else if !request.Logs {
					withoutIDs++
				}
				position++
			}
		}
	}
	return fresh, withoutIDs, cmp.Or(err, s.writer.Flush())
}

// write leaves a failure for the next flush to report.
func (s *Spool) write(data []byte) extent {
	_, _ = s.writer.Write(data)
	s.size += int64(len(data))
	return extent{s.size - int64(len(data)), len(data)}
}

// traceOf returns a record's trace. A span must have an id of its own too.
func traceOf(record []byte, isLog bool) (id pcommon.TraceID, found bool) {
	const spanIDField = 2
	traceField := protowire.Number(1)
	if isLog {
		traceField = 9
	}
	hasSpanID := false
	for f := range fields(record, new(error)) {
		if f.number == traceField && len(f.content) == len(id) {
			id = pcommon.TraceID(f.content)
		} else if f.number == spanIDField && len(f.content) == len(pcommon.SpanID{}) {
			hasSpanID = !pcommon.SpanID(f.content).IsEmpty()
		}
	}
	return id, !id.IsEmpty() && (isLog || hasSpanID)
}

// Trace returns all that was added under an id, with each log record once however often it came.
func (s *Spool) Trace(id pcommon.TraceID) (*dialect.Trace, error) {
	records, size := s.traces[id], int64(0)
	for _, record := range records {
		size += int64(record.size)
	}
	if len(records) > maxTraceRecords || size > maxTraceBytes {
		return nil, fmt.Errorf("it has %d spans and log records of %d MiB, and the limits are %d and %d MiB", len(records), size>>20, maxTraceRecords, maxTraceBytes>>20)
	}
	t := spooledTrace{Spool: s, trace: &dialect.Trace{ID: id}, copies: map[uint64]int{}, occurrences: map[[2]uint64]int{}}
	for len(records) > 0 {
		n := 1
		for n < len(records) && records[n].from == records[0].from {
			n++
		}
		if err := t.addScope(records[:n]); err != nil {
			return nil, err
		}
		records = records[n:]
	}
	return t.trace, nil
}

// spooledTrace is the work of reading one trace back.
type spooledTrace struct {
	*Spool
	trace   *dialect.Trace
	failure error
	// Equal log records of one request are distinct, such as a user's second "yes" in a prompt, and
	// those of another are resends. copies counts those kept, and occurrences those of each request.
	copies      map[uint64]int
	occurrences map[[2]uint64]int
}

func (t *spooledTrace) read(e extent) []byte {
	data := make([]byte, e.size)
	_, err := t.file.ReadAt(data, e.offset)
	t.failure = cmp.Or(t.failure, err)
	return data
}

func (t *spooledTrace) addScope(records []spooled) error {
	from := records[0].from
	var list []byte
	var positions []uint32
	for _, record := range records {
		if data := t.read(record.extent); !from.logs || !t.isResend(data, from.request) {
			list, positions = appendField(list, childrenField, data, nil), append(positions, record.position)
		}
	}
	body := appendField(nil, resourcesField, t.read(from.resource), appendField(nil, childrenField, t.read(from.scope), list))
	if t.failure != nil {
		return t.failure
	}
	if !from.logs {
		traces, err := new(ptrace.ProtoUnmarshaler).UnmarshalTraces(body)
		if err != nil {
			return fmt.Errorf("one of its spans is malformed: %w", err)
		}
		t.trace.Add(traces)
		return nil
	}
	logs, err := new(plog.ProtoUnmarshaler).UnmarshalLogs(body)
	if err != nil || logs.LogRecordCount() != len(positions) {
		return fmt.Errorf("one of its log records is malformed: %w", cmp.Or(err, errors.New("it cannot be decoded")))
	}
	resource := logs.ResourceLogs().At(0)
	scope := resource.ScopeLogs().At(0)
	for i, record := range scope.LogRecords().All() {
		t.trace.Logs = append(t.trace.Logs, dialect.Log{
			LogRecord: record, Resource: resource.Resource(), Scope: scope.Scope(), Request: from.request, Position: positions[i],
			ResourceSchemaURL: resource.SchemaUrl(), ScopeSchemaURL: scope.SchemaUrl(),
		})
	}
	return nil
}

func (t *spooledTrace) isResend(record []byte, request uint64) bool {
	hash := xxh3.Hash(record)
	key := [2]uint64{hash, request}
	if t.occurrences[key]++; t.occurrences[key] <= t.copies[hash] {
		return true
	}
	t.copies[hash]++
	return false
}

// Close frees the temporary file.
func (s *Spool) Close() {
	if s.file != nil {
		_ = s.file.Close() // Nothing in it is wanted any more.
	}
}
