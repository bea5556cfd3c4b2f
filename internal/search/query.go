// Package search reads the syntax in which people look for runs, and makes the documents that it searches.
package search

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/backstep-dev/backstep/internal/text"
)

const (
	maxQueryBytes = 8 << 10
	maxTerms      = 64
)

// Query selects the runs that meet all of its terms.
type Query []Term

// The fields that have no name in a query.
const (
	FieldText      = "text"
	FieldAttribute = "attribute"
)

// Term is one condition. It has Values, a Range or Words.
type Term struct {
	Field   string
	Negated bool
	// Key names an attribute.
	Key string
	// Values are alternatives.
	Values []Value
	Range  *Range
	// Words must stand together and in order. With Prefix, the last may be the start of a word.
	Words  []string
	Prefix bool
	// OtherWords are alternatives to Words: how else the same value may have been stored.
	OtherWords [][]string

	// given is the text that Words were read from.
	given string
}

// Value is what a field may equal. In a Pattern, * stands for any text.
type Value struct {
	Text    string
	Pattern bool
}

// field is a name that a query may use. It has choices, or a measure, or else takes any value.
type field struct {
	choices []string
	measure measure
}

var fields = map[string]field{
	"agent": {}, "model": {}, "tool": {}, "code": {}, "stop": {}, "user": {}, "release": {}, "environment": {}, "service": {},
	"conversation": {}, "experiment": {}, "task": {}, "route": {}, "prompt": {}, "grade": {}, "fault": {}, "error": {}, "parent": {},
	"verdict":  {choices: []string{"pass", "fail", "not_enough_data", "error", "running"}},
	"label":    {choices: []string{"pass", "fail"}},
	"feedback": {choices: []string{"pass", "fail"}},
	"judge":    {choices: []string{"pass", "low", "split", "error"}},
	"is":       {choices: []string{"running", "finished", "fork"}},
	"cost":     {measure: number}, "steps": {measure: number}, "tokens": {measure: number}, "duration": {measure: seconds},
	"time": {measure: moment}, "since": {measure: moment}, "until": {measure: moment},
}

// apiNames are what the API calls some of the fields.
var apiNames = map[string]string{
	"stop_reason": "stop", "user_id": "user", "conversation_id": "conversation", "task_id": "task", "cost_usd": "cost", "step_count": "steps", "env": "environment",
}

var (
	fieldStart = regexp.MustCompile(`^(@[^\s:<>=]+|[A-Za-z_][A-Za-z_.]*)(:?[<>]=?|[:=])`)
	// Word processors and chat programs curl quotes. One after a backslash stands for itself.
	straightQuotes = strings.NewReplacer(`\\`, `\\`, `\“`, "“", `\”`, "”", `\„`, "„", "“", `"`, "”", `"`, "„", `"`)
	quoteEscapes   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "“", `\“`, "”", `\”`, "„", `\„`)
)

// Parse reads a query, in which an age such as 24h counts back from now. An empty one selects every run.
func Parse(query string, now time.Time) (Query, error) {
	if len(query) > maxQueryBytes {
		return nil, fmt.Errorf("the search is over the limit of %d KiB", maxQueryBytes>>10)
	}
	if !utf8.ValidString(query) {
		return nil, errors.New("the search is not UTF-8")
	}
	var parsed Query
	p := parser{rest: straightQuotes.Replace(query), now: now}
	for p.rest = strings.TrimSpace(p.rest); p.rest != ""; p.rest = strings.TrimSpace(p.rest) {
		whole := p.rest
		term, err := p.term()
		if err != nil {
			return nil, fmt.Errorf("in the search, %s: %w", text.Line(whole[:len(whole)-len(p.rest)], 80), err)
		}
		if term.Field != "" {
			parsed = append(parsed, term)
		}
	}
	if len(parsed) > maxTerms {
		return nil, fmt.Errorf("the search has %d terms, and the limit is %d", len(parsed), maxTerms)
	}
	return parsed, nil
}

type parser struct {
	rest string
	now  time.Time
}

func (p *parser) term() (Term, error) {
	var term Term
	p.rest, term.Negated = strings.CutPrefix(p.rest, "-")
	start := fieldStart.FindStringSubmatch(p.rest)
	if start == nil || strings.HasPrefix(p.rest[len(start[0]):], "//") {
		return p.freeText(term)
	}
	name, operator := start[1], strings.TrimPrefix(strings.TrimPrefix(start[2], ":"), "=")
	p.rest = p.rest[len(start[0]):]
	values, err := p.values()
	if err != nil {
		return term, err
	}
	if key, isAttribute := strings.CutPrefix(name, "@"); isAttribute {
		term.Field, term.Key = FieldAttribute, key
		if low, _, isRange := strings.Cut(values[0].Text, ".."); operator != "" || isRange && plainNumber.MatchString(low) {
			term.Range, err = readRange(operator, values, number, p.now)
		} else {
			term.Values = values
		}
		return term, err
	}
	if term.Field = strings.ToLower(name); apiNames[term.Field] != "" {
		term.Field = apiNames[term.Field]
	}
	f, known := fields[term.Field]
	switch {
	case !known:
		return term, unknownField(name)
	case values[0].Text == "":
		return term, errors.New("the value is missing; write it with no space before it, as in verdict:fail or cost>0.5")
	case f.measure != nil:
		if _, isAge := Age(values[0].Text); isAge && term.Field == "time" {
			return term, errors.New("for an age, write since:24h or until:24h")
		}
		if bound, isBound := map[string]string{"since": ">=", "until": "<="}[term.Field]; isBound {
			term.Field, operator = "time", bound
		}
		term.Range, err = readRange(operator, values, f.measure, p.now)
		return term, err
	case operator != "":
		return term, fmt.Errorf("%s is not a number or a time, so write %[1]s:VALUE", term.Field)
	}
	term.Values = values
	return term, f.choose(values)
}

// choose puts each value into the spelling of the field's choice.
func (f field) choose(values []Value) error {
	for i := 0; f.choices != nil && i < len(values); i++ {
		word := strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(values[i].Text), "verdict_"), "ed")
		at := slices.IndexFunc(f.choices, func(choice string) bool { return word == strings.TrimSuffix(choice, "ed") })
		if at < 0 {
			return fmt.Errorf("the values are %s", strings.Join(f.choices, ", "))
		}
		values[i] = Value{Text: f.choices[at]}
	}
	return nil
}

func unknownField(name string) error {
	names := slices.Sorted(maps.Keys(fields))
	if nearest := text.Nearest(name, names); nearest != "" {
		return fmt.Errorf("there is no such field; did you mean %s?", nearest)
	}
	return fmt.Errorf("there is no such field. Put text in quotes, and write an attribute as @%s:VALUE. The fields are %s", text.Line(name, 60), strings.Join(names, ", "))
}

func (p *parser) freeText(term Term) (Term, error) {
	given, quoted, err := p.word("")
	switch {
	case err != nil || given == "AND" && !quoted:
		return Term{}, err
	case (given == "OR" || given == "NOT") && !quoted:
		return term, errors.New("every term must hold. List alternatives with commas, as in tool:a,b, and negate a term with -")
	}
	term.Field, term.given, term.Prefix = FieldText, given, strings.HasSuffix(given, "*") && !quoted
	if term.Words = wordsOf(given); len(term.Words) == 0 {
		return term, errors.New("only letters and digits can be searched for, and a comparison has no spaces, as in cost>0.5")
	}
	return term, nil
}

// values reads a list with commas. It has at least one value, which may be empty.
func (p *parser) values() (values []Value, _ error) {
	for more := true; more; p.rest, more = strings.CutPrefix(p.rest, ",") {
		given, quoted, err := p.word(",")
		if err != nil {
			return nil, err
		}
		if given == "" && values != nil {
			return nil, errors.New("a value is missing after the comma; write the list with no spaces")
		}
		values = append(values, Value{Text: given, Pattern: !quoted && strings.Contains(given, "*")})
	}
	return values, nil
}

// word reads up to a space or one of ends, or else what is in quotes, where \" is a quote.
func (p *parser) word(ends string) (given string, quoted bool, _ error) {
	if !strings.HasPrefix(p.rest, `"`) {
		end := strings.IndexFunc(p.rest+" ", func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(ends, r) })
		given, p.rest = p.rest[:end], p.rest[end:]
		return given, false, nil
	}
	var out strings.Builder
	for i := 1; i < len(p.rest); i++ {
		if p.rest[i] == '"' {
			p.rest = p.rest[i+1:]
			return out.String(), true, nil
		}
		if strings.HasPrefix(p.rest[i:], `\"`) || strings.HasPrefix(p.rest[i:], `\\`) {
			i++
		}
		out.WriteByte(p.rest[i])
	}
	p.rest = ""
	return "", false, errors.New("the quote is not closed")
}

// Fields lists the names that a query may use, each with its values if it has only a few.
func Fields() map[string][]string {
	all := map[string][]string{}
	for name, f := range fields {
		all[name] = slices.Clone(f.choices)
	}
	return all
}

var needsNoQuotes = regexp.MustCompile(`^\w[\w.:@/-]*$`)

// Quote writes text as a value that stands for itself.
func Quote(value string) string {
	if needsNoQuotes.MatchString(value) {
		return value
	}
	return `"` + quoteEscapes.Replace(value) + `"`
}

// WantsForks reports whether the query asks for forks, which lists otherwise leave out.
func (q Query) WantsForks() bool {
	return slices.ContainsFunc(q, func(t Term) bool {
		return !t.Negated && (t.Field == "parent" || t.Field == "is" && slices.Contains(t.Values, Value{Text: "fork"}))
	})
}

// ReadsText reports whether the query has a phrase or a prefix, which the index of words cannot answer alone.
func (q Query) ReadsText() bool {
	return slices.ContainsFunc(q, func(t Term) bool { return len(t.Words) > 1 || t.Prefix })
}

// WantsTool reports whether a tool is among those that the query names, or the query names none.
func (q Query) WantsTool(name string) bool {
	named := false
	for _, term := range q {
		if term.Field != "tool" || term.Negated {
			continue
		}
		named = true
		for _, value := range term.Values {
			if strings.EqualFold(value.Text, name) || value.Pattern && text.Matches(strings.ToLower(value.Text), strings.ToLower(name)) {
				return true
			}
		}
	}
	return !named
}
