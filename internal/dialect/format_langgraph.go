package dialect

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/dialect/internal/message"
	"github.com/backstep-dev/backstep/internal/pyrepr"
	"github.com/backstep-dev/backstep/trajectory"
)

// langGraphFormat reads a LangGraph's nodes, edges, state and interrupts. They are in each span's
// metadata, whichever tracer exported it.
var langGraphFormat = format{namespaces: metadataNamespaces, read: readGraphSignal, relate: func(nodes []*node) {
	for _, n := range nodes {
		if slices.ContainsFunc(n.children, isGraphNode) {
			readGraph(n)
		}
	}
}}

// isGraphNode tells a node from the spans inside it, which inherit its metadata.
func isGraphNode(n *node) bool {
	m := n.ownMetadata
	if name := m["langgraph_node"]; name == "" || name != cmp.Or(n.name, n.Name()) {
		return false
	}
	const task = "langgraph_checkpoint_ns"
	return n.parent != nil && (n.parent.ownMetadata[task] != m[task] || n.parent.ownMetadata["langgraph_node"] != m["langgraph_node"])
}

func readGraph(graph *node) {
	graph.kind = kindAgent
	if within := graph.ownMetadata["langgraph_node"]; within != "" && cmp.Or(graph.name, graph.Name()) == "LangGraph" {
		graph.agent = within
	}
	result := message.Parse(first(graph.output))
	if len(result) > 0 {
		fill(&graph.state, first(graph.output))
	}
	readResume(graph)

	// The nodes of one step run side by side, and each is reached from those of the step before.
	var step string
	var previous, current []string
	entered := map[string]bool{}
	paused := false
	for _, n := range graph.children {
		if !isGraphNode(n) {
			continue
		}
		name := n.ownMetadata["langgraph_node"]
		if n.kind == kindAgent && !slices.ContainsFunc(n.children, isGraphNode) {
			// Some tracers take any node whose name has "agent" in it for one.
			n.kind = ""
		}
		if n.ownMetadata["langgraph_step"] != step {
			step, previous, current, entered = n.ownMetadata["langgraph_step"], current, nil, map[string]bool{}
		}
		paused = paused || n.paused
		if entered[name] || name == "__start__" {
			continue
		}
		const mostNamed = 8
		if entered[name] = true; len(current) < mostNamed {
			current = append(current, name)
		}
		start, _ := n.times()
		from := cmp.Or(strings.Join(previous, ", "), "__start__")
		n.implied = slices.Insert(n.implied, 0, &trajectory.Step{
			Kind: trajectory.KindRouting, Name: from + " → " + name, Start: start, End: start, State: nodeState(n),
			Routing: &trajectory.Routing{Type: trajectory.RoutingEdge, From: from, Decision: name},
		})
	}
	if interrupts := result.Get("__interrupt__"); interrupts.Get("0").Exists() && !paused {
		graph.awaitPerson(interruptValue(interrupts.Raw))
	}
}

// nodeState returns the state that a node was given.
func nodeState(n *node) string {
	input := message.Parse(first(n.input))
	if input.Has("__type") {
		return input.Text("state")
	}
	if len(input) == 0 {
		return ""
	}
	return first(n.input)
}

// graphSignal matches the exceptions with which LangGraph pauses a run or leaves a subgraph.
var graphSignal = regexp.MustCompile(`^(?:[\w.]*\.)?(GraphInterrupt|NodeInterrupt|ParentCommand)\b|^[(\[]?(Interrupt|Command)\(`)

func readGraphSignal(n *node) {
	if n.errorType == "" && n.errorMessage == "" {
		return
	}
	// In JavaScript, the message is the list of interrupts and the class is only in the stack.
	_, afterList, _ := strings.Cut(n.errorMessage, "]\n\n")
	signal := cmp.Or(graphSignal.FindString(n.errorType), graphSignal.FindString(n.errorMessage), graphSignal.FindString(afterList))
	if strings.Contains(signal, "Interrupt") {
		n.awaitPerson(interruptValue(n.errorMessage))
	} else if signal != "" {
		n.failed = false
	}
}

// interruptValue returns what a graph asked, from the text of its interrupts.
func interruptValue(text string) string {
	if start := strings.Index(text, "Interrupt(value="); start >= 0 {
		if interrupt, ok := pyrepr.Leading(text[start:]); ok {
			return message.Parse(interrupt).Text("value")
		}
	}
	if value := gjson.Get(text, "0.value"); value.Exists() {
		return message.TextOf(value)
	}
	return text
}

// readResume notes the answer with which a paused graph was started again.
func readResume(graph *node) {
	input := message.Unquote(first(graph.input))
	if wrapped := message.Parse(input); len(wrapped) == 1 && wrapped.Has("input") {
		input = wrapped.Text("input")
	}
	if strings.HasPrefix(input, "Command(") {
		input, _ = pyrepr.JSON(input)
	}
	command := message.Parse(input)
	if !command.Has("resume") || len(command) > 1 && !command.Has(pyrepr.ClassKey, "lg_name", "goto") {
		return
	}
	start, _ := graph.times()
	graph.input = nil
	graph.implied = append(graph.implied, &trajectory.Step{
		Kind: trajectory.KindApproval, Name: "resume", Start: start, End: start, Output: command.Text("resume"),
		Approval: &trajectory.Approval{Granted: readVerdict(command.Text("resume")).Passed},
	})
}
