// Package policy reads the file in which users say what their agents' traces do not.
package policy

import (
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
	all    scope
	agents map[string]scope
}

// scope is what the policy says of every agent, or of one.
type scope struct {
	tools []trajectory.Tool
	// lines has the line that defines each tool, by name.
	lines map[string]int
}

// file is the policy as it is written.
type file struct {
	All    section            `yaml:",inline"`
	Agents map[string]section `yaml:"agents"`
}

// section is a scope as it is written.
type section struct {
	Tools []located[tool] `yaml:"tools"`
}

// Load reads and checks a policy file. Its errors name the file, the line and the cause.
func Load(path string) (*Policy, error) {
	var root located[file]
	if err := yamlfile.Read(path, &root); err != nil {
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
	all, err := root.value.All.scope(writer)
	if err != nil {
		return nil, err
	}
	p := &Policy{all: all, agents: map[string]scope{}}
	for _, agent := range slices.Sorted(maps.Keys(root.value.Agents)) {
		if p.agents[agent], err = root.value.Agents[agent].scope(writer); err != nil {
			return nil, fmt.Errorf("agent %q: %w", agent, err)
		}
	}
	return p, nil
}

func (s section) scope(writer *jsonWriter) (scope, error) {
	built := scope{lines: map[string]int{}}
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
		built.tools, built.lines[defined.Name] = append(built.tools, defined), lineOf(written.node)
	}
	return built, nil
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
