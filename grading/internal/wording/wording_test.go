package wording

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestCuesAreTheLongestLiteralsThatEveryMatchHolds(t *testing.T) {
	for expression, want := range map[string][]string{
		`(?i)\bI(?: have|'ve)\b \w+ed|\bsuccessfully\b`: {"i've ", "i have ", "successfully"},
		`\d+ (?:out )?of \d+`:                           {" of "},
		`\w+|never`:                                     {""},
	} {
		if got := New(expression).cues(); !slices.Equal(got[:len(got)-1], want) {
			t.Errorf("%s has the cues %q, want %q", expression, got, want)
		}
	}
}

func TestAPatternMatchesWhatItsExpressionDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	var expression func(depth int) string
	expression = func(depth int) string {
		if depth == 0 {
			return pick("a", "sk", "K", "as", " ", `\b`, `\w`, "[a’]", "[^a]", ".", "^", "$")
		}
		return "(" + pick("", "?:", "?i:") + expression(depth-1) + pick("", "", "|") + expression(random.IntN(depth)) + ")" + pick("", "", "", "?", "*", "+", "{2}")
	}
	matched := 0
	for range 2000 {
		source := expression(3)
		plain, pattern := regexp.MustCompile(source), New(source)
		for range 20 {
			var text strings.Builder
			for range random.IntN(8) {
				text.WriteString(pick("a", "A", "s", "S", "ſ", "k", "K", "\u212a", " ", "’", "\xff"))
			}
			want := plain.FindStringSubmatch(text.String())
			if got := pattern.FindStringSubmatch(text.String()); !slices.Equal(got, want) || pattern.MatchString(text.String()) != (want != nil) {
				t.Fatalf("%s finds %q in %q, want %q", source, got, text.String(), want)
			}
			matched += min(len(want), 1)
		}
	}
	if matched < 1000 {
		t.Errorf("only %d texts matched", matched)
	}
}
