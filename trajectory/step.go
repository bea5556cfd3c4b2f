package trajectory

import (
	"strings"
	"time"
)

// Kind says what an agent did in a step.
type Kind string

// The kinds of step.
const (
	KindInput     Kind = "input"
	KindModelCall Kind = "model_call"
	KindPlan      Kind = "plan"
	KindToolCall  Kind = "tool_call"
	KindRetrieval Kind = "retrieval"
	KindCritique  Kind = "critique"
	KindRouting   Kind = "routing"
	KindApproval  Kind = "approval"
	KindStop      Kind = "stop"
)

// Origin says where a step of a fork came from. It is empty outside forks.
type Origin string

// The origins of a fork's steps.
const (
	OriginRecorded Origin = "recorded"
	OriginEdited   Origin = "edited"
	OriginLive     Origin = "live"
	// OriginSimulated is a tool's result that a model made up, or that a tool policy fixed.
	OriginSimulated Origin = "simulated"
)

// ErrorClass says what an agent should do about an error.
type ErrorClass string

// The classes of error.
const (
	ErrorTransient    ErrorClass = "transient"
	ErrorRecoverable  ErrorClass = "recoverable"
	ErrorMissingInput ErrorClass = "missing_input"
	ErrorDenied       ErrorClass = "denied"
)

// Step is one thing that an agent did. The detail that matches Kind is set, and no other.
type Step struct {
	// ID is unique in the run, and the same however often the run is assembled.
	ID   string
	Kind Kind
	Name string
	// AgentPath names the agents from the outermost to the one that took the step.
	AgentPath []string
	// ParentID is the step inside which this one ran: the tool call that started a sub-agent, or
	// the critique that asked a model.
	ParentID string
	// SpanID is empty for a step that has no span, such as a rejected tool call.
	SpanID string
	// MessageIndex is the step's place in the transcript that the run was made from.
	MessageIndex *int
	Start, End   time.Time
	Origin       Origin
	// Resolvable is true when the program asks a replay before it takes the step, as the SDKs' helpers do.
	Resolvable bool

	// Input and Output are the text of steps whose detail has no field for it.
	Input, Output string
	// State is a JSON snapshot of the agent after the step.
	State string

	// Error is the failure's message, and empty when the step did not fail.
	Error      string
	ErrorClass ErrorClass
	// RetryCount counts the attempts after the first.
	RetryCount int

	ModelCall *ModelCall
	ToolCall  *ToolCall
	Plan      *Plan
	Retrieval *Retrieval
	Critique  *Critique
	Routing   *Routing
	Approval  *Approval
	Stop      *Stop
}

// Thread is equal for the steps that one agent took inside one enclosing step. The model calls of
// a thread normally continue one conversation.
func (s *Step) Thread() string {
	return s.ParentID + "\x00" + strings.Join(s.AgentPath, "\x00")
}

// Outcome says what became of a tool call.
type Outcome string

// The outcomes of a tool call.
const (
	OutcomeOK    Outcome = "ok"
	OutcomeError Outcome = "error"
	// OutcomeNotExecuted is a call that was rejected or dropped before it ran.
	OutcomeNotExecuted Outcome = "not_executed"
	// OutcomeUnknown is a call of which the trace holds no result.
	OutcomeUnknown Outcome = "unknown"
)

// Rejected reports whether the call is known not to have taken effect.
func (o Outcome) Rejected() bool { return o == OutcomeError || o == OutcomeNotExecuted }

// ToolCall is a call with its result.
type ToolCall struct {
	// CallID may be empty, and may be reused within a run.
	CallID string
	Name   string
	// Arguments is the text as the model wrote it, which need not be JSON.
	Arguments *string
	Result    *string
	Outcome   Outcome
	// RequestedBy is the id of the model call that asked for it, and empty when the agent's own
	// code made the call. Calls that share it form an unordered group.
	RequestedBy string
	// Attempts are set on resolvable steps. Arguments and Result are what the model wrote and saw,
	// which the program may have reworded.
	Attempts []Attempt
}

// Attempt is one run of a tool, as the program saw it.
type Attempt struct {
	Arguments string `json:"arguments,omitempty"`
	Result    string `json:"result,omitempty"`
	// Format says how Result was written: "text", "json", or nothing if that is unknown.
	Format string `json:"format,omitempty"`
	// Error is empty when the attempt succeeded.
	Error      string     `json:"error,omitempty"`
	ErrorType  string     `json:"error_type,omitempty"`
	ErrorClass ErrorClass `json:"error_class,omitempty"`
}

// Plan is what an agent meant to do.
type Plan struct {
	Text  string
	Steps []string
}

// Retrieval is a search for documents.
type Retrieval struct {
	Query     string
	Documents []Document
}

// Document is one result of a retrieval.
type Document struct {
	ID      string
	Content string
	Score   *float64
}

// Critique is an agent's judgement of its own work. It never makes a run pass.
type Critique struct {
	Passed   *bool
	Feedback string
	Score    *float64
}

// Routing is the choice of a model, an agent or a graph edge.
type Routing struct {
	// Type is empty for a choice that the agent reported itself.
	Type RoutingType
	// From is the agent or the graph node that control left.
	From       string
	Decision   string
	Candidates []string
	Reason     string
}

// RoutingType says how control moved.
type RoutingType string

// The moves that Backstep reads from a trace.
const (
	RoutingHandoff RoutingType = "handoff"
	RoutingEdge    RoutingType = "edge"
)

// Approval is someone's answer to a request to run a tool.
type Approval struct {
	Granted   *bool
	By        string
	Tool      string
	Arguments string
}

// StopReason says why a run ended.
type StopReason string

// The reasons to stop. An agent may report others.
const (
	StopCompleted  StopReason = "completed"
	StopNeedsInput StopReason = "needs_input"
	StopEscalated  StopReason = "escalated"
	StopMaxSteps   StopReason = "max_steps"
	StopBudget     StopReason = "budget"
	StopTimeout    StopReason = "timeout"
	StopError      StopReason = "error"
	StopRefused    StopReason = "refused"
	StopCancelled  StopReason = "cancelled"
)

// Stop is the end of a run, or of a sub-agent's part in it.
type Stop struct {
	// Reason is empty when the agent reported none and the trace does not show one.
	Reason StopReason
	// Inferred is true when Backstep worked the stop out, and false when the agent reported it.
	Inferred bool
}
