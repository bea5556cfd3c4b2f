package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/backstep-dev/backstep/internal/policy/expr"
)

const (
	maxRules = 200
	// maxRuleBytes bounds the conditions and messages of a policy, which are slow to compile.
	maxRuleBytes = 128 << 10
)

// Rule is a user's own check.
type Rule struct {
	Code     string
	Severity string
	Scope    expr.Scope
	// Tools, in order, narrows a rule about tool calls to these. Empty means all.
	Tools []string
	// When is true where the rule is broken.
	When    *expr.Condition
	Message *expr.Template
	Remedy  string

	tools []*yaml.Node
}

var ruleCode = regexp.MustCompile(`^[a-z][a-z0-9_]{0,63}$`)

// customRules lays a list over the common rules: one with the same code replaces the other.
func (r *reader) customRules(common []*Rule, list *yaml.Node) []*Rule {
	var rules []*Rule
	lines := map[string]int{}
	for _, entry := range r.items(list, "rules", maxRules) {
		if r.rules++; r.rules > maxRules {
			r.stop(entry, "the policy has more rules than the limit of %d", maxRules)
		}
		before := len(r.mistakes)
		fields := r.fields(entry, "a rule", "code", "severity", "scope", "tools", "when", "message", "remedy")
		code := r.text(fields["code"], "code")
		first, repeated := lines[code]
		switch at := cmp.Or(fields["code"], entry); {
		case code == "" && len(r.mistakes) > before:
		case !ruleCode.MatchString(code):
			r.fault(at, "a rule's code is %s; write up to 64 lower-case letters, digits and underscores, such as large_refund", quote(code))
		case slices.Contains(r.codes, code):
			r.fault(at, "%s is a built-in code; name the rule otherwise, or change the code's severity under severities", code)
		case repeated:
			r.fault(at, "rule %s is already defined on line %d; give each rule a code of its own", quote(code), first)
		default:
			rules, lines[code] = append(rules, r.customRule(code, entry, fields, len(r.mistakes) == before)), entry.Line
		}
	}
	for _, rule := range common {
		if _, replaced := lines[rule.Code]; !replaced {
			rules = append(rules, rule)
		}
	}
	slices.SortFunc(rules, func(a, b *Rule) int { return cmp.Compare(a.Code, b.Code) })
	return rules
}

// customRule reads one rule. A missing key is not reported beside an unknown one, which is likely its misspelling.
func (r *reader) customRule(code string, entry *yaml.Node, fields map[string]*yaml.Node, keysKnown bool) *Rule {
	defer r.enter("rule", code)()
	before := len(r.mistakes)
	rule := &Rule{
		Code: code, Severity: cmp.Or(r.choice(fields["severity"], "severity", "error", "warning", "info"), "error"),
		Scope:  expr.Scope(r.choice(fields["scope"], "scope", expr.Scopes...)),
		Remedy: strings.TrimSpace(r.text(fields["remedy"], "remedy")), tools: r.names(fields["tools"], "tools"),
	}
	rule.Tools = values(rule.tools)
	when, message := strings.TrimSpace(r.text(fields["when"], "when")), strings.TrimSpace(r.text(fields["message"], "message"))
	if r.ruleBytes += len(when) + len(message); r.ruleBytes > maxRuleBytes {
		r.stop(entry, "the rules' conditions and messages are over the limit of %d KiB in all", maxRuleBytes>>10)
	}
	switch {
	case r.stopped || len(r.mistakes) > before || !keysKnown:
	case rule.Scope == "":
		r.fault(entry, "it has no scope; add scope: and one of %s", strings.Join(expr.Scopes, ", "))
	case when == "":
		r.fault(entry, "it has no condition; add when: and an expression that is true where the rule is broken")
	case message == "":
		r.fault(entry, "it has no message; add message: and a sentence that says what is wrong")
	case rule.tools != nil && (rule.Scope != expr.EachToolCall || len(rule.tools) == 0):
		r.fault(fields["tools"], "tools takes one name or more, and goes only with scope: tool_call; remove it")
	case r.startsWithBang(fields["when"]):
		r.fault(fields["when"], "YAML drops the ! that starts the condition; put the condition in quotes")
	default:
		var err error
		if rule.When, err = expr.NewCondition(rule.Scope, when); err != nil {
			r.fault(fields["when"], "when: %v", err)
		}
		if rule.Message, err = expr.NewTemplate(rule.Scope, message); err != nil {
			r.fault(fields["message"], "message: %v", err)
		}
	}
	return rule
}

// startsWithBang finds a lone ! before a value, which YAML reads as an empty tag.
func (r *reader) startsWithBang(node *yaml.Node) bool {
	if node.Line > len(r.lines) {
		return false
	}
	line := []rune(r.lines[node.Line-1])
	return strings.HasPrefix(string(line[min(len(line), node.Column-1):min(len(line), node.Column+1)]), "! ")
}
