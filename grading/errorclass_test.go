package grading

import (
	"testing"

	"github.com/backstep-dev/backstep/trajectory"
)

func TestErrorsAreClassifiedByTheirWords(t *testing.T) {
	for want, messages := range map[trajectory.ErrorClass][]string{
		trajectory.ErrorTransient: {
			"Error: the gateway timed out", "ReadTimeout", "HTTP 503", "Error code: 429", "403: API rate limit exceeded", `{"error":"x","status_code":502}`,
			"Traceback (most recent call last):\n  invalid.py, line 3\nConnectionError: reset\n",
		},
		trajectory.ErrorDenied:       {"Error: permission denied", "401 Unauthorized", "status 403", "missing required scope: write", "PermissionError: /etc"},
		trajectory.ErrorMissingInput: {"Error: order_id is required", "missing 1 required positional argument", "Please provide a date"},
		trajectory.ErrorRecoverable:  {"Error: order 503 not found", "invalid timeout", "Error code: 429 insufficient_quota", "Error: line must be suspended"},
		"":                           {"Error: seat 403 is taken", "Error: flight not available on that date", "Fehler", ""},
	} {
		for _, message := range messages {
			if got, stated := classifyError(&trajectory.Step{Error: message}); got != want || stated {
				t.Errorf("%q is %q, stated %v; want %q", message, got, stated, want)
			}
		}
	}
}

func TestAStatedClassWinsAndOnlyAFailureHasOne(t *testing.T) {
	step := &trajectory.Step{Error: "timeout", ErrorClass: trajectory.ErrorDenied}
	for outcome, want := range map[trajectory.Outcome]trajectory.ErrorClass{trajectory.OutcomeError: trajectory.ErrorDenied, trajectory.OutcomeOK: ""} {
		if got, stated := new(evidence).errorClass(&call{ToolCall: &trajectory.ToolCall{Outcome: outcome}, step: step}); got != want || stated != (want != "") {
			t.Errorf("%s: got %q, stated %v", outcome, got, stated)
		}
	}
}
