package pyrepr

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

var literals = map[string]string{
	`{'a': None, 'b': [True, False], 1: (-2.5e-07,)}`: `{"a":null,"b":[true,false],"1":[-2.5e-07]}`,
	`{'id': 9007199254740993}`:                        `{"id":9007199254740993}`,
	`["it's", 'say "hi"', 'a\'b\\c\n\x00\xe9\u4e16']`: `["it's","say \"hi\"","a'b\\c\n\u0000é世"]`,
	`{'x', 'y'}`:                           `["x","y"]`,
	`(Interrupt(value={'q': 1}, id='i'),)`: `[{"__class__":"Interrupt","value":{"q":1},"id":"i"}]`,
	`datetime.date(2026, 1, 2)`:            `{"__class__":"datetime.date","0":2026,"1":1,"2":2}`,
	`M(role=<Role.USER: 'user'>, raw=<object at 0x7f>, e=E(), b=b'\x01')`: `{"__class__":"M","role":"user","raw":null,"e":{"__class__":"E"},"b":"\u0001"}`,
}

func TestLiteralsBecomeJSON(t *testing.T) {
	for repr, want := range literals {
		if got, ok := JSON(repr); !ok || got != want {
			t.Errorf("%s: got %s, want %s", repr, got, want)
		}
	}
}

func TestOtherTextIsLeftAsItIs(t *testing.T) {
	for _, text := range []string{"", "hello", "[citation needed]", `{'a': 1}{'a': 2}`, `{'a': 'cut`, `{ "a": true }`, `{'a': 1, 'b'}`, strings.Repeat("[", 100) + "'a'" + strings.Repeat("]", 100)} {
		if got := OrJSON(text); got != text {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func FuzzJSON(f *testing.F) {
	for repr := range literals {
		f.Add(repr)
	}
	f.Fuzz(func(t *testing.T, repr string) {
		if got, ok := JSON(repr); ok && !json.Valid([]byte(got)) {
			t.Fatalf("%q became %q, which is not JSON", repr, got)
		}
	})
}

func BenchmarkJSON(b *testing.B) {
	for name, item := range map[string]string{"dicts": `{"role": "user", 1: F(0, b=None)},`, "spaces": "1" + strings.Repeat(" ", 30) + ",", "escapes": `'\q\q\q\q\q\q\q\q',`} {
		for _, items := range []int{10_000, 100_000} {
			repr := "[" + strings.Repeat(item, items) + "]"
			b.Run(fmt.Sprint(name, items), func(b *testing.B) {
				b.SetBytes(int64(len(repr)))
				for b.Loop() {
					JSON(repr)
				}
			})
		}
	}
}
