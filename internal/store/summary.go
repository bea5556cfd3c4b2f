package store

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/search"
	"github.com/backstep-dev/backstep/trajectory"
)

// What a summary keeps of a run.
const (
	maxTextBytes = 4096
	maxNameBytes = 512
	maxStepKinds = 64
	maxFindings  = 20
)

// regradeBits is the low part of a version, which counts regrades.
const regradeBits = 24

// recordsAt is how many records the trace had when a version was written.
func recordsAt(version uint64) int { return int(version >> regradeBits / 2) }

// Summary is what lists show of a run. Its strings are valid UTF-8, and names and ids are cut to 512 bytes.
type Summary struct {
	Project string
	ID      pcommon.TraceID
	// Version grows with the trace, and then with each regrade. The summary with the highest is the one that is listed.
	Version uint64

	Agent, Service            string
	ConversationID, UserID    string
	Release, Environment      string
	Experiment, TaskID, Trial string

	Start, End, FirstReceived time.Time
	Finished                  bool

	SpanCount, StepCount int
	// StepKinds are those of the first 64 steps.
	StepKinds []trajectory.Kind
	Totals    trajectory.Totals

	// Input and FinalAnswer are cut to 4,096 bytes.
	Input, FinalAnswer string
	StopReason         trajectory.StopReason
	Fork               *trajectory.Fork

	Traits
	// FaultStep is the step of the first fault in words, such as "step 3 (tool call refund)".
	FaultStep string

	// Report has at most 20 findings for each grade, the first fault among them.
	Report grading.Report

	// Document is written with the summary, and never read back.
	Document *search.Document
}

// Summarize returns the summary of the run that was assembled from t. It shares no text with
// its arguments, so it does not keep the trace in memory.
func Summarize(project string, t *Trace, run *trajectory.Run, report grading.Report) *Summary {
	s := &Summary{
		Project: project, ID: t.ID, Version: 2 * uint64(t.Records) << regradeBits, //nolint:gosec // A count is not negative.
		Agent: cutName(run.Agent), Service: cutName(run.Service),
		ConversationID: cutName(run.ConversationID), UserID: cutName(run.UserID),
		Release: cutName(run.Release), Environment: cutName(run.Environment),
		Experiment: cutName(run.Experiment), TaskID: cutName(run.TaskID), Trial: cutName(run.Trial),
		Start: run.Start, End: run.End, FirstReceived: t.FirstReceived, Finished: run.Finished,
		SpanCount: run.SpanCount, StepCount: len(run.Steps), Totals: run.Totals(),
		Input: cut(run.Input, maxTextBytes), FinalAnswer: cut(run.FinalAnswer, maxTextBytes),
		Traits: traitsOf(run, report), FaultStep: faultStep(run, report.FirstFault),
		Report: cutReport(report), Document: search.Index(&t.Trace, run),
	}
	if run.Finished {
		s.Version += 1 << regradeBits
	}
	for _, step := range run.Steps[:min(len(run.Steps), maxStepKinds)] {
		s.StepKinds = append(s.StepKinds, trajectory.Kind(cutName(string(step.Kind))))
	}
	if stop := run.Stop(); stop != nil {
		s.StopReason = trajectory.StopReason(cutName(string(stop.Reason)))
	}
	if fork := run.Fork; fork != nil {
		s.Fork = &trajectory.Fork{
			ParentRunID: cutName(fork.ParentRunID), ParentStepID: cutName(fork.ParentStepID),
			ReplayID: cutName(fork.ReplayID), Mode: cutName(fork.Mode),
		}
	}
	return s
}

func faultStep(run *trajectory.Run, fault *grading.Finding) string {
	i := slices.IndexFunc(run.Steps, func(step *trajectory.Step) bool { return fault != nil && step.ID == fault.StepID })
	if i < 0 {
		return ""
	}
	what := strings.ReplaceAll(string(run.Steps[i].Kind), "_", " ")
	if call := run.Steps[i].ToolCall; call != nil {
		what += " " + call.Name
	}
	return cutName(fmt.Sprintf("step %d (%s)", i+1, what))
}

// Supersede makes a summary win over the listed one, and over a settler that read no more of the
// trace. It still loses to any summary that a settler writes for a newer span or for the run's end.
func (s *Summary) Supersede(listed *Summary) {
	s.Version, s.FirstReceived = listed.Version+1, listed.FirstReceived
}

func cutReport(report grading.Report) grading.Report {
	short := grading.Report{Verdict: report.Verdict}
	if report.FirstFault != nil {
		short.FirstFault = new(cutFinding(*report.FirstFault))
	}
	for _, grade := range report.Grades {
		findings := grade.Findings
		grade.Reason, grade.Findings = cut(grade.Reason, maxTextBytes), nil
		for i, finding := range findings {
			if i < maxFindings {
				grade.Findings = append(grade.Findings, cutFinding(finding))
			} else if first := report.FirstFault; first != nil && sameFault(finding, *first) {
				grade.Findings[maxFindings-1] = *short.FirstFault
			}
		}
		short.Grades = append(short.Grades, grade)
	}
	return short
}

func sameFault(a, b grading.Finding) bool {
	a.MessageIndex, b.MessageIndex = nil, nil
	return a == b
}

func cutFinding(f grading.Finding) grading.Finding {
	f.StepID, f.Path = cutName(f.StepID), cutName(f.Path)
	f.Message, f.Remedy = cut(f.Message, maxTextBytes), cut(f.Remedy, maxTextBytes)
	return f
}

func cutName(name string) string { return cut(name, maxNameBytes) }

// cut returns a copy of text that is valid UTF-8 and at most limit bytes long.
func cut(text string, limit int) string {
	text = strings.ToValidUTF8(text[:min(len(text), limit+utf8.UTFMax)], "\uFFFD")
	if len(text) > limit {
		for !utf8.RuneStart(text[limit]) {
			limit--
		}
		text = text[:limit]
	}
	return strings.Clone(text)
}
