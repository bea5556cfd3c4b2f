package dialect

import (
	"cmp"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// collapseNested makes one step of a call that several layers each recorded: a framework's model
// span around the client's, or a tool span around those of an MCP client and server. The outer
// span takes the facts of the inner ones, which become plumbing.
func collapseNested(nodes []*node) {
	// nearest maps each span to the closest span above it that is not plumbing.
	nearest := make(map[*node]*node, len(nodes))
	inner := map[*node][]*node{}
	var loose []*node
	for _, n := range nodes {
		outer := n.parent
		if outer != nil && outer.kind == "" {
			outer = nearest[outer]
		}
		nearest[n] = outer
		if outer != nil && sameCall(outer, n) {
			inner[outer] = append(inner[outer], n)
		} else if n.kind == trajectory.KindToolCall {
			loose = append(loose, n)
		}
	}
	for _, pair := range sideBySide(loose, inner) {
		inner[pair.outer] = append(inner[pair.outer], pair.inner)
	}
	for _, outer := range slices.Backward(nodes) {
		attempts := inner[outer]
		if len(attempts) == 0 {
			continue
		}
		last := attempts[len(attempts)-1]
		if last.kind == "" || slices.ContainsFunc(attempts[:len(attempts)-1], func(n *node) bool { return !n.failed }) {
			// Several real calls: the outer span only holds them.
			if outer.kind == trajectory.KindModelCall {
				outer.kind, outer.input, outer.output, outer.reportedCost = "", nil, nil, nil
			}
			continue
		}
		outer.absorb(last)
		outer.retries = max(outer.retries, last.retries+len(attempts)-1)
		outer.resolvable, outer.origin = outer.resolvable || last.resolvable, cmp.Or(outer.origin, last.origin)
		ownAttempts := outer.attempts != nil
		for _, n := range attempts {
			if n.kind = ""; !ownAttempts {
				outer.attempts = append(outer.attempts, n.attempts...)
			}
		}
	}
	for _, n := range slices.Backward(nodes) {
		if n.modelCalls += oneIf(n.kind == trajectory.KindModelCall); n.parent != nil {
			n.parent.modelCalls += n.modelCalls
		}
	}
}

type twins struct{ outer, inner *node }

// sideBySide finds the SDK's tool spans that ran within a framework's span of the same call, but not
// under it. A framework that exports from a thread of its own, as LangSmith does, never makes its span current.
func sideBySide(tools []*node, inner map[*node][]*node) (pairs []twins) {
	// Calls of one tool that run at once, beyond which the oldest is forgotten.
	const mostOpen = 256
	slices.SortStableFunc(tools, func(a, b *node) int { return cmp.Compare(a.StartTimestamp(), b.StartTimestamp()) })
	open := map[string][]*node{}
	for _, n := range tools {
		name := n.toolName()
		around := open[name]
		if !n.resolvable {
			if inner[n] == nil {
				open[name] = append(around[max(0, len(around)-mostOpen):], n)
			}
			continue
		}
		best := -1
		for i, outer := range around {
			if outer.EndTimestamp() < n.EndTimestamp() || !sameCall(outer, n) {
				continue
			}
			if best < 0 {
				best = i
			}
			if canon.Call(name, outer.arguments) == canon.Call(name, n.arguments) {
				best = i
				break
			}
		}
		if best >= 0 {
			if pairs = append(pairs, twins{around[best], n}); !n.failed {
				open[name] = slices.Delete(around, best, best+1)
			}
		}
	}
	return pairs
}

func sameCall(outer, inner *node) bool {
	if outer.kind != inner.kind {
		return false
	}
	switch outer.kind {
	case trajectory.KindToolCall:
		// A framework may put its MCP server's name before the tool's.
		prefix, named := strings.CutSuffix(outer.toolName(), inner.toolName())
		sameTool := named && (prefix == "" || inner.attrs.has("mcp.method.name"))
		return sameTool && (outer.callID == inner.callID || outer.callID == "" || inner.callID == "")
	case trajectory.KindRetrieval:
		return outer.retrieval.Query == inner.retrieval.Query || inner.retrieval.Query == ""
	default:
		return outer.kind == trajectory.KindModelCall
	}
}

// maxCandidates bounds the copies of content that a stack of nested spans offers.
const maxCandidates = 8

// absorb takes what an inner span knows of the same call. Its content goes first, as it is nearer
// to what was sent.
func (f *facts) absorb(inner *node) {
	join := func(outer, inner []string) []string {
		joined := slices.Concat(inner, outer)
		return joined[:min(len(joined), maxCandidates)]
	}
	f.system, f.tools = join(f.system, inner.system), join(f.tools, inner.tools)
	f.input, f.output = join(f.input, inner.input), join(f.output, inner.output)
	fill(&f.provider, inner.provider)
	fill(&f.model, inner.model)
	fill(&f.responseModel, inner.responseModel)
	fill(&f.finishReason, inner.finishReason)
	fill(&f.timeToFirstToken, inner.timeToFirstToken)
	fillSettings(&f.settings, inner.settings)
	// Where the two disagree, the smaller count has left out the cache.
	if message.Count(inner.usage.Input) > message.Count(f.usage.Input) {
		f.usage.Input = inner.usage.Input
	}
	message.FillUsage(&f.usage, inner.usage)
	fill(&f.reportedCost, inner.reportedCost)
	fill(&f.promptName, inner.promptName)
	fill(&f.promptVersion, inner.promptVersion)
	if f.retrieval.Documents == nil {
		f.retrieval.Documents = inner.retrieval.Documents
	}

	fill(&f.callID, inner.callID)
	fill(&f.arguments, inner.arguments)
	fill(&f.result, inner.result)
	fill(&f.failed, inner.failed)
	fill(&f.errorType, inner.errorType)
	fill(&f.errorMessage, inner.errorMessage)
	fill(&f.errorClass, inner.errorClass)
}
