package dialect_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/backstep-dev/backstep/grading"
	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

func TestAnyOrderAndRepeatsGiveTheSameRun(t *testing.T) {
	kinds := []attrs{
		{}, agent("a"), agent("b"), tool("f", "", "{}", "one"), tool("f", "c1", "", "two"), tool("g", "c2", "{}", "Error: no"),
		chat(asks("c1", "f", "{}", "c2", "g", "{}"), user("Hi")), chat(says("Bye"), user("Hi"), asks("c1", "f", "{}"), answers("c1", "three")),
		{"backstep.step.kind": "critique", "backstep.state": "{}"}, {"backstep.step.kind": "stop", "backstep.stop.reason": "budget"},
	}
	rapid.Check(t, func(t *rapid.T) {
		original := &trace{}
		for n := range rapid.IntRange(1, 12).Draw(t, "spans") {
			// Parents may be missing or form a ring, and spans may start together.
			s := original.add(n+1, rapid.IntRange(0, 13).Draw(t, "parent"), "span", rapid.SampledFrom(kinds).Draw(t, "kind"))
			s.SetStartTimestamp(at(rapid.IntRange(0, 4).Draw(t, "start")))
		}
		resent := &trace{}
		again := rapid.SliceOfN(rapid.SampledFrom(original.Spans), 0, 5).Draw(t, "again")
		resent.Spans = rapid.Permutation(slices.Concat(original.Spans, again)).Draw(t, "order")
		if want, got := canon.Marshal(original.run()), canon.Marshal(resent.run()); got != want || got == "" {
			t.Fatalf("got\n%s\nwant\n%s", got, want)
		}
		ids := map[string]bool{}
		for _, step := range original.run().Steps {
			if ids[step.ID] {
				t.Fatalf("two steps are %s", step.ID)
			}
			ids[step.ID] = true
		}
	})
}

func TestARunWhoseRootNeverComesIsGradedOnceIdle(t *testing.T) {
	tr := lookupRun()
	tr.Spans[0].SetParentSpanID(spanID(99))
	if tr.run().Finished {
		t.Error("it is finished while its root may still come")
	}
	run := dialect.Assemble(&tr.Trace, dialect.Options{Idle: true})
	expectSteps(t, run, lookupSteps...)
	expect(t, "the agent", run.Agent, "support")
	expect(t, "the first gap", run.Gaps[0].Code, "no_root_span")
	expect(t, "the verdict", grading.Evaluate(run, grading.Options{}).Verdict, grading.VerdictPass)
}

func TestTheTrueRootSpeaksForATraceOfSeveralServices(t *testing.T) {
	tr := &trace{}
	// The helper's clock is behind, and one of its spans has lost its parent.
	tr.add(1, 98, "invoke_agent helper", agent("helper"), chat(says("Inner answer"), user("Inner task")), agent("helper")).Resource.Attributes().PutStr("service.name", "backend")
	tr.add(10, 0, "invoke_agent front", chat(says("Outer answer"), user("Outer task")), agent("front")).Resource.Attributes().PutStr("service.name", "web")
	tr.add(2, 10, "invoke_agent helper", chat(says("Inner answer"), user("Inner task")), agent("helper"))
	tr.add(3, 2, "chat", chat(says("Inner answer"), user("Inner task")))
	run := tr.run()
	expect(t, "the run", []string{run.Agent, run.Service, run.Input, run.FinalAnswer}, []string{"front", "web", "Outer task", "Outer answer"})
}

func TestARunInProgressKeepsItsStepsAndHasNoStop(t *testing.T) {
	whole := lookupRun()
	finished := whole.run()
	for arrived := 2; arrived <= len(whole.Spans); arrived++ {
		run := (&trace{dialect.Trace{Spans: whole.Spans[1:arrived]}}).run()
		if run.Finished || run.Stop() != nil || len(findings(run)) > 0 {
			t.Errorf("after %d spans: finished %v, stop %v, findings %v", arrived, run.Finished, run.Stop(), findings(run))
		}
		for i, step := range run.Steps {
			expect(t, fmt.Sprint("step ", i, " after ", arrived, " spans"), step.ID, finished.Steps[i].ID)
		}
	}
}

func TestSpansThatShareAnIDAreAllKept(t *testing.T) {
	tr := lookupRun()
	tr.add(5, 1, "execute_tool", tool("note", "", "{}", "ok")).SetSpanID(spanID(3))
	run := tr.run()
	expect(t, "the span count", run.SpanCount, 5)
	expect(t, "the tool calls", run.Totals().ToolCalls, 2)
}

func TestADeepChainOfAgentsIsCutAtTheLimit(t *testing.T) {
	const depth = 20_000
	tr := &trace{}
	for n := 1; n < depth; n++ {
		tr.add(n, n-1, "agent", agent(fmt.Sprint("a", n)))
	}
	tr.add(depth, depth-1, "chat", chat(says("Done."), user("Go")))
	run := tr.run()
	expect(t, "the depth of the model call", len(run.Steps[1].AgentPath), 64)
	expect(t, "the stop", run.Stop().Reason, trajectory.StopCompleted)
}

func TestSpansInNoKnownFormatAreATreeWithoutSteps(t *testing.T) {
	tr := &trace{}
	tr.add(2, 1, "SELECT", attrs{"db.system": "postgresql"}).event("cache miss", attrs{"key": "k"})
	tr.add(1, 0, "GET /orders")
	run := tr.run()
	expectSteps(t, run)
	expect(t, "the gaps", gapCodes(run), []string{"unknown_format"})
	tree := dialect.SpanTree(&tr.Trace)
	expect(t, "the tree", []any{tree[0].Name(), tree[1].Depth, tree[1].EventsAndLogs[0].Name}, []any{"GET /orders", 1, "cache miss"})
}

func BenchmarkAssembleToolTurns(b *testing.B) {
	for _, spans := range []int{2_000, 20_000} {
		tr := &trace{}
		tr.add(1, 0, "agent", agent("a"))
		for n := 2; n < spans; n += 2 {
			arguments := fmt.Sprintf(`{"page":%d}`, n)
			tr.add(n, 1, "chat", chat(asks("c", "read", arguments), user("Go"), asks("c", "read", "{}"), answers("c", "text")))
			tr.add(n+1, 1, "execute_tool", tool("read", "c", arguments, "text"))
		}
		b.Run(fmt.Sprint(spans, " spans"), func(b *testing.B) {
			for b.Loop() {
				tr.run()
			}
		})
	}
}
