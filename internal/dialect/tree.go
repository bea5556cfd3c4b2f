package dialect

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/canon"
)

// node is a span in its place in the trace, with what is known of it.
type node struct {
	Span
	facts
	// id is the span id in hex, with a suffix when different spans share one.
	id       string
	attrs    attributes
	events   []event
	parent   *node
	children []*node
	depth    int
	// begun is the span that marks this one's start, where each event of a call is a span.
	begun *node
	// modelCalls counts those in the span and under it.
	modelCalls int
}

// event is a span event or a log record.
type event struct {
	name  string
	time  pcommon.Timestamp
	attrs attributes
	body  pcommon.Value
	// isLabel marks an evaluation that is someone's word on a run, and no part of it.
	isLabel bool
}

// buildTree returns the trace's spans with each parent before its children, and siblings by time.
// The result does not depend on the order in which spans arrived, or on how often.
func buildTree(t *Trace) []*node {
	nodes, byID := distinctNodes(t.Spans)
	for _, n := range nodes {
		if parent := byID[n.ParentSpanID()]; parent != nil && parent != n && !n.ParentSpanID().IsEmpty() {
			n.parent = parent
		}
	}
	breakCycles(nodes)
	var tops []*node
	for _, n := range nodes {
		if n.parent == nil {
			tops = append(tops, n)
		} else {
			n.parent.children = append(n.parent.children, n)
		}
	}
	// True roots go before spans whose parent is missing.
	slices.SortStableFunc(tops, func(a, b *node) int { return compareBools(b.isRoot(), a.isRoot()) })

	ordered := make([]*node, 0, len(nodes))
	slices.Reverse(tops)
	for stack := tops; len(stack) > 0; {
		n := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		ordered = append(ordered, n)
		for _, child := range slices.Backward(n.children) {
			child.depth = n.depth + 1
			stack = append(stack, child)
		}
	}
	attachEvents(ordered, byID, t.Logs)
	return ordered
}

func (n *node) isRoot() bool { return n.ParentSpanID().IsEmpty() }

// distinctNodes returns the spans by time. Of spans with one id, start and name, which are
// versions of each other, it keeps the fullest.
func distinctNodes(spans []Span) ([]*node, map[pcommon.SpanID]*node) {
	spans = slices.Clone(spans)
	slices.SortFunc(spans, compareSpans)
	nodes := make([]*node, 0, len(spans))
	byID := make(map[pcommon.SpanID]*node, len(spans))
	namesakes := map[pcommon.SpanID]int{}
	for i, span := range spans {
		if i > 0 && compareIdentity(span, spans[i-1]) == 0 {
			continue
		}
		n := &node{Span: span, id: span.SpanID().String(), attrs: attributes{span.Attributes()}}
		if byID[span.SpanID()] == nil {
			byID[span.SpanID()] = n
		} else {
			namesakes[span.SpanID()]++
			n.id += "~" + strconv.Itoa(namesakes[span.SpanID()])
		}
		nodes = append(nodes, n)
	}
	slices.SortStableFunc(nodes, func(a, b *node) int {
		return cmp.Or(cmp.Compare(a.StartTimestamp(), b.StartTimestamp()), cmp.Compare(a.EndTimestamp(), b.EndTimestamp()))
	})
	return nodes, byID
}

func compareIdentity(a, b Span) int {
	if order := cmp.Compare(a.StartTimestamp(), b.StartTimestamp()); order != 0 {
		return order
	}
	aID, bID := a.SpanID(), b.SpanID()
	return cmp.Or(bytes.Compare(aID[:], bID[:]), cmp.Compare(a.Name(), b.Name()))
}

func compareSpans(a, b Span) int {
	if order := compareIdentity(a, b); order != 0 {
		return order
	}
	if order := cmp.Or(
		cmp.Compare(b.EndTimestamp(), a.EndTimestamp()),
		cmp.Compare(b.Attributes().Len(), a.Attributes().Len()),
		cmp.Compare(b.Events().Len(), a.Events().Len()),
		cmp.Compare(b.Status().Code(), a.Status().Code()),
	); order != 0 {
		return order
	}
	return cmp.Compare(canon.Marshal(a.Attributes().AsRaw()), canon.Marshal(b.Attributes().AsRaw()))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// breakCycles cuts one link in each ring of spans that are each other's ancestors.
func breakCycles(nodes []*node) {
	walk := make(map[*node]int, len(nodes))
	for i, start := range nodes {
		n := start
		for ; n != nil && walk[n] == 0; n = n.parent {
			walk[n] = i + 1
		}
		if n != nil && walk[n] == i+1 {
			n.parent = nil
		}
	}
}

// attachEvents gives each span its events and then its log records. A record that names no span
// goes to the first; one whose span has not arrived waits for it.
func attachEvents(nodes []*node, byID map[pcommon.SpanID]*node, logs []Log) {
	noBody := pcommon.NewValueEmpty()
	for _, n := range nodes {
		for _, e := range n.Events().All() {
			n.events = append(n.events, event{name: e.Name(), time: e.Timestamp(), attrs: attributes{e.Attributes()}, body: noBody})
		}
	}
	for _, log := range orderLogs(logs) {
		n := byID[log.SpanID()]
		if log.SpanID().IsEmpty() && len(nodes) > 0 {
			n = nodes[0]
		}
		if n != nil {
			n.events = append(n.events, logEvent(log))
		}
	}
	markLabels(nodes)
}

func logEvent(log Log) event {
	attrs := attributes{log.Attributes()}
	return event{name: cmp.Or(log.EventName(), attrs.text("event.name")), time: logTime(log), attrs: attrs, body: log.Body()}
}

func logTime(log Log) pcommon.Timestamp { return cmp.Or(log.Timestamp(), log.ObservedTimestamp()) }

// orderLogs sorts records by time, and then by place. When a span's records straddle two requests,
// they end the first request and open the second, so the share that starts later goes first.
func orderLogs(logs []Log) []Log {
	type share struct {
		span    pcommon.SpanID
		request uint64
	}
	starts := map[share]uint32{}
	for _, log := range logs {
		key := share{log.SpanID(), log.Request}
		if start, seen := starts[key]; !seen || log.Position < start {
			starts[key] = log.Position
		}
	}
	logs = slices.Clone(logs)
	slices.SortFunc(logs, func(a, b Log) int {
		return cmp.Or(
			cmp.Compare(logTime(a), logTime(b)),
			cmp.Compare(starts[share{b.SpanID(), b.Request}], starts[share{a.SpanID(), a.Request}]),
			cmp.Compare(a.Request, b.Request),
			cmp.Compare(a.Position, b.Position),
		)
	})
	return slices.CompactFunc(logs, func(a, b Log) bool {
		return a.Request == b.Request && a.Position == b.Position && a.SpanID() == b.SpanID()
	})
}
