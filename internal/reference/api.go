package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// openAPI is what is needed of the file that buf generates.
type openAPI struct {
	Paths       map[string]map[string]operation
	Definitions map[string]schema
}

type operation struct {
	Summary, Description, OperationID string
	Parameters                        []struct {
		schema
		Name, In string
		Schema   *schema
	}
	Responses map[string]struct{ Schema schema }
}

type schema struct {
	Ref                              string `json:"$ref"`
	Type, Format, Title, Description string
	Enum                             []string
	Items                            *schema
	// AdditionalProperties is a schema or a bool.
	AdditionalProperties json.RawMessage
	Properties           map[string]schema
}

func readOpenAPI() (api openAPI, _ error) {
	data, err := os.ReadFile(filepath.Join(root, "internal", "api", "openapi.swagger.json"))
	if err == nil {
		err = json.Unmarshal(data, &api)
	}
	return api, err
}

func typeName(definition string) string { return strings.TrimPrefix(path.Base(definition), "v1") }

func (s schema) kind() string {
	var value schema
	switch {
	case s.Ref != "":
		return fmt.Sprintf("[%s](#%s)", typeName(s.Ref), strings.ToLower(typeName(s.Ref)))
	case s.Items != nil:
		return "list of " + s.Items.kind()
	case json.Unmarshal(s.AdditionalProperties, &value) == nil:
		return "map of " + value.kind()
	}
	return cmp.Or(s.Format, s.Type, "any")
}

func (s schema) meaning() string { return plain(strings.TrimSpace(s.Title + " " + s.Description)) }

func sorted[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func writeAPI(p *page) error {
	api, err := readOpenAPI()
	p.block("# API reference")
	p.block("[API](../api.md) has the conventions, examples, and the routes that are not in gRPC. An `int64` is a string in JSON.")
	p.block("## Routes")
	for _, route := range sorted(api.Paths) {
		for _, method := range sorted(api.Paths[route]) {
			o := api.Paths[route][method]
			p.block("### " + code(strings.ToUpper(method)+" "+route))
			p.block(plain(strings.TrimSpace(o.Summary + " " + o.Description)))
			var rows [][]string
			for _, parameter := range o.Parameters {
				if parameter.Schema != nil {
					rows = append(rows, []string{"The body", parameter.Schema.kind(), parameter.meaning()})
				} else if parameter.In != "path" {
					rows = append(rows, []string{code(parameter.Name), parameter.kind(), parameter.meaning()})
				}
			}
			p.block("In gRPC it is " + code(strings.Replace(o.OperationID, "_", ".", 1)) + ". It returns " + o.Responses["200"].Schema.kind() + ".")
			p.table(rows, "Parameter", "Type", "Meaning")
		}
	}
	p.block("## Types")
	for _, name := range sorted(api.Definitions) {
		definition := api.Definitions[name]
		p.block("### " + typeName(name))
		if !strings.HasPrefix(name, "v1") && !strings.HasSuffix(name, "Body") {
			p.block("One of protobuf's or Google's own types.")
			continue
		}
		p.block(definition.meaning())
		if len(definition.Enum) > 0 {
			p.block("One of " + code(strings.Join(definition.Enum, "`, `")) + ".")
		}
		var rows [][]string
		for _, field := range sorted(definition.Properties) {
			rows = append(rows, []string{code(field), definition.Properties[field].kind(), definition.Properties[field].meaning()})
		}
		p.table(rows, "Field", "Type", "Meaning")
	}
	return err
}
