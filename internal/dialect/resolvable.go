package dialect

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// This file reads and writes what a replay needs to answer a program in its steps' place.

// attemptsKey holds all attempts of a call that Encode writes as one span.
const attemptsKey = "backstep.tool.attempts"

func readResolvable(n *node) {
	a := n.attrs
	fill(&n.name, a.text("backstep.step.name"))
	if kind := a.text("backstep.value.kind"); kind != "" {
		n.kind = kindPlumbing
		n.value = &trajectory.Value{Kind: kind, Name: a.text("backstep.value.name"), Text: a.text("backstep.value"), Format: a.text("backstep.result.format")}
	}
	if n.resolvable = a.text("backstep.resolvable") == "true"; n.resolvable {
		fill(&n.name, a.text("gen_ai.data_source.id"))
	}
}

// noteAttempt keeps what a resolvable tool's own span says, before spans around it are merged with it.
func (n *node) noteAttempt() {
	if !n.resolvable || n.kind != trajectory.KindToolCall {
		return
	}
	if n.attrs.has(attemptsKey) {
		if json.Unmarshal([]byte(n.attrs.text(attemptsKey)), &n.attempts) != nil {
			n.attempts = nil
		}
		return
	}
	attempt := trajectory.Attempt{Arguments: n.attrs.text("gen_ai.tool.call.arguments")}
	switch {
	case n.failure() != "":
		attempt.Error, attempt.ErrorType, attempt.ErrorClass = n.failure(), n.errorType, n.errorClass
	case n.attrs.has("gen_ai.tool.call.result") || n.attrs.has("backstep.result.format"):
		attempt.Result, attempt.Format = n.attrs.text("gen_ai.tool.call.result"), n.attrs.text("backstep.result.format")
	default:
		return
	}
	n.attempts = []trajectory.Attempt{attempt}
}

// placedValue is a value's span with what it inherits.
type placedValue struct {
	*node
	scope
}

func (a *assembly) addValues() {
	slices.SortStableFunc(a.values, func(a, b placedValue) int { return cmp.Compare(a.StartTimestamp(), b.StartTimestamp()) })
	for _, placed := range a.values {
		value := *placed.value
		if value.AgentPath = placed.path; placed.inside != nil {
			value.ParentID = cmp.Or(placed.inside.joined, placed.inside).ID
		}
		a.run.Values = append(a.run.Values, value)
	}
}

func (w writer) resolvable(step *trajectory.Step) {
	if !step.Resolvable {
		return
	}
	w.PutBool("backstep.resolvable", true)
	if step.ToolCall != nil {
		w.text(attemptsKey, canon.Marshal(step.ToolCall.Attempts))
	}
}

func (e *encoder) values(values []trajectory.Value, spanOf map[string]pcommon.SpanID) {
	for _, value := range values {
		span := e.span(value.Kind+" "+value.Name, time.Time{}, time.Time{})
		span.SetParentSpanID(cmp.Or(spanOf[value.ParentID], spanOf[""]))
		w := writer{span.Attributes()}
		w.text("backstep.value.kind", value.Kind)
		w.text("backstep.value.name", value.Name)
		w.text("backstep.value", value.Text)
		w.text("backstep.result.format", value.Format)
		w.list("backstep.agent.path", value.AgentPath)
	}
}
