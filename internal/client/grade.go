package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/schollz/progressbar/v3"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/importer"
	"github.com/backstep-dev/backstep/internal/prices"
	"github.com/backstep-dev/backstep/trajectory"
)

// The exit statuses of a command that judges.
const (
	exitPassed = iota
	exitFailed
	exitCouldNotRun
	exitNothingJudged
)

// Grade is the command that grades files, with no server.
type Grade struct {
	Files  []string `arg:"" name:"file" help:"Files or folders of spans, transcripts or step logs, or - for standard input."`
	Format string   `enum:"text,json,junit" default:"text" help:"What to print: text, json (one line for each run) or junit."`

	References referenceFlags `embed:""`
}

// Judge grades the files and ends the process with the status that they earn, unless it fails.
func (c *Grade) Judge(ctx context.Context, policy *grading.Policy, table *prices.Table) error {
	status, err := c.run(ctx, policy, table, os.Stdin, os.Stdout, os.Stderr)
	return exit(ctx, status, err)
}

// gradedRun is a run with its report, or a record with the reason why it has none.
type gradedRun struct {
	from origin
	// name is the record's own id, if it has one.
	id, name string
	run      *trajectory.Run
	report   grading.Report
	compared bool
	err      error
}

// gradeJob is the work of one Grade command.
type gradeJob struct {
	policy     *grading.Policy
	prices     *prices.Table
	references references
	printer    gradePrinter
	tally      *tally
	score      gradeScore

	// Spans wait until every file is read, since the rest of their trace may be in the last.
	spool   importer.Spool
	waiting []waitingTrace
	// underWay holds the runs that are being graded side by side, in the order in which they are reported.
	underWay []chan gradedRun
	// stop ends the job with an error.
	stop context.CancelCauseFunc
}

type waitingTrace struct {
	id   pcommon.TraceID
	from origin
}

func (c *Grade) run(ctx context.Context, policy *grading.Policy, table *prices.Table, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	references, err := c.References.load()
	if err != nil {
		return exitCouldNotRun, err
	}
	sources, size, err := findSources(c.Files)
	if err != nil {
		return exitCouldNotRun, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	job := &gradeJob{
		policy: policy, prices: table, references: references, printer: newGradePrinter(c.Format, stdout, stderr), tally: newTally(stderr), stop: stop,
	}
	defer job.spool.Close()

	progress := newProgress(stderr, "Reading", size, progressbar.OptionShowBytes(true))
	for _, source := range sources {
		if ctx.Err() == nil {
			source.read(ctx, stdin, job.tally, progress, importer.ReadRuns, job.take)
			job.reportAllBut(0)
		}
	}
	_ = progress.Finish()
	if len(job.waiting) > 0 {
		progress = newProgress(stderr, "Grading", int64(len(job.waiting)))
		for _, trace := range job.waiting {
			if ctx.Err() == nil {
				job.gradeTrace(trace)
				_ = progress.Add(1)
			}
		}
		job.reportAllBut(0)
		_ = progress.Finish()
	}
	if err := context.Cause(ctx); err != nil {
		return exitCouldNotRun, err
	}
	return job.score.status(), job.printer.finish(job.score)
}

func (j *gradeJob) take(from origin, record importer.Record) {
	switch {
	case record.Err != nil:
		j.refuse(gradedRun{from: from, err: record.Err})
	case record.Whole != nil:
		j.begin(func() gradedRun {
			whole, err := record.Whole()
			if err != nil {
				return gradedRun{from: from, err: err}
			}
			return j.grade(gradedRun{from: from, id: whole.Run.ID, name: whole.Name, run: whole.Run}, whole.Reference)
		})
	default:
		fresh, withoutIDs, err := j.spool.Add(record.Request)
		if err != nil {
			j.stop(fmt.Errorf("spans cannot be kept in a temporary file: %w", err))
		}
		for _, id := range fresh {
			j.waiting = append(j.waiting, waitingTrace{id, from})
		}
		if withoutIDs > 0 {
			j.refuse(gradedRun{from: from, err: errors.New("it has " + count(withoutIDs, "span") + " with no valid trace id or span id")})
		}
	}
}

func (j *gradeJob) gradeTrace(waiting waitingTrace) {
	graded := gradedRun{from: waiting.from, id: waiting.id.String()}
	switch trace, err := j.spool.Trace(waiting.id); {
	case err != nil:
		graded.err = fmt.Errorf("trace %s: %w", graded.id, err)
		j.refuse(graded)
	case len(trace.Spans) == 0:
		j.tally.say(waiting.from, "note: trace "+graded.id+" has log records but no spans, so it is no run")
	default:
		j.begin(func() gradedRun {
			graded.run = dialect.Assemble(trace, dialect.Options{Idle: true, Tools: j.policy.Tools})
			return j.grade(graded, "")
		})
	}
}

// grade changes nothing in the job, so that several can run at once.
func (j *gradeJob) grade(graded gradedRun, ownReference string) gradedRun {
	options := grading.Options{Policy: j.policy}
	if options.Reference, graded.err = j.references.of(ownReference); graded.err == nil {
		j.prices.Apply(graded.run)
		graded.report, graded.compared = grading.Evaluate(graded.run, options), options.Reference != nil
	}
	return graded
}

func (j *gradeJob) begin(work func() gradedRun) {
	done := make(chan gradedRun, 1)
	go func() { done <- work() }()
	j.underWay = append(j.underWay, done)
	j.reportAllBut(2 * runtime.GOMAXPROCS(0))
}

func (j *gradeJob) refuse(bad gradedRun) {
	j.reportAllBut(0)
	j.report(bad)
}

func (j *gradeJob) reportAllBut(latest int) {
	for ; len(j.underWay) > latest; j.underWay = j.underWay[1:] {
		j.report(<-j.underWay[0])
	}
}

func (j *gradeJob) report(graded gradedRun) {
	j.score.add(graded)
	if graded.err != nil {
		j.tally.say(graded.from, graded.err.Error())
	}
	if err := j.printer.print(graded); err != nil {
		j.stop(err)
	}
}

// gradeScore counts a job's runs by verdict.
type gradeScore struct {
	passed, failed, broken, unjudged int
	// warned counts passing runs with warnings, and compared the runs that had a reference.
	warned, compared int
	bad              int
}

func (s *gradeScore) add(graded gradedRun) {
	if graded.compared {
		s.compared++
	}
	switch verdict := graded.report.Verdict; {
	case graded.err != nil:
		s.bad++
	case verdict == grading.VerdictPass:
		if s.passed++; graded.report.FirstFault != nil {
			s.warned++
		}
	case verdict == grading.VerdictFail:
		s.failed++
	case verdict == grading.VerdictError:
		s.broken++
	default:
		s.unjudged++
	}
}

func (s gradeScore) runs() int { return s.passed + s.failed + s.broken + s.unjudged }

// status puts an incomplete job before a failed one, so that 1 means that every record was graded.
func (s gradeScore) status() int {
	switch {
	case s.bad > 0 || s.broken > 0:
		return exitCouldNotRun
	case s.failed > 0:
		return exitFailed
	case s.passed == 0:
		return exitNothingJudged
	}
	return exitPassed
}

func (s gradeScore) String() string {
	clause := func(n int, format string) string {
		if n == 0 {
			return ""
		}
		return fmt.Sprintf(format, n)
	}
	summary := "Graded " + count(s.runs(), "run") + clause(s.compared, ", %d against a reference") +
		fmt.Sprintf(": %d passed%s, %d failed", s.passed, clause(s.warned, " (%d with warnings)"), s.failed) +
		clause(s.unjudged, ", %d with too little to judge") + clause(s.broken, ", %d broke a grader") + "."
	if s.bad > 0 {
		summary += " Left out " + count(s.bad, "bad record") + "."
	}
	return summary
}
