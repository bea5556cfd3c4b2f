package dialect

import (
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// axFormat reads Ax, whose spans hold names and counts, and no content.
var axFormat = format{
	namespaces: []string{"function", "gen_ai", "output_field_count"},
	structure:  `function\.id|tool\.mode|tool_names|provided_functions|(?:input|output)_field_count|has_content|finish_reason`,
	read:       readAx,
	// Its message events only count their parts.
	relate: func(nodes []*node) {
		for _, n := range nodes {
			if n.attrs.has("gen_ai.request.llm_is_streaming") && slices.ContainsFunc(n.events, func(e event) bool { return e.attrs.has("part_count") && !e.attrs.has("content") }) {
				n.input = nil
			}
		}
	},
	marks:    []string{"output_field_count"},
	remedies: map[string]string{gapContent: axContent, gapSchemas: axContent},
}

const axContent = "Ax records no content. Wrap its tools as docs/program-mode.md shows, and list their schemas in a policy."

func readAx(n *node) {
	a := n.attrs
	switch {
	case a.has("output_field_count"):
		fill(&n.kind, kindAgent)
		if names := a.text("provided_functions"); names != "" {
			var tools []flat
			for name := range strings.SplitSeq(names, ",") {
				tools = append(tools, flat{"name": name})
			}
			offer(&n.tools, canon.Marshal(tools))
		}
	case a.has("function.id") && a.has("tool.mode"):
		fill(&n.kind, trajectory.KindToolCall)
		fill(&n.name, a.text("tool.name"))
		fill(&n.callID, a.text("function.id"))
		for _, e := range n.events {
			n.failed = n.failed || e.name == "exception"
		}
	}
	// A stream has a choice for each piece.
	reply := chatMessage{Role: "assistant"}
	for _, e := range n.events {
		switch {
		case e.name == "gen_ai.usage":
			// Its input leaves out cached tokens, which its total counts.
			input, output := e.attrs.integer("gen_ai.usage.input_tokens"), e.attrs.integer("gen_ai.usage.output_tokens")
			if total := e.attrs.integer("gen_ai.usage.total_tokens"); total != nil && output != nil {
				input = new(*total - *output)
			}
			message.FillUsage(&n.usage, trajectory.Usage{Input: input, Output: output})
		case e.name == "gen_ai.choice" && e.attrs.text("tool_names") != "":
			for name := range strings.SplitSeq(e.attrs.text("tool_names"), ",") {
				reply.ToolCalls = append(reply.ToolCalls, chatCall{Name: name})
			}
		}
	}
	if reply.ToolCalls != nil {
		offer(&n.output, canon.Marshal(reply))
	}
}
