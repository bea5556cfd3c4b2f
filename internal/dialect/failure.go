package dialect

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
)

// failureOpening matches how tools and frameworks open the text of a failure. "Error rate: 2%" and
// "Errors: none" are results, so the word alone is not enough.
var failureOpening = regexp.MustCompile(`^(?:` +
	`[\w.]*(?:Error|Exception)(?::|\(|$)` +
	`|(?i:(?:tool )?error(?::|$| -| (?:executing|calling|invoking|running|while|when|in|occurred)\b))` +
	`|(?i:an error occurred|execution error in |traceback \(most recent call last\)|tool (?:call |execution )?failed|invalid (?:arguments|input)\b|unknown tool\b|no such tool\b)` +
	`|(?i:tool \S+ (?:not found|does not exist)))`)

// errorDetail matches the fields that frameworks add to an error which they return.
var errorDetail = regexp.MustCompile(`(?i)^(?:stack(?:_?trace)?|traceback|cause|retryable|error_?\w+|tool_?(?:name|call_?id))$`)

// looksLikeFailure reports whether a tool's result says that the call failed. A span's status does
// not settle that: many tools return their errors.
func looksLikeFailure(result string) bool {
	const opening = 120
	result = strings.TrimSpace(result)
	if !strings.HasPrefix(result, "{") {
		return failureOpening.MatchString(result[:min(len(result), opening)])
	}
	o := message.ParseObject(gjson.Parse(result))
	if o.Get("isError", "is_error").Type == gjson.True || o.Get("success", "ok").Type == gjson.False {
		return true
	}
	// A record that was looked up may have an error or a status of its own among many fields.
	const mostFieldsOfAnError = 4
	fields := 0
	for key := range o.All {
		fields += oneIf(!errorDetail.MatchString(key))
	}
	if fields > mostFieldsOfAnError {
		return false
	}
	switch reported := o.Get("error"); {
	case reported.Type == gjson.True, reported.IsObject() && len(message.ParseObject(reported)) > 0:
		return true
	case reported.Str != "":
		return !strings.EqualFold(reported.Str, "none")
	}
	return strings.EqualFold(o.Text("status"), "error")
}

var failureWords = regexp.MustCompile(`(?i)\b(?:error|exception|fail(?:ed|ure|s)?|time(?:d )?out|denied|forbidden|unauthori[sz]ed|refused|declined|unavailable|invalid|cannot|could not|unable|not found|no such)\b`)

// mentionsFailure reports whether a result is one short line of prose that speaks of a failure.
func mentionsFailure(result string) bool {
	const longestMessage = 300
	return len(result) <= longestMessage && !strings.ContainsAny(result, "{\n") && failureWords.MatchString(result)
}
