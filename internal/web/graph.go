package web

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	maxGraphNodes, maxGraphEdges = 80, 300
	// These are in pixels.
	nodeWidth, nodeHeight, columnGap, rowGap, graphMargin = 216, 48, 84, 14, 44
)

// graph is who called whom in a run. Each node stands one column right of the one that first reached it.
type graph struct {
	nodes []*node
	edges []*edge
	// omitted counts the steps that found no room.
	omitted int
	rows    []int
}

type node struct {
	name string
	// kind gives the icon: a model call for an agent, a routing for any other place that control goes to.
	kind        pb.StepKind
	column, row int
	// step is the index of its first step with a finding, or else of its first.
	step, uses, errors int
	worst              *pb.Finding
}

type edge struct {
	from, to *node
	uses     int
}

const agentNode, routeNode = pb.StepKind_STEP_KIND_MODEL_CALL, pb.StepKind_STEP_KIND_ROUTING

func (v *runView) graph() *graph {
	g := &graph{}
	var previous []string
	for i, step := range v.run.GetSteps() {
		path := step.GetAgentPath()
		if len(path) == 0 {
			path = []string{cmp.Or(agentName(v.run), "Agent")}
		}
		var at *node
		for depth, name := range path {
			isEntered := depth >= len(previous) || !slices.Equal(path[:depth+1], previous[:depth+1])
			at = g.reach(at, name, agentNode, i, isEntered && step.GetRouting().GetType() != "handoff")
		}
		previous = path
		switch routing := step.GetRouting(); {
		case step.GetToolCall() != nil || step.GetRetrieval() != nil:
			at = g.reach(at, stepTitle(step), step.GetKind(), i, true)
		case routing.GetDecision() != "":
			if from := routing.GetFrom(); from != "" {
				at = cmp.Or(g.find(from, routeNode), g.reach(at, from, routeNode, i, false))
			}
			at = g.reach(at, routing.GetDecision(), routeNode, i, true)
		}
		if at == nil {
			g.omitted++
		} else {
			at.note(i, step, v.findings[step.GetId()])
		}
	}
	return g
}

func (n *node) note(index int, step *pb.Step, findings []*pb.Finding) {
	if step.GetModelCall() != nil {
		n.kind = agentNode
	}
	if step.GetKind() == n.kind {
		if n.uses++; failed(step) {
			n.errors++
		}
	}
	if len(findings) > 0 && (n.worst == nil || findings[0].GetSeverity() < n.worst.GetSeverity()) {
		n.worst, n.step = findings[0], index
	}
}

// find takes an agent and a route of one name for the same place.
func (g *graph) find(name string, kind pb.StepKind) *node {
	isPlace := func(k pb.StepKind) bool { return k == agentNode || k == routeNode }
	for _, n := range g.nodes {
		if n.name == name && (n.kind == kind || isPlace(n.kind) && isPlace(kind)) {
			return n
		}
	}
	return nil
}

// reach returns a node, which it adds if there is room. A new node always gets an edge, and a known one if isUse.
func (g *graph) reach(from *node, name string, kind pb.StepKind, step int, isUse bool) *node {
	to := g.find(name, kind)
	if to == nil {
		if len(g.nodes) == maxGraphNodes {
			return nil
		}
		to, isUse = &node{name: name, kind: kind, step: step}, true
		if from != nil {
			to.column = from.column + 1
		}
		if to.column == len(g.rows) {
			g.rows = append(g.rows, 0)
		}
		g.nodes, to.row = append(g.nodes, to), g.rows[to.column]
		g.rows[to.column]++
	}
	if from == nil || !isUse {
		return to
	}
	if i := slices.IndexFunc(g.edges, func(e *edge) bool { return e.from == from && e.to == to }); i >= 0 {
		g.edges[i].uses++
	} else if len(g.edges) < maxGraphEdges {
		g.edges = append(g.edges, &edge{from, to, 1})
	}
	return to
}

func (g *graph) width() int { return len(g.rows)*(nodeWidth+columnGap) - columnGap + 2*graphMargin }

func (g *graph) height() int {
	return slices.Max(append(g.rows, 1))*(nodeHeight+rowGap) - rowGap + 2*graphMargin
}

// corner is a node's top left. Each column is centred.
func (g *graph) corner(n *node) (x, y int) {
	top := (g.height() - g.rows[n.column]*(nodeHeight+rowGap) + rowGap) / 2
	return graphMargin + n.column*(nodeWidth+columnGap), top + n.row*(nodeHeight+rowGap)
}

// curve gives an edge's path and its middle. One that does not lead right bends around the nodes.
func (g *graph) curve(e *edge) (path string, x, y int) {
	x1, y1 := g.corner(e.from)
	x2, y2 := g.corner(e.to)
	var dx1, dx2, dy int
	switch {
	case e.to.column > e.from.column:
		x1, y1, y2, dx1, dx2 = x1+nodeWidth, y1+nodeHeight/2, y2+nodeHeight/2, columnGap/2, -columnGap/2
	case e.to.column == e.from.column:
		x1, x2, y1, y2, dx1, dx2 = x1+nodeWidth, x2+nodeWidth, y1+nodeHeight/4, y2+3*nodeHeight/4, graphMargin, graphMargin
	default:
		x1, x2, y1, y2, dy = x1+nodeWidth/4, x2+3*nodeWidth/4, y1+nodeHeight, y2+nodeHeight, graphMargin
	}
	path = fmt.Sprintf("M%d %dC%d %d %d %d %d %d", x1, y1, x1+dx1, y1+dy, x2+dx2, y2+dy, x2, y2)
	return path, (x1+x2)/2 + 3*(dx1+dx2)/8, (y1+y2)/2 + 3*dy/4
}

func (n *node) caption() string {
	nouns := map[pb.StepKind]string{agentNode: "model call", routeNode: "visit"}
	caption := count(n.uses, cmp.Or(nouns[n.kind], "call"))
	if n.uses == 0 {
		caption = map[pb.StepKind]string{agentNode: "Agent", routeNode: "Start"}[n.kind]
	}
	if n.errors > 0 {
		caption += ", " + number(n.errors) + " failed"
	}
	return caption
}

func (s *server) showGraph(c echo.Context) error {
	return s.showView(c, "/graph", func(v *runView, _ surroundings) (templ.Component, error) { return graphView(v, v.graph()), nil })
}
