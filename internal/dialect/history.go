package dialect

import (
	"slices"

	"github.com/backstep-dev/backstep/trajectory"
)

// readResults finds each request's result in a later prompt. That is what the model was really
// shown, and the only record of a result where tools have no spans.
func readResults(turns []*turn) {
	open := map[string][]*request{}
	previous := map[*turn]*turn{}
	var latest *turn
	for _, t := range turns {
		before := previous[t]
		var earlier *trajectory.ModelCall
		if before != nil {
			earlier = before.ModelCall
		}
		input := t.ModelCall.Input
		// Backwards, so that a reused id goes to its latest use.
		for _, m := range slices.Backward(input[t.ModelCall.Repeated(earlier):]) {
			for _, result := range slices.Backward(m.PartsOf(trajectory.PartToolResult)) {
				if waiting := open[result.CallID]; len(waiting) > 0 {
					r := waiting[len(waiting)-1]
					if r.seen = &result; r.turn.Thread() == t.Thread() && (r.turn.sequel == nil || r.turn.sequel.at.Before(t.at)) {
						r.turn.sequel = t
					}
					open[result.CallID] = waiting[:len(waiting)-1]
				}
			}
		}
		if before == nil {
			// After a handoff, the results go to another agent.
			before = latest
		}
		if before != nil {
			before.takeInOrder(input)
		}

		previous[t.next] = t
		for _, r := range t.requests {
			if id := r.ToolCall.CallID; id != "" {
				open[id] = append(open[id], r)
			}
			latest = t
		}
	}
}

// takeInOrder is for emitters that drop or rewrite call ids. If the prompt's last reply asks for
// the tools that this turn did, the results after it are this turn's.
func (t *turn) takeInOrder(prompt []*trajectory.Message) {
	if slices.ContainsFunc(t.requests, func(r *request) bool { return r.seen != nil }) {
		return
	}
	calls, results := lastExchange(prompt)
	if !slices.EqualFunc(calls, t.requests, func(call trajectory.Part, r *request) bool { return call.ToolName == r.ToolCall.Name }) {
		return
	}
	for i, result := range pairResults(calls, results) {
		t.requests[i].seen = result
	}
}

// lastExchange returns the calls of a prompt's last reply, and the results that follow it.
func lastExchange(prompt []*trajectory.Message) (calls, results []trajectory.Part) {
	end := len(prompt)
	for end > 0 && prompt[end-1].Role != trajectory.RoleAssistant {
		end--
	}
	start := end
	for start > 0 && prompt[start-1].Role == trajectory.RoleAssistant {
		start--
	}
	for _, m := range prompt[start:] {
		calls = append(calls, m.PartsOf(trajectory.PartToolCall)...)
		results = append(results, m.PartsOf(trajectory.PartToolResult)...)
	}
	return calls, results
}

// pairResults returns the result of each call, or nil. It pairs by id, then by name, and then in
// order; a result whose id differs from a call's is never that call's.
func pairResults(calls, results []trajectory.Part) []*trajectory.Part {
	paired := make([]*trajectory.Part, len(calls))
	taken := make([]bool, len(results))
	for _, keyOf := range []func(trajectory.Part) string{
		func(part trajectory.Part) string { return part.CallID },
		func(part trajectory.Part) string { return part.ToolName },
		func(trajectory.Part) string { return "any" },
	} {
		queues := map[string][]int{}
		for i, result := range results {
			if key := keyOf(result); !taken[i] && key != "" {
				queues[key] = append(queues[key], i)
			}
		}
		for i, call := range calls {
			queue := queues[keyOf(call)]
			if paired[i] != nil || len(queue) == 0 {
				continue
			}
			if result := &results[queue[0]]; call.CallID == result.CallID || call.CallID == "" || result.CallID == "" {
				paired[i], taken[queue[0]] = result, true
				queues[keyOf(call)] = queue[1:]
			}
		}
	}
	return paired
}
