package grading_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/grading"
)

// underRules returns a check of the paths at which actual arguments of f differ from expected ones.
// It also compares among many other calls, where an index picks the calls to try.
func underRules(t *testing.T, rules string) func(want, got string, paths ...string) {
	t.Helper()
	parsed, err := grading.ParseReference([]byte(`{"argument_rules":[` + rules + `]}`))
	if err != nil {
		t.Fatal(err)
	}
	return func(want, got string, paths ...string) {
		t.Helper()
		reference := calls("f " + want)
		reference.ArgumentRules = parsed.ArgumentRules
		for i := range paths {
			paths[i] = strings.TrimSpace("m1-1 wrong_arguments " + paths[i])
		}
		against(t, chat(t, "f "+got+" -> ok", answer), reference, paths...)
		if len(paths) == 0 {
			var lines []string
			for _, other := range "abcdefghij" {
				lines = append(lines, `f "`+string(other)+`" -> ok`)
			}
			reference.Match = grading.MatchSuperset
			against(t, chat(t, slices.Concat(lines, []string{"f " + got + " -> ok", answer})...), reference)
		}
	}
}

func TestArgumentsAreComparedByValue(t *testing.T) {
	for _, rules := range []string{"", `{"compare":"partial"}`, `{"only_paths":["/a"]}`} {
		check := underRules(t, rules)
		check(`{"a":1}`, `{"a":1.0}`)
		check(`{"a":"Zo\u00eb"}`, `{"a":"Zoe\u0308"}`)
		check(`{"a":"1.5"}`, `{"a":"15"}`, "/a")
		check(`{"a":"1"}`, `{"a":1}`, "/a")
		check(`{"a":"true"}`, `{"a":true}`, "/a")
		check(`{"a":"x"}`, `{"a":"X"}`, "/a")
		check(`{"a":9007199254740993}`, `{"a":9007199254740992}`, "/a")
		check(`{"a":[1,2]}`, `{"a":[2,1]}`, "/a/0", "/a/1")
		check(`{"a":[1]}`, `{"a":[1,1]}`, "/a")
		check(`{"a":{"b":null}}`, `{"a":{}}`, "/a/b")
		check(`{"a":{"":1,"b/c":1}}`, `{"a":{"":2,"b/c":2}}`, "/a/", "/a/b~1c")
		check(`{"a":{}}`, `{"a":[]}`, "/a")
		check(`{"a":null}`, `{"a":{}}`, "/a")
	}
	check := underRules(t, "")
	check(`{}`, `{"a":1}`, "/a")
	check(`{}`, `{`, "")
	check(`"ls -l"`, `ls -l`)
}

func TestTheDiffGivesBothValues(t *testing.T) {
	var diff []string
	run := chat(t, `f {"id":9007199254740992,"extra":[1],"to":{"city":"Bonn"}} -> ok`, answer)
	for _, f := range referenceFindings(grading.Evaluate(run, grading.Options{Reference: calls(`f {"id":9007199254740993,"to":{"city":"Bern","zip":null}}`)})) {
		diff = append(diff, f.Path+" "+f.Expected+" "+f.Actual)
	}
	equal(t, strings.Join(diff, "|"), `/extra  [1]|/id 9007199254740993 9007199254740992|/to/city "Bern" "Bonn"|/to/zip null `)
}

func TestPartialArguments(t *testing.T) {
	check := underRules(t, `{"compare":"partial"}`)
	check(`{"a":[{"b":1}]}`, `{"a":[{"b":1,"c":2}],"d":3}`)
	check(`{"a":1,"b":2}`, `{"a":1}`, "/b")
	underRules(t, `{"path":"/a","compare":"partial"}`)(`{"a":{}}`, `{"a":{"b":1},"c":1}`, "/c")
}

func TestIgnoredArguments(t *testing.T) {
	underRules(t, `{"compare":"ignore"}`)(`{"a":1}`, `{`)
	underRules(t, `{"tool":"g","compare":"ignore"}`)(`{"a":1}`, `{"a":2}`, "/a")
	check := underRules(t, `{"path":"/note","compare":"ignore"},{"path":"/items/*/price","compare":"ignore"}`)
	check(`{"note":"x","items":[{"id":1}]}`, `{"items":[{"id":1,"price":5}]}`)
	check(`{"items":[{"id":1}]}`, `{"note":"y","items":[{"id":2}]}`, "/items/0/id")
}

func TestChosenPaths(t *testing.T) {
	check := underRules(t, `{"only_paths":["/id","/items/*/sku","/legs/0","/a~1b"]}`)
	check(`{"id":1,"note":"x","items":[{"sku":1,"n":1}],"legs":[1,2]}`, `{"id":1,"items":[{"sku":1}],"legs":[1],"more":1}`)
	check(`{"id":1,"a/b":1}`, `{"id":2,"a/b":2}`, "/a~1b", "/id")
	check(`{"id":1}`, `[]`, "/id")
	check(`{}`, `{"id":1}`, "/id")
	check(`{"items":[{"sku":1}]}`, `{"items":[{"sku":1},{"sku":2}]}`, "/items")
	check(`{"items":[{"sku":1}]}`, `{}`, "/items")
	check(`{"legs":[1]}`, `{"legs":[]}`, "/legs/0")
	check(`{"id":1}`, `{`, "")
	underRules(t, `{"path":"/to","only_paths":["/zip"]}`)(`{"to":{"zip":1,"city":"a"},"n":1}`, `{"to":{"zip":1},"n":2}`, "/n")
	underRules(t, `{"only_paths":["/items/*/sku"],"unordered":true}`)(`{"items":[{"sku":1,"n":1},{"sku":2}]}`, `{"items":[{"sku":2},{"sku":1}]}`)
}

func TestTheMostParticularRuleWins(t *testing.T) {
	const want, got = `{"a":1,"b":1}`, `{"a":2,"b":2}`
	underRules(t, `{"tool":"f","compare":"exact"},{"compare":"ignore"}`)(want, got, "/a", "/b")
	underRules(t, `{"compare":"exact"},{"compare":"ignore"}`)(want, got)
	underRules(t, `{"path":"/a","compare":"exact"},{"tool":"f","compare":"ignore"}`)(want, got, "/a")
	underRules(t, `{"tool":"f","only_paths":["/b"]},{"only_paths":["/a"]}`)(want, got, "/b")
	underRules(t, `{"tool":"f","compare":"ignore"},{"only_paths":["/a"]}`)(want, got)
	underRules(t, `{"path":"/a","tolerance":0},{"tolerance":1},{"tool":"f","unordered":true}`)(want, got, "/a")
}

func TestUnorderedLists(t *testing.T) {
	check := underRules(t, `{"unordered":true}`)
	check(`{"a":[1,[2,3],{"b":[4,5]}]}`, `{"a":[{"b":[5,4]},1,[3,2]]}`)
	check(`{"a":[1,2,3,4,5,6,7,8,9,10]}`, `{"a":[10,9,8,7,6,5,4,3,2,1.0]}`)
	check(`{"a":[1,1,2]}`, `{"a":[2,2,1]}`, "/a/1")
	check(`{"a":[1,2]}`, `{"a":[2,1,1]}`, "/a")
	check(`{"a":[{"id":1,"n":1},{"id":2,"n":2}]}`, `{"a":[{"id":2,"n":8},{"id":1,"n":9}]}`, "/a/0/n", "/a/1/n")
	underRules(t, `{"path":"/a","unordered":true}`)(`{"a":[1,2],"b":[1,2]}`, `{"a":[2,1],"b":[2,1]}`, "/b/0", "/b/1")
	underRules(t, `{"unordered":true},{"path":"/*/*","unordered":false}`)(`{"a":[[1,2],[3,4]]}`, `{"a":[[3,4],[2,1]]}`, "/a/1/0", "/a/1/1")
	// First fit would give 2 to the first item, and leave none for the second.
	underRules(t, `{"unordered":true,"tolerance":1}`)(`{"a":[1,3]}`, `{"a":[2,0]}`)
}

func TestTolerances(t *testing.T) {
	check := underRules(t, `{"tolerance":0.1}`)
	check(`{"a":1,"b":-1}`, `{"a":1.1,"b":-0.9}`)
	check(`{"a":1}`, `{"a":1.1000000000000001}`, "/a")
	check(`{"a":1}`, `{"a":"1"}`, "/a")
	check(`{"a":9007199254740993}`, `{"a":9007199254740992}`, "/a")
	check(`{"a":1e999}`, `{"a":2e999}`, "/a")
	check(`{"a":0.1}`, `{"a":1e-999999999}`)
	check = underRules(t, `{"relative_tolerance":0.01,"tolerance":0.5}`)
	check(`{"a":-200,"b":0}`, `{"a":-202,"b":0.5}`)
	check(`{"a":200}`, `{"a":202.01}`, "/a")
}

func TestLooseText(t *testing.T) {
	check := underRules(t, `{"loose_text":true}`)
	check(`{"a":"São Paulo"}`, `{"a":" SÃO\n paulo"}`)
	check(`{"a":"1.5"}`, `{"a":"15"}`, "/a")
	check(`{"a":"a b"}`, `{"a":"ab"}`, "/a")
}

func TestAlternativeValues(t *testing.T) {
	for _, rules := range []string{"", `{"compare":"partial"}`} {
		check := underRules(t, rules)
		const want = `{"city":{"$any_of":["NYC",{"id":7}]},"n":{"$optional":{"$any_of":[1,null]}}}`
		check(want, `{"city":"NYC"}`)
		check(want, `{"city":{"id":7},"n":null}`)
		check(want, `{"city":"LA","n":2}`, "/city", "/n")
		check(want, `{"n":1}`, "/city")
		check(`{"a":1}`, `{"a":{"$any_of":[1]}}`, "/a")
	}
	underRules(t, `{"unordered":true}`)(`{"a":[{"$any_of":[1,2]},1]}`, `{"a":[1,2]}`)
	referenceSays(t, against(t, chat(t, `f {"n":3} -> ok`, answer), calls(`f {"n":{"$optional":{"$any_of":[1,2]}}}`), "m1-1 wrong_arguments /n"), "expects 1 or 2 or nothing.")
}
