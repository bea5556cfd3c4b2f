package replay_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/internal/replay"
	"github.com/backstep-dev/backstep/trajectory"
)

// twoBranches is a run in which one agent holds two conversations, whose first calls overlap.
func twoBranches(t *testing.T) *trajectory.Run {
	tax := record(t, say("user", "Tax."), ask("a get {}"), result("a", "one"), done)
	law := record(t, say("user", "Law."), ask("b get {}"), result("b", "two"), done)
	for _, step := range law.Steps {
		if step.ID = "law" + step.ID; step.ToolCall != nil {
			step.ToolCall.RequestedBy = "law" + step.ToolCall.RequestedBy
		}
	}
	tax.Steps = []*trajectory.Step{tax.Steps[0], tax.Steps[1], law.Steps[1], tax.Steps[2], law.Steps[2], tax.Steps[3], law.Steps[3]}
	for i, step := range tax.Steps {
		step.Start = time.Unix(int64(100+i), 0)
		step.End = step.Start.Add(time.Millisecond)
	}
	tax.Steps[1].End = tax.Steps[2].End
	return tax
}

func TestALoopSaysWhichModelCallsItLeavesOut(t *testing.T) {
	run := twoBranches(t)
	plan := mustPrepare(t, run, run.Steps[1].ID, setup{})
	equal(t, fmt.Sprint(warnings(plan), " ", len(plan.LiveCalls())), "own_code 2")
}

func TestAConversationBesideTheForkStaysRecorded(t *testing.T) {
	run, m := twoBranches(t), scripted(t, done)
	session := mustPrepare(t, run, run.Steps[5].ID, setup{Mode: replay.ModeProgram, Options: replay.Options{AllowRealTools: true}}).Session(t.Context(), replay.World{Model: m})
	for _, messages := range []string{
		say("user", "Tax."), say("user", "Law."),
		say("user", "Tax.") + "," + ask("a get {}") + "," + result("a", "one"),
		say("user", "Law.") + "," + ask("b get {}") + "," + result("b", "two"),
	} {
		post(session, "/v1/chat/completions", `{"model":"recorded-model","tools":[{"type":"function","function":{"name":"get","parameters":{"type":"object"}}}],"messages":[`+messages+`]}`)
	}
	_, err := session.Finish("")
	equal(t, err, nil)
	equal(t, len(m.requests), 1)
}

func TestAProgramThatCannotUseAValueEndsItsForkUnjudged(t *testing.T) {
	run := recordProgram(t, &program{}, "get")
	session := mustPrepare(t, run, run.Steps[0].ID, setup{Mode: replay.ModeProgram}).Session(t.Context(), replay.World{})
	post(session, "/v1/stop", `{"error":"it does not fit"}`)
	_, err := session.Finish("exit status 1")
	failsWith(t, err, "could not go on: it does not fit")
}
