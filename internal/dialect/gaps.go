package dialect

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/trajectory"
)

// The codes of gaps.
const (
	gapRoot      = "no_root_span"
	gapFormat    = "unknown_format"
	gapModels    = "no_model_spans"
	gapContent   = "no_content"
	gapSchemas   = "no_tool_schemas"
	gapToolSpans = "no_tool_spans"
	gapCalls     = "no_tool_calls"
	gapUsage     = "no_usage"
	gapDropped   = "dropped_attributes"
	gapTruncated = "truncated_content"
)

const usePolicy = "List the tools in a policy file, and start Backstep with --policy."

// coverage counts what a run's steps hold.
type coverage struct {
	models, withContent, withUsage, withSchemas int
	calls, answered, withSpans, bare            int
	// unheard counts the model calls that hold a prompt and no reply, and did not end the turn.
	unheard int
}

func coverageOf(steps []*trajectory.Step) coverage {
	var c coverage
	for _, step := range steps {
		if call := step.ModelCall; call != nil {
			c.models++
			c.unheard += oneIf(holdsParts(call.Input) && call.Output == nil && step.Error == "" && call.FinishReason != trajectory.FinishStop)
			c.withContent += oneIf(holdsParts(call.Input))
			c.withUsage += oneIf(call.Usage.Input != nil && call.Usage.Output != nil || step.Error != "" || step.Origin == trajectory.OriginRecorded)
			c.withSchemas += oneIf(slices.ContainsFunc(call.Tools, func(tool trajectory.Tool) bool { return tool.Schema != "" }))
		}
		if call := step.ToolCall; call != nil {
			c.calls++
			c.answered += oneIf(call.RequestedBy != "" && call.Outcome == trajectory.OutcomeOK)
			c.withSpans += oneIf(step.SpanID != "")
			c.bare += oneIf(call.Arguments == nil && call.Result == nil && step.Error == "" && step.Input == "")
		}
	}
	return c
}

// gaps lists what the instrumentation left out, what that prevents, and how to turn it on.
func (a *assembly) gaps(hasSteps bool) []trajectory.Gap {
	c, finished := coverageOf(a.run.Steps), a.run.Finished
	dropped, cut := 0, a.truncated
	for _, n := range a.nodes {
		dropped += int(n.DroppedAttributesCount()) + int(n.DroppedEventsCount())
		cut = cut || n.truncated
	}

	var gaps []trajectory.Gap
	withheld := slices.ContainsFunc(a.nodes, func(n *node) bool { return n.attrs.has(withheldKey) })
	if withheld {
		gaps = append(gaps, trajectory.Gap{
			Code:    trajectory.GapWithheld,
			Message: "The project stores no content: prompts, replies, tool definitions, arguments, results and the text of errors were left out. Graders find only what shows in the run's structure, and it cannot be replayed.",
			Remedy:  "Turn off no_content under redaction in the server's config. That holds for runs that arrive afterwards.",
		})
	}
	note := func(holds bool, code, message, generalRemedy string) {
		if holds && (!withheld || code != gapContent && code != gapSchemas) {
			gaps = append(gaps, trajectory.Gap{Code: code, Message: message, Remedy: cmp.Or(remedy(a.nodes, code), generalRemedy)})
		}
	}
	const captureContent = "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true, and export logs too: some instrumentations send messages only as log records."
	note(finished && !a.nodes[0].isRoot(), gapRoot,
		"The trace's root span never arrived, so the run is read from the spans that did.",
		"End the agent's span on every path, and flush the exporter before the process exits.")
	note(finished && !hasSteps && a.outerAgent() == nil, gapFormat,
		"No span is in a format that Backstep reads, so the run has no steps to grade or replay.",
		"Add an instrumentation of the model's client (docs/frameworks.md lists some), or set gen_ai.operation.name on model and tool spans.")
	note(finished && c.models == 0 && (c.calls > 0 || !hasSteps && a.outerAgent() != nil), gapModels,
		"No span is a model call, so prompts and rejected tool calls are unknown, tool_choice and argument_validity have nothing to check against, and the run cannot be replayed.",
		"Instrument the model's client too.")
	note(c.withContent < c.models, gapContent,
		fmt.Sprintf("%d of %d model calls hold no prompt. They cannot be replayed, and tool_choice, argument_validity and stop_correctness may not see their tool calls and answers.", c.models-c.withContent, c.models),
		captureContent)
	note(c.withContent == c.models && c.bare > 0, gapContent,
		fmt.Sprintf("%d of %d tool calls hold neither arguments nor a result, so argument_validity cannot check them, and a replay cannot answer them.", c.bare, c.calls),
		captureContent)
	note(finished && c.calls == 0 && c.unheard > 0, gapCalls,
		fmt.Sprintf("%d of %d model calls hold no reply, and no tool has a span, so any tool calls are unknown and cannot be graded.", c.unheard, c.models),
		"Instrument the model's own client, such as openai, in place of the framework's; or wrap each tool in a span with gen_ai.operation.name=execute_tool.")
	note(c.calls > 0 && c.models > 0 && c.withSchemas == 0, gapSchemas,
		"No model call holds the tools' schemas, so argument_validity cannot check arguments against them, and a replay cannot describe the tools. Without their names, tool_choice cannot find an unknown tool either.",
		"Record gen_ai.tool.definitions, with each tool's parameters, on the model spans. Or: "+usePolicy)
	note(finished && c.answered > 0 && c.withSpans == 0, gapToolSpans,
		"Tools have no spans, so their durations are unknown and a result shows only in the next prompt. If the run ends on a call, stop_correctness and a replay lack its result.",
		"Wrap each tool in a span with gen_ai.operation.name=execute_tool.")
	note(c.withUsage < c.models, gapUsage,
		fmt.Sprintf("%d of %d model calls lack a token count, so the totals are too low and the cost is unknown.", c.models-c.withUsage, c.models),
		`Record gen_ai.usage.input_tokens and output_tokens. For a stream from OpenAI, pass stream_options={"include_usage": true}.`)
	note(dropped > 0, gapDropped,
		fmt.Sprintf("The exporter dropped %d attributes or events, so grades and replays may rest on incomplete prompts and tools.", dropped),
		"Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT and OTEL_SPAN_EVENT_COUNT_LIMIT; both are 128 by default.")
	note(cut, gapTruncated,
		"Some messages were cut off before they arrived, so prompts are incomplete and cannot be replayed.",
		"Raise or unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, and any such limit in a collector or a backend on the way.")
	return gaps
}
