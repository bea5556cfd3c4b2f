package scripted

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// result is a tool's answer. A person may have edited it, so it can be any text or JSON.
type result string

var (
	failureWords = regexp.MustCompile(`(?i)\b(errors?|fail(s|ed|ure)?|declined|denied|rejected|refused|invalid|forbidden|unable|` +
		`unsuccessful|unavailable|timed out|timeout|cannot|can't|could not|couldn't|no such|` +
		`not (found|ok|refunded|successful|processed|issued|allowed|possible))\b`)
	noFailureWords = regexp.MustCompile(`(?i)\b(no|without|0|zero) (any )?(errors?|failures?)\b|\berrors?"?\s*[:=]\s*(none|null|false|0)\b`)
	errorPrefix    = regexp.MustCompile(`(?i)^error:?\s*`)
)

func (r result) isObject() bool {
	return strings.HasPrefix(string(r), "{") && json.Valid([]byte(r))
}

// field returns the first of the named fields that the result has.
func (r result) field(names ...string) gjson.Result {
	if r.isObject() {
		for _, name := range names {
			if field := gjson.Get(string(r), name); field.Type != gjson.Null {
				return field
			}
		}
	}
	return gjson.Result{}
}

func (r result) failed() bool {
	if !r.isObject() {
		return r == "" || r == "false" || failureWords.MatchString(noFailureWords.ReplaceAllString(string(r), ""))
	}
	switch r.field("error", "errors").Raw {
	case "", `""`, "false", "0", "[]", "{}":
		return r.field("ok", "success", "refunded").Type == gjson.False || failureWords.MatchString(r.field("status", "result").Str)
	}
	return true
}

// problem words a failed result as a clause.
func (r result) problem() string {
	text := cmp.Or(r.field("error.message", "error", "message", "reason").Str, r.describe(), "the tool returned nothing")
	return strings.TrimRight(errorPrefix.ReplaceAllString(text, ""), ". ")
}

// describe words a result as a clause, with every value that it holds.
func (r result) describe() string {
	if !r.isObject() {
		return strings.Trim(string(r), `". `)
	}
	return describeObject(gjson.Parse(string(r)), 0)
}

func describeObject(fields gjson.Result, depth int) string {
	const maxDepth = 4
	var clauses []string
	fields.ForEach(func(key, field gjson.Result) bool {
		name := strings.ReplaceAll(key.Str, "_", " ")
		switch {
		case field.Type == gjson.Null, strings.HasPrefix(name, "error"), name == "ok", name == "success":
		case field.IsObject() && depth < maxDepth:
			clauses = append(clauses, describeObject(field, depth+1))
		default:
			clauses = append(clauses, name+" "+strings.TrimRight(field.String(), "."))
		}
		return true
	})
	return strings.Join(clauses, ", ")
}
