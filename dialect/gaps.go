package dialect

import (
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/trajectory"
)

// gaps lists what the instrumentation left out, and what that prevents.
func (a *assembly) gaps(drafts []*draft) []trajectory.Gap {
	var models, withContent, withUsage, withSchemas, requested, withSpans, dropped int
	tally := func(counter *int, holds bool) {
		if holds {
			*counter++
		}
	}
	for _, d := range drafts {
		if call := d.ModelCall; call != nil {
			models++
			tally(&withContent, holdsParts(call.Input))
			tally(&withUsage, call.Usage.Input != nil || d.Error != "" || d.Origin == trajectory.OriginRecorded)
			tally(&withSchemas, slices.ContainsFunc(call.Tools, func(tool trajectory.Tool) bool { return tool.Schema != "" }))
		}
		if call := d.ToolCall; call != nil && call.RequestedBy != "" {
			tally(&requested, call.Outcome == trajectory.OutcomeOK)
			tally(&withSpans, d.SpanID != "")
		}
	}
	for _, n := range a.nodes {
		dropped += int(n.DroppedAttributesCount()) + int(n.DroppedEventsCount())
	}
	calls := slices.ContainsFunc(drafts, func(d *draft) bool { return d.ToolCall != nil })

	var gaps []trajectory.Gap
	note := func(holds bool, code, message, remedy string) {
		if holds {
			gaps = append(gaps, trajectory.Gap{Code: code, Message: message, Remedy: remedy})
		}
	}
	note(a.run.Finished && !a.nodes[0].isRoot(), "no_root_span",
		"The trace's root span never arrived, so the run is read from the spans that did.",
		"End the agent's span on every path, and flush the exporter before the process exits.")
	note(a.run.Finished && len(drafts) == 0, "unknown_format",
		"No span is in a format that Backstep reads, so the run has no steps to grade or replay.",
		"Set gen_ai.operation.name on model and tool spans, or use a Backstep SDK.")
	note(withContent < models, "no_content",
		fmt.Sprintf("%d of %d model calls hold no prompt. They cannot be replayed, and their tool calls may be missing.", models-withContent, models),
		"Turn on content capture: OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true in most instrumentations.")
	note(calls && models > 0 && withSchemas == 0, "no_tool_schemas",
		"No model call holds the tools' schemas, so arguments cannot be checked against them, and a replay cannot describe the tools.",
		"Record gen_ai.tool.definitions, with each tool's parameters, on the model spans.")
	note(a.run.Finished && requested > 0 && withSpans == 0, "no_tool_spans",
		"Tools have no spans, so their durations are unknown and a result shows only in the next prompt.",
		"Wrap each tool in a span with gen_ai.operation.name=execute_tool.")
	note(withUsage < models, "no_usage",
		fmt.Sprintf("%d of %d model calls report no token counts, so the totals leave them out.", models-withUsage, models),
		"Record gen_ai.usage.input_tokens and output_tokens. For a stream, ask the provider to include usage.")
	note(dropped > 0, "dropped_attributes",
		fmt.Sprintf("The exporter dropped %d attributes or events, so prompts and tools may be incomplete.", dropped),
		"Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT; both are 128 by default.")
	note(a.truncated, "truncated_content",
		"Some messages were cut off before they were sent, so prompts are incomplete and cannot be replayed.",
		"Raise or unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT.")
	return gaps
}
