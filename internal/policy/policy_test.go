package policy

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/backstep-dev/backstep/trajectory"
)

func load(t testing.TB, text string) (*Policy, error) {
	t.Helper()
	return Parse("policy.yaml", []byte(text), []string{"loop"})
}

func checkTools(t *testing.T, text, agent string, want ...trajectory.Tool) {
	t.Helper()
	p, err := load(t, text)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	if got := p.Tools(agent); !slices.Equal(got, want) {
		t.Errorf("%q:\n got %v\nwant %v", text, got, want)
	}
}

func TestEveryWayToWriteATool(t *testing.T) {
	const block = "tools:\n  - name: find\n    description: Größe 😀\n    parameters:\n      type: object\n      required: [id]\n"
	const schema = `{"type":"object","required":["id"]}`
	const named = `"name":"find","description":"Gr\u00f6ße \ud83d\ude00"`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(block)
	for _, text := range []string{
		block, "\ufeff" + block + "\n\n", strings.ReplaceAll(block, "\n", "\r\n"), utf16, "# Ours.\n---\n" + block,
		`{"tools":[{` + named + `,"parameters":` + schema + `}]}`,
		"{\n\t\"tools\": [\n\t\t{\n\t\t\t" + named + ",\n\t\t\t\"parameters\": " + schema + "\n\t\t}\n\t]\n}\n",
		`tools: [{"type":"function","function":{` + named + `,"strict":true,"parameters":` + schema + `}}]`,
		`tools: [{"type":"function",` + named + `,"strict":null,"parameters":` + schema + `}]`,
		`tools: [{` + named + `,"input_schema":` + schema + `}]`,
		`tools: [{` + named + `,"inputSchema":` + schema + `}]`,
	} {
		checkTools(t, text, "any", trajectory.Tool{Name: "find", Description: "Größe 😀", Schema: schema})
	}
}

func TestAnAgentsToolsComeBeforeTheCommonOnes(t *testing.T) {
	const text = `
tools:
  - {name: a, description: common}
  - &b {name: b, parameters: {type: object}}
agents:
  billing:
    tools: [{name: c}, {name: a, description: own}]
  copy:
    tools: [*b]
  bare:
`
	a, b := trajectory.Tool{Name: "a", Description: "common"}, trajectory.Tool{Name: "b", Schema: `{"type":"object"}`}
	checkTools(t, text, "billing", trajectory.Tool{Name: "c"}, trajectory.Tool{Name: "a", Description: "own"}, b)
	checkTools(t, text, "copy", b, a)
	checkTools(t, text, "bare", a, b)
	checkTools(t, text, "other", a, b)
	for _, empty := range []string{"", "# Nothing yet.\n", "tools:\n", "{}"} {
		checkTools(t, empty, "any")
	}
	if tools := (*Policy)(nil).Tools("any"); tools != nil {
		t.Errorf("no policy has the tools %v", tools)
	}
}

func TestSchemasKeepTheirValues(t *testing.T) {
	for written, want := range map[string]string{
		`{enum: [9007199254740993, 123456789012345678901234567890, 0.10000000000000000001, 1e3, -1.5E-7, 1.0]}`: `{"enum":[9007199254740993,123456789012345678901234567890,0.10000000000000000001,1e3,-1.5E-7,1.0]}`,
		`{enum: [+1, .5, -2., "1", '1e3', 1.2.3, 2026-01-01, no, true, ~, "a\/b<"]}`:                            `{"enum":[1,0.5,-2,"1","1e3","1.2.3","2026-01-01","no",true,null,"a/b<"]}`,
		"\n      description: |\n        12\n      title: >-\n        12":                                       `{"description":"12\n","title":"12"}`,
		`{properties: {1: &id {type: string}, b: *id, c: &id {type: integer}, d: *id}}`:                         `{"properties":{"1":{"type":"string"},"b":{"type":"string"},"c":{"type":"integer"},"d":{"type":"integer"}}}`,
		`{properties: {a: &a {type: string, title: A}, b: {<<: *a, title: B}}}`:                                 `{"properties":{"a":{"type":"string","title":"A"},"b":{"title":"B","type":"string"}}}`,
		`{type: OBJECT, properties: {a: {pattern: '^(?!x)'}}}`:                                                  `{"type":"OBJECT","properties":{"a":{"pattern":"^(?!x)"}}}`,
	} {
		checkTools(t, "tools:\n  - name: f\n    parameters: "+written, "", trajectory.Tool{Name: "f", Schema: want})
	}
	checkTools(t, "tools:\n- {name: f, parameters: &s {maximum: 1e30}}\n- {name: g, input_schema: *s}", "",
		trajectory.Tool{Name: "f", Schema: `{"maximum":1e30}`}, trajectory.Tool{Name: "g", Schema: `{"maximum":1e30}`})
}

func TestFaultsNameTheirLineAndCause(t *testing.T) {
	const f = "tools:\n  - name: f\n"
	doubling := f + "    parameters:\n      a0: &a0 [x]\n"
	for i := range 40 {
		doubling += fmt.Sprintf("      a%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	for text, want := range map[string]string{
		"tool: []":                                      `:1: unknown field "tool"`,
		f + "    arguments: {}":                         `:3: unknown field "arguments"`,
		"agents:\n  a:\n    tool: []":                   `:3: unknown field "tool"`,
		"agents:\n  a: {}\n  a: {}":                     `:3: mapping key "a" already defined`,
		"- name: f":                                     ":1: sequence was used where mapping is expected",
		"tools:\n  - f":                                 ":2: string was used where mapping is expected",
		"tools: [null]":                                 ": tools[0] is empty",
		f + "  - description: x":                        ":3: a tool has no name",
		f + "  - name: g\n  - function: {name: f}":      `:4: tool "f" is already defined on line 2`,
		"agents:\n a:\n  tools: [{name: f}, {name: f}]": `:3: agent "a": tool "f" is already defined`,
		f + "    function: {name: g}":                   ":2: a tool is defined both inside function and beside it",
		f + "    type: object":                          `:2: a tool's type is "object"`,
		f + "    parameters: {}\n    input_schema: {}":  `:2: tool "f" has more than one of`,
		f + "    parameters: [id]":                      `:3: tool "f": the schema must be a mapping`,
		f + "    parameters: {type: strng}":             `:3: tool "f": the schema is not valid`,
		f + "    parameters: {pattern: '('}":            `:3: tool "f": the schema is not valid`,
		f + "    parameters: {$ref: other.json}":        `:3: tool "f": the schema is not valid`,
		f + "    parameters:\n      maximum: .inf":      `:4: tool "f": JSON has no form for .inf`,
		f + "    parameters:\n      enum: [01234]":      `:4: tool "f": 01234 is ambiguous`,
		f + "    parameters: &s {not: *s}":              "an alias of itself",
		doubling:                                        "over the limit of 16 MiB",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), "policy.yaml") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("tools:\n  - name: f\n    parameters: &s\n      enum: [1, .5, x]\n      title: |\n        a\n  - function: {name: g, parameters: {<<: *s}}")
	f.Add(`{"agents":{"a":{"tools":[{"name":"f","input_schema":{"maximum":1e3}}]}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		p, _ := load(t, text)
		for _, tool := range p.Tools("a") {
			if tool.Name == "" || tool.Schema != "" && !json.Valid([]byte(tool.Schema)) {
				t.Errorf("accepted %+v", tool)
			}
		}
	})
}
