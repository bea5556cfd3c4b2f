package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"

	"github.com/backstep-dev/backstep/internal/schema"
	"github.com/backstep-dev/backstep/trajectory"
)

// tool is an entry of a tools list: a definition, bare or in OpenAI's wrapper.
type tool struct {
	Bare     definition  `yaml:",inline"`
	Traits   Traits      `yaml:",inline"`
	Type     string      `yaml:"type"`
	Function *definition `yaml:"function"`
}

// definition is a tool as a model is offered it, with each provider's name for the schema.
type definition struct {
	Name        string   `yaml:"name"`
	Description string   `yaml:"description"`
	Parameters  ast.Node `yaml:"parameters"`
	InputSchema ast.Node `yaml:"input_schema"`
	MCPSchema   ast.Node `yaml:"inputSchema"`
	// Strict has no effect. It lets a provider's definition be pasted unchanged.
	Strict *bool `yaml:"strict"`
}

func define(written located[tool], writer *jsonWriter) (trajectory.Tool, error) {
	t, d := written.value, written.value.Bare
	if t.Function != nil {
		d = *t.Function
	}
	schemas := slices.DeleteFunc([]ast.Node{d.Parameters, d.InputSchema, d.MCPSchema}, func(n ast.Node) bool { return n == nil })
	defined := trajectory.Tool{Name: d.Name, Description: d.Description}
	switch {
	case t.Function != nil && t.Bare != (definition{}):
		return defined, errorAt(written.node, "a tool is defined both inside function and beside it")
	case t.Type != "" && t.Type != "function" && t.Type != "custom":
		return defined, errorAt(written.node, "a tool's type is %q; write function, or leave it out", t.Type)
	case strings.TrimSpace(d.Name) == "":
		return defined, errorAt(written.node, "a tool has no name")
	case len(schemas) > 1:
		return defined, errorAt(written.node, "tool %q has more than one of parameters, input_schema and inputSchema", d.Name)
	case len(schemas) == 0:
		return defined, nil
	}
	var err error
	if defined.Schema, err = writer.text(schemas[0]); err != nil {
		return defined, fmt.Errorf("tool %q: %w", d.Name, err)
	}
	if err := checkSchema(defined); err != nil {
		return defined, errorAt(schemas[0], "tool %q: %w", d.Name, err)
	}
	return defined, nil
}

// checkSchema accepts exactly the schemas that the graders can use.
func checkSchema(t trajectory.Tool) error {
	if !strings.HasPrefix(t.Schema, "{") {
		return errors.New("the schema must be a mapping, such as {type: object, properties: ...}")
	}
	_, err := schema.NewChecker().Check(t.Schema, map[string]any{})
	return err
}
