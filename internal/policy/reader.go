package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/unicode/norm"

	"github.com/backstep-dev/backstep/internal/text"
)

// Aliases let a small file stand for an enormous one, so these limits apply after they are expanded.
const (
	maxExpandedBytes = 16 << 20
	// bytesPerValue is what a value counts for, beyond its text.
	bytesPerValue = 16
	maxDepth      = 128
	maxMistakes   = 20
)

// reader walks a policy's YAML and gathers its mistakes.
type reader struct {
	lines []string
	// codes are those of the built-in graders.
	codes []string
	// within names the agent and the tool or rule being read, as the start of a message.
	within   string
	mistakes []mistake
	// stopped is set once a limit is passed. From then on every value reads as absent.
	stopped bool

	expanded, rules, ruleBytes, searches int
	// schemas holds the verdict on each distinct schema.
	schemas map[string]error
}

type mistake struct {
	line    int
	message string
}

func (r *reader) fault(at *yaml.Node, format string, args ...any) {
	m := mistake{at.Line, r.within + fmt.Sprintf(format, args...)}
	if !r.stopped && !slices.Contains(r.mistakes, m) {
		r.mistakes = append(r.mistakes, m)
		r.stopped = len(r.mistakes) == maxMistakes
	}
}

// stop is fault for a limit.
func (r *reader) stop(at *yaml.Node, format string, args ...any) {
	r.fault(at, format, args...)
	r.stopped = true
}

// enter makes messages name a part of the policy, until the result is called.
func (r *reader) enter(kind, name string) (leave func()) {
	outer := r.within
	r.within += kind + " " + quote(name) + ": "
	return func() { r.within = outer }
}

// err lists the mistakes, one to a line.
func (r *reader) err(path string) error {
	slices.SortStableFunc(r.mistakes, func(a, b mistake) int { return cmp.Compare(a.line, b.line) })
	var errs []error
	for _, m := range r.mistakes {
		errs = append(errs, fmt.Errorf("%s:%d: %s", path, m.line, m.message))
	}
	return errors.Join(errs...)
}

func (r *reader) spend(at *yaml.Node, bytes int) {
	if r.expanded += bytes; r.expanded > maxExpandedBytes {
		r.stop(at, "with its aliases and each agent's share written out, the policy is over the limit of %d MiB", maxExpandedBytes>>20)
	}
}

// resolve returns the value that a node stands for, or nil for null.
func (r *reader) resolve(node *yaml.Node) *yaml.Node {
	if node == nil || r.stopped {
		return nil
	}
	value := cmp.Or(node.Alias, node)
	r.spend(node, bytesPerValue+len(value.Value))
	if value.Style&yaml.TaggedStyle != 0 && value.Tag != "!!str" {
		r.fault(value, "YAML takes %s for a tag; put text that starts with ! in quotes", text.Line(value.Tag, 40))
		return nil
	}
	if isPlain(value) && slices.Contains([]string{"", "~", "null", "Null", "NULL"}, value.Value) {
		return nil
	}
	return value
}

func isPlain(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Style == 0 }

var shapes = map[yaml.Kind]string{yaml.MappingNode: "a mapping", yaml.SequenceNode: "a list", yaml.ScalarNode: "a single value"}

// shaped is resolve for a value that must be of one kind.
func (r *reader) shaped(node *yaml.Node, kind yaml.Kind, what string) *yaml.Node {
	value := r.resolve(node)
	if value == nil || value.Kind == kind {
		return value
	}
	hint := map[yaml.Kind]string{
		yaml.MappingNode:  "write key: value, with a space after the colon and no dash before the key",
		yaml.SequenceNode: "start each entry with a dash",
		yaml.ScalarNode:   "put text that holds brackets or a colon in quotes",
	}[kind]
	r.fault(value, "%s must be %s, and is %s; %s", what, shapes[kind], shapes[value.Kind], hint)
	return nil
}

type member struct{ key, value *yaml.Node }

// members returns a mapping's own members, and then those that it merges with <<.
func (r *reader) members(node *yaml.Node, what string) []member {
	var members []member
	seen := map[string]bool{}
	var add func(node *yaml.Node, what string, depth int)
	add = func(node *yaml.Node, what string, depth int) {
		mapping := r.shaped(node, yaml.MappingNode, what)
		if mapping == nil || r.tooDeep(node, depth) {
			return
		}
		var merged []*yaml.Node
		own := map[string]int{}
		for pair := range slices.Chunk(mapping.Content, 2) {
			key, value := cmp.Or(pair[0].Alias, pair[0]), pair[1]
			r.spend(key, bytesPerValue+len(key.Value))
			switch first, repeated := own[key.Value]; {
			case key.Kind != yaml.ScalarNode:
				r.fault(key, "a key must be plain text")
			case isPlain(key) && key.Value == "<<" && value.Kind == yaml.SequenceNode:
				merged = append(merged, value.Content...)
			case isPlain(key) && key.Value == "<<":
				merged = append(merged, value)
			case repeated:
				r.fault(key, "the key %s is already defined on line %d; keep one of them", quote(key.Value), first)
			default:
				if own[key.Value] = key.Line; !seen[key.Value] {
					members, seen[key.Value] = append(members, member{key, value}), true
				}
			}
		}
		for _, other := range merged {
			add(other, "what << merges", depth+1)
		}
	}
	add(node, what, 0)
	return members
}

func (r *reader) tooDeep(at *yaml.Node, depth int) bool {
	if depth > maxDepth {
		r.stop(at, "the value is nested more than %d deep, or holds an alias of itself", maxDepth)
	}
	return r.stopped
}

// fields returns the values of a mapping that may have only the known keys.
func (r *reader) fields(node *yaml.Node, what string, known ...string) map[string]*yaml.Node {
	fields := map[string]*yaml.Node{}
	for _, m := range r.members(node, what) {
		if slices.Contains(known, m.key.Value) {
			fields[m.key.Value] = m.value
		} else if !r.stopped {
			r.fault(m.key, "unknown field %s; %s", quote(m.key.Value), suggest(m.key.Value, known))
		}
	}
	return fields
}

func (r *reader) items(node *yaml.Node, what string, limit int) []*yaml.Node {
	list := r.shaped(node, yaml.SequenceNode, what)
	if list == nil {
		return nil
	}
	if len(list.Content) > limit {
		r.stop(list, "%s has %d entries, and the limit is %d", what, len(list.Content), limit)
		return nil
	}
	return list.Content
}

// suggest ends a message about a word that is none of the known ones.
func suggest(word string, known []string) string {
	if nearest := text.Nearest(norm.NFKC.String(word), known); nearest != "" {
		return "did you mean " + nearest + "?"
	}
	const listed = 16
	if len(known) > listed {
		return "the dashboard's Graders page lists the codes"
	}
	return "use one of " + strings.Join(known, ", ")
}

func quote(s string) string { return strconv.Quote(text.Line(s, 80)) }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
