package canon

import (
	"strings"
	"testing"
)

func TestTextComparesByValue(t *testing.T) {
	check := func(a, b string, equal bool) {
		t.Helper()
		if got := Text(a) == Text(b); got != equal {
			t.Errorf("%s and %s: equal = %v, want %v", a, b, got, equal)
		}
	}
	check(`1`, `1.0`, true)
	check(`100`, `1E+2`, true)
	check(`0.05`, `5e-2`, true)
	check(`-0.0`, `0`, true)
	check(`-1`, `1`, false)
	check(`10`, `1`, false)
	check(`"1.5"`, `"15"`, false)
	check(`"1"`, `1`, false)
	check(`9007199254740993`, `9007199254740992`, false)
	check(`1e999999999`, `10e999999998`, true)
	check(`{"a":1,"b":[true,null]}`, "{ \"b\": [true, null],\n\"\\u0061\": 1 }", true)
	check(`[1,2]`, `[2,1]`, false)
	check(`["a,b"]`, `["a","b"]`, false)
	check(`{"a":1}{"a":2}`, `{"a":1}`, false)
}

func TestCallTakesEmptyArgumentsAsAnEmptyObject(t *testing.T) {
	if Call("f", new(" ")) != Call("f", new("{ }")) {
		t.Error("blank arguments differ from {}")
	}
	if Call("f", nil) == Call("f", new("{}")) {
		t.Error("unknown arguments equal {}")
	}
}

func TestValidRefusesDeepNestingWithoutRecursing(t *testing.T) {
	if Valid(strings.Repeat("[", 64<<20)) || !Valid(`{"a":"`+strings.Repeat("[", 1<<20)+`"}`) || Valid(`{"a":1`) {
		t.Error("a text was misjudged")
	}
}
