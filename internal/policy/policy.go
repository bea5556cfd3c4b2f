// Package policy reads the file in which users say what their agents' traces do not.
package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/goccy/go-yaml/ast"

	"github.com/backstep-dev/backstep/internal/yamlfile"
	"github.com/backstep-dev/backstep/trajectory"
)

// Policy is a checked policy file. A nil Policy is an empty one. It is safe for concurrent use.
type Policy struct {
	all     scope
	agents  map[string]scope
	version string
}

// scope is what the policy says of every agent, or of one.
type scope struct {
	tools []trajectory.Tool
	// lines has the line that defines each tool, by name.
	lines map[string]int
	rules Rules
}

// file is the policy as it is written.
type file struct {
	All    section            `yaml:",inline"`
	Agents map[string]section `yaml:"agents"`
}

// section is a scope as it is written.
type section struct {
	Tools         []located[tool]   `yaml:"tools"`
	Budgets       Budgets           `yaml:"budgets"`
	Required      []string          `yaml:"required"`
	AnswerSchema  ast.Node          `yaml:"answer_schema"`
	HandoffSchema ast.Node          `yaml:"handoff_schema"`
	Tables        []string          `yaml:"tables"`
	Severities    map[string]string `yaml:"severities"`
}

// Parse reads and checks a policy, whose severities may name the given codes. Its errors give the
// path, the line and the cause.
func Parse(path string, data []byte, _ []string) (*Policy, error) {
	var root located[file]
	if err := yamlfile.Decode(path, bytes.NewReader(data), &root); err != nil {
		return nil, err
	}
	p, err := build(root)
	if at, ok := errors.AsType[*lineError](err); ok {
		return nil, fmt.Errorf("%s:%d: %w", path, at.line, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}

func build(root located[file]) (*Policy, error) {
	writer := newJSONWriter(root.node)
	all, err := root.value.All.scope(writer, Rules{})
	if err != nil {
		return nil, err
	}
	p := &Policy{all: all, agents: map[string]scope{}}
	for _, agent := range slices.Sorted(maps.Keys(root.value.Agents)) {
		if p.agents[agent], err = root.value.Agents[agent].scope(writer, all.rules); err != nil {
			return nil, fmt.Errorf("agent %q: %w", agent, err)
		}
	}
	return p, nil
}

func (s section) scope(writer *jsonWriter, common Rules) (scope, error) {
	built := scope{lines: map[string]int{}, rules: Rules{
		Traits: map[string]Traits{}, Severities: map[string]string{}, Budgets: cmp.Or(s.Budgets, common.Budgets),
		Required: slices.Concat(common.Required, s.Required), Tables: slices.Concat(common.Tables, s.Tables),
		AnswerSchema: common.AnswerSchema, HandoffSchema: common.HandoffSchema,
	}}
	maps.Copy(built.rules.Traits, common.Traits)
	maps.Copy(built.rules.Severities, common.Severities)
	maps.Copy(built.rules.Severities, s.Severities)
	for target, node := range map[*string]ast.Node{&built.rules.AnswerSchema: s.AnswerSchema, &built.rules.HandoffSchema: s.HandoffSchema} {
		if node != nil {
			var err error
			if *target, err = writer.text(node); err != nil {
				return scope{}, err
			}
		}
	}
	for i, written := range s.Tools {
		if written.node == nil {
			return scope{}, fmt.Errorf("tools[%d] is empty", i)
		}
		defined, err := define(written, writer)
		if err != nil {
			return scope{}, err
		}
		if first, repeated := built.lines[defined.Name]; repeated {
			return scope{}, errorAt(written.node, "tool %q is already defined on line %d", defined.Name, first)
		}
		built.rules.Traits[defined.Name] = written.value.Traits
		built.tools, built.lines[defined.Name] = append(built.tools, defined), lineOf(written.node)
	}
	return built, nil
}

// Version is the same for policies that say the same, and empty for a nil one.
func (p *Policy) Version() string {
	if p == nil {
		return ""
	}
	return p.version
}

var noRules Rules

// Rules returns what the policy says of an agent.
func (p *Policy) Rules(agent string) *Rules {
	if p == nil {
		return &noRules
	}
	if own, named := p.agents[agent]; named {
		return &own.rules
	}
	return &p.all.rules
}

// Tools returns the agent's own tools, and then those for all agents that it does not redefine.
// The caller must not change them.
func (p *Policy) Tools(agent string) []trajectory.Tool {
	if p == nil {
		return nil
	}
	own := p.agents[agent]
	if len(own.tools) == 0 {
		return slices.Clip(p.all.tools)
	}
	tools := slices.Clip(own.tools)
	for _, common := range p.all.tools {
		if _, redefined := own.lines[common.Name]; !redefined {
			tools = append(tools, common)
		}
	}
	return tools
}

// located is a value with the YAML that it was read from. The node is nil for an absent value.
type located[T any] struct {
	value T
	node  ast.Node
}

func (l *located[T]) UnmarshalYAML(decode func(any) error) error {
	if err := decode(&l.node); err != nil {
		return err
	}
	return decode(&l.value)
}

// lineError is a fault at a known line.
type lineError struct {
	error
	line int
}

func errorAt(node ast.Node, format string, args ...any) error {
	return &lineError{fmt.Errorf(format, args...), lineOf(node)}
}

func lineOf(node ast.Node) int { return node.GetToken().Position.Line }
