package policy

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/backstep-dev/backstep/internal/policy/expr"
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

func mustLoad(t *testing.T, text string) *Policy {
	t.Helper()
	p, err := load(t, text)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return p
}

func TestUnquotedTextKeepsItsSpelling(t *testing.T) {
	p := mustLoad(t, `
agents:
  4.10:
    tables: [007, 1e3, no]
    tools:
      - name: 007
        description: 4.10
        requires: 0x1F
        parameters:
          title: 4.10
          required: [007]
          properties: {007: {type: string, enum: [4.10, 007, true, null]}, title: true, b: {default: {title: 4.10}}}`)
	const schema = `{"title":"4.10","required":["007"],"properties":{"007":{"type":"string","enum":["4.10","007","true",null]},"title":true,"b":{"default":{"title":4.10}}}}`
	if got := p.Tools("4.10"); !slices.Equal(got, []trajectory.Tool{{Name: "007", Description: "4.10", Schema: schema}}) {
		t.Errorf("the tools are %v", got)
	}
	if rules := p.Rules("4.10"); fmt.Sprint(rules.Tables, rules.Traits["007"].Requires) != "[007 1e3 no] [0x1F]" {
		t.Errorf("the rules are %+v", rules)
	}
}

func TestAnAgentIsLaidOverTheCommonPartFieldByField(t *testing.T) {
	p := mustLoad(t, `
budgets: {steps: 1_000, tokens: 2e6, cost_usd: 0.5, time: 1m 30s}
severities: {loop: warning}
required: [plan]
tools:
  - {name: pay, parameters: {type: object}, needs_approval: yes, outward: true, read_only: false, requires: [find]}
agents:
  batch:
    budgets: {steps: 5, time: none}
    severities: {loop: off}
    required: pay
    tools: [{name: pay, needs_approval: false, polls: true}]`)
	want := &Rules{
		Traits:  map[string]Traits{"pay": {ReadOnly: new(false), Outward: true, Polls: true, Requires: []string{"find"}}},
		Budgets: Budgets{Steps: 5, Tokens: 2_000_000, CostUSD: 0.5}, Required: []string{"pay", "plan"}, Severities: map[string]string{"loop": "off"},
	}
	if got := p.Rules("batch"); !reflect.DeepEqual(got, want) || p.Tools("batch")[0].Schema != `{"type":"object"}` {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if common := p.Rules("other"); common.Budgets.Time != 90*time.Second || common.Budgets.Steps != 1000 || !common.Traits["pay"].NeedsApproval {
		t.Errorf("the common rules are %+v", common)
	}
}

func TestTraitsAloneAreNoListOfOfferedTools(t *testing.T) {
	checkTools(t, "tools: [{name: a, requires: b}, {name: b}]", "any")
	checkTools(t, "tools: [{name: a, polls: true}]\nagents: {x: {tools: [{name: b}]}}", "x")
	checkTools(t, "tools: [{name: a}, {name: b}]", "any", trajectory.Tool{Name: "a"}, trajectory.Tool{Name: "b"})
	checkTools(t, "tools: [{name: a, polls: true}, {name: c, forbidden: true}]\nagents: {x: {tools: [{name: b, description: B}]}}", "x",
		trajectory.Tool{Name: "b", Description: "B"}, trajectory.Tool{Name: "a"})
}

func TestTheVersionIsOfWhatAPolicySays(t *testing.T) {
	const base = `
tools:
  - {name: a, parameters: {type: object, maximum: 10}, requires: [x, y]}
  - {name: b, description: B}
budgets: {time: 60s, steps: 9}
rules: [{code: c, scope: run, when: "true", message: M}]
`
	version := mustLoad(t, base).Version()
	utf16, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(base)
	for _, same := range []string{utf16, "# Ours.\n" + base + "agents: {idle: {}}", `{"budgets":{"steps":9,"time":"1m"},
		"rules":[{"message":"M","when":"true","scope":"run","severity":"error","code":"c"}],
		"tools":[{"description":"B","name":"b","polls":false},{"requires":["y","x"],"input_schema":{"maximum":1e1,"type":"object"},"name":"a"}]}`} {
		if got := mustLoad(t, same).Version(); got != version || len(got) != 12 {
			t.Errorf("%q has the version %s, and not %s", same, got, version)
		}
	}
	seen := map[string]bool{version: true}
	for _, change := range [][2]string{
		{"10", "11"}, {"x, y", "x"}, {": B", ": C"}, {": B", ": B, read_only: false"}, {"60s", "61s"}, {`"true"`, `"false"`}, {": M", ": N"},
		{"scope: run", "scope: step"}, {"budgets", "tables: t\nbudgets"}, {"budgets", "required: t\nbudgets"}, {"budgets", "severities: {c: info}\nbudgets"},
		{"budgets", "answer_schema: {}\nbudgets"}, {"budgets", "handoff_schema: {}\nbudgets"}, {"budgets", "agents: {a: {tables: t}}\nbudgets"},
	} {
		got := mustLoad(t, strings.Replace(base, change[0], change[1], 1)).Version()
		if seen[got] {
			t.Errorf("%q does not change the version", change)
		}
		seen[got] = true
	}
}

func TestFaultsNameTheirLineAndCause(t *testing.T) {
	check := func(text, want string) {
		t.Helper()
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), "policy.yaml"+want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.80q:\n got %v\nwant %s", text, err, want)
		}
	}
	const f = "tools:\n  - name: f\n"
	check("tool: []", `:1: unknown field "tool"; did you mean tools?`)
	check(f+"    readOnly: true", `:3: unknown field "readOnly"; did you mean read_only?`)
	check("tools:\n  - nme: f", `:2: unknown field "nme"; did you mean name?`)
	check("agents:\n  a:\n    budgets: {money: 1}", `:3: agent "a": unknown field "money"; use one of steps, model_calls`)
	check("agents:\n  a: {}\n  a: {}", `:3: the key "a" is already defined on line 2`)
	check("- name: f", ":1: a policy must be a mapping, and is a list")
	check("tools:\n  name: f", ":2: tools must be a list, and is a mapping; start each entry with a dash")
	check("tools:\n\t- name: f", ":2: found character that cannot start any token; indent with spaces")
	check("tools:\n  - name: \"f\n  - name: g\n", ":2: found unexpected end of stream")
	check("tools: []\n---\ntools: []", ":3: a second document")
	check("tools:\n  - name:\u00a0f", ":2: a tool must be a mapping")
	check("tools:\n  - name: f\u00a0", ":2: name starts or ends with an unusual space; remove it; line 2 has a no-break space")
	check("```yaml\ntools: []\n```", ":1: found character that cannot start any token; remove the Markdown fence")
	check(f+"  -", ":3: a tool has no name")
	check(f+"  - name: f", `:3: tool "f" is already defined on line 2`)
	check("agents:\n a:\n  tools: [{name: f}, {name: f}]", `:3: agent "a": tool "f" is already defined`)
	check(f+"    function: {name: g}", ":2: a tool is defined both inside function and beside it")
	check(f+"    type: object", `:2: a tool's type is "object"`)
	check(f+"    parameters: {}\n    input_schema: {}", `:2: tool "f": it has more than one of`)
	check(f+"    parameters: [id]", `:3: tool "f": the schema must be a mapping`)
	check(f+"    parameters: {type: strng}", `:3: tool "f": the schema is not valid`)
	check(f+"    parameters: {pattern: '('}", `:3: tool "f": the schema is not valid`)
	check(f+"    parameters: {$ref: other.json}", `:3: tool "f": the schema is not valid`)
	check(f+"    parameters:\n      maximum: .inf", `:4: tool "f": JSON has no form for .inf`)
	check(f+"    parameters:\n      enum: [01234]", `:4: tool "f": 01234 is ambiguous`)
	check("\nanswer_schema: {type: strng}", ":2: answer_schema: the schema is not valid")
	check("handoff_schema: object", ":1: handoff_schema: the schema must be a mapping")

	check(f+"    polls: maybe", `:3: tool "f": polls is "maybe"; write true or false`)
	check(f+"    polls: true\n    forbidden: true", `:4: tool "f": it is forbidden, while`)
	check(f+"    forbidden: true\nrequired: [f]", `:4: "f" is both required and forbidden`)
	check(f+"    requires: g\nagents: {a: {tools: [{name: g, forbidden: true}]}}", `:3: agent "a": tool "f" requires "g", which is forbidden`)
	check(f+"    requires: [find_ordr]\n  - name: find_order", `:3: requires names "find_ordr"; did you mean find_order?`)
	check(f+"    requires: a, b", `:3: tool "f": requires is one name with commas`)
	check("required:\n  - critque", `:2: required names "critque"; did you mean critique?`)
	check(f+"    requires: f", ":3: f requires f, so none can be called first")
	check(f+"    requires: g\n  - {name: g, requires: h}\n  - {name: h, requires: g}", ":5: g requires h requires g, so none")
	mustLoad(t, "tools: [{name: set_user, requires: [get_user, find_order]}, {name: refund_order}]")

	check("severities: {lop: error}", `:1: unknown code "lop"; did you mean loop?`)
	check("severities: {loop: warn}", `:1: unknown severity "warn"; did you mean warning?`)
	check("severities: {loop: }", ":1: loop has no severity")
	check("budgets: {steps: -1}", `:1: steps is "-1"; write a number above 0`)
	check("budgets: {tool_calls: 0}", `:1: tool_calls is "0"; write a number above 0`)
	check("budgets: {tokens: 100.000}", `:1: tokens is "100.000"; write a whole number`)
	check("budgets:\n  tokens: 10,000", `:2: tokens is "10,000"; write a plain number`)
	check("budgets: {steps: 010}", `:1: steps is "010"; write a plain number`)
	check("budgets: {cost_usd: .nan}", `:1: cost_usd is ".nan"; write a plain number`)
	check("budgets: {time: 30}", `:1: time is "30", with no unit; write 30s for seconds`)
	check("budgets: {time: -1s}", `:1: time is "-1s"; write a time above 0`)

	const rule = "rules:\n  - code: own\n    scope: tool_call\n    message: No.\n    when: "
	check(rule+"cal.name == 'f'", `:5: rule "own": when: cal is not defined; did you mean call?`)
	check(rule+"model.name == 'f'", `:5: rule "own": when: model is not defined; the scope tool_call has call, step`)
	check(rule+"run.cost > 1", `:5: rule "own": when: there is no field cost; a Run has agent, answer`)
	check(rule+"call.arg.x == 1", `:5: rule "own": when: there is no field arg; did you mean args?`)
	check(rule+"call.name.startswith('a')", `:5: rule "own": when: startswith is not defined; did you mean startsWith?`)
	check(rule+"call.name == 1", `:5: rule "own": when: found no matching overload for '_==_' applied to '(string, int)'`)
	check(rule+"call.name = 'f'", `:5: rule "own": when: Syntax error`)
	check(rule+"call.name", `:5: rule "own": when: it gives string, and must give true or false`)
	check(rule+"call.name.matches('(')", `:5: rule "own": when: invalid matches argument`)
	check(rule+"!has(call.args.x)", `:5: rule "own": YAML takes !has(call.args.x) for a tag`)
	check(rule+"! has(call.args.x)", `:5: rule "own": YAML drops the !`)
	check(rule+"'f' == call.name", ":5: did not find expected key; if the value is text, put all of it in quotes")
	check(rule, `:2: rule "own": it has no condition`)
	check(strings.Replace(rule, "No.", "A {{call.nme}}", 1)+"true", `:4: rule "own": message: there is no field nme`)
	check(strings.Replace(rule, "tool_call", "tool", 1)+"true", `:3: rule "own": unknown scope "tool"; did you mean tool_call?`)
	check(strings.Replace(rule, "own", "loop", 1)+"true", ":2: loop is a built-in code")
	check(strings.Replace(rule, "own", "My rule", 1)+"true", `:2: a rule's code is "My rule"`)
	check(rule+"true\n    tools: lokup\ntools: [{name: lookup}]", `:6: the rule own names "lokup"; did you mean lookup?`)
}

func TestEveryMistakeIsReported(t *testing.T) {
	_, err := load(t, "budgets: {time: 5}\ntools: [{name: f, pols: true}]\n")
	if lines := strings.Split(fmt.Sprint(err), "\n"); len(lines) != 2 || !strings.HasPrefix(lines[0], "policy.yaml:1: ") || !strings.HasPrefix(lines[1], "policy.yaml:2: ") {
		t.Errorf("got %v", err)
	}
}

func numbered(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

// overLimits maps a part of each error to a policy that gets it.
func overLimits() map[string]string {
	const schema = "answer_schema:\n  a0: &a0 {x: y}\n"
	return map[string]string{
		"over the limit of 4 MiB":            strings.Repeat("#", MaxBytes+1),
		"policy is over the limit of 16 MiB": schema + numbered("  a%[2]d: &a%[2]d [*a%[1]d, *a%[1]d]\n", 40),
		"written out":                        schema + numbered("  a%[2]d: &a%[2]d {<<: [*a%[1]d, *a%[1]d]}\n", 40),
		"each agent's share":                 "tools:\n" + numbered("- {name: t%d_%d}\n", 4000) + "agents:\n" + numbered("  a%d_%d: {}\n", 900),
		"an alias of itself":                 "answer_schema: &s {not: *s}",
		"holds an alias":                     "budgets: &s {<<: *s}",
		"depth":                              "answer_schema: " + strings.Repeat("[", 1<<20),
		"agents has 1001 entries":            "agents:\n" + numbered("  a%d_%d: {}\n", 1001),
		"tools has 5001 entries":             "tools:\n" + numbered("- {name: t%d_%d}\n", 5001),
		"rules has 201 entries":              "rules:\n" + numbered("- {code: r%d_%d}\n", 201),
		"limit of 128 KiB":                   "rules: [{code: a, when: " + strings.Repeat("a", 129<<10) + "}]",
		"exceeds limit":                      "rules: [{code: a, scope: run, message: M, when: " + strings.Repeat("1 + ", 2000) + "1}]",
	}
}

func TestLimits(t *testing.T) {
	for want, text := range overLimits() {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.300v, want %s", err, want)
		}
	}
}

func BenchmarkParse(b *testing.B) {
	policies := overLimits()
	policies["500 tools"] = "tools:\n" + numbered("- {name: t%d, requires: [elsewhere], parameters: {type: object, properties: {a%d: {type: string}}}}\n", 500)
	policies["200 rules"] = "rules:\n" + numbered("- {code: r%d, scope: tool_call, when: call.args.amount > %d, message: 'It is {{call.args.amount}}.'}\n", 200)
	policies["longest rules"] = "rules:\n" + numbered("- {code: r%d_%d, scope: run, message: M, when: '"+strings.Repeat("[[1]] == [[1]] || ", 220)+"true'}\n", 31)
	policies["unknown keys"] = numbered("k%d: %d\n", 200_000)
	for _, name := range sortedKeys(policies) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, _ = load(b, policies[name])
			}
		})
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("tools:\n  - name: f\n    parameters: &s\n      enum: [1, .5, x]\n      title: |\n        a\n  - function: {name: g, parameters: {<<: *s}}")
	f.Add(`{"agents":{"a":{"tools":[{"name":"f\ud83d\ude00","input_schema":{"maximum":1e3},"requires":["g"],"polls":true}]}}}`)
	f.Add("budgets: {time: 5m, steps: 3}\nrequired: [plan]\nseverities: {loop: off}\nanswer_schema: {type: string, enum: [007]}")
	f.Add("rules:\n- code: a\n  scope: tool_call\n  tools: f\n  when: earlier.f.having('a', 1).exists(c, [c.args] != [{'a': 1}])\n  message: A {{call.args}}")
	run := &trajectory.Run{}
	for range 2 {
		run.Steps = append(run.Steps, &trajectory.Step{ToolCall: &trajectory.ToolCall{Name: "f", Arguments: new(`{"a":1}`)}})
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := load(t, text)
		if err != nil && !strings.HasPrefix(err.Error(), "policy.yaml") {
			t.Errorf("the error does not name the file: %v", err)
		}
		for _, tool := range p.Tools("a") {
			if tool.Name == "" || tool.Schema != "" && !json.Valid([]byte(tool.Schema)) {
				t.Errorf("accepted %+v", tool)
			}
		}
		for _, rule := range p.Rules("a").Custom {
			if subject := expr.NewRun(run).Step(1); rule.Scope == expr.EachToolCall {
				_, _ = rule.When.Holds(subject)
				rule.Message.Render(subject)
			}
		}
	})
}
