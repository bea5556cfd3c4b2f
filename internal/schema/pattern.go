package schema

import (
	"regexp"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// patternTimeout bounds one match of a pattern that needs backtracking.
const patternTimeout = time.Second

// compilePattern uses Go's linear-time engine where it can. Schemas may also use lookaheads and
// back-references, as Zod's pattern for an email address does.
func compilePattern(pattern string) (jsonschema.Regexp, error) {
	if linear, err := regexp.Compile(pattern); err == nil {
		return linear, nil
	}
	backtracking, err := regexp2.Compile(pattern, regexp2.ECMAScript|regexp2.Unicode)
	if err != nil {
		return nil, err
	}
	backtracking.MatchTimeout = patternTimeout
	return backtrackingPattern{backtracking}, nil
}

type backtrackingPattern struct{ *regexp2.Regexp }

func (p backtrackingPattern) MatchString(s string) bool {
	matched, err := p.Regexp.MatchString(s)
	if err != nil {
		panic(errTooCostly)
	}
	return matched
}
