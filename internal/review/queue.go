package review

import "github.com/backstep-dev/backstep/internal/store"

// Mix fills a page from both lists, so that a share of the places goes to passing runs. The turns
// count from the end of the queue, so the mix holds for someone who takes one run at a time.
func Mix(queue store.Queue, size int, share float64) (page []store.QueuedRun) {
	flagged, passing := queue.Flagged, queue.Passing
	switch share {
	case 0:
		passing = nil
	case 1:
		flagged = nil
	}
	for left := queue.FlaggedCount + queue.PassingCount; len(page) < size && len(flagged)+len(passing) > 0; left-- {
		samplesTurn := int(float64(left)*share) > int(float64(left-1)*share)
		if len(flagged) == 0 || samplesTurn && len(passing) > 0 {
			page, passing = append(page, passing[0]), passing[1:]
		} else {
			page, flagged = append(page, flagged[0]), flagged[1:]
		}
	}
	return page
}
