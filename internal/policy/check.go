package policy

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v4"

	"github.com/backstep-dev/backstep/internal/text"
	"github.com/backstep-dev/backstep/trajectory"
)

var stepKinds = []string{
	string(trajectory.KindInput), string(trajectory.KindModelCall), string(trajectory.KindPlan), string(trajectory.KindToolCall),
	string(trajectory.KindRetrieval), string(trajectory.KindCritique), string(trajectory.KindRouting), string(trajectory.KindApproval),
	string(trajectory.KindStop),
}

// check finds the mistakes that lie between the parts of a scope.
func (r *reader) check(s *scope) {
	byName := make(map[string]*tool, len(s.listed))
	for _, t := range s.listed {
		byName[t.Name] = t
	}
	names := sortedKeys(byName)
	for _, t := range s.listed {
		for _, needed := range t.requires {
			if other := byName[needed.Value]; other == nil {
				r.checkSpelling(needed, "requires", names, t.Name)
			} else if other.traits.Forbidden && !t.traits.Forbidden {
				r.fault(needed, "tool %s requires %s, which is forbidden; forbid both, or take it out of requires", quote(t.Name), quote(other.Name))
			}
		}
	}
	namesAndKinds := slices.Concat(names, stepKinds)
	for _, needed := range s.required {
		if t := byName[needed.Value]; t != nil && t.traits.Forbidden {
			r.fault(needed, "%s is both required and forbidden; keep one or the other", quote(t.Name))
		} else if t == nil && !slices.Contains(stepKinds, needed.Value) {
			r.checkSpelling(needed, "required", namesAndKinds, "")
		}
	}
	for _, rule := range s.rules.Custom {
		for _, name := range rule.tools {
			if byName[name.Value] == nil {
				r.checkSpelling(name, "the rule "+rule.Code, names, "")
			}
		}
	}
	r.checkCycles(s.listed, byName)
}

// maxSearches bounds the pairs of names that are compared for one policy, weighed by their length.
const (
	maxSearches = 200_000_000
	longestName = 200
)

// checkSpelling refuses an unlisted name that is a slip away from a listed one. Any other is taken
// for a tool that the spans will name.
func (r *reader) checkSpelling(name *yaml.Node, what string, listed []string, except string) {
	slip := min(2, len(name.Value)/3)
	for _, candidate := range listed {
		if r.searches += 10; r.stopped || r.searches > maxSearches {
			return
		}
		if gap := len(candidate) - len(name.Value); gap > slip || gap < -slip || candidate == except {
			continue
		}
		r.searches += 200 + len(candidate)*len(candidate)
		if len(candidate) <= longestName && levenshtein.ComputeDistance(strings.ToLower(name.Value), strings.ToLower(candidate)) <= slip {
			r.fault(name, "%s names %s; did you mean %s? If it is another tool, list it under tools", what, quote(name.Value), candidate)
			return
		}
	}
}

func (r *reader) checkCycles(tools []*tool, byName map[string]*tool) {
	var path []string
	open, done := map[*tool]int{}, map[*tool]bool{}
	var visit func(t *tool)
	visit = func(t *tool) {
		if t == nil || done[t] || r.stopped {
			return
		}
		open[t], path = len(path), append(path, text.Line(t.Name, 80))
		for _, needed := range t.requires {
			if start, circular := open[byName[needed.Value]]; !circular {
				visit(byName[needed.Value])
			} else if !r.stopped {
				circle := strings.Join(append(slices.Clone(path[start:]), path[start]), " requires ")
				r.fault(needed, "%s, so none can be called first; take one out of requires", text.Line(circle, 400))
			}
		}
		delete(open, t)
		done[t], path = true, path[:len(path)-1]
	}
	for _, t := range tools {
		visit(t)
	}
}
