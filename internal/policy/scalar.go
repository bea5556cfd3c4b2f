package policy

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

// text returns a value as it was written, so that 4.10 and 007 keep their zeros.
func (r *reader) text(node *yaml.Node, what string) string {
	if value := r.shaped(node, yaml.ScalarNode, what); value != nil {
		return value.Value
	}
	return ""
}

// name is text for a name, which would match nothing if it had a space that cannot be seen.
func (r *reader) name(node *yaml.Node, what string) string {
	name := r.text(node, what)
	if name != strings.TrimSpace(name) && isPlain(node) {
		r.fault(node, "%s starts or ends with an unusual space; remove it", what)
	}
	return name
}

// choice returns one of the known words, or nothing.
func (r *reader) choice(node *yaml.Node, what string, known ...string) string {
	word := r.text(node, what)
	if word == "" || slices.Contains(known, word) {
		return word
	}
	if i := slices.IndexFunc(known, func(k string) bool { return strings.HasPrefix(k, strings.ToLower(word)) }); i >= 0 {
		r.fault(node, "unknown %s %s; did you mean %s?", what, quote(word), known[i])
	} else {
		r.fault(node, "unknown %s %s; %s", what, quote(word), suggest(word, known))
	}
	return ""
}

// flag is nil for an absent value.
func (r *reader) flag(node *yaml.Node, what string) *bool {
	switch word := r.text(node, what); strings.ToLower(word) {
	case "":
	case "true", "yes", "on":
		return new(true)
	case "false", "no", "off":
		return new(false)
	default:
		r.fault(node, "%s is %s; write true or false", what, quote(word))
	}
	return nil
}

const maxNames = 5000

// names reads a list of names, or a single one. It is nil only for an absent value.
func (r *reader) names(node *yaml.Node, what string) []*yaml.Node {
	value := r.resolve(node)
	if value == nil {
		return nil
	}
	items := []*yaml.Node{value}
	if value.Kind != yaml.ScalarNode {
		items = r.items(value, what, maxNames)
	} else if isPlain(value) && strings.Contains(value.Value, ",") {
		r.fault(value, "%s is one name with commas in it; write a list, as in [a, b]", what)
	}
	names := []*yaml.Node{}
	for _, item := range items {
		if name := r.name(item, "an entry of "+what); strings.TrimSpace(name) != "" {
			names = append(names, &yaml.Node{Value: name, Line: item.Line})
		} else {
			r.fault(item, "%s has an empty entry; remove it", what)
		}
	}
	return names
}

// values returns the distinct names in order, so that the order in which they were written changes nothing.
func values(names []*yaml.Node) []string {
	var texts []string
	for _, name := range names {
		texts = append(texts, name.Value)
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// noLimit lets an agent lift a common budget.
const noLimit = "none"

var leadingZero = regexp.MustCompile(`^[-+]?0[0-9]`)

// setBudget overwrites target if the budget is written.
func setBudget[T int | int64 | float64](r *reader, target *T, node *yaml.Node, what string) {
	written := r.text(node, what)
	if written == "" {
		return
	}
	const largest = 1e15
	_, fractional := any(*target).(float64)
	digits := strings.ReplaceAll(written, "_", "")
	switch amount, err := strconv.ParseFloat(digits, 64); {
	case written == noLimit:
		*target = 0
	case err != nil || !decimal.MatchString(digits) || leadingZero.MatchString(digits):
		r.fault(node, "%s is %s; write a plain number with no unit, comma or leading zero, or %s", what, quote(written), noLimit)
	case amount <= 0 || amount > largest:
		r.fault(node, "%s is %s; write a number above 0 and up to %g, or %s for no limit", what, quote(written), largest, noLimit)
	case !fractional && (amount != math.Trunc(amount) || strings.Contains(written, ".") && !strings.ContainsAny(written, "eE")):
		r.fault(node, "%s is %s; write a whole number, with no point", what, quote(written))
	default:
		*target = T(amount)
	}
}

func (r *reader) setTime(target *time.Duration, node *yaml.Node) {
	written := r.text(node, "time")
	switch limit, err := time.ParseDuration(strings.ReplaceAll(written, " ", "")); {
	case written == "":
	case written == noLimit:
		*target = 0
	case err != nil && decimal.MatchString(written):
		r.fault(node, "time is %s, with no unit; write %[2]ss for seconds, or %[2]sm for minutes", quote(written), strings.TrimLeft(written[:min(len(written), 20)], "-+"))
	case err != nil:
		r.fault(node, "time is %s; write it as in 500ms, 90s, 5m or 1h30m", quote(written))
	case limit <= 0:
		r.fault(node, "time is %s; write a time above 0, or %s for no limit", quote(written), noLimit)
	default:
		*target = limit
	}
}
