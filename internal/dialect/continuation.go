package dialect

import (
	"slices"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/trajectory"
)

// continuesKey names the model span whose prompt and reply open this span's prompt, and whose
// tools it has unless it lists its own.
const continuesKey = "backstep.prompt.continues"

// wholePromptBytes is how much of a run Encode writes as whole prompts, which any OpenTelemetry
// tool can read. Their size grows with the square of the run's length, so later calls hold only
// what is new.
const wholePromptBytes = 4 << 20

// promptChain is what Encode remembers of the prompts that it has written.
type promptChain struct {
	bytes    int
	last     *trajectory.ModelCall
	lastSpan pcommon.SpanID
}

func (e *encoder) prompt(w writer, call *trajectory.ModelCall, span pcommon.SpanID) {
	input, tools := call.Input, call.Tools
	if last := e.prompts.last; e.prompts.bytes > wholePromptBytes && continues(call, last) {
		w.text(continuesKey, e.prompts.lastSpan.String())
		input, tools = input[len(last.Input)+1:], nil
	}
	messages, definitions := e.messages(input...), ""
	if tools != nil {
		definitions = message.WriteTools(tools)
	}
	w.text("gen_ai.input.messages", messages)
	w.text("gen_ai.tool.definitions", definitions)
	e.prompts = promptChain{e.prompts.bytes + len(messages) + len(definitions), call, span}
}

// continues reports whether call's prompt opens with exactly the earlier prompt and its reply,
// and offers the same tools.
func continues(call, earlier *trajectory.ModelCall) bool {
	n := len(earlier.Input)
	return len(call.Input) > n && call.Input[n] == earlier.Output && (n == 0 || call.Repeated(earlier) >= n) &&
		len(call.Tools) == len(earlier.Tools) &&
		(len(call.Tools) == 0 || &call.Tools[0] == &earlier.Tools[0] || slices.Equal(call.Tools, earlier.Tools))
}

// exchange is a model call with its prompt in a slice that its continuation may append to.
type exchange struct {
	call   *trajectory.ModelCall
	prompt []*trajectory.Message
}

// continuePrompt makes a prompt whole that holds only what is new. A call is continued once, so
// the prompts of a chain can share their memory.
func (a *assembly) continuePrompt(n *node, call *trajectory.ModelCall) {
	prompt := slices.Clip(call.Input)
	if id := n.attrs.text(continuesKey); id != "" {
		earlier, found := a.exchanges[id]
		delete(a.exchanges, id)
		if found && earlier.call.Output != nil {
			prompt = append(append(earlier.prompt, earlier.call.Output), prompt...)
			call.Input = slices.Clip(prompt)
			if call.Tools == nil {
				call.Tools = earlier.call.Tools
			}
		} else {
			a.truncated = true
		}
	}
	if a.exchanges == nil {
		a.exchanges = map[string]exchange{}
	}
	a.exchanges[n.id] = exchange{call, prompt}
}
