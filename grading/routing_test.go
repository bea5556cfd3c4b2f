package grading_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/trajectory"
)

func routeStep(id, decision string, candidates ...string) trajectory.Step {
	return trajectory.Step{ID: id, Kind: trajectory.KindRouting, Name: "router", Routing: &trajectory.Routing{Decision: decision, Candidates: candidates}}
}

// movesAfterCalls adds a move after each call of a tool named transfer_to_AGENT. The first agent is "a".
func movesAfterCalls(kind trajectory.RoutingType) runEdit {
	return func(run *trajectory.Run) {
		var steps []*trajectory.Step
		from, count := "a", 0
		for _, step := range run.Steps {
			steps = append(steps, step)
			if to, found := strings.CutPrefix(step.Name, "transfer_to_"); found {
				count++
				steps = append(steps, &trajectory.Step{ID: fmt.Sprint("h", count), Kind: trajectory.KindRouting, Routing: &trajectory.Routing{Type: kind, From: from, Decision: to}})
				from = to
			}
		}
		run.Steps = steps
	}
}

func TestRouteOutsideCandidates(t *testing.T) {
	routed := func(steps ...trajectory.Step) runEdit { return stepsAfter("m0", steps...) }
	wrong, right := routeStep("r", "biling", "billing", "shipping"), routeStep("s", "billing", "billing", "shipping")
	checkConduct(t, "route_outside_candidates", "", []conduct{
		{name: "outside", lines: talk(answer), change: routed(wrong), want: "r error"},
		{name: "another provider", lines: talk(answer), change: routed(routeStep("r", "b/large", "a/large")), want: "r error"},
		{name: "acted on before the next choice", lines: talk(answer), change: inTurn(routed(wrong), stepsAfter("m1", right)), want: "r error"},
		{name: "corrected", lines: talk(answer), change: routed(wrong, right), want: "r warning"},
		{name: "the end", lines: talk(answer), change: routed(routeStep("r", "__end__", "a")), want: "r warning"},
		{name: "inside", lines: talk(answer), change: routed(right)},
		{name: "another spelling", lines: talk(answer), change: routed(routeStep("r", "acme/Large-2026-01-15", "small", "large"))},
		{name: "several", lines: talk(answer), change: routed(routeStep("r", `["a", "b"]`, "a", "b", "c"))},
		{name: "no candidates", lines: talk(answer), change: routed(routeStep("r", "a"))},
	})
	run := chat(t, answer)
	equal(t, gradeBy(t, "routing", run, "").Verdict, grading.VerdictNotApplicable)
	routed(right)(run)
	equal(t, gradeBy(t, "routing", run, "").Verdict, grading.VerdictPass)
	routed(wrong)(run)
	findingSays(t, gradeBy(t, "routing", run, ""), "", "The nearest is billing.")
}

func TestHandoffBounce(t *testing.T) {
	const toA, toB, toC = "transfer_to_a {} -> ok", "transfer_to_b {} -> ok", "transfer_to_c {} -> ok"
	handoffs := movesAfterCalls(trajectory.RoutingHandoff)
	hideReplies := func(run *trajectory.Run) { withModelCalls(run, func(call *trajectory.ModelCall) { call.Output = nil }) }
	checkConduct(t, "handoff_bounce", "", []conduct{
		{name: "three times", lines: talk(toB, toA, toB, toA, toB, answer), change: handoffs, want: "h3 error"},
		{name: "twice", lines: talk(toB, toA, toB, answer), change: handoffs, want: "h3 warning"},
		{name: "until the run ends", lines: talk(toB, toA, toB), change: handoffs, want: "h3 error"},
		{name: "in a ring", lines: talk(toB, toC, toA, toB, answer), change: handoffs, want: "h4 warning"},
		{name: "with the same lookup", lines: talk("f {} -> ok", toB, toA, "f {} -> ok", toB, answer), change: handoffs, want: "h3 warning"},
		{name: "replies hidden", lines: talk(toB, toA, toB, toA, toB, answer), change: inTurn(handoffs, hideReplies), want: "h3 warning"},
		{name: "there and back", lines: talk(toB, toA, answer), change: handoffs},
		{name: "a supervisor", lines: talk(toB, `f {"n":1} -> ok`, toA, toB, `f {"n":2} -> ok`, toA, toB, answer), change: handoffs},
		{name: "a writer", lines: talk(toB, "say: One.", toA, toB, "say: Two.", toA, answer), change: handoffs},
		{name: "the user spoke", lines: talk(toB, toA, "user: And my bill?", toB, answer), change: handoffs},
		{name: "graph edges", lines: talk(toB, toA, toB, toA, toB, answer), change: movesAfterCalls(trajectory.RoutingEdge)},
	})
	run := anyTools(t, "", toB, toA, toB, answer)
	handoffs(run)
	findingSays(t, gradeBy(t, "routing", run, ""), "h1", "a → b → a → b")
}

func TestInvalidHandoff(t *testing.T) {
	const policy = "agents: {b: {handoff_schema: {type: object, required: [order]}}}"
	handoffs := movesAfterCalls(trajectory.RoutingHandoff)
	toB := trajectory.Step{ID: "h", Routing: &trajectory.Routing{Type: trajectory.RoutingHandoff, Decision: "b"}}
	checkConduct(t, "invalid_handoff", "", []conduct{
		{name: "lacks a field", lines: talk("transfer_to_b {} -> ok", answer), policy: policy, change: handoffs, want: "m1-1 error"},
		{name: "named by an argument", lines: talk(`f {"agent":"B"} -> ok & g {} -> ok`, answer), policy: policy, change: stepsAfter("m1-2", toB), want: "m1-1 error"},
		{name: "perhaps not the handoff's call", lines: talk("f {} -> ok", answer), policy: policy, change: stepsAfter("m1-1", toB), want: "m1-1 warning"},
		{name: "fits", lines: talk(`transfer_to_b {"order":7} -> ok & g {} -> ok`, answer), policy: policy, change: handoffs},
		{name: "another agent", lines: talk("transfer_to_c {} -> ok", answer), policy: policy, change: handoffs},
	})
	checkConduct(t, "invalid_handoff", `{"required":["order"]}`, []conduct{
		{name: "the tool's schema says it too", lines: talk("transfer_to_b {} -> ok", answer), policy: policy, change: handoffs},
	})
	run := chat(t, answer)
	stepsAfter("m0", toB)(run)
	equal(t, gradeBy(t, "routing", run, policy).Verdict, grading.VerdictNotEnoughData)
}

func TestModelNotChanged(t *testing.T) {
	drafts := talk("say: It is 1.", "say: It is 2.", answer)
	// judged gives the lines their models, and rejects all but the last.
	judged := func(models ...string) runEdit {
		return func(run *trajectory.Run) {
			for i, model := range models {
				id := fmt.Sprint("m", i+1)
				if run.Step(id).ModelCall.Model = model; i < len(models)-1 {
					stepsAfter(id, critiqueStep(fmt.Sprint("c", i+1), false, "Wrong."))(run)
				}
			}
		}
	}
	same, again := judged("small", "small", "small"), stepsAfter("c2", routeStep("r", "small", "small", "large"))
	checkConduct(t, "model_not_changed", "", []conduct{
		{name: "asked again", lines: drafts, change: same, want: "m3 warning"},
		{name: "chosen again", lines: drafts, change: inTurn(same, again), want: "r error"},
		{name: "chosen again and passed", lines: drafts, change: inTurn(same, again, stepsAfter("m3", critiqueStep("c3", true, ""))), want: "r warning"},
		{name: "a stronger model", lines: drafts, change: judged("small", "small", "large")},
		{name: "one rejection", lines: drafts[1:], change: judged("small", "small")},
		{name: "already changed", lines: talk("say: It is 0.", drafts[0], drafts[1], answer), change: judged("small", "large", "large", "large")},
		{name: "only to give up", lines: talk(drafts[0], drafts[1], ownsUp), change: same},
		{name: "models unknown", lines: drafts, change: judged("", "", "")},
	})
}
