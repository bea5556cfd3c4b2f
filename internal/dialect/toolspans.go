package dialect

import (
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
)

// matchSpans joins each tool span to the request that it ran. Many emitters give spans no call id
// and some reuse ids, so it goes from the strongest evidence to the weakest: the id, then the name
// with the arguments, then the name alone. A span that matches nothing was the agent's own call.
func matchSpans(drafts []*draft, turnOf map[*draft]*turn) {
	matchUniqueIDs(drafts, turnOf)
	threads := map[string]bool{}
	for turn := range turnOf {
		threads[turn.Thread()] = true
	}
	match := func(retries bool, keyOf func(*draft) string) {
		// Agents that work at once may make equal calls, so a span's own agent comes first.
		if len(threads) > 1 {
			matchBy(drafts, turnOf, retries, func(d *draft) string {
				if key := keyOf(d); key != "" {
					return d.Thread() + "\x01" + key
				}
				return ""
			})
		}
		matchBy(drafts, turnOf, retries, keyOf)
	}
	match(true, func(d *draft) string { return d.ToolCall.CallID })
	match(true, func(d *draft) string { return canon.Call(d.ToolCall.Name, d.ToolCall.Arguments) })
	match(true, nameAndSoleArgument)
	match(false, func(d *draft) string { return d.ToolCall.Name })
}

// nameAndSoleArgument is the key for spans that hold an argument's value without its name.
func nameAndSoleArgument(d *draft) string {
	value := d.Input
	if d.ToolCall.Arguments != nil {
		if arguments := message.Parse(*d.ToolCall.Arguments); len(arguments) == 1 {
			for _, sole := range arguments.All {
				value = message.TextOf(sole)
			}
		}
	}
	if value == "" {
		return ""
	}
	return d.ToolCall.Name + "\x00" + value
}

func (r *request) join(span *draft) {
	r.attempts = append(r.attempts, span)
	span.joined = r.draft
}

// matchUniqueIDs needs no clock, which matters when the tool ran on another machine.
func matchUniqueIDs(drafts []*draft, turnOf map[*draft]*turn) {
	byID := map[string][]*request{}
	for _, t := range turnOf {
		for _, r := range t.requests {
			byID[r.ToolCall.CallID] = append(byID[r.ToolCall.CallID], r)
		}
	}
	for _, d := range drafts {
		if d.ToolCall == nil || d.ToolCall.CallID == "" {
			continue
		}
		requests := byID[d.ToolCall.CallID]
		if len(requests) == 1 && (d.inside == nil || d.inside.joined != requests[0].draft) {
			requests[0].join(d)
		}
	}
}

// waiting holds the requests of one key that have no span yet.
type waiting struct {
	// turns has one queue for each turn, the latest last.
	turns [][]*request
	// last is the request that took the latest span, and may be retried.
	last *request
}

// matchBy gives each span the first request with its key in the latest turn before it that has
// one. With retries, a span that finds none is another attempt at a request that just failed.
func matchBy(drafts []*draft, turnOf map[*draft]*turn, retries bool, keyOf func(*draft) string) {
	unmatched := false
	for _, d := range drafts {
		unmatched = unmatched || d.ToolCall != nil && d.joined == nil
	}
	if !unmatched {
		return
	}
	byKey := map[string]*waiting{}
	for _, d := range drafts {
		if t := turnOf[d]; t != nil {
			for _, r := range t.requests {
				if len(r.attempts) > 0 {
					continue
				}
				if key := keyOf(r.draft); key != "" {
					if byKey[key] == nil {
						byKey[key] = &waiting{}
					}
					byKey[key].add(r)
				}
			}
		}
		if d.ToolCall == nil || d.joined != nil {
			continue
		}
		if w := byKey[keyOf(d)]; w != nil {
			w.offer(d, retries)
		}
	}
}

func (w *waiting) add(r *request) {
	if last := len(w.turns) - 1; last >= 0 && w.turns[last][0].turn == r.turn {
		w.turns[last] = append(w.turns[last], r)
	} else {
		w.turns = append(w.turns, []*request{r})
	}
}

func (w *waiting) offer(span *draft, retries bool) {
	for len(w.turns) > 0 {
		latest := len(w.turns) - 1
		queue := w.turns[latest]
		if len(queue) == 1 || queue[0].turn.endedBefore(span) {
			w.turns = w.turns[:latest]
		} else {
			w.turns[latest] = queue[1:]
		}
		if !queue[0].turn.endedBefore(span) {
			w.last = queue[0]
			w.last.join(span)
			return
		}
	}
	if r := w.last; retries && r != nil && r.attempts[len(r.attempts)-1].Error != "" && !r.turn.endedBefore(span) {
		r.join(span)
	}
}

// endedBefore reports whether the agent had gone on to its next model call when the span began.
func (t *turn) endedBefore(span *draft) bool {
	return t.sequel != nil && t.sequel.at.Before(span.at)
}
