package draft

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// guess is a trait that a tool may have, as a line of YAML.
type guess struct{ line, evidence string }

var firstWord = regexp.MustCompile(`^[A-Z]?[a-z]+`)

// traitOfVerb is only for comments: a name proves nothing.
var traitOfVerb = map[string]string{
	"get": "read_only", "list": "read_only", "search": "read_only", "find": "read_only", "lookup": "read_only", "read": "read_only", "describe": "read_only",
	"send": "outward", "email": "outward", "publish": "outward", "notify": "outward",
	"browse": "untrusted", "scrape": "untrusted", "crawl": "untrusted", "web": "untrusted",
}

// An order that held in fewer runs than this may well be chance.
const (
	leastRunsForOrder = 3
	mostPrerequisites = 3
)

func (t *tool) guesses() []guess {
	var guesses []guess
	verb := strings.ToLower(firstWord.FindString(t.Name))
	trait := traitOfVerb[verb]
	if trait != "" {
		guesses = append(guesses, guess{trait + ": true", fmt.Sprintf("its name starts with %q", verb)})
	}
	if t.approvals > 0 {
		guesses = append(guesses, guess{"needs_approval: true", fmt.Sprintf("approval was asked for %s, in %s", plural(t.approvals, "time"), plural(t.calls, "call"))})
	}
	if t.polls > 1 {
		guesses = append(guesses, guess{"polls: true", fmt.Sprintf("the same call was repeated at once, with a new result, %d times", t.polls)})
	}
	if t.runs >= leastRunsForOrder && trait != "read_only" && len(t.after) > 0 && len(t.after) <= mostPrerequisites {
		var names []string
		for _, name := range slices.Sorted(maps.Keys(t.after)) {
			names = append(names, scalar(name))
		}
		guesses = append(guesses, guess{"requires: [" + strings.Join(names, ", ") + "]", fmt.Sprintf("worked first in all %d runs that called this tool", t.runs)})
	}
	return guesses
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
