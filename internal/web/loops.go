package web

import (
	"cmp"
	"slices"
	"strings"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// A loop is up to maxCycle items of the timeline that come minCycles times or more in a row.
const maxCycle, minCycles = 6, 3

// timelineItem is one row, or the rows of calls that were made together, or a loop of such items.
type timelineItem struct {
	rows      []row
	cycles    []timelineItem
	loopTitle string
}

// extent gives the indexes of a loop's first step, and of the one after its last.
func (it timelineItem) extent() (from, to int) {
	last := it.cycles[len(it.cycles)-1].rows
	return it.cycles[0].rows[0].index, last[len(last)-1].index + 1
}

// items folds loops only in a timeline that is whole, since one with gaps does not show what repeats.
func (v *runView) items() []timelineItem {
	items := v.sideBySide(v.timeline())
	if v.sought != "" || len(v.run.GetSteps()) > wholeTimeline {
		return items
	}
	return v.foldLoops(items)
}

func (v *runView) sideBySide(rows []row) (items []timelineItem) {
	asker := func(r row) string {
		if r.folded > 0 {
			return ""
		}
		return v.run.GetSteps()[r.index].GetToolCall().GetRequestedBy()
	}
	for i, r := range rows {
		if i > 0 && asker(r) != "" && asker(r) == asker(rows[i-1]) && r.indent == rows[i-1].indent {
			items[len(items)-1].rows = append(items[len(items)-1].rows, r)
		} else {
			items = append(items, timelineItem{rows: []row{r}})
		}
	}
	return items
}

func (v *runView) foldLoops(items []timelineItem) (folded []timelineItem) {
	shapes, tools := make([]string, len(items)), make([][]string, len(items))
	for i, it := range items {
		for _, r := range it.rows {
			step := v.run.GetSteps()[r.index]
			shapes[i] += strings.Join(slices.Concat(step.GetAgentPath(), []string{kindSlug(step.GetKind()), step.GetName(), ""}), "\x00")
			// A user who answers again and again is a conversation, and no loop.
			if step.GetKind() == pb.StepKind_STEP_KIND_INPUT && len(step.GetAgentPath()) <= 1 {
				shapes[i] += step.GetId()
			}
			if step.GetToolCall() != nil || step.GetRetrieval() != nil {
				tools[i] = append(tools[i], stepTitle(step))
			}
		}
	}
	for i := 0; i < len(items); {
		next, size := items[i], 1
		for cycle := 1; cycle <= min(maxCycle, len(items)-i) && size == 1; cycle++ {
			times := 1
			for i+(times+1)*cycle <= len(items) && slices.Equal(shapes[i:i+cycle], shapes[i+times*cycle:][:cycle]) {
				times++
			}
			if names := slices.Compact(slices.Concat(tools[i : i+cycle]...)); times >= minCycles && len(names) > 0 {
				size = times * cycle
				next = timelineItem{cycles: items[i : i+size], loopTitle: label(strings.Join(names, ", ")) + " × " + number(times)}
			}
		}
		folded, i = append(folded, next), i+size
	}
	return folded
}

// commonestCall names the tool that some steps call most, if they call it often enough to be a loop.
func commonestCall(steps []*pb.Step) string {
	calls, most := map[string]int{}, ""
	for _, step := range steps {
		if call := step.GetToolCall(); call != nil {
			if calls[call.GetName()]++; calls[call.GetName()] > calls[most] {
				most = call.GetName()
			}
		}
	}
	if calls[most] < minCycles {
		return ""
	}
	return cmp.Or(clip(most, 40), "A tool") + " × " + number(calls[most])
}
