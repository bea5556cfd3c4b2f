package align

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/labelled"
	"github.com/backstep-dev/backstep/trajectory"
)

// turns draws turns whose arguments and texts come from a range, so that a narrow one repeats them.
func turns(random *rand.Rand, count, from, to int) []string {
	all := make([]string, count)
	for i := range all {
		n := func() int { return from + random.IntN(to-from) }
		call := func() string { return fmt.Sprintf(`tool%d {"id":%d}={"rows":%d}`, random.IntN(3), n(), n()) }
		all[i] = []string{fmt.Sprint("user: ask ", n()), fmt.Sprint("say: reply ", n()), call(), call(), call() + " & " + call() + " & " + call()}[random.IntN(5)]
	}
	return all
}

func played(salt string, turns []string) *trajectory.Run {
	return newScript(salt, "Be brief.").play(turns...).Run
}

func TestIdsAndTheOrderOfParallelCallsDoNotCount(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		before := turns(random, random.IntN(30), 0, 3)
		after := slices.Clone(before)
		for i, turn := range after {
			calls := strings.Split(turn, " & ")
			random.Shuffle(len(calls), func(i, j int) { calls[i], calls[j] = calls[j], calls[i] })
			after[i] = strings.Join(calls, " & ")
		}
		if got := describe(aligned(t, played("a", before), played("b", after))); got != nil {
			t.Fatalf("%q and %q differ in %q", before, after, got)
		}
	}
}

func TestUnrelatedRunsKeepEveryStep(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for i := range 200 {
		length, variety := 30, 1+random.IntN(10)
		if i%50 == 0 {
			length, variety = 1500, 1<<30
		}
		aligned(t, played("a", turns(random, random.IntN(length), 0, variety)), played("b", turns(random, random.IntN(length), 0, variety)))
	}
}

func TestInsertionsAreRecovered(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 300 {
		before := turns(random, random.IntN(30), 0, 3)
		after := slices.Clone(before)
		for _, turn := range turns(random, 1+random.IntN(4), 100, 200) {
			after = slices.Insert(after, random.IntN(len(after)+1), turn)
		}
		a, b := played("a", before), played("b", after)
		for sign, got := range map[string][]string{"+": describe(aligned(t, a, b)), "-": describe(aligned(t, b, a))} {
			if len(got) != len(b.Steps)-len(a.Steps) || slices.ContainsFunc(got, func(line string) bool { return !strings.HasPrefix(strings.TrimPrefix(line, "*"), sign) }) {
				t.Fatalf("%q and %q differ in %q", before, after, got)
			}
		}
	}
}

func TestSwapsAreRecovered(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 300 {
		before := make([]string, 2+random.IntN(30))
		for i := range before {
			before[i] = fmt.Sprintf("get %d=row %d", i, i)
		}
		after, order := slices.Clone(before), random.Perm(len(before))
		i, j := min(order[0], order[1]), max(order[0], order[1])
		after[i], after[j] = after[j], after[i]
		a, b := played("a", before), played("b", after)
		alignment, moved := aligned(t, a, b), 0
		for _, row := range alignment.Rows {
			if row.Before == Absent || row.After == Absent || row.Differences != nil || before[row.Before/2] != after[row.After/2] {
				t.Fatalf("with %d and %d of %d swapped: %q", i, j, len(before), describe(alignment))
			}
			if row.Moved {
				moved++
			}
		}
		// Of two neighbours, one stays in place. Each turn is two steps.
		if first := alignment.Rows[alignment.FirstDivergence]; moved != 2*min(j-i, 2) || min(first.Before, first.After) != 2*i {
			t.Fatalf("with %d and %d of %d swapped: %q", i, j, len(before), describe(alignment))
		}
	}
}

// Trials of one task share a system prompt, and all else in their prompts echoes their steps.
func TestTrialsOfOneTask(t *testing.T) {
	earlier, pairs := map[string]*trajectory.Run{}, 0
	for _, record := range labelled.Load(t) {
		if record.Set != "tau-bench-airline" {
			continue
		}
		run, err := dialect.Transcript(string(record.Messages), string(record.Tools))
		if err != nil {
			t.Fatal(err)
		}
		if got := describe(aligned(t, run, run)); got != nil {
			t.Errorf("%s differs from itself in %q", record.ID, got)
		}
		if other := earlier[record.TaskID]; other != nil {
			pairs++
			for _, row := range aligned(t, other, run).Rows {
				for _, d := range row.Differences {
					if d.Field == "prompt" || d.Field == "tools" {
						t.Errorf("%s, step %d: %s %s", record.ID, row.After, d.Field, d)
					}
				}
			}
		}
		earlier[record.TaskID] = run
	}
	if pairs == 0 {
		t.Error("no task has two trials")
	}
}

func BenchmarkRuns(b *testing.B) {
	for _, steps := range []int{2000, 20_000} {
		random := rand.New(rand.NewPCG(1, 2))
		count := steps / 2
		base := turns(random, count, 0, 1<<30)
		edited, shuffled := slices.Clone(base), slices.Clone(base)
		for _, turn := range turns(random, count/100, 0, 1<<30) {
			edited = slices.Insert(slices.Delete(edited, count/2, count/2+1), random.IntN(count), turn)
		}
		random.Shuffle(count, func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
		for _, c := range []struct {
			name          string
			before, after []string
		}{
			{"similar", base, edited},
			{"shuffled", base, shuffled},
			{"unrelated", base, turns(random, count, 0, 1<<30)},
			{"repetitive", turns(random, count, 0, 2), turns(random, count, 0, 2)},
		} {
			b.Run(fmt.Sprint(c.name, "/", steps), func(b *testing.B) {
				before, after := played("a", c.before), played("b", c.after)
				b.ReportAllocs()
				for b.Loop() {
					Runs(before, after)
				}
			})
		}
	}
}
