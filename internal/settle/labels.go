package settle

import (
	"time"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/store"
	"github.com/backstep-dev/backstep/trajectory"
)

// labelsOf returns the labels that a trace's events give. Settling again gives the same ones with the
// same times, so it does not bring back a label that someone has since replaced or deleted.
func labelsOf(key store.TraceKey, t *store.Trace, run *trajectory.Run) []store.Label {
	var labels []store.Label
	var steps map[string]string
	for i, event := range dialect.Labels(&t.Trace) {
		if event.ResponseID == "" && t.SpanCount == 0 {
			continue
		}
		if steps == nil {
			steps = stepsBySpan(run)
		}
		label := store.Label{
			TraceKey: key, ResponseID: event.ResponseID, Created: event.Time, ByUser: !event.ByReviewer, Author: event.Author,
			Grader: event.Grader, WrongFinding: event.WrongFinding, Category: event.Category, Note: event.Note, Name: event.Name, Score: event.Score,
		}
		if event.ResponseID == "" {
			label.StepID = steps[event.SpanID]
		}
		if event.Time.IsZero() || event.Time.After(t.LastReceived) {
			label.Created = t.FirstReceived.Add(time.Duration(i))
		}
		if event.Passed != nil {
			label.Verdict = map[bool]grading.Verdict{true: grading.VerdictPass, false: grading.VerdictFail}[*event.Passed]
		}
		labels = append(labels, label)
	}
	return labels
}

// stepsBySpan leaves out the stop, which may share the span of the whole run.
func stepsBySpan(run *trajectory.Run) map[string]string {
	steps := map[string]string{}
	for _, step := range run.Steps {
		if step.SpanID != "" && step.Stop == nil && steps[step.SpanID] == "" {
			steps[step.SpanID] = step.ID
		}
	}
	return steps
}
