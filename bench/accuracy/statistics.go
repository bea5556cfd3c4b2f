package main

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
)

// tally counts how a flag lines up with the outcomes.
type tally struct{ caught, missed, falseAlarms, cleared int }

func tallyOf(runs []gradedRun, flagged func(gradedRun) bool) tally {
	var t tally
	for _, r := range runs {
		switch {
		case !r.Label.Success && flagged(r):
			t.caught++
		case !r.Label.Success:
			t.missed++
		case flagged(r):
			t.falseAlarms++
		default:
			t.cleared++
		}
	}
	return t
}

func (t tally) f1() float64 {
	return float64(2*t.caught) / float64(max(1, 2*t.caught+t.missed+t.falseAlarms))
}

// wilson returns the 95% interval of a share.
func wilson(hits, of int) (low, high float64) {
	const z = 1.959964
	n, p := float64(of), float64(hits)/float64(of)
	centre, half := p+z*z/(2*n), z*math.Sqrt(p*(1-p)/n+z*z/(4*n*n))
	return max(0, (centre-half)/(1+z*z/n)), (centre + half) / (1 + z*z/n)
}

func share(hits, of int) string {
	if of == 0 {
		return "none"
	}
	low, high := wilson(hits, of)
	return fmt.Sprintf("%d of %d, %.1f%% (%.1f to %.1f)", hits, of, 100*float64(hits)/float64(of), 100*low, 100*high)
}

// f1Interval is a 95% bootstrap interval. It draws whole tasks, since the runs of one fail alike.
func f1Interval(runs []gradedRun, flagged func(gradedRun) bool) (low, high float64) {
	const draws = 2000
	byTask := map[string][]gradedRun{}
	for _, r := range runs {
		byTask[r.Set+" "+r.TaskID] = append(byTask[r.Set+" "+r.TaskID], r)
	}
	var tasks []tally
	for _, task := range slices.Sorted(maps.Keys(byTask)) {
		tasks = append(tasks, tallyOf(byTask[task], flagged))
	}
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // The same data must give the same interval.
	scores := make([]float64, draws)
	for i := range scores {
		var sum tally
		for range tasks {
			t := tasks[random.IntN(len(tasks))]
			sum = tally{caught: sum.caught + t.caught, missed: sum.missed + t.missed, falseAlarms: sum.falseAlarms + t.falseAlarms}
		}
		scores[i] = sum.f1()
	}
	slices.Sort(scores)
	return scores[draws/40], scores[draws-1-draws/40]
}
