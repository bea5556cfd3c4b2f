package replay_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

// BenchmarkFork checks and makes a fork of one live call, from the middle of a long run.
func BenchmarkFork(b *testing.B) {
	for _, steps := range []int{2000, 20000} {
		messages := []string{say("user", "Go.")}
		for i := range steps / 2 {
			messages = append(messages, ask(fmt.Sprintf(`c%d get {"n":%d}`, i, i)), result(fmt.Sprint("c", i), "found"))
		}
		run, err := dialect.Transcript("["+strings.Join(append(messages, done), ",")+"]", "[]")
		if err != nil {
			b.Fatal(err)
		}
		b.Run(fmt.Sprint(steps, " steps"), func(b *testing.B) {
			for b.Loop() {
				plan, err := replay.Prepare(replay.Request{Run: run, Step: run.Steps[steps/2], Mode: replay.ModeLoop, Edit: replay.Edit{Model: new("m")}})
				if err != nil {
					b.Fatal(err)
				}
				plan.Warnings()
				replay.Estimate(func(*trajectory.Run) {}, plan.LiveCalls()...)
				if _, err := plan.Fork(b.Context(), replay.World{Model: &parrot{run.Steps[len(run.Steps)-2:]}}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
