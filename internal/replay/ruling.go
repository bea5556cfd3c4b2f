package replay

import (
	"cmp"
	"encoding/json"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// ruling is the reply to a question. docs/program-mode.md describes it.
type ruling struct {
	Action     string                `json:"action"`
	Origin     trajectory.Origin     `json:"origin,omitempty"`
	Value      any                   `json:"value,omitempty"`
	Format     string                `json:"format,omitempty"`
	Error      string                `json:"error,omitempty"`
	ErrorType  string                `json:"error_type,omitempty"`
	ErrorClass trajectory.ErrorClass `json:"error_class,omitempty"`
}

var runIt = ruling{Action: "run", Origin: trajectory.OriginLive}

func attemptRuling(attempt trajectory.Attempt, origin trajectory.Origin) ruling {
	if attempt.Error != "" {
		return ruling{Action: "fail", Origin: origin, Error: attempt.Error, ErrorType: attempt.ErrorType, ErrorClass: attempt.ErrorClass}
	}
	return ruling{Action: "return", Origin: origin, Value: attempt.Result, Format: attempt.Format}
}

// rulingOn tells the program the answer that a step of the ledger holds.
func (s *Session) rulingOn(step *trajectory.Step) ruling {
	r := ruling{Action: "return", Origin: step.Origin}
	switch call := step.ToolCall; {
	case call != nil && len(call.Attempts) > 0:
		return attemptRuling(call.Attempts[0], step.Origin)
	case step.Error != "" && (call == nil || call.Result == nil):
		return attemptRuling(trajectory.Attempt{Error: step.Error, ErrorClass: step.ErrorClass}, step.Origin)
	case call != nil:
		r.Value, r.Format = *call.Result, s.formatOf(call.Name)
	case step.Retrieval != nil:
		r.Value = json.RawMessage(documentsText(step.Retrieval.Documents))
	case step.Plan != nil:
		r.Value = object{"text": step.Plan.Text, "steps": append([]string{}, step.Plan.Steps...)}
	case step.Critique != nil:
		r.Value = struct {
			Passed   bool     `json:"passed"`
			Feedback string   `json:"feedback"`
			Score    *float64 `json:"score,omitempty"`
		}{*cmp.Or(step.Critique.Passed, new(false)), step.Critique.Feedback, step.Critique.Score}
	case step.Routing != nil:
		r.Value = object{"decision": step.Routing.Decision, "reason": step.Routing.Reason}
	case step.Approval != nil:
		r.Value = object{"granted": *step.Approval.Granted, "by": step.Approval.By}
	}
	return r
}

// formatOf says how a tool's recorded results were written, if any was.
func (s *Session) formatOf(tool string) string {
	for _, run := range s.plan.lineage {
		for _, step := range run.Steps {
			if call := step.ToolCall; call != nil && call.Name == tool && len(call.Attempts) > 0 && call.Attempts[len(call.Attempts)-1].Format != "" {
				return call.Attempts[len(call.Attempts)-1].Format
			}
		}
	}
	return ""
}

// answerStep gives a tool call or a retrieval an answer that is not recorded.
func answerStep(step *trajectory.Step, answer trajectory.Attempt, origin trajectory.Origin) {
	if step.ToolCall != nil {
		setAnswer(step, answer, origin)
		return
	}
	step.Origin, step.Error, step.ErrorClass = origin, answer.Error, answer.ErrorClass
	step.Retrieval.Documents = documentsIn(answer.Result)
}

type document struct {
	ID      string   `json:"id"`
	Content string   `json:"content"`
	Score   *float64 `json:"score,omitempty"`
}

func documentsText(documents []trajectory.Document) string {
	written := make([]document, len(documents))
	for i, d := range documents {
		written[i] = document(d)
	}
	return canon.Marshal(written)
}

// documentsIn reads a list of documents, and takes any other text for one.
func documentsIn(text string) []trajectory.Document {
	var read []document
	if json.Unmarshal([]byte(text), &read) != nil {
		return []trajectory.Document{{Content: text}}
	}
	documents := make([]trajectory.Document, len(read))
	for i, d := range read {
		documents[i] = trajectory.Document(d)
	}
	return documents
}
