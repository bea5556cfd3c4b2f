package importer

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

// loggedRun is a run that comes from a record with no ids and no times.
type loggedRun struct {
	id     pcommon.TraceID
	record object
	// reference is the JSON of that field, with its numbers as they were spelled.
	reference string
	// kept holds the fields that have no place in a step.
	kept map[*trajectory.Step]object
}

// newLoggedRun derives the trace's id from all that the record says, however it was written.
func newLoggedRun(record object) *loggedRun {
	reference := referenceIn(record)
	hash := sha256.Sum256([]byte(canon.Marshal(respell(map[string]any(record)))))
	return &loggedRun{id: pcommon.TraceID(hash[:]), record: record, reference: reference, kept: map[*trajectory.Step]object{}}
}

// describeRun sets what a record says of its run as a whole.
func describeRun(run *trajectory.Run, record object, format string) {
	run.Agent = cmp.Or(record.text("agent", "source"), format)
	run.Experiment, run.TaskID, run.Trial = record.text("experiment"), record.text("task_id"), record.text("trial")
	run.ConversationID, run.UserID = record.text("conversation_id", "session_id"), record.text("user_id")
	if usd := floatOf(record.get("cost_estimate")); usd != nil && *usd >= 0 {
		run.ReportedCostUSD = usd
	}
}

func (l limits) checkSteps(run *trajectory.Run) error {
	if len(run.Steps) > l.steps {
		return fmt.Errorf("it has %d steps, and the limit is %d", len(run.Steps), l.steps)
	}
	return nil
}

// emitRun emits a run's spans. The root keeps the fields that are still in the record.
func (r *reader) emitRun(at place, l *loggedRun, run *trajectory.Run, format string) error {
	record := l.record
	describeRun(run, record, format)
	if record.has("cost_estimate") && run.ReportedCostUSD == nil {
		r.note(at, "cost_estimate is %q and no amount, so the cost is unknown", text.Line(record.text("cost_estimate"), 40))
	}
	if err := r.limits.checkSteps(run); err != nil {
		return err
	}
	traces := dialect.Encode(run, l.id)
	if r.wholeRuns {
		r.wholeStepLog(at, l, traces)
		return nil
	}
	spans := traces.ResourceSpans().At(0).ScopeSpans().At(0).Spans()
	keep(spans.At(0).Attributes(), record)
	for i, step := range run.Steps[:spans.Len()-1] {
		keep(spans.At(i+1).Attributes(), l.kept[step])
	}
	for _, span := range spans.All() {
		if new(ptrace.ProtoMarshaler).SpanSize(span) > r.limits.stepBytes {
			return fmt.Errorf("one of its steps is over the limit of %d MiB", r.limits.stepBytes>>20)
		}
	}
	body, err := new(ptrace.ProtoMarshaler).MarshalTraces(traces)
	r.spans(at, body)
	return err
}

// keep adds fields as attributes. Each one added scans those before it, so a great many go into one.
func keep(attributes pcommon.Map, fields object) {
	const maxAttributes = 128
	if len(fields) > maxAttributes {
		fields = object{"fields": fields}
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if fields[key] != nil {
			attributes.PutStr(keptPrefix+key, textOf(fields[key]))
		}
	}
}
