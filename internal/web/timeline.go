package web

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const (
	// A run of up to wholeTimeline steps is shown whole. Of a longer one, the page shows timelineEnds
	// steps at each end, timelineWindow on each side of the selection, and maxFlaggedSteps with findings.
	wholeTimeline   = 200
	timelineEnds    = 15
	timelineWindow  = 30
	maxFlaggedSteps = 40
	// unfoldedSteps is how many steps appear at each end of a fold when it is opened.
	unfoldedSteps = 100

	maxRowFindings = 3
	maxIndent      = 5
)

// row is a line of the timeline: one step, or a fold that stands for several.
type row struct {
	index int
	// folded is the number of steps hidden from index on, and zero for a step's own row.
	folded int
	indent int
	// agent is set where a sub-agent takes over.
	agent string
	// parallel is the number of calls that the model asked for together with this one, itself included.
	parallel    int
	startsGroup bool
}

func (v *runView) timeline() []row {
	steps := v.run.GetSteps()
	if v.sought != "" {
		listed := first(v.found, wholeTimeline)
		rows := v.rows(0, len(steps), func(i int) bool { _, is := slices.BinarySearch(listed, i); return is })
		return slices.DeleteFunc(rows, func(r row) bool { return r.folded > 0 })
	}
	if len(steps) <= wholeTimeline {
		return v.rows(0, len(steps), func(int) bool { return true })
	}
	pinned := map[int]bool{v.stopIndex(): true}
	var flagged []int
	for i, step := range steps {
		if len(v.findings[step.GetId()]) > 0 {
			flagged = append(flagged, i)
		}
	}
	severity := func(i int) int { return int(v.findings[steps[i].GetId()][0].GetSeverity()) }
	slices.SortStableFunc(flagged, func(a, b int) int { return severity(a) - severity(b) })
	for _, i := range first(flagged, maxFlaggedSteps) {
		pinned[i] = true
	}
	return v.rows(0, len(steps), func(i int) bool {
		return i < timelineEnds || i >= len(steps)-timelineEnds ||
			(i >= v.selected-timelineWindow && i <= v.selected+timelineWindow) || pinned[i]
	})
}

// rows lays out the steps from one index up to another, folding those that are not shown.
func (v *runView) rows(from, to int, shown func(int) bool) []row {
	steps := v.run.GetSteps()
	var rows []row
	for i := from; i < to; i++ {
		switch last := len(rows) - 1; {
		case shown(i):
			rows = append(rows, row{index: i})
		case last >= 0 && rows[last].folded > 0:
			rows[last].folded++
		default:
			rows = append(rows, row{index: i, folded: 1})
		}
	}

	type group struct{ start, size int }
	groups := map[string]*group{}
	for _, r := range rows {
		if id := steps[r.index].GetToolCall().GetRequestedBy(); id != "" {
			groups[id] = &group{}
		}
	}
	for i, step := range steps {
		if g := groups[step.GetToolCall().GetRequestedBy()]; g != nil {
			if g.size++; g.size == 1 {
				g.start = i
			}
		}
	}

	indents := indents(steps)
	for i := range rows {
		r := &rows[i]
		path := steps[r.index].GetAgentPath()
		r.indent = indents[r.index]
		if len(path) > 1 && (r.index == 0 || !slices.Equal(path, steps[r.index-1].GetAgentPath())) {
			r.agent = label(strings.Join(path[1:], " › "))
		}
		if g := groups[steps[r.index].GetToolCall().GetRequestedBy()]; g != nil && g.size > 1 {
			r.parallel, r.startsGroup = g.size, g.start == r.index
		}
	}
	return rows
}

// indents sets each step in by its sub-agents, and further than the step inside which it ran.
func indents(steps []*pb.Step) []int {
	indents, byID := make([]int, len(steps)), make(map[string]int, len(steps))
	for i, step := range steps {
		indent := max(len(step.GetAgentPath())-1, 0)
		if outer, ok := byID[step.GetParentId()]; ok {
			indent = max(indent, outer+1)
		}
		indents[i] = min(indent, maxIndent)
		byID[step.GetId()] = indents[i]
	}
	return indents
}

// moreSteps opens a fold.
func (s *server) moreSteps(c echo.Context) error {
	v, err := s.loadRun(c.Request().Context(), c.QueryParam("project"), c.Param("id"))
	if err != nil {
		return err
	}
	to, err := numberParam(c, "to", 0, len(v.run.GetSteps()))
	if err != nil {
		return err
	}
	from, err := numberParam(c, "from", 0, to)
	if err != nil {
		return err
	}
	rows := v.rows(from, to, func(i int) bool { return i < from+unfoldedSteps || i >= to-unfoldedSteps })
	return render(c, http.StatusOK, timelineItems(v, v.sideBySide(rows)))
}

func (v *runView) linkTo(index int) string {
	return v.runLink(v.run.GetId(), "", "step", v.run.GetSteps()[index].GetId(), "find", v.sought)
}

// flaggedIn counts the steps that have findings, from one index up to another.
func (v *runView) flaggedIn(from, to int) int {
	n := 0
	for _, step := range v.run.GetSteps()[from:to] {
		if len(v.findings[step.GetId()]) > 0 {
			n++
		}
	}
	return n
}

func failed(step *pb.Step) bool {
	return step.GetError() != "" || step.GetToolCall().GetOutcome() == pb.Outcome_OUTCOME_ERROR
}

// barExtent places part within whole, as the x and the width of a rectangle in percent.
func barExtent(whole, part timed) (x, width string) {
	const minWidth = 2.5
	total := float64(max(length(whole), 1))
	w := min(max(100*float64(length(part))/total, minWidth), 100)
	offset := 100 * float64(part.GetStartTime().AsTime().Sub(whole.GetStartTime().AsTime())) / total
	percent := func(f float64) string { return strconv.FormatFloat(f, 'f', 1, 64) + "%" }
	return percent(min(max(offset, 0), 100-w)), percent(w)
}
