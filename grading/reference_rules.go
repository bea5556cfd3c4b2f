package grading

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/text"
)

// ArgumentRule says how to compare the arguments at a path and below it. An empty or nil option is
// left to other rules. For each option the longer path wins, then the rule that names the tool,
// then the later rule.
type ArgumentRule struct {
	// Tool is empty for every tool.
	Tool string
	// Path is a JSON Pointer, in which * stands for any key or index. Empty is all of the arguments.
	Path    string
	Compare Compare
	// OnlyPaths limits the comparison to what is at these pointers, which continue Path.
	OnlyPaths []string
	// Unordered lets the items of lists stand in any order.
	Unordered *bool
	// LooseText ignores case, and how much white space stands around and between words.
	LooseText *bool
	// Numbers may differ by Tolerance, or by RelativeTolerance times the expected one.
	Tolerance, RelativeTolerance *float64
}

// Compare says how much of a call's arguments must agree with a reference.
type Compare string

// The ways to compare arguments.
const (
	CompareExact Compare = "exact"
	// ComparePartial lets objects have fields that the expected call does not name.
	ComparePartial Compare = "partial"
	CompareIgnore  Compare = "ignore"
)

// validate is given the sorted names of the arguments that the rule's tool is expected to get.
func (r ArgumentRule) validate(where string, fields []string) error {
	if err := validateChoice(where+".compare", r.Compare, []Compare{CompareExact, ComparePartial, CompareIgnore}); err != nil {
		return err
	}
	for _, tolerance := range []*float64{r.Tolerance, r.RelativeTolerance} {
		if tolerance != nil && (*tolerance < 0 || math.IsNaN(*tolerance) || math.IsInf(*tolerance, 0)) {
			return fmt.Errorf("%s has the tolerance %v, which must be a number of 0 or more", where, *tolerance)
		}
	}
	if r.Compare == CompareIgnore && len(r.OnlyPaths) > 0 {
		return fmt.Errorf("%s both ignores the arguments and has only_paths to compare", where)
	}
	for _, path := range append([]string{r.Path}, r.OnlyPaths...) {
		if path != "" && path[0] != '/' {
			return fmt.Errorf("%s has the path %s, which is not a JSON Pointer such as \"/items/*/id\"", where, quote(path))
		}
	}
	// A misspelt path would be absent on both sides, and so would pass every call.
	for _, path := range r.OnlyPaths {
		tokens := rulePath(r.Path + path)
		if len(tokens) != 1 || tokens[0] == anyToken {
			continue
		}
		if _, known := slices.BinarySearch(fields, tokens[0]); known {
			continue
		}
		const mostFields = 100
		nearest := text.Nearest(tokens[0], fields[:min(len(fields), mostFields)])
		if meant := canon.Pointer(nearest); nearest != "" && !slices.Contains(r.OnlyPaths, meant) {
			return fmt.Errorf("%s.only_paths has %s, which no expected call has; did you mean %s?", where, quote(path), quote(meant))
		}
	}
	return nil
}

const anyToken = "*"

var rulePathUnescaper = strings.NewReplacer("~1", "/", "~0", "~")

func rulePath(pointer string) []string {
	tokens := strings.Split(pointer, "/")[1:]
	for i, token := range tokens {
		tokens[i] = rulePathUnescaper.Replace(token)
	}
	return tokens
}

// ruleScope is what the rules say of one place in a tool's arguments.
type ruleScope struct {
	ruleOptions
	// deeper holds the rules for places below this one, from the weakest to the strongest.
	deeper []scopedRule
	// children holds the scope, once needed, of each key that a deeper rule names, and of anyToken.
	children map[string]*ruleScope
	// skipped is set when nothing here or below is compared.
	skipped bool
}

type ruleOptions struct {
	ignored, partial, unordered, looseText bool
	tolerance, relativeTolerance           float64
}

type scopedRule struct {
	// path is what remains of the rule's path.
	path []string
	rule *ArgumentRule
	// chosen marks one of the rule's OnlyPaths, which does nothing but turn comparison back on.
	chosen bool
}

// scopesOfTools returns the scope of all of the arguments of each tool that a rule names, and of
// every other tool under "".
func scopesOfTools(rules []ArgumentRule) map[string]*ruleScope {
	scopes := map[string]*ruleScope{"": scopeOfTool(rules, "")}
	for _, rule := range rules {
		if scopes[rule.Tool] == nil {
			scopes[rule.Tool] = scopeOfTool(rules, rule.Tool)
		}
	}
	return scopes
}

func scopeOfTool(rules []ArgumentRule, tool string) *ruleScope {
	var scoped []scopedRule
	for _, name := range slices.Compact([]string{"", tool}) {
		for i := range rules {
			rule := &rules[i]
			if rule.Tool != name {
				continue
			}
			// A stronger rule that says what to compare replaces a weaker one's choice of paths.
			if rule.Compare == CompareIgnore || len(rule.OnlyPaths) > 0 {
				scoped = slices.DeleteFunc(scoped, func(s scopedRule) bool { return s.chosen && s.rule.Path == rule.Path })
			}
			scoped = append(scoped, scopedRule{rulePath(rule.Path), rule, false})
			for _, path := range rule.OnlyPaths {
				scoped = append(scoped, scopedRule{rulePath(rule.Path + path), rule, true})
			}
		}
	}
	return newRuleScope(ruleOptions{}, scoped)
}

func newRuleScope(inherited ruleOptions, rules []scopedRule) *ruleScope {
	s := &ruleScope{ruleOptions: inherited, children: map[string]*ruleScope{}}
	comparedBelow := false
	for _, r := range rules {
		switch {
		case len(r.path) > 0:
			s.deeper, s.children[r.path[0]] = append(s.deeper, r), nil
			comparedBelow = comparedBelow || r.chosen || r.rule.Compare == CompareExact || r.rule.Compare == ComparePartial
		case r.chosen:
			s.ignored = false
		default:
			s.apply(r.rule)
		}
	}
	s.skipped = s.ignored && !comparedBelow
	return s
}

func (o *ruleOptions) apply(rule *ArgumentRule) {
	switch rule.Compare {
	case CompareIgnore:
		o.ignored = true
	case CompareExact, ComparePartial:
		o.ignored, o.partial = false, rule.Compare == ComparePartial
	}
	o.ignored = o.ignored || len(rule.OnlyPaths) > 0
	o.unordered = *cmp.Or(rule.Unordered, &o.unordered)
	o.looseText = *cmp.Or(rule.LooseText, &o.looseText)
	o.tolerance = *cmp.Or(rule.Tolerance, &o.tolerance)
	o.relativeTolerance = *cmp.Or(rule.RelativeTolerance, &o.relativeTolerance)
}

// child returns the scope of a field, or of an item given its index as text.
func (s *ruleScope) child(token string) *ruleScope {
	if len(s.deeper) == 0 {
		return s
	}
	if _, named := s.children[token]; !named {
		token = anyToken
	}
	if s.children[token] == nil {
		var rules []scopedRule
		for _, r := range s.deeper {
			if r.path[0] == token || r.path[0] == anyToken {
				r.path = r.path[1:]
				rules = append(rules, r)
			}
		}
		s.children[token] = newRuleScope(s.ruleOptions, rules)
	}
	return s.children[token]
}
