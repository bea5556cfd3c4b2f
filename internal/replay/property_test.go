package replay_test

import (
	"math/rand/v2"
	"testing"

	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

// Any edits at any step of any stack's run are refused beforehand or make a fork that can be stored.
// The harness checks that no invalid request is sent, that every step is marked, and that the parent is left alone.
func TestAnyEditOfARealRunIsRefusedOrCarriedOut(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	edits := []func(*replay.Edit){
		func(e *replay.Edit) { e.ToolResult = new("other") },
		func(e *replay.Edit) { e.ToolError = new("broke") },
		func(e *replay.Edit) { e.ToolArguments = new(`{"x":1}`) },
		func(e *replay.Edit) { e.SystemPrompt = new("") },
		func(e *replay.Edit) { e.UserMessage = new("Else?") },
		func(e *replay.Edit) {
			e.Messages = []replay.MessageEdit{{Index: random.IntN(5), Text: "new", Remove: random.IntN(2) == 0}}
		},
		func(e *replay.Edit) { e.Tools = &[]trajectory.Tool{} },
		func(e *replay.Edit) {
			e.ModelOutput = &trajectory.Message{Parts: []trajectory.Part{{Type: trajectory.PartToolCall, ToolName: "f", Content: "{}"}}}
		},
		func(e *replay.Edit) { e.ApprovalGranted = new(random.IntN(2) == 0) },
		func(e *replay.Edit) { e.KeepGoing = new("") },
	}
	made := 0
	for _, recording := range append(corpus.Load(t, "*/*"), corpus.Load(t, "../features/*/*")...) {
		for _, run := range runsOf(t, recording) {
			for range min(len(run.Steps), 1) * propertyRounds {
				step := run.Steps[random.IntN(len(run.Steps))]
				s := setup{Model: scripted(t, ask("n lookup_order {}"), done, done, done), Mode: []replay.Mode{replay.ModeCall, replay.ModeLoop}[random.IntN(2)]}
				s.OnMiss = []replay.MissAction{"", replay.MissError, replay.MissSimulate}[random.IntN(3)]
				for range random.IntN(3) {
					edits[random.IntN(len(edits))](&s.Edit)
				}
				replay.Describe(run, step)
				if forked, _ := fork(t, run, step.ID, s); forked != nil {
					made++
					_, _ = fork(t, forked, forked.Steps[random.IntN(len(forked.Steps))].ID, setup{Model: always(t, done), Ancestors: from(run)})
				}
				s.Mode, s.AllowRealTools = replay.ModeProgram, true
				if plan, err := prepare(t, run, step.ID, s); err == nil {
					plan.Warnings()
					plan.LiveCalls()
					_, err = plan.Session(t.Context(), replay.World{}).Finish("")
					failsWith(t, err, "without a request")
				}
			}
		}
	}
	if made < 20*propertyRounds {
		t.Errorf("only %d forks were made", made)
	}
}

const propertyRounds = 6
