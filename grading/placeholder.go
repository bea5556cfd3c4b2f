package grading

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/trajectory"
)

const (
	codePlaceholderArgument = "placeholder_argument"
	codeEmptyArgument       = "empty_argument"
)

var (
	// placeholder matches a whole value that stands in for one. Markup such as <div> has a single word.
	placeholder = regexp.MustCompile(`(?i)^(?:<[a-z]+[ _-][\w -]+>|<(?:id|name|email|date|url|value|token|key)>|\{\{ *[\w. ]+ *\}\}|\{[a-z]+_\w+\}|\[[a-z]+[ _][a-z_ ]+\]` +
		`|(?:your|insert|enter)[_-]\w+|\w+_here|\w*placeholder\w*|x{3,}|\?{3,})$`)
	// nonValue matches words that can be a real value, but not of an id.
	nonValue = regexp.MustCompile(`(?i)^(?:unknown|n/?a|none|null|undefined|todo|tbd|string|example|not[ _]provided|missing|\.\.\.)$`)
	// templateGap matches the gap of a template in a longer text.
	templateGap = regexp.MustCompile(`(?i)\[(?:(?:your|insert|recipient|customer|user|client)(?:'s)? [a-z ]{2,30})\]`)
)

func isPlaceholder(text string) bool {
	const longest = 80
	return len(text) <= longest && placeholder.MatchString(text)
}

// findPlaceholders reports arguments that stand in for a value, or that leave a needed one empty.
func findPlaceholders(p *pass) {
	required := map[string][]string{}
	var userSaid func(string) bool
	for _, c := range p.calls {
		definition := p.schemaOf(c)
		if _, known := required[definition]; !known {
			required[definition] = nil
			for _, name := range gjson.Get(definition, "required").Array() {
				required[definition] = append(required[definition], name.Str)
			}
		}
		for _, leaf := range argumentLeaves(c) {
			text, _ := leaf.value.(string)
			needed := namesIdentifier(leaf.name)
			var finding Finding
			switch gap := placeholderIn(text, leaf.name, needed); {
			case gap != "":
				if userSaid == nil {
					userSaid = p.userWords()
				}
				// An allowed value, or one that the user wrote, is meant as it is.
				if strings.Contains(definition, `"`+gap+`"`) && gap != leaf.name || userSaid(gap) {
					continue
				}
				finding = Finding{Code: codePlaceholderArgument, Message: fmt.Sprintf("%s was given the placeholder %s%s.", label(c.Name), quote(gap), at(leaf.pointer()))}
			case isEmptyValue(leaf.value) && len(leaf.path) == 1 && slices.Contains(required[definition], leaf.name) && (needed || len(required[definition]) == 1):
				finding = Finding{Code: codeEmptyArgument, Message: fmt.Sprintf("%s needs a value%s, and was given an empty one.", label(c.Name), at(leaf.pointer()))}
			default:
				continue
			}
			finding.Path = leaf.pointer()
			if c.Outcome == trajectory.OutcomeOK && (p.effectOf(c) != effectWrites || finding.Code == codeEmptyArgument && !needed) {
				finding.Severity = SeverityWarning
				p.report(c.step, finding)
			} else {
				p.reportBadArguments(c, finding)
			}
			break
		}
	}
}

func placeholderIn(text, name string, isIdentifier bool) string {
	const longestMessage = 20_000
	switch {
	case text == "" || len(text) > longestMessage:
		return ""
	case slices.ContainsFunc(nameWords(name), func(word string) bool { return literalWords[word] }):
		return ""
	case isPlaceholder(text), isIdentifier && (nonValue.MatchString(text) || text == name):
		return text
	case strings.Contains(text, "["):
		return templateGap.FindString(text)
	}
	return ""
}

// literalWords name parameters that hold code, patterns or templates, where anything may stand.
var literalWords = wordSet("template pattern regex code source content old new replace replacement command format selector path file")

func isEmptyValue(value any) bool {
	text, isText := value.(string)
	_, isList := value.([]any)
	return isList || isText && strings.TrimSpace(text) == ""
}

// userWords returns a test of whether a user wrote a text. It answers only the first few questions,
// to stay linear, and then says no.
func (e *evidence) userWords() func(string) bool {
	var said strings.Builder
	for _, step := range e.run.Steps {
		if step.Kind == trajectory.KindInput {
			said.WriteString(step.Input + "\n")
		}
	}
	const mostQuestions = 100
	answers := map[string]bool{}
	return func(text string) bool {
		if _, asked := answers[text]; !asked && len(answers) < mostQuestions {
			answers[text] = !nonValue.MatchString(text) && strings.Contains(said.String(), text)
		}
		return answers[text]
	}
}
