package dialect_test

import (
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/trajectory"
)

func TestAnyFormatMayHoldAnyShape(t *testing.T) {
	formats := map[string]func(input, output string) attrs{
		"GenAI": func(i, o string) attrs {
			return attrs{"gen_ai.operation.name": "chat", "gen_ai.prompt": i, "gen_ai.completion": o}
		},
		"OpenInference": func(i, o string) attrs {
			return attrs{"openinference.span.kind": "LLM", "input.value": i, "output.value": o}
		},
		"MLflow": func(i, o string) attrs {
			return attrs{"mlflow.spanType": `"LLM"`, "mlflow.spanInputs": i, "mlflow.spanOutputs": o}
		},
		"Genkit": func(i, o string) attrs {
			return attrs{"genkit:metadata:subtype": "model", "genkit:input": i, "genkit:output": o}
		},
		"Langfuse": func(i, o string) attrs {
			return attrs{"langfuse.observation.type": "generation", "langfuse.observation.input": i, "langfuse.observation.output": o}
		},
	}
	shapes := map[string][2]string{
		"Anthropic": {`{"messages":[{"role":"user","content":"Go"}]}`, `{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"f","input":{}}],"usage":{"input_tokens":2,"cache_read_input_tokens":5}}`},
		"Gemini":    {`{"contents":[{"parts":[{"text":"Go"}],"role":"user"}]}`, `{"candidates":[{"content":{"role":"model","parts":[{"functionCall":{"name":"f"}}]}}],"usageMetadata":{"promptTokenCount":7}}`},
		"Responses": {`{"model":"m","input":"Go"}`, `{"object":"response","output":[{"type":"function_call","call_id":"c","name":"f","arguments":"{}"}],"usage":{"input_tokens":7}}`},
		"Bedrock":   {`{"messages":[{"role":"user","content":[{"text":"Go"}]}]}`, `{"output":{"message":{"role":"assistant","content":[{"toolUse":{"name":"f","input":{}}}]}},"stopReason":"tool_use","usage":{"inputTokens":7}}`},
		"LangChain": {`[[{"type":"human","content":"Go"}]]`, `{"generations":[[{"message":{"type":"ai","content":"","tool_calls":[{"name":"f","args":{}}],"usage_metadata":{"input_tokens":7}}}]]}`},
	}
	for formatName, format := range formats {
		for shapeName, shape := range shapes {
			t.Run(formatName+"/"+shapeName, func(t *testing.T) {
				tr := &trace{}
				tr.add(1, 0, "model", format(shape[0], shape[1]))
				run := tr.run()
				expectSteps(t, run, "input Go", "model_call", "tool_call f {} unknown ?", "stop")
				expect(t, "the input tokens", or(run.Totals().Usage.Input, 0), int64(7))
			})
		}
	}
}

func TestToolSpansOfEveryFormat(t *testing.T) {
	const toolMessage = `{"type":"tool","content":"done","tool_call_id":"c"}`
	for name, set := range map[string]attrs{
		"Traceloop":  {"traceloop.span.kind": "tool", "traceloop.entity.name": "f", "traceloop.entity.input": `{"args":[{"a":1}],"kwargs":{}}`, "traceloop.entity.output": `"done"`},
		"LangSmith":  {"langsmith.span.kind": "tool", "gen_ai.prompt": `{"input":"{'a': 1}"}`, "gen_ai.completion": `{"output":` + toolMessage + `}`},
		"MLflow":     {"mlflow.spanType": `"TOOL"`, "mlflow.spanInputs": `"{'a': 1}"`, "mlflow.spanOutputs": toolMessage},
		"LlamaIndex": {"openinference.span.kind": "TOOL", "tool.name": "f", "input.value": `{"kwargs":{"a":1}}`, "output.value": `{"tool_name":"f","raw_output":"done","is_error":false}`},
		"Pydantic":   {"logfire.msg": "running tool: f", "gen_ai.tool.name": "f", "tool_arguments": `{"a":1}`, "tool_response": "done"},
		"any-agent":  {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.args": `{"a":1}`, "gen_ai.output": "done"},
		"MCP":        {"mcp.method.name": "tools/call", "mcp.request.argument": `{"name":"f","arguments":{"a":1}}`, "mcp.response.value": `[{"type":"text","text":"done"}]`},
		"Strands": {
			"gen_ai.operation.name": "execute_tool", "gen_ai.input.messages": "[" + asks("c", "f", `{"a":1}`) + "]",
			"gen_ai.output.messages": `[{"role":"tool","parts":[{"type":"tool_call_response","id":"c","response":[{"text":"done"}]}]}]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			tr := &trace{}
			tr.add(1, 0, "f", set)
			expectSteps(t, tr.run(), `tool_call f {"a":1} ok done`, "stop")
		})
	}
}

func TestOneCallThroughMCPIsOneStep(t *testing.T) {
	mcp := attrs{"mcp.method.name": "tools/call", "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}
	tr := &trace{}
	tr.add(1, 0, "tool", tool("shop_find", "c1", "{}", ""))
	tr.add(2, 1, "tools/call find", mcp)
	tr.add(3, 2, "POST")
	tr.add(4, 3, "tools/call find", mcp, attrs{"error.type": "tool_error", "gen_ai.tool.call.result": "No such shop."})
	tr.add(5, 1, "tools/list", attrs{"mcp.method.name": "tools/list"})
	expectSteps(t, tr.run(), "tool_call shop_find {} error No such shop.", "stop")
}

func TestALoneValueJoinsItsOwnCall(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "agent", agent("a"))
	tr.add(2, 1, "chat", chat(asks("c1", "f", `{"id":"A"}`, "c2", "f", `{"id":"B"}`), user("Go")))
	tr.add(3, 1, "f", attrs{"openinference.span.kind": "TOOL", "input.value": "B"}).fails("gone")
	tr.add(4, 1, "f", attrs{"openinference.span.kind": "TOOL", "input.value": "A", "output.value": "here"})
	expectSteps(t, tr.run(), "input Go", "model_call", `tool_call f {"id":"A"} ok here`, `tool_call f {"id":"B"} error ?`, "stop error")
}

func TestMergedCallsAreSplitOnlyOnEvidence(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "agent", agent("a"))
	tr.add(2, 1, "chat", chat(asks("", "f", `{"a":1}{"a":2}`), user("Go")))
	tr.add(3, 1, "tool", tool("f", "", `{"a":1}`, "one"))
	expect(t, "the first finding", findings(tr.run())[0], "malformed_arguments")
	tr.add(4, 1, "tool", tool("g", "", `{"a":2}`, "two"))
	expectSteps(t, tr.run(), "input Go", "model_call", `tool_call f {"a":1} ok one`, `tool_call g {"a":2} ok two`, "stop")
}

func TestFlattenedPromptsOfOlderOpenLLMetry(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "openai.chat", attrs{
		"llm.request.type": "chat", "gen_ai.prompt.name": "greeter", "gen_ai.prompt.version": "3",
		"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": `[{"type":"text","text":"Go"}]`,
		"gen_ai.completion.0.tool_calls.0.name": "f", "gen_ai.completion.0.tool_calls.0.arguments": "{}",
		"llm.request.functions.0.name": "f", "llm.request.functions.0.parameters": `{"type":"object"}`,
		"llm.request.functions.1.name": "g", "llm.request.functions.1.parameters": `{"type":"obj`,
		"gen_ai.usage.prompt_tokens": 2000, "gen_ai.usage.completion_tokens": 5, "gen_ai.usage.cache_read_input_tokens": 1000, "llm.usage.total_tokens": 3005,
	})
	run := tr.run()
	expectSteps(t, run, "input Go", "model_call", "tool_call f {} unknown ?", "stop")
	call := modelCalls(run)[0]
	expect(t, "the tools", call.Tools, []trajectory.Tool{{Name: "f", Schema: `{"type":"object"}`}, {Name: "g"}})
	expect(t, "the prompt and the input", []any{call.PromptName, call.PromptVersion, *call.Usage.Input}, []any{"greeter", "3", int64(3000)})
}

func TestLangfuseCountsAreSummed(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "generation", attrs{
		"langfuse.observation.type": "generation", "langfuse.observation.output": `{"city":"Oslo"}`,
		"langfuse.observation.usage_details": `{"input":2000,"input_cache_read":1000,"input_cache_creation":10,"output":5,"output_reasoning":20,"total":3035}`,
		"langfuse.observation.cost_details":  `{"total":0.25}`, "langfuse.observation.prompt.name": "p", "langfuse.observation.prompt.version": 7,
		"langfuse.observation.completion_start_time": `"2026-03-01T12:00:00.251Z"`,
	})
	run := tr.run()
	call := modelCalls(run)[0]
	expect(t, "the usage", []int64{*call.Usage.Input, *call.Usage.CacheRead, *call.Usage.CacheWrite, *call.Usage.Output, *call.Usage.Reasoning}, []int64{3010, 1000, 10, 25, 20})
	expect(t, "the rest", []any{call.PromptVersion, *call.TimeToFirstToken, *run.ReportedCostUSD, run.FinalAnswer}, []any{"7", 250 * time.Millisecond, 0.25, `{"city":"Oslo"}`})
	expect(t, "the cost", run.Totals().CostUSD, (*float64)(nil))
}

func TestSemanticKernel(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "chat.completions m", attrs{"gen_ai.operation.name": "chat.completions", "gen_ai.response.finish_reason": "FinishReason.LENGTH", "gen_ai.response.prompt_tokens": 9}).
		event("gen_ai.user.message", attrs{"gen_ai.event.content": `{"role":"user","content":"Hi"}`})
	tr.log("", `{"message":{"role":"assistant","content":"Hel"},"finish_reason":"length"}`, attrs{"event.name": "gen_ai.choice"})
	run := tr.run()
	expectSteps(t, run, "input Hi", "model_call Hel", "stop budget Hel")
	expect(t, "the input tokens", *run.Totals().Usage.Input, int64(9))
}

func TestPydanticAIsFirstFormat(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "chat m", attrs{"gen_ai.operation.name": "chat", "logfire.json_schema": "{}", "events": `[
		{"role":"user","content":"Hi","gen_ai.message.index":0},{"index":0,"message":{"role":"assistant","content":"Hello."}}]`})
	expectSteps(t, tr.run(), "input Hi", "model_call Hello.", "stop completed Hello.")
}

func TestClaudeCode(t *testing.T) {
	tr := &trace{}
	tr.add(1, 0, "claude_code.interaction", attrs{"user_prompt": "Clean up"})
	tr.add(2, 1, "claude_code.llm_request", attrs{"model": "m", "request_id": "r1", "input_tokens": 2000, "cache_read_tokens": 1000, "output_tokens": 5})
	tr.add(3, 1, "claude_code.tool", attrs{"tool_name": "Bash", "tool_use_id": "t1"})
	tr.add(4, 3, "claude_code.tool.blocked_on_user", attrs{"decision": "accept", "source": "user_temporary"})
	tr.add(5, 3, "claude_code.tool.execution", attrs{"success": false, "error": "exit 1", "gen_ai.tool.call.id": "t1"})
	tr.log("api_request_body", nil, attrs{"body": `{"messages":[{"role":"user","content":"Clean up"}]}`})
	tr.log("api_response_body", nil, attrs{"request_id": "r1", "body": `{"role":"assistant","content":[{"type":"tool_use","id":"t1","name":"Bash","input":{"command":"make"}}]}`})
	run := tr.run()
	expectSteps(t, run, "input Clean up", "model_call", `tool_call Bash {"command":"make"} error ?`, "approval Bash true", "stop error")
	expect(t, "the input tokens", *run.Totals().Usage.Input, int64(3000))
}

func TestAgentFrameworkWorkflows(t *testing.T) {
	edge := func(target, status string) attrs {
		return attrs{"message.source_id": "writer", "message.target_id": target, "edge_group.delivery_status": status}
	}
	tr := &trace{}
	tr.add(1, 0, "workflow.run", attrs{"workflow.name": "review"})
	tr.add(2, 1, "edge_group.process", edge("publisher", "dropped condition evaluated to false"))
	tr.add(3, 1, "edge_group.process", edge("editor", "delivered"))
	run := tr.run()
	expectSteps(t, run, "routing editor", "stop")
	expect(t, "the agent", run.Agent, "review")
}

func TestAGapNamesTheSettingOfItsStack(t *testing.T) {
	for setting, set := range map[string]attrs{
		"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": {"gen_ai.operation.name": "chat"},
		"OPENINFERENCE_HIDE_INPUTS":                          {"openinference.span.kind": "LLM", "input.value": "__REDACTED__"},
		"TRACELOOP_TRACE_CONTENT":                            {"gen_ai.operation.name": "chat", "traceloop.workflow.name": "w"},
		"recordInputs":                                       {"ai.operationId": "ai.generateText.doGenerate"},
		"LANGSMITH_HIDE_INPUTS":                              {"langsmith.span.kind": "llm", "gen_ai.prompt": "{}"},
		"ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS":               {"gcp.vertex.agent.llm_request": "{}"},
		"HAYSTACK_CONTENT_TRACING_ENABLED":                   {"haystack.component.type": "OpenAIChatGenerator"},
	} {
		tr := &trace{}
		tr.add(1, 0, "model", set)
		if gap := tr.run().Gaps[0]; gap.Code != "no_content" || !strings.Contains(gap.Remedy, setting) || !strings.Contains(gap.Message, "replayed") {
			t.Errorf("for %s, the gap is %v", setting, gap)
		}
	}
}

func TestAPolicySuppliesOnlyWhatSpansLack(t *testing.T) {
	given := []trajectory.Tool{{Name: "f", Schema: `{"required":["a"]}`}, {Name: "unused", Schema: "{}"}}
	assemble := func(definitions string) *trajectory.Run {
		tr := &trace{}
		tr.add(1, 0, "agent", agent("a"))
		tr.add(2, 1, "chat", chat(asks("c1", "f", "{}", "c2", "works", "{}", "c3", "invented", "{}"), user("Go")), attrs{"gen_ai.tool.definitions": definitions}, tokens(1, 1))
		tr.add(3, 1, "tool", tool("works", "c2", "", "ok"))
		return dialect.Assemble(&tr.Trace, dialect.Options{Tools: func(agent string) []trajectory.Tool {
			return map[string][]trajectory.Tool{"a": given}[agent]
		}})
	}
	run := assemble("")
	expect(t, "with no definitions, the tools", modelCalls(run)[0].Tools, append(given, trajectory.Tool{Name: "works"}))
	expect(t, "the first findings", findings(run)[:2], []string{"unknown_tool", "invalid_arguments"})
	expect(t, "the gaps", gapCodes(run), []string(nil))
	expect(t, "with names, the tools", modelCalls(assemble(`["f"]`))[0].Tools, given[:1])
	expect(t, "with a schema, the tools", modelCalls(assemble(`[{"name":"f","parameters":{}}]`))[0].Tools, []trajectory.Tool{{Name: "f", Schema: "{}"}})
}
