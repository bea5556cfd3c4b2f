package grading_test

import (
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/backstep-dev/backstep/grading"
)

func TestParseReference(t *testing.T) {
	want := &grading.Reference{
		ToolCalls: []grading.ExpectedCall{{Name: "f", Arguments: `{"id":9007199254740993}`, Alternatives: []grading.ExpectedCall{{Name: "g"}}}},
		OnlyTools: []string{"f", "g"}, Outputs: []string{"é"}, Match: grading.MatchInOrder, AllowRejected: true,
		ArgumentRules: []grading.ArgumentRule{{
			Tool: "f", Path: "/a", Compare: grading.ComparePartial, OnlyPaths: []string{"/b"},
			Unordered: new(true), LooseText: new(false), Tolerance: new(0.5), RelativeTolerance: new(0.0),
		}},
	}
	const typed = `{"tool_calls": [{"id": "call-1", "name": "f", "arguments": {"id": 9007199254740993}, "alternatives": [{"name": "g", "arguments": null}]}],
		"only_tools": ["f", "g"], "outputs": ["é"], "match": "in_order", "allow_rejected": true, "ignore_tool_calls": null, "user_tool_calls": [1],
		"argument_rules": [{"tool": "f", "path": "/a", "compare": "partial", "only_paths": ["/b"], "unordered": true, "loose_text": false,
			"tolerance": 0.5, "relative_tolerance": 0}]}`
	printed := strings.NewReplacer(`"tool_calls`, `"toolCalls`, "only_paths", "onlyPaths", "in_order", "MATCH_IN_ORDER", "partial", "COMPARE_PARTIAL",
		`{"id": 9007199254740993}`, `"{\"id\":9007199254740993}"`).Replace(typed)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(typed)
	equal(t, err, nil)
	for _, text := range []string{typed, printed, wide, "\uFEFF" + strings.ReplaceAll(typed, "\n", "\r\n") + "\r\n\r\n"} {
		if got, err := grading.ParseReference([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
	if got, err := grading.ParseReference([]byte("null")); got != nil || err != nil {
		t.Errorf("null gave %+v, %v", got, err)
	}
}

func TestAMistakeInAReferenceIsNamed(t *testing.T) {
	check := func(text, want string) {
		t.Helper()
		if _, err := grading.ParseReference([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want one that says %s", err, want)
		}
	}
	check(``, "not JSON")
	check(`[]`, "reference must be an object, not []")
	check(`{"only_tool":["f"]}`, `unknown field "only_tool"; did you mean "only_tools"?`)
	check(`{"only_tools":"f"}`, `reference.only_tools must be a list, not "f"`)
	check(`{"outputs":[10]}`, "reference.outputs[0] must be text, not 10")
	check(`{"tool_calls":[],"toolCalls":[]}`, "has both")
	check(`{"match":"strict"}`, "must be one of any_order, exact, in_order, subset, superset")
	check(`{"mode":"subset"}`, `did you mean "match"?`)
	check(`{"unordered_lists":true}`, "belong in argument_rules")
	check(`{"outputs":[`+strings.Repeat(`"a",`, 1000)+`"a"]}`, "at most 1,000")

	call := func(text, want string) { t.Helper(); check(`{"only_tools":["f"],"tool_calls":[`+text+`]}`, want) }
	call(`{"arguments":{}}`, "tool_calls[0] has no name")
	call(`{"name":"f","arguments":"{"}`, "tool_calls[0].arguments is not JSON")
	call(`{"name":"f","args":{"a":1}}`, `unknown field "args"; a call has a "name" and "arguments"`)
	call(`{"name":"f","arguments":{"a":[{"$anyOf":[1]}]}}`, `"$anyOf" should be "$any_of"`)
	call(`{"name":"f","arguments":{"a":{"$any_of":[]}}}`, "one value or more")
	call(`{"name":"f","arguments":{"a":{"$any_of":[1],"$optional":true}}}`, "the only key")
	call(`{"name":"f","alternatives":[{"name":"g"}]}`, `only_tools must name both "f" and "g", or neither`)
	call(`{"name":"f","alternatives":[{"name":"f","alternatives":[{"name":"f"}]}]}`, "alternatives of its own")
	call(strings.Repeat(`{"name":"f"},`, 1000)+`{"name":"f"}`, "at most 1,000")

	rule := func(text, want string) {
		t.Helper()
		check(`{"tool_calls":[{"name":"f","arguments":{"order_id":1}}],"argument_rules":[`+text+`]}`, want)
	}
	rule(`{"paths":["/a"]}`, `did you mean "path"?`)
	rule(`{"sorted":true}`, "a rule has compare,")
	rule(`{"path":"a.b"}`, "not a JSON Pointer")
	rule(`{"compare":"subset"}`, "must be one of exact, partial, ignore")
	rule(`{"tolerance":-1}`, "0 or more")
	rule(`{"relative_tolerance":1e999}`, "0 or more")
	rule(`{"compare":"ignore","only_paths":["/order_id"]}`, "both ignores")
	rule(`{"only_paths":["/orderid"]}`, `did you mean "/order_id"?`)
}
