package web

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

func viewOfSteps(n, selected int) *runView {
	v := &runView{run: &pb.Run{}, findings: map[string][]*pb.Finding{}, selected: selected}
	for i := range n {
		v.run.Steps = append(v.run.Steps, &pb.Step{Id: strconv.Itoa(i)})
	}
	return v
}

func TestALongTimelineFoldsOnlyWhatMattersLeast(t *testing.T) {
	const steps, selected, fault = 20_000, 7_000, 15_000
	v := viewOfSteps(steps, selected)
	for i := 100; i < 5_000; i += 2 {
		v.findings[strconv.Itoa(i)] = []*pb.Finding{{Severity: pb.Severity_SEVERITY_WARNING}}
	}
	v.findings[strconv.Itoa(fault)] = []*pb.Finding{{Severity: pb.Severity_SEVERITY_ERROR}}

	rows, next := v.timeline(), 0
	for _, r := range rows {
		if r.index != next {
			t.Fatalf("step %d follows step %d", r.index, next-1)
		}
		next += max(r.folded, 1)
	}
	if next != steps || len(rows) > wholeTimeline {
		t.Errorf("%d rows stand for %d steps", len(rows), next)
	}
	for _, index := range []int{0, selected, fault, steps - 1} {
		if !slices.Contains(rows, row{index: index}) {
			t.Errorf("step %d is folded away", index)
		}
	}
}

// viewOfScript reads m as a model call, u as a user's message, and any other letter as a call of that tool.
func viewOfScript(script string) *runView {
	v, asker := viewOfSteps(len(script), 0), ""
	for i, step := range v.run.GetSteps() {
		switch step.Name = script[i : i+1]; step.GetName() {
		case "m":
			step.Kind, step.ModelCall, asker = pb.StepKind_STEP_KIND_MODEL_CALL, &pb.ModelCall{}, step.GetId()
		case "u":
			step.Kind = pb.StepKind_STEP_KIND_INPUT
		default:
			step.Kind, step.ToolCall = pb.StepKind_STEP_KIND_TOOL_CALL, &pb.ToolCall{Name: step.GetName(), RequestedBy: asker}
		}
	}
	return v
}

func TestLoopsFoldAndParallelCallsStandTogether(t *testing.T) {
	for script, want := range map[string]string{
		"umamamam":      "u (a × 3) m",
		"umamam":        "u m a m a m",
		"umambmambmamb": "u (a, b × 3)",
		"umaaaam":       "u m aaaa m",
		"mabmabmab":     "(a, b × 3)",
		"umaumauma":     "u m a u m a u m a",
		"mmmm":          "m m m m",
	} {
		var got []string
		for _, it := range viewOfScript(script).items() {
			if it.cycles != nil {
				got = append(got, "("+it.loopTitle+")")
			} else {
				got = append(got, script[it.rows[0].index:][:len(it.rows)])
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s is shown as %q, want %q", script, got, want)
		}
	}
}

func TestTheGraphCountsWhoCalledWhom(t *testing.T) {
	v := viewOfScript("mamamambma")
	for i, step := range v.run.GetSteps() {
		if step.AgentPath = []string{"lead"}; i == 2 || i == 3 || i == 6 || i == 7 {
			step.AgentPath = []string{"lead", "helper"}
		}
	}
	var got []string
	for _, e := range v.graph().edges {
		got = append(got, fmt.Sprint(e.from.name, ">", e.to.name, " ", e.uses))
	}
	if want := []string{"lead>a 3", "lead>helper 2", "helper>a 1", "helper>b 1"}; !slices.Equal(got, want) {
		t.Errorf("the edges are %q, want %q", got, want)
	}
}
