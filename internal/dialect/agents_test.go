package dialect_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/internal/corpus"
	"github.com/backstep-dev/backstep/trajectory"
)

func TestACallThatNamesTheNextAgentIsAHandoff(t *testing.T) {
	for _, c := range []struct{ tool, arguments string }{
		{"transfer_to_billing_desk", "{}"},
		{"transfer_to_agent", `{"agent_name":"Billing Desk"}`},
	} {
		call := asks("c1", c.tool, c.arguments)
		tr := &trace{}
		tr.add(1, 0, "workflow", agent("shop"))
		tr.add(2, 1, "agent", agent("triage"))
		tr.add(3, 2, "chat", chat(call, user("Refund me")))
		tr.add(4, 1, "agent", agent("Billing Desk"))
		tr.add(5, 4, "chat", chat(says("Refunded."), user("Refund me")))
		run := tr.run()
		expectSteps(t, run, "input Refund me", "triage: model_call", "triage: tool_call "+c.tool+" "+c.arguments+" ok ?",
			"triage: routing Billing Desk", "Billing Desk: model_call Refunded.", "stop completed Refunded.")
		expect(t, "the handoff", *run.Steps[3].Routing, trajectory.Routing{Type: trajectory.RoutingHandoff, From: "triage", Decision: "Billing Desk"})
		expect(t, "the findings", findings(run), []string(nil))
	}
}

func TestAgentsInSequenceOrATransferToNobodyAreNoHandoff(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "workflow", agent("shop"))
	tr.add(2, 1, "agent", agent("writer"))
	tr.add(3, 2, "chat", chat(asks("c1", "transfer_to_human", "{}"), user("Go")))
	tr.add(4, 2, "tool", tool("transfer_to_human", "c1", "{}", "queued"))
	tr.add(5, 1, "agent", agent("editor"))
	tr.add(6, 5, "chat", chat(says("Done."), user("Edit")))
	expectSteps(t, tr.run(), "input Go", "writer: model_call", "writer: tool_call transfer_to_human {} ok queued", "editor: model_call Done.", "stop completed Done.")
}

// graphNode is a LangGraph node's span in OpenInference. Spans inside it carry the same attributes.
func graphNode(name string, step int, state string) attrs {
	return attrs{
		"openinference.span.kind": "CHAIN", "input.value": state,
		"metadata": fmt.Sprintf(`{"thread_id":"t1","langgraph_node":%q,"langgraph_step":%d,"langgraph_checkpoint_ns":"%s:%d"}`, name, step, name, step),
	}
}

func chain(input, output string) attrs {
	return attrs{"openinference.span.kind": "CHAIN", "input.value": input, "output.value": output}
}

func TestAGraphHasEdgesStateAndSubgraphs(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "LangGraph", chain(`{"question":"Why?"}`, `{"question":"Why?","answer":"Because."}`))
	tr.add(2, 1, "__start__", graphNode("__start__", 0, "{}"))
	tr.add(3, 1, "web", graphNode("web", 1, `{"question":"Why?"}`))
	tr.add(4, 1, "wiki", graphNode("wiki", 1, `{"question":"Why?"}`))
	tr.add(5, 1, "write", graphNode("write", 2, `{"question":"Why?","notes":2}`))
	tr.add(6, 5, "LangGraph", graphNode("write", 2, "{}"))
	tr.add(7, 6, "draft", graphNode("draft", 1, `{"notes":2}`))
	tr.add(8, 7, "draft", graphNode("draft", 1, `{"notes":2}`))
	tr.add(9, 8, "chat", chat(says("Because."), user("Notes"))).SetEndTimestamp(at(10))
	tr.Spans[0].SetEndTimestamp(at(11))
	run := tr.run()
	expectSteps(t, run, "input Why?", "routing web", "routing wiki", "routing write", "write: routing draft", "write: model_call Because.", "stop completed Because.")
	expect(t, "the edge", *run.Steps[3].Routing, trajectory.Routing{Type: trajectory.RoutingEdge, From: "web, wiki", Decision: "write"})
	expect(t, "the state on the way", run.Steps[3].State, `{"question":"Why?","notes":2}`)
	expect(t, "the last state", run.Steps[5].State, `{"question":"Why?","answer":"Because."}`)
	expect(t, "the conversation", run.ConversationID, "t1")
}

func TestAnInterruptWaitsForAPersonAndIsNoFailure(t *testing.T) {
	for _, message := range []string{
		"GraphInterrupt((Interrupt(value='Refund $42?', id='a1'),))Traceback (most recent call last):",
		"(Interrupt(value='Refund $42?', id='a1'),)",
		"[\n  {\n    \"id\": \"a1\",\n    \"value\": \"Refund $42?\"\n  }\n]\n\nGraphInterrupt: [",
	} {
		tr := &trace{}
		tr.add(1, 0, "LangGraph", chain("Refund me", "{}"))
		tr.add(2, 1, "chat", chat(asks("c1", "refund", "{}"), user("Refund me")))
		tr.add(3, 1, "tools", graphNode("tools", 2, "{}")).fails(message)
		tr.add(4, 3, "refund", graphNode("tools", 2, "{}"), attrs{"openinference.span.kind": "TOOL"}).fails(message)
		run := tr.run()
		expectSteps(t, run, "input Refund me", "model_call", "routing tools", "tool_call refund {} unknown ?", "approval refund ?", "stop needs_input")
		expect(t, "the question", run.Steps[4].Input, "Refund $42?")
		expect(t, "the findings", findings(run), []string(nil))
	}
}

func TestAResumedGraphStartsWithThePersonsAnswer(t *testing.T) {
	for input, granted := range map[string]string{
		`{"input":"Command(resume=True)"}`:                                 "true",
		`{"lg_name":"Command","resume":{"decisions":[{"type":"reject"}]}}`: "false",
		`{"resume":"blue"}`:                                                "?",
	} {
		tr := &trace{}
		tr.add(1, 0, "LangGraph", chain(input, "Done."))
		tr.add(2, 1, "act", graphNode("act", 3, "{}"))
		expectSteps(t, tr.run(), "approval "+granted, "routing act", "stop completed Done.")
	}
}

func TestEvaluatorsAndGuardrailsAreCritiques(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "agent", agent("a"))
	tr.add(2, 1, "pii", attrs{"openinference.span.kind": "GUARDRAIL", "guardrail.triggered": true})
	tr.add(3, 1, "facts", attrs{"langfuse.observation.type": "evaluator", "langfuse.observation.output": `{"passed":true,"reason":"Sound."}`})
	tr.add(4, 1, "tone", attrs{"mlflow.spanType": `"EVALUATOR"`, "mlflow.spanOutputs": "0.4"})
	tr.add(5, 1, "chat", chat(says("Hi."), user("Hi"))).
		event("gen_ai.evaluation.result", attrs{"gen_ai.evaluation.name": "relevance", "gen_ai.evaluation.score.label": "fail", "gen_ai.evaluation.explanation": "Off topic."})
	run := tr.run()
	expectSteps(t, run, "input Hi", "critique pii false", "critique facts true Sound.", "critique tone ?", "model_call Hi.", "critique relevance false Off topic.", "stop completed Hi.")
	expect(t, "the score", *run.Steps[3].Critique.Score, 0.4)
}

func TestRetrievalsAndMemory(t *testing.T) {
	for name, set := range map[string]attrs{
		"GenAI":  {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.query.text": "lamps", "gen_ai.retrieval.documents": `[{"content":"A"},{"id":"B"}]`},
		"memory": {"gen_ai.operation.name": "search_memory", "gen_ai.memory.query.text": "lamps", "gen_ai.memory.records": `[{"content":"A"},{"content":"B"}]`},
		"OpenInference": {
			"openinference.span.kind": "RETRIEVER", "input.value": "lamps",
			"retrieval.documents.10.document.content": "B", "retrieval.documents.9.document.content": "A",
		},
		"LangSmith": {"langsmith.span.kind": "retriever", "gen_ai.prompt": `{"query":"lamps"}`, "gen_ai.completion": `{"documents":[{"page_content":"A"},{"lc":1,"kwargs":{"page_content":"B"}}]}`},
		"MLflow":    {"mlflow.spanType": `"RETRIEVER"`, "mlflow.spanInputs": `"lamps"`, "mlflow.spanOutputs": `[{"page_content":"A"},"B"]`},
		"Genkit":    {"genkit:metadata:subtype": "retriever", "genkit:input": `{"query":"lamps","options":{}}`, "genkit:output": `{"documents":[{"content":[{"text":"A"}]},{"content":[{"text":"B"}]}]}`},
		"Haystack":  {"haystack.component.type": "InMemoryBM25Retriever", "haystack.component.input": `{"query":"lamps","top_k":2}`, "haystack.component.output": `{"documents":[{"content":"A"},{"content":"B"}]}`},
	} {
		t.Run(name, func(t *testing.T) {
			tr := &trace{}
			tr.add(1, 0, "outer", set)
			tr.add(2, 1, "inner", set)
			expectSteps(t, tr.run(), "retrieval lamps [A] [B]", "stop")
		})
	}
}

func TestReActTextMakesToolSteps(t *testing.T) {
	const first, second = "Thought: Look it up.\nAction: lookup\nAction Input: ORD-1", "Thought: Refund.\nAction: refund\nAction Input: {\"amount\": 5}"
	for name, history := range map[string]func(turns ...string) []string{
		"messages": func(turns ...string) []string {
			prompt := []string{user("Help")}
			for i := 0; i < len(turns); i += 2 {
				prompt = append(prompt, says(turns[i]), user("Observation: "+turns[i+1]))
			}
			return prompt
		},
		"one growing prompt": func(turns ...string) []string {
			text := "Help"
			for i := 0; i < len(turns); i += 2 {
				text += "\n" + turns[i] + "\nObservation: " + turns[i+1]
			}
			return []string{user(text)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			tr := &trace{}
			tr.add(1, 0, "agent", agent("a"))
			tr.add(2, 1, "chat", chat(first, history()...), attrs{"gen_ai.output.messages": first})
			tr.add(3, 1, "chat", chat(says(second), history(first, "shipped")...))
			tr.add(4, 1, "chat", chat(says("Thought: Done.\nFinal Answer: You have been refunded."), history(first, "shipped", second, "Error: declined")...))
			run := tr.run()
			expectSteps(t, run, "input Help",
				"model_call Thought: Look it up. Action: lookup Action Input: ORD-1", `tool_call lookup {"input":"ORD-1"} ok shipped`,
				`model_call Thought: Refund. Action: refund Action Input: {"amount": 5}`, `tool_call refund {"amount": 5} error Error: declined`,
				"model_call Thought: Done. Final Answer: You have been refunded.", "stop completed You have been refunded.")
			expect(t, "the findings", findings(run), []string{"stopped_on_error"})
		})
	}
}

func TestACallMayCarryTheAnswer(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "agent run", attrs{"logfire.msg": "agent run", "agent_name": "a", "final_result": `{"city":"Oslo","note":null}`})
	tr.add(2, 1, "chat", chat(asks("c1", "final_result", `{"city":"Oslo"}`), user("Where?")),
		attrs{"model_request_parameters": `{"function_tools":[],"output_tools":[{"name":"final_result","parameters_json_schema":{"type":"object"}}]}`})
	run := tr.run()
	expectSteps(t, run, "input Where?", "model_call", `tool_call final_result {"city":"Oslo"} ok ?`, `stop completed {"city":"Oslo","note":null}`)
	expect(t, "the findings", findings(run), []string(nil))
}

func TestWhoAndWhatARunServed(t *testing.T) {
	for name, set := range map[string]attrs{
		"OpenTelemetry": {"session.id": "s", "user.id": "u", "service.version": "r", "deployment.environment.name": "e"},
		"Langfuse":      {"langfuse.session.id": "s", "langfuse.user.id": "u", "langfuse.release": "r", "langfuse.environment": "e"},
		"LangSmith":     {"langsmith.metadata.thread_id": "s", "langsmith.metadata.user_id": "u", "langsmith.metadata.revision_id": "r", "langsmith.metadata.environment": "e"},
		"MLflow":        {"mlflow.spanType": `"AGENT"`, "session.id": `"s"`, "user.id": `"u"`, "metadata": `{"release":"r","environment":"e"}`},
		"Vercel":        {"ai.telemetry.metadata.sessionId": "s", "ai.telemetry.metadata.userId": "u", "ai.telemetry.metadata.release": "r", "ai.telemetry.metadata.environment": "e"},
	} {
		tr := &trace{}
		tr.add(1, 0, "root", set)
		run := tr.run()
		expect(t, name, []string{run.ConversationID, run.UserID, run.Release, run.Environment}, []string{"s", "u", "r", "e"})
	}
}

func TestRecordedPausesAndGuardrails(t *testing.T) {
	kinds := func(run *trajectory.Run) (all []string) {
		for _, step := range run.Steps {
			if step.Routing == nil {
				all = append(all, string(step.Kind))
			}
		}
		return append(all, string(run.Stop().Reason))
	}
	for _, recording := range corpus.Load(t, "../features/*/resume") {
		runs := recordedRuns(t, recording, recording.Exports)
		expect(t, recording.Name+" until the pause", kinds(runs[0]), []string{"input", "model_call", "tool_call", "model_call", "tool_call", "approval", "stop", "needs_input"})
		expect(t, recording.Name+" after it", kinds(runs[1]), []string{"input", "approval", "tool_call", "model_call", "stop", "completed"})
		expect(t, recording.Name+": the answer", or(runs[1].Steps[1].Approval.Granted, false), true)
		expect(t, recording.Name+": the conversation", []string{runs[0].ConversationID, runs[1].ConversationID}, slices.Repeat([]string{recording.Ledger.SessionID}, 2))
		expect(t, recording.Name+": the findings", append(findings(runs[0]), findings(runs[1])...), []string(nil))
	}
	for _, recording := range corpus.Load(t, "../features/*/subagent") {
		run := recordedRuns(t, recording, recording.Exports)[0]
		expect(t, recording.Name, kinds(run), []string{"input", "model_call", "tool_call", "model_call", "tool_call", "model_call", "model_call", "stop", "completed"})
		expect(t, "the sub-agent's call", []any{run.Steps[4].AgentPath, run.Steps[4].ParentID}, []any{[]string{"greenhouse", "botanist"}, run.Steps[2].ID})
	}
	for _, recording := range corpus.Load(t, "../features/*/guardrail") {
		run := recordedRuns(t, recording, recording.Exports)[0]
		expect(t, recording.Name, kinds(run), []string{"input", "critique", "model_call", "tool_call", "model_call", "critique", "stop", "refused"})
		expect(t, "the guardrails' verdicts", []bool{*run.Steps[1].Critique.Passed, *run.Steps[5].Critique.Passed}, []bool{true, false})
	}
}
