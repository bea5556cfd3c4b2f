package dialect

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/plog"

	"github.com/backstep-dev/backstep/trajectory"
)

const (
	evaluationEvent = "gen_ai.evaluation.result"
	responseIDKey   = "gen_ai.response.id"
	labelSourceKey  = "backstep.label.source"
)

// Label is an evaluation event that is someone's word on a run, and not the agent's own critique.
type Label struct {
	// ResponseID is set where the label is for a response in another trace. Otherwise SpanID may name its span.
	ResponseID, SpanID string
	// Time is zero if the event has none.
	Time time.Time
	// ByReviewer is false for an end user's feedback.
	ByReviewer bool
	Passed     *bool
	Score      *float64

	Author, Name, Note, Category, Grader, WrongFinding string
}

// markLabels tells labels from critiques: a label says that it is one, came after the run had ended,
// or is about a response that the trace does not hold.
func markLabels(nodes []*node) {
	var responses map[string]bool
	for _, n := range nodes {
		for i, e := range n.events {
			if e.name != evaluationEvent {
				continue
			}
			if responses == nil {
				responses = responseIDs(nodes)
			}
			late := nodes[0].isRoot() && e.time > max(nodes[0].EndTimestamp(), n.EndTimestamp())
			foreign := len(responses) > 1 && !responses[e.attrs.text(responseIDKey)]
			n.events[i].isLabel = e.attrs.has(labelSourceKey) || late || foreign
		}
	}
}

// responseIDs holds the empty id too.
func responseIDs(nodes []*node) map[string]bool {
	ids := map[string]bool{"": true}
	for _, n := range nodes {
		ids[n.attrs.text(responseIDKey)] = true
	}
	return ids
}

// Labels returns a trace's labels. It may have log records alone.
func Labels(t *Trace) []Label {
	if !hasEvaluation(t) {
		return nil
	}
	nodes := buildTree(t)
	readFacts(nodes)
	responses, spans := responseIDs(nodes), map[string]bool{}
	// A run that recorded no response ids may well hold the response.
	mayHoldAny := len(responses) == 1 && slices.ContainsFunc(nodes, func(n *node) bool { return n.kind == trajectory.KindModelCall })
	var labels []Label
	add := func(e event, spanID string) {
		label := readLabel(e)
		if label.SpanID = spanID; !responses[e.attrs.text(responseIDKey)] && !mayHoldAny {
			label.ResponseID = e.attrs.text(responseIDKey)
		}
		labels = append(labels, label)
	}
	for _, n := range nodes {
		spans[n.SpanID().String()] = true
		for _, e := range n.events {
			if e.isLabel || e.name == evaluationEvent && !mayHoldAny && !responses[e.attrs.text(responseIDKey)] {
				add(e, n.id)
			}
		}
	}
	// An application may keep only the trace's id, and make up the span's.
	for _, log := range orderLogs(t.Logs) {
		attached := len(nodes) > 0 && (log.SpanID().IsEmpty() || spans[log.SpanID().String()])
		if e := logEvent(log); e.name == evaluationEvent && !attached && (len(nodes) == 0 || nodes[0].isRoot()) {
			add(e, "")
		}
	}
	return labels
}

func hasEvaluation(t *Trace) bool {
	for _, span := range t.Spans {
		for _, e := range span.Events().All() {
			if e.Name() == evaluationEvent {
				return true
			}
		}
	}
	return slices.ContainsFunc(t.Logs, func(log Log) bool { return logEvent(log).name == evaluationEvent })
}

// LabelledResponse returns the response that a log record is a label for, or nothing.
func LabelledResponse(log plog.LogRecord) string {
	if e := logEvent(Log{LogRecord: log}); e.name == evaluationEvent {
		return e.attrs.text(responseIDKey)
	}
	return ""
}

func readLabel(e event) Label {
	word := e.attrs.text("gen_ai.evaluation.score.label")
	label := Label{
		Time: timeOf(e.time), ByReviewer: strings.EqualFold(e.attrs.text(labelSourceKey), "reviewer"),
		Passed: passes(word), Score: e.attrs.float("gen_ai.evaluation.score.value"),
		Author: e.attrs.text("backstep.label.author", "user.id"), Name: e.attrs.text("gen_ai.evaluation.name"),
		Note: e.attrs.text("gen_ai.evaluation.explanation"), Category: e.attrs.text("backstep.label.category"),
		Grader: e.attrs.text("backstep.label.grader"), WrongFinding: e.attrs.text("backstep.label.wrong_finding"),
	}
	switch strings.TrimLeft(strings.TrimPrefix(strings.ToLower(word), "thumbs"), "_- ") {
	case "up", "👍", "good", "positive", "helpful", "like":
		label.Passed = new(true)
	case "down", "👎", "bad", "negative", "unhelpful", "not_helpful", "dislike":
		label.Passed = new(false)
	}
	if label.Passed == nil {
		label.Category = cmp.Or(label.Category, word)
	}
	return label
}
