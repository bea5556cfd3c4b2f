package review

import (
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/internal/store"
)

func TestSomeoneWhoTakesOneRunAtATimeGetsTheShareOfSamples(t *testing.T) {
	queue := store.Queue{Flagged: slices.Repeat([]store.QueuedRun{{Reason: "failed"}}, 9), Passing: slices.Repeat([]store.QueuedRun{{Reason: "sample"}}, 9), FlaggedCount: 50, PassingCount: 500}
	for range 40 {
		if Mix(queue, 1, 0.25)[0].Reason == "sample" {
			queue.PassingCount--
		} else {
			queue.FlaggedCount--
		}
	}
	if queue.PassingCount != 490 {
		t.Errorf("%d of 40 were samples", 500-queue.PassingCount)
	}
}
