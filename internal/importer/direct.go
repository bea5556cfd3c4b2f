package importer

import (
	"io"
	"iter"
	"maps"

	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

// WholeRun is a transcript or a step log, read for grading.
type WholeRun struct {
	// Run has the id that importing the record gives it.
	Run *trajectory.Run
	// Name is the record's own id, and Reference the JSON of its reference. Either may be empty.
	Name, Reference string
}

// ReadRuns is [Read], except that a record which holds a whole run gives that run and no request.
func ReadRuns(file io.Reader) iter.Seq[Record] {
	return (&reader{limits: defaultLimits, wholeRuns: true}).records(file)
}

// Transcript reads a record from [canon.Parse] as a run whose steps know their place in its messages.
func Transcript(fields map[string]any) (*trajectory.Run, error) {
	record := object(maps.Clone(fields))
	record.liftTranscript()
	run, added, err := transcriptRun(record.get("system"), record.get(messagesKey), record.get("tools", "functions"), record.text("model"))
	if err != nil {
		return nil, err
	}
	for _, step := range run.Steps {
		step.MessageIndex = new(*step.MessageIndex - added)
	}
	describeRun(run, record, transcriptFormat)
	return run, defaultLimits.checkSteps(run)
}

func (r *reader) wholeTranscript(at place, record object) {
	r.emit(Record{Line: at.line, Whole: func() (*WholeRun, error) {
		run, err := Transcript(record)
		if err != nil {
			return nil, at.fault(err)
		}
		l := newLoggedRun(record)
		run.ID = l.id.String()
		return l.whole(run), nil
	}})
}

// wholeStepLog reads the spans of a step log back, as the server would.
func (r *reader) wholeStepLog(at place, l *loggedRun, traces ptrace.Traces) {
	trace := &dialect.Trace{ID: l.id}
	trace.Add(traces)
	r.emit(Record{Line: at.line, Whole: func() (*WholeRun, error) {
		return l.whole(dialect.Assemble(trace, dialect.Options{Idle: true})), nil
	}})
}

func (l *loggedRun) whole(run *trajectory.Run) *WholeRun {
	return &WholeRun{Run: run, Name: l.record.text("id"), Reference: l.reference}
}

func referenceIn(record object) string {
	if !record.has("reference") {
		return ""
	}
	return canon.Marshal(record["reference"])
}
