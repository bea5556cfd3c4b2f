package dialect

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// tanStackFormat reads TanStack AI, which leaves a model's calls out of its reply and of later prompts.
var tanStackFormat = format{
	namespaces: []string{"tanstack"},
	structure:  `tanstack\.ai\.(?:iterations?|tool\.outcome)`,
	read: func(n *node) {
		if n.attrs.has("tanstack.ai.iterations") {
			fill(&n.kind, kindAgent)
			fill(&n.agent, attributes{n.Resource.Attributes()}.text("service.name"))
		}
	},
	relate: func(nodes []*node) {
		for _, n := range nodes {
			restoreTanStackCalls(n.children)
		}
	},
	marks:    []string{"tanstack."},
	remedies: map[string]string{gapContent: "Give otelMiddleware captureContent: true."},
}

var tanStackUnknownTool = regexp.MustCompile(`^\{"error":"Unknown tool: ([^"]+)"\}$`)

// restoreTanStackCalls gives each turn the calls that ran under it, and puts them into later prompts.
func restoreTanStackCalls(siblings []*node) {
	var prompt []any
	var before *node
	told := 0
	for _, turn := range siblings {
		if !turn.attrs.has("tanstack.ai.iteration") {
			continue
		}
		// The span's events also hold the results that came after its request.
		given := gjson.Parse(turn.attrs.text("gen_ai.input.messages")).Array()
		if len(given) < told {
			prompt, told = nil, 0
		}
		fresh := given[told:]
		if before != nil {
			if exchange := tanStackExchange(before, fresh); exchange != nil {
				prompt, fresh = append(prompt, exchange...), nil
			}
		}
		for _, m := range fresh {
			prompt = append(prompt, json.RawMessage(m.Raw))
		}
		if before, told = turn, len(given); told > 0 {
			turn.input = []string{canon.Marshal(prompt)}
		}
	}
	if before != nil {
		tanStackExchange(before, nil)
	}
}

// tanStackExchange sets a turn's reply. It returns that reply and its results, or nil if the
// messages that followed are not one result for each call.
func tanStackExchange(turn *node, followed []gjson.Result) []any {
	reply := chatMessage{Role: "assistant"}
	for _, n := range turn.children {
		if n.kind == trajectory.KindToolCall {
			reply.ToolCalls = append(reply.ToolCalls, chatCall{n.callID, n.toolName(), soleContent(first(n.input))})
		}
	}
	var results []any
	for _, m := range followed {
		content, i := m.Get("content").Str, len(results)
		if m.Get("role").Str == "assistant" {
			reply.Content = content
			continue
		}
		if unknown := tanStackUnknownTool.FindStringSubmatch(content); unknown != nil && i <= len(reply.ToolCalls) {
			reply.ToolCalls = slices.Insert(reply.ToolCalls, i, chatCall{ID: turn.id + "-" + strconv.Itoa(i), Name: unknown[1]})
		}
		if m.Get("role").Str != "tool" || i >= len(reply.ToolCalls) {
			results = nil
			break
		}
		results = append(results, chatMessage{Role: "tool", ToolCallID: reply.ToolCalls[i].ID, Content: content})
	}
	if reply.ToolCalls == nil {
		return nil
	}
	if turn.output = []string{canon.Marshal(reply)}; len(results) < len(reply.ToolCalls) {
		return nil
	}
	return append([]any{reply}, results...)
}
