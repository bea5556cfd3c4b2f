package grading

import (
	"regexp"
	"strings"

	"github.com/backstep-dev/backstep/trajectory"
)

// errorStatus matches the words before an HTTP status. A bare number may be anything's id.
const errorStatus = `(?:^|\b(?:http(?:/[\d.]+)?|status|(?:status_?)?code|\w*error|returned|responded with)\W{1,4})`

// errorWordings are tried in order: a 403 may be a rate limit, and "invalid timeout" is no timeout.
var errorWordings = []struct {
	class   trajectory.ErrorClass
	wording *regexp.Regexp
}{
	{trajectory.ErrorRecoverable, regexp.MustCompile(`insufficient_quota|context.(?:length|window)|\bdo not retry\b`)},
	{trajectory.ErrorTransient, regexp.MustCompile(`\brate.?limit|too many requests|throttl|try again (?:later|in|shortly)|retry.after`)},
	{trajectory.ErrorDenied, regexp.MustCompile(`(?:permission|access).?(?:denied|error)|access is denied|\bforbidden\b|unauthori[sz]ed|\bnot (?:authori[sz]ed|permitted)` +
		`|(?:insufficient|missing|no|have)(?: required)? (?:permissions?|privileges?|scopes?)\b|\be(?:acces|perm)\b|` + errorStatus + `40[13]\b`)},
	{trajectory.ErrorMissingInput, regexp.MustCompile(`missing (?:\w+ ){0,2}(?:required|input|argument|parameter|field|value)|\b(?:is|are|field) (?:required|missing)\b` +
		`|\brequired (?:input|argument|parameter|field|property)|must be (?:provided|specified|given)|please (?:provide|specify)`)},
	{trajectory.ErrorRecoverable, regexp.MustCompile(`\b(?:invalid|malformed|unsupported|must|should)\b|(?:validation|syntax).?error|bad request`)},
	{trajectory.ErrorTransient, regexp.MustCompile(`timed.?out|timeout|deadline.exceeded|temporar(?:y|ily)|service.?unavailable|overloaded|bad gateway|internal.?server.?error` +
		`|connection.?(?:reset|refused|error|aborted)|\beconn(?:reset|refused)\b|` + errorStatus + `(?:408|429|50[0234]|529)\b`)},
	{trajectory.ErrorRecoverable, regexp.MustCompile(`not.?found|no such|unknown tool|\b(?:does not|doesn't|cannot be|not enough|not allowed|insufficient|already exists)\b|` + errorStatus + `4(?:0[045]|1[03]|22)\b`)},
}

// errorClass returns the class of a call's failure, and whether the agent stated it. The class is
// empty for a call that did not fail, or whose error's words do not tell.
func (e *evidence) errorClass(c *call) (class trajectory.ErrorClass, stated bool) {
	if !c.Outcome.Rejected() {
		// A call that worked when retried keeps the class of its first attempt.
		return "", false
	}
	return classifyError(c.step)
}

func classifyError(step *trajectory.Step) (class trajectory.ErrorClass, stated bool) {
	switch step.ErrorClass {
	case trajectory.ErrorTransient, trajectory.ErrorRecoverable, trajectory.ErrorMissingInput, trajectory.ErrorDenied:
		return step.ErrorClass, true
	}
	// A message gives its cause first, and a Python traceback last.
	const read = 300
	message := strings.TrimSpace(errorText(step))
	if strings.HasPrefix(message, "Traceback") {
		message = message[strings.LastIndexByte(message, '\n')+1:]
	}
	message = strings.ToLower(message[:min(len(message), read)])
	for _, candidate := range errorWordings {
		if candidate.wording.MatchString(message) {
			return candidate.class, false
		}
	}
	return "", false
}

// errorText returns what a failed step said.
func errorText(step *trajectory.Step) string {
	if step.Error == "" && step.ToolCall != nil && step.ToolCall.Result != nil {
		return *step.ToolCall.Result
	}
	return step.Error
}
