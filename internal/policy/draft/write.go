package draft

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/policy"
)

// String returns the draft as YAML.
func (d *Draft) String() string {
	names := d.busiestAgents()
	lines := []string{
		fmt.Sprintf("# Drafted from %s. Guesses are comments: remove the # from those that are right,", plural(d.runs, "run")),
		"# then see what would change with `backstep policy try FILE`.",
	}
	if left := len(d.agents) - len(names); left > 0 {
		lines = append(lines, fmt.Sprintf("# Left out: the %s with the fewest runs.", plural(left, "agent")))
	}
	lines = append(lines, "agents:")
	for _, name := range names {
		a := d.agents[name]
		lines = append(lines, "", fmt.Sprintf("  %s:  # %s", scalar(name), plural(a.runs, "run")))
		lines = append(lines, indent("    ", withheld(a.budgetsWithheld, a.budgetLines()))...)
		lines = append(lines, indent("    ", withheld(a.toolsWithheld, a.toolLines()))...)
	}
	return strings.Join(lines, "\n") + "\n"
}

func indent(prefix string, lines []string) []string {
	for i, line := range lines {
		lines[i] = prefix + line
	}
	return lines
}

func withheld(reason string, lines []string) []string {
	if reason == "" || len(lines) == 0 {
		return lines
	}
	return append([]string{"# Left out, since it would newly give " + reason + ":"}, indent("# ", lines)...)
}

func (a *agent) budgetLines() []string {
	var lines []string
	for _, name := range []string{"model_calls", "tool_calls", "tokens", "cost_usd", "time"} {
		// A figure beyond the last is a broken clock or counter.
		const least, largest = 1e-9, 1e9
		most := a.most[name]
		if most < least || most > largest {
			continue
		}
		limit, seen := roundUp(2*most), strconv.FormatFloat(math.Round(most*1e9)/1e9, 'f', -1, 64)
		if name == "time" {
			// Time varies far more than work does.
			const shortest = 10
			limit, seen = roundUp(max(3*most, shortest))+"s", time.Duration(most*float64(time.Second)).Round(time.Millisecond).String()
		}
		lines = append(lines, fmt.Sprintf("  %s: %s  # the most seen is %s", name, limit, seen))
	}
	if lines == nil {
		return nil
	}
	return append([]string{"budgets:"}, lines...)
}

// roundUp keeps two significant digits.
func roundUp(figure float64) string {
	exponent := int(math.Floor(math.Log10(figure))) - 1
	const dust = 1e-9
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.0fe%d", math.Ceil(figure/math.Pow10(exponent)-dust), exponent), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func (a *agent) toolLines() []string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(a.tools)) {
		t := a.tools[name]
		if !t.real {
			continue
		}
		var body []string
		for _, g := range t.guesses() {
			body = append(body, "# "+g.line+"  # "+g.evidence)
		}
		if t.Description != "" {
			body = append(body, "description: "+scalar(t.Description))
		}
		body = append(body, withheld(t.schemaWithheld, schemaLines(t.Schema))...)
		lines = append(lines, fmt.Sprintf("  - name: %s  # %s in %s", scalar(name), plural(t.calls, "call"), plural(t.runs, "run")))
		lines = append(lines, indent("    ", body)...)
	}
	if lines == nil {
		return nil
	}
	return append([]string{"tools:"}, lines...)
}

func schemaLines(schema string) []string {
	const unusable = "# The schema in the spans is not one that a policy can hold."
	if schema == "" {
		return []string{"# The spans hold no schema. Add it as parameters, to have arguments checked."}
	}
	if len(schema) > policy.MaxBytes/4 || !canon.Valid(schema) {
		return []string{unusable}
	}
	lines := member("parameters", gjson.Parse(schema), 0)
	if _, err := policy.Parse("", []byte("tools:\n- name: t\n  "+strings.Join(lines, "\n  ")), nil); err != nil {
		return []string{unusable}
	}
	return lines
}

// member writes JSON as YAML: in blocks down to the objects that hold no other, and then on one line.
func member(key string, value gjson.Result, depth int) []string {
	const deepestBlock = 8
	var lines []string
	nests := false
	if value.IsObject() && depth < deepestBlock {
		value.ForEach(func(name, inner gjson.Result) bool {
			lines, nests = append(lines, member(name.String(), inner, depth+1)...), nests || inner.IsObject()
			return true
		})
	}
	if !nests {
		return []string{scalar(key) + ": " + flow(value, depth)}
	}
	return append([]string{scalar(key) + ":"}, indent("  ", lines)...)
}

func flow(value gjson.Result, depth int) string {
	const deepest = 200
	switch {
	case value.Type == gjson.String:
		return scalar(value.String())
	case value.Type != gjson.JSON:
		return value.Raw
	case depth > deepest:
		// The parser refuses what has come before this.
		return "null"
	}
	var parts []string
	value.ForEach(func(key, inner gjson.Result) bool {
		part := flow(inner, depth+1)
		if value.IsObject() {
			part = scalar(key.String()) + ": " + part
		}
		parts = append(parts, part)
		return true
	})
	if value.IsObject() {
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

var (
	plainText = regexp.MustCompile(`^[A-Za-z_$](?:[\w ./-]*[\w.])?$`)
	keyword   = regexp.MustCompile(`(?i)^(?:null|true|false|yes|no|on|off|y|n|_.*)$`)
)

// scalar writes text so that any YAML reader takes it for that text, on one line. Go's escapes are all YAML's too.
func scalar(text string) string {
	if plainText.MatchString(text) && !keyword.MatchString(text) {
		return text
	}
	return strconv.Quote(strings.ToValidUTF8(text, "\uFFFD"))
}
