package grading_test

import (
	"flag"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/backstep-dev/backstep/grading"
)

var (
	someArguments = []string{"{}", `{"a":1}`, `{"a":2}`, `{"b":1}`, `{"a":1,"b":1}`}
	expectedCall  = rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"f ", "g "}).Draw(t, "tool") + rapid.SampledFrom(append([]string{"", "{} | g {}"}, someArguments...)).Draw(t, "arguments")
	})
	madeCall = rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"f ", "g ", "h ", "lookup "}).Draw(t, "tool") + rapid.SampledFrom(append(someArguments[:5:5], "{")).Draw(t, "arguments") +
			rapid.SampledFrom([]string{" -> ok", " -> other", " -> Error: no", ""}).Draw(t, "result")
	})
)

func check(t *testing.T, property func(*rapid.T)) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1500", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			equal(t, f.Value.Set(value), nil)
		}
	}
	rapid.Check(t, property)
}

// outcome describes a report in terms that do not depend on the ids of parallel calls.
func outcome(report grading.Report) string {
	lines := []string{string(report.Verdict)}
	for _, grade := range report.Grades {
		lines = append(lines, fmt.Sprint(grade.Grader, " ", grade.Verdict))
		for i, number := range []*float64{grade.Score, grade.Precision, grade.Recall, grade.F1} {
			if number != nil {
				lines = append(lines, fmt.Sprint(grade.Grader, " ", i, " ", *number))
			}
		}
		for _, f := range grade.Findings {
			lines = append(lines, fmt.Sprint(*f.MessageIndex, " ", f.Code, " ", f.Severity, " ", f.Path))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func TestOrderOfAReferenceAndOfParallelCallsChangesNothing(t *testing.T) {
	check(t, func(t *rapid.T) {
		// A small stock of calls makes repetition, and so loops, likely.
		stock := rapid.SampledFrom(rapid.SliceOfN(madeCall, 1, 5).Draw(t, "stock"))
		var lines, shuffled []string
		for _, turn := range rapid.SliceOfN(rapid.SliceOfN(stock, 1, 3), 0, 6).Draw(t, "turns") {
			lines, shuffled = append(lines, strings.Join(turn, " & ")), append(shuffled, strings.Join(rapid.Permutation(turn).Draw(t, "order"), " & "))
		}
		expected := rapid.SliceOfN(expectedCall, 0, 5).Draw(t, "reference")
		first := matched(rapid.SampledFrom(everyMatch).Draw(t, "match"), expected...)
		first.ArgumentRules, first.AllowRejected = partly[:rapid.IntRange(0, 1).Draw(t, "rules")], rapid.Bool().Draw(t, "rejected")
		second := *first
		if first.Match != grading.MatchExact && first.Match != grading.MatchInOrder {
			second.ToolCalls = rapid.Permutation(first.ToolCalls).Draw(t, "order")
		}
		a := outcome(grading.Evaluate(chat(t, append(lines, answer)...), grading.Options{Reference: first}))
		b := outcome(grading.Evaluate(chat(t, append(shuffled, answer)...), grading.Options{Reference: &second}))
		if a != b {
			t.Fatalf("%s\n\nbecame\n\n%s", a, b)
		}
	})
}

// flagged writes a set of four flags as a call. Compared partly, it fits when it has every expected flag.
func flagged(flags int) string {
	var fields []string
	for bit := range 4 {
		if flags>>bit&1 == 1 {
			fields = append(fields, fmt.Sprintf(`"k%d":%d`, bit, bit))
		}
	}
	return "f {" + strings.Join(fields, ",") + "}"
}

type flaggedCall struct{ flags, turn int }

// mostPairs tries every pairing. If ordered, no pair may go back to an earlier turn.
func mostPairs(wanted []int, made []flaggedCall, ordered bool, turn int) int {
	if len(wanted) == 0 {
		return 0
	}
	best := mostPairs(wanted[1:], made, ordered, turn)
	for i, c := range made {
		if best < min(len(wanted), len(made)) && c.flags&wanted[0] == wanted[0] && (!ordered || c.turn >= turn) {
			best = max(best, 1+mostPairs(wanted[1:], slices.Concat(made[:i], made[i+1:]), ordered, c.turn))
		}
	}
	return best
}

func TestPairingIsAsGoodAsTryingEveryWay(t *testing.T) {
	check(t, func(t *rapid.T) {
		var expected, lines []string
		wanted := rapid.SliceOfN(rapid.IntRange(0, 15), 1, 6).Draw(t, "wanted")
		for _, flags := range wanted {
			expected = append(expected, flagged(flags))
		}
		var made []flaggedCall
		for turn, together := range rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 15), 1, 4), 1, 4).Draw(t, "made") {
			var line []string
			for _, lacking := range together {
				made, line = append(made, flaggedCall{15 - lacking, turn}), append(line, flagged(15-lacking)+" -> ok")
			}
			lines = append(lines, strings.Join(line, " & "))
		}
		run := chat(t, append(lines, answer)...)
		inAny, inOrder := mostPairs(wanted, made, false, 0), mostPairs(wanted, made, true, 0)
		for match, want := range map[grading.Match]struct {
			pairs  int
			passes bool
		}{
			grading.MatchAnyOrder: {inAny, inAny == len(wanted) && inAny == len(made)},
			grading.MatchExact:    {inOrder, inOrder == len(wanted) && inOrder == len(made)},
			grading.MatchInOrder:  {inOrder, inOrder == len(wanted)},
			grading.MatchSubset:   {inAny, inAny == len(made)},
			grading.MatchSuperset: {inAny, inAny == len(wanted)},
		} {
			reference := matched(match, expected...)
			reference.ArgumentRules = partly
			report := grading.Evaluate(run, grading.Options{Reference: reference})
			found := referenceFindings(report)
			passes := len(found) == 0
			misplaced := len(slices.DeleteFunc(found, func(f grading.Finding) bool { return f.Code != "wrong_order" }))
			if recall := *report.Grades[0].Recall; recall != float64(want.pairs)/float64(len(wanted)) || passes != want.passes || misplaced != inAny-want.pairs {
				t.Fatalf("%s: recall is %v, passes is %v and %d are misplaced; want %+v of %d that can be paired", match, recall, passes, misplaced, want, inAny)
			}
		}
	})
}

func TestNearMissesDifferAsLittleAsTryingEveryWay(t *testing.T) {
	var least func(few, many []int) int
	least = func(few, many []int) int {
		if len(few) == 0 {
			return 0
		}
		var totals []int
		for i, flags := range many {
			totals = append(totals, bits.OnesCount(uint(flags^few[0]))+least(few[1:], slices.Concat(many[:i], many[i+1:])))
		}
		return slices.Min(totals)
	}
	check(t, func(t *rapid.T) {
		sets := rapid.Permutation([]int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}).Draw(t, "sets")
		wanted, made := sets[:rapid.IntRange(1, 5).Draw(t, "wanted")], sets[11+rapid.IntRange(0, 4).Draw(t, "made"):]
		var expected, lines []string
		for _, flags := range wanted {
			expected = append(expected, flagged(flags))
		}
		for _, flags := range made {
			lines = append(lines, flagged(flags)+" -> ok")
		}
		found := referenceFindings(grading.Evaluate(chat(t, lines...), grading.Options{Reference: calls(expected...)}))
		if len(wanted) > len(made) {
			wanted, made = made, wanted
		}
		if got := len(slices.DeleteFunc(found, func(f grading.Finding) bool { return f.Code != "wrong_arguments" })); got != least(wanted, made) {
			t.Fatalf("%d fields differ, want %d", got, least(wanted, made))
		}
	})
}
