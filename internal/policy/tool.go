package policy

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/backstep-dev/backstep/trajectory"
)

const maxTools = 5000

// tool is an entry of a tools list, laid over the common entry of the same name.
type tool struct {
	trajectory.Tool
	traits   Traits
	requires []*yaml.Node
}

func (t *tool) defined() bool { return t.Schema != "" || t.Description != "" }

var (
	// schemaKeys has each provider's name for the schema.
	schemaKeys = []string{"parameters", "input_schema", "inputSchema"}
	// strict has no effect. It lets a provider's definition be pasted unchanged.
	definitionKeys = slices.Concat([]string{"name", "description"}, schemaKeys, []string{"strict"})
	traitKeys      = []string{"read_only", "needs_approval", "polls", "untrusted", "outward", "forbidden", "requires"}
	toolKeys       = slices.Concat(definitionKeys, traitKeys, []string{"type", "function"})
)

// tools lays a list over the tools that the scope has. Its own come first.
func (r *reader) tools(s *scope, list *yaml.Node) {
	common := make(map[string]*tool, len(s.listed))
	for _, t := range s.listed {
		common[t.Name] = t
	}
	var own []*tool
	lines, anyTraits := map[string]int{}, false
	for _, entry := range r.items(list, "tools", maxTools) {
		before := len(r.mistakes)
		fields := r.fields(entry, "a tool", toolKeys...)
		definition := r.definition(entry, fields)
		name := r.name(definition["name"], "name")
		if strings.TrimSpace(name) == "" {
			if len(r.mistakes) == before {
				r.fault(entry, "a tool has no name; add name: and what the model calls it")
			}
			continue
		}
		if first, repeated := lines[name]; repeated {
			r.fault(entry, "tool %s is already defined on line %d; make the two one entry", quote(name), first)
			continue
		}
		t := new(*cmp.Or(common[name], &tool{Tool: trajectory.Tool{Name: name}}))
		leave := r.enter("tool", name)
		r.define(t, entry, definition)
		r.traits(t, fields)
		leave()
		own, lines[name] = append(own, t), entry.Line
		s.offers = s.offers || t.defined()
		anyTraits = anyTraits || slices.ContainsFunc(traitKeys, func(key string) bool { return fields[key] != nil })
	}
	// Names alone can mean nothing but the list of what is offered, unless they only repeat names for traits.
	s.offers = s.offers || len(own) > 0 && !anyTraits && len(common) == 0
	for _, t := range s.listed {
		if _, redefined := lines[t.Name]; !redefined {
			own = append(own, t)
		}
	}
	s.listed = own
}

// definition returns the fields that define a tool, which may be in OpenAI's wrapper.
func (r *reader) definition(entry *yaml.Node, fields map[string]*yaml.Node) map[string]*yaml.Node {
	if kind := r.text(fields["type"], "type"); kind != "" && kind != "function" && kind != "custom" {
		r.fault(entry, "a tool's type is %s; write function, or leave it out", quote(kind))
	}
	if fields["function"] == nil {
		return fields
	}
	if slices.ContainsFunc(definitionKeys, func(key string) bool { return fields[key] != nil }) {
		r.fault(entry, "a tool is defined both inside function and beside it; keep only its traits beside it")
	}
	return r.fields(fields["function"], "function", definitionKeys...)
}

func (r *reader) define(t *tool, entry *yaml.Node, fields map[string]*yaml.Node) {
	t.Description = cmp.Or(r.text(fields["description"], "description"), t.Description)
	r.flag(fields["strict"], "strict")
	schemas := 0
	for _, key := range schemaKeys {
		if schema := r.schema(fields[key], ""); schema != "" {
			t.Schema = schema
			schemas++
		}
	}
	if schemas > 1 {
		r.fault(entry, "it has more than one of parameters, input_schema and inputSchema; keep one")
	}
}

func (r *reader) traits(t *tool, fields map[string]*yaml.Node) {
	t.traits.ReadOnly = cmp.Or(r.flag(fields["read_only"], "read_only"), t.traits.ReadOnly)
	set := func(target *bool, key string) (turnedOn bool) {
		flag := r.flag(fields[key], key)
		if flag != nil {
			*target = *flag
		}
		return flag != nil && *flag
	}
	set(&t.traits.Untrusted, "untrusted")
	set(&t.traits.Outward, "outward")
	approval, polls := set(&t.traits.NeedsApproval, "needs_approval"), set(&t.traits.Polls, "polls")
	requires := r.names(fields["requires"], "requires")
	if requires != nil {
		t.requires, t.traits.Requires = requires, values(requires)
	}
	if set(&t.traits.Forbidden, "forbidden") && (approval || polls || len(requires) > 0) {
		r.fault(fields["forbidden"], "it is forbidden, while needs_approval, polls or requires says when it may be called; keep one or the other")
	}
}
