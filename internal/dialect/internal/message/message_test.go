package message

import (
	"fmt"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/trajectory"
)

// lines writes messages as "role: part | part", with a part's fields in order.
func lines(messages []*trajectory.Message) string {
	var all []string
	for _, m := range messages {
		var parts []string
		for _, part := range m.Parts {
			fields := strings.Fields(strings.Join([]string{string(part.Type), part.CallID, part.ToolName, part.MediaType, part.Content}, " "))
			if part.IsError {
				fields = append(fields, "(error)")
			}
			parts = append(parts, strings.TrimPrefix(strings.Join(fields, " "), "text "))
		}
		all = append(all, string(m.Role)+": "+strings.Join(parts, " | "))
	}
	return strings.Join(all, "\n")
}

// exchange is what each of these shapes says.
const exchange = `system: Be brief.
user: See | media image/png data:image/png;base64,AAAA
assistant: reasoning Hm. | tool_call c1 f {"a":1}
tool: tool_result c1 no (error)`

var exchanges = map[string]string{
	"GenAI": `[{"role":"system","parts":[{"type":"text","content":"Be brief."}]},
		{"role":"user","parts":[{"type":"text","content":"See"},{"type":"blob","mime_type":"image/png","content":"AAAA"}]},
		{"role":"assistant","parts":[{"type":"reasoning","content":"Hm."},{"type":"tool_call","id":"c1","name":"f","arguments":{"a":1}}]},
		{"role":"tool","parts":[{"type":"tool_call_response","id":"c1","response":"no","is_error":true}]}]`,
	"OpenAI": `{"messages":[{"role":"developer","content":"Be brief."},
		{"role":"user","content":[{"type":"text","text":"See"},{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]},
		{"role":"assistant","content":null,"reasoning_content":"Hm.","tool_calls":[{"id":"c1","type":"function","function":{"name":"f","arguments":"{\"a\":1}"}}]},
		{"role":"tool","tool_call_id":"c1","content":"no","status":"error"}]}`,
	"Anthropic": `{"system":[{"type":"text","text":"Be brief."}],"messages":[
		{"role":"user","content":[{"type":"text","text":"See"},{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AAAA"}}]},
		{"role":"assistant","content":[{"type":"thinking","thinking":"Hm.","signature":"s"},{"type":"tool_use","id":"c1","name":"f","input":{"a":1}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1","is_error":true,"content":[{"type":"text","text":"no"}]}]}]}`,
	"Vercel": `{"system":"Be brief.","prompt":[{"role":"user","content":[{"type":"text","text":"See"},{"type":"file","mediaType":"image/png","data":"AAAA"}]},
		{"role":"assistant","content":[{"type":"reasoning","text":"Hm."},{"type":"tool-call","toolCallId":"c1","toolName":"f","input":{"a":1}}]},
		{"role":"tool","content":[{"type":"tool-result","toolCallId":"c1","output":{"type":"error-text","value":"no"}}]}]}`,
	"Bedrock": `{"system":[{"text":"Be brief."}],"messages":[{"role":"user","content":[{"text":"See"},{"image":{"format":"png","source":{"bytes":"AAAA"}}}]},
		{"role":"assistant","content":[{"reasoningContent":{"reasoningText":{"text":"Hm."}}},{"toolUse":{"toolUseId":"c1","name":"f","input":{"a":1}}}]},
		{"role":"user","content":[{"toolResult":{"toolUseId":"c1","status":"error","content":[{"text":"no"}]}}]}]}`,
	"Haystack": `{"messages":[{"role":"system","content":[{"text":"Be brief."}]},{"role":"user","content":[{"text":"See"},{"image":{"base64_image":"AAAA","mime_type":"image/png"}}]},
		{"role":"assistant","content":[{"reasoning":{"reasoning_text":"Hm."}},{"tool_call":{"id":"c1","tool_name":"f","arguments":{"a":1}}}]},
		{"role":"tool","content":[{"tool_call_result":{"result":"no","error":true,"origin":{"id":"c1"}}}]}]}`,
	"LangChain": `{"messages":[[["system","Be brief."],
		{"lc":1,"type":"constructor","id":["langchain_core","messages","HumanMessage"],"kwargs":{"content":[{"type":"text","text":"See"},{"type":"image_url","image_url":"data:image/png;base64,AAAA"}]}},
		{"type":"AIMessageChunk","content":"","additional_kwargs":{"reasoning_content":"Hm."},"tool_calls":[{"name":"f","args":{"a":1},"id":"c1","type":"tool_call"}]},
		{"type":"tool","data":{"content":"no","tool_call_id":"c1","status":"error"}}]]}`,
}

func TestEveryShapeReadsAsTheSameExchange(t *testing.T) {
	for name, text := range exchanges {
		messages := NewReader().Read(text, trajectory.RoleUser).Messages
		if got := lines(messages); got != exchange {
			t.Errorf("%s reads as\n%s", name, got)
		}
		var written []string
		for _, m := range messages {
			written = append(written, WriteMessage(m))
		}
		if got := lines(NewReader().Read("["+strings.Join(written, ",")+"]", trajectory.RoleUser).Messages); got != exchange {
			t.Errorf("%s, written and read again, is\n%s", name, got)
		}
	}
}

var others = map[string]string{
	`{"config":{"system_instruction":{"parts":[{"text":"S"}]}},"contents":[{"role":"user","parts":[{"inline_data":{"mime_type":"audio/wav","data":"AA"}}]},
	  {"role":"model","parts":[{"text":"Hm.","thought":true},{"function_call":{"name":"f"}}]},{"role":"user","parts":[{"function_response":{"name":"f","response":{"ok":1}}}]}]}`: "system: S\nuser: media audio/wav data:audio/wav;base64,AA\nassistant: reasoning Hm. | tool_call f {}\ntool: tool_result f {\"ok\":1}",
	`{"model":"m","instructions":"S","input":[{"role":"user","content":[{"type":"input_text","text":"U"}]},{"type":"reasoning","summary":[{"type":"summary_text","text":"Hm."}]},
	  {"type":"function_call","id":"item","call_id":"c1","name":"f","arguments":"{}"},{"type":"function_call_output","call_id":"c1","output":"ok"}]}`: "system: S\nuser: U\nassistant: reasoning Hm.\nassistant: tool_call c1 f {}\ntool: tool_result c1 ok",
	`{"message":{"role":"model","content":[{"reasoning":"Hm."},{"media":{"url":"https://example.com/a.png"}},{"toolRequest":{"ref":"c1","name":"f","input":{}}}]}}`: "assistant: reasoning Hm. | media https://example.com/a.png | tool_call c1 f {}",
	// LangChain keeps the provider's own calls under additional_kwargs, and those that it could not parse apart.
	`{"type":"ai","content":"","additional_kwargs":{"tool_calls":[{"id":"c1","function":{"name":"f","arguments":"{ \"a\":1}"}}]}}`:              "assistant: tool_call c1 f { \"a\":1}",
	`{"type":"ai","content":"","additional_kwargs":{"function_call":{"name":"f","arguments":"{}"}},"tool_calls":[]}`:                            "assistant: tool_call f {}",
	`{"type":"ai","content":"","tool_calls":[{"id":"c1","name":"f","args":{}}],"invalid_tool_calls":[{"id":"c2","name":"g","args":"{\"a\":"}]}`: "assistant: tool_call c1 f {} | tool_call c2 g {\"a\":",
	`[{"role":"assistant","parts":[{"type":"text","content":"ResponseFunctionToolCall(arguments='{}', call_id='c1', name='f', id='item')"}]}]`:  "assistant: tool_call c1 f {}",
	`{"content":[{"id":"c1","arguments":"{}","name":"f"}],"finish_reason":"function_calls"}`:                                                    "assistant: tool_call c1 f {}",
	`[{"role":"assistant","parts":[{"type":"server_tool_call","name":"search"}]}]`:                                                              `assistant: other {"type":"server_tool_call","name":"search"}`,
	`[citation needed] is prose`: "user: [citation needed] is prose",
	`{"rows":3}`:                 "",
}

func TestOtherShapes(t *testing.T) {
	for text, want := range others {
		if got := lines(NewReader().Read(text, trajectory.RoleUser).Messages); got != want {
			t.Errorf("%s\nreads as\n%s\nwant\n%s", text, got, want)
		}
	}
}

func TestToolDefinitions(t *testing.T) {
	const schema = `{"properties":{"a":{"items":{"type":["string","null"]},"minItems":1,"type":"array"}},"type":"object"}`
	for name, text := range map[string]string{
		"OpenAI":    `[{"type":"function","function":{"name":"f","parameters":` + schema + `}}]`,
		"Anthropic": `[{"name":"f","input_schema":` + schema + `}]`,
		"Vercel":    `[` + canon.Marshal(`{"type":"function","name":"f","inputSchema":`+schema+`}`) + `]`,
		"Bedrock":   `[{"toolSpec":{"name":"f","inputSchema":{"json":` + schema + `}}}]`,
		"Haystack":  `[{"type":"haystack.tools.Tool","data":{"name":"f","parameters":` + schema + `}}]`,
		"Gemini": `[{"function_declarations":[{"name":"f","parameters":
			{"type":"OBJECT","properties":{"a":{"type":"ARRAY","min_items":"1","items":{"type":"STRING","nullable":true}}}}}]}]`,
	} {
		tools := NewReader().ReadTools(text)
		if len(tools) != 1 || tools[0].Name != "f" || strings.Replace(tools[0].Schema, `"nullable":true,`, "", 1) != schema {
			t.Errorf("%s reads as %v", name, tools)
		}
	}
}

func TestUsageIncludesCacheAndReasoning(t *testing.T) {
	for name, text := range map[string]string{
		"OpenAI":    `{"prompt_tokens":100,"completion_tokens":30,"total_tokens":130,"prompt_tokens_details":{"cached_tokens":20}}`,
		"Anthropic": `{"input_tokens":75,"output_tokens":30,"cache_read_input_tokens":20,"cache_creation_input_tokens":5}`,
		"MLflow":    `{"input_tokens":100,"output_tokens":30,"total_tokens":130,"cache_read_input_tokens":20}`,
		"Bedrock":   `{"inputTokens":80,"outputTokens":30,"totalTokens":130,"cacheReadInputTokens":20}`,
		"Gemini":    `{"promptTokenCount":100,"candidatesTokenCount":10,"thoughtsTokenCount":20,"totalTokenCount":130,"cachedContentTokenCount":20}`,
		"LangChain": `{"input_tokens":100,"output_tokens":30,"total_tokens":130,"input_token_details":{"cache_read":20}}`,
	} {
		if usage := ReadUsage(Parse(text)); Count(usage.Input) != 100 || Count(usage.Output) != 30 || Count(usage.CacheRead) != 20 {
			t.Errorf("%s reads as %s", name, canon.Marshal(usage))
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range exchanges {
		f.Add(text)
	}
	for text := range others {
		f.Add(text)
	}
	f.Add(`[{"functionDeclarations":[{"name":"f","parameters":{"type":"ARRAY","items":{"any_of":[{"type":"STRING","nullable":true,"enum":["a"]}]}}}]}]`)
	f.Fuzz(func(t *testing.T, text string) {
		reader := NewReader()
		reader.ReadTools(text)
		first := lines(reader.Read(text, trajectory.RoleUser).Messages)
		if again := lines(reader.Read(text, trajectory.RoleUser).Messages); again != first {
			t.Fatalf("a second reading gives\n%s\nafter\n%s", again, first)
		}
	})
}

// BenchmarkRead shows that the time for each byte does not grow with the size of hostile input.
func BenchmarkRead(b *testing.B) {
	for name, build := range map[string]func(n int) string{
		"nested lists":     func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) },
		"nested envelopes": func(n int) string { return strings.Repeat(`{"messages":`, n) + "[]" + strings.Repeat("}", n) },
		"many parts":       func(n int) string { return `{"role":"user","content":[` + strings.Repeat(`{"x":1},`, n) + `{}]}` },
		"many keys":        func(n int) string { return `{"role":"assistant",` + strings.Repeat(`"x":1,`, n) + `"y":1}` },
		"many messages": func(n int) string {
			return "[" + strings.Repeat(`{"role":"tool","content":{"name":"f","input_schema":{}}},`, n) + "{}]"
		},
	} {
		for _, n := range []int{10_000, 100_000} {
			text := build(n)
			b.Run(fmt.Sprint(name, " ", n), func(b *testing.B) {
				b.SetBytes(int64(len(text)))
				for b.Loop() {
					NewReader().Read(text, trajectory.RoleUser)
				}
			})
		}
	}
}
