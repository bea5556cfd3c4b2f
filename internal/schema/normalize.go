package schema

import (
	"maps"
	"strings"
)

// normalize rewrites, in place, the OpenAPI spellings that Gemini and some frameworks use for tool
// schemas: types in capitals, and nullable. It leaves data, such as an enum's values, alone.
func normalize(schema any) {
	switch schema := schema.(type) {
	case []any:
		for _, item := range schema {
			normalize(item)
		}
	case map[string]any:
		for keyword, value := range schema {
			switch keyword {
			case "type":
				schema[keyword] = lowerCase(value)
			case "properties", "patternProperties", "dependentSchemas", "$defs", "definitions":
				named, _ := value.(map[string]any)
				for subschema := range maps.Values(named) {
					normalize(subschema)
				}
			case "items", "prefixItems", "additionalItems", "additionalProperties", "contains", "propertyNames",
				"anyOf", "oneOf", "allOf", "not", "if", "then", "else":
				normalize(value)
			}
		}
		if schema["nullable"] == true {
			allowNull(schema)
		}
	}
}

func lowerCase(types any) any {
	switch types := types.(type) {
	case string:
		return strings.ToLower(types)
	case []any:
		for i := range types {
			types[i] = lowerCase(types[i])
		}
	}
	return types
}

// allowNull moves the keywords that could refuse null into an alternative to it. The others stay,
// since references may point at them.
func allowNull(schema map[string]any) {
	otherwise := map[string]any{}
	for _, keyword := range []string{"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"} {
		if value, present := schema[keyword]; present {
			otherwise[keyword] = value
			delete(schema, keyword)
		}
	}
	schema["anyOf"] = []any{map[string]any{"type": "null"}, otherwise}
}
