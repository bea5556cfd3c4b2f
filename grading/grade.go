// Package grading judges a run by exact rules and points at the step that went wrong.
// It needs no server, no store and no model.
package grading

// Verdict is the result of a grade or of a whole run.
type Verdict string

// The verdicts. Missing evidence never passes.
const (
	VerdictPass          Verdict = "pass"
	VerdictFail          Verdict = "fail"
	VerdictNotApplicable Verdict = "not_applicable"
	VerdictNotEnoughData Verdict = "not_enough_data"
	// VerdictError means that the grader broke, and says nothing of the run.
	VerdictError Verdict = "error"
)

// Severity says how much a finding matters. Only SeverityError fails a grade.
type Severity string

// The severities.
const (
	SeverityError   Severity = "error"
	SeverityWarning Severity = "warning"
	SeverityInfo    Severity = "info"
)

// Finding is one fault, with where it is and what to do about it.
type Finding struct {
	// Code is stable, such as "unknown_tool".
	Code     string   `json:"code"`
	Severity Severity `json:"severity"`
	StepID   string   `json:"step_id,omitempty"`
	// MessageIndex is set when the run was made from a transcript.
	MessageIndex *int `json:"message_index,omitempty"`
	// Path is a JSON Pointer into the step's arguments.
	Path    string `json:"path,omitempty"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
	// Expected and Actual are the JSON at Path, where a call differs from a reference. Each is empty
	// where that side has no value.
	Expected string `json:"expected,omitempty"`
	Actual   string `json:"actual,omitempty"`
	// EvidenceStepID is an earlier step that shows the fault, such as the refusal that a call ignored.
	EvidenceStepID string `json:"evidence_step_id,omitempty"`
	// CausedBy names the first fault of the chain that led to this one, and is zero for a first fault.
	CausedBy Cause `json:"caused_by,omitzero"`
}

// Cause identifies another finding of the same report.
type Cause struct {
	Code   string `json:"code"`
	StepID string `json:"step_id"`
}

// Grade is one grader's judgement of a run.
type Grade struct {
	Grader  string `json:"grader"`
	Version int    `json:"version"`
	// PolicyVersion is empty where no policy was used.
	PolicyVersion string  `json:"policy_version,omitempty"`
	Verdict       Verdict `json:"verdict"`
	// Score is from 0 to 1, and nil unless the verdict is pass or fail.
	Score *float64 `json:"score,omitempty"`
	// Reason explains a verdict that is neither pass nor fail.
	Reason string `json:"reason,omitempty"`
	// Precision, Recall and F1 compare tool calls with a reference.
	Precision *float64  `json:"precision,omitempty"`
	Recall    *float64  `json:"recall,omitempty"`
	F1        *float64  `json:"f1,omitempty"`
	Findings  []Finding `json:"findings,omitempty"`
}

// Report holds every grade of a run.
type Report struct {
	// Verdict is fail if any grade failed, else error if any broke, else pass if any passed,
	// else not_enough_data.
	Verdict Verdict `json:"verdict"`
	Grades  []Grade `json:"grades"`
	// FirstFault is the earliest error or else warning, or the finding that caused it. It is nil without either.
	FirstFault *Finding `json:"first_fault,omitempty"`
}
