package sdk_test

import (
	"context"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/backstep-dev/backstep/sdk"
)

func openAIClient(baseURL string) *openai.Client {
	return new(openai.NewClient(option.WithBaseURL(baseURL), option.WithAPIKey(apiKey), option.WithMiddleware(sdk.OpenAIMiddleware)))
}

func openAIBody(request string) option.RequestOption {
	return option.WithRequestBody("application/json", []byte(request))
}

func TestOpenAIChat(t *testing.T) {
	const (
		request = `{"model":"m","temperature":0,"top_p":0.9,"seed":9007199254740993,"max_completion_tokens":50,"stop":"END",
			"tool_choice":"required","parallel_tool_calls":false,"api_key":"` + apiKey + `",
			"response_format":{"type":"json_schema","json_schema":{"schema":{"properties":{"headers":{}}}}},
			"tools":[{"type":"function","function":{"name":"find","description":"Find.","strict":true,"parameters":{"type":"object"}}}],
			"messages":[{"role":"system","content":"Be kind."},
				{"role":"user","content":[{"type":"text","text":"Hi"},{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]},
				{"role":"assistant","tool_calls":[{"id":"c0","type":"function","function":{"name":"find","arguments":"{\"id\": 9007199254740993}"}}]},
				{"role":"tool","tool_call_id":"c0","content":"none"}]}`
		usage = `"usage":{"prompt_tokens":30,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":20},"completion_tokens_details":{"reasoning_tokens":2}}`
		whole = `{"id":"r1","model":"m-1",` + usage + `,"choices":[{"finish_reason":"tool_calls","message":{"role":"assistant","content":"Voilà",
			"tool_calls":[{"id":"c1","type":"function","function":{"name":"find","arguments":"{\"id\": 1"}},
				{"id":"c2","type":"function","function":{"name":"find","arguments":"{}"}}]}}]}`
	)
	want := attrs{
		"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "m",
		"gen_ai.request.temperature": 0.0, "gen_ai.request.top_p": 0.9, "gen_ai.request.seed": int64(9007199254740993),
		"gen_ai.request.max_tokens": 50, "gen_ai.request.stop_sequences": []any{"END"},
		"backstep.request.extra": jsonText(`{"tool_choice":"required","parallel_tool_calls":false,
			"response_format":{"type":"json_schema","json_schema":{"schema":{"properties":{"headers":{}}}}}}`),
		"gen_ai.tool.definitions": jsonText(`[{"type":"function","name":"find","description":"Find.","strict":true,"parameters":{"type":"object"}}]`),
		"gen_ai.input.messages": jsonText(`[{"role":"system","parts":[{"type":"text","content":"Be kind."}]},
			{"role":"user","parts":[{"type":"text","content":"Hi"},{"type":"blob","modality":"image","mime_type":"image/png","content":"AAAA"}]},
			{"role":"assistant","parts":[{"type":"tool_call","id":"c0","name":"find","arguments":"{\"id\": 9007199254740993}"}]},
			{"role":"tool","parts":[{"type":"tool_call_response","id":"c0","response":"none"}]}]`),
		"gen_ai.output.messages": jsonText(`[{"role":"assistant","finish_reason":"tool_calls","parts":[{"type":"text","content":"Voilà"},
			{"type":"tool_call","id":"c1","name":"find","arguments":"{\"id\": 1"},{"type":"tool_call","id":"c2","name":"find","arguments":"{}"}]}]`),
		"gen_ai.response.id": "r1", "gen_ai.response.model": "m-1", "gen_ai.response.finish_reasons": []any{"tool_calls"},
		"gen_ai.usage.input_tokens": 30, "gen_ai.usage.output_tokens": 7, "gen_ai.usage.cache_read.input_tokens": 20,
		"gen_ai.usage.reasoning.output_tokens": 2, "gen_ai.usage.cache_write.input_tokens": nil,
	}

	expectCall(t, want, serveJSON(whole), func(ctx context.Context, url string) (string, error) {
		reply, err := openAIClient(url).Chat.Completions.New(ctx, openai.ChatCompletionNewParams{}, openAIBody(request))
		if err != nil {
			return "", err
		}
		return reply.Choices[0].Message.Content, nil
	})
	expectCall(t, want, serveEvents(
		`{"id":"r1","model":"m-1","choices":[{"index":0,"delta":{"role":"assistant","content":"Voi"}}]}`,
		`{"choices":[{"index":0,"delta":{"content":"là","tool_calls":[{"index":0,"id":"c1","function":{"name":"find","arguments":"{\"id\""}}]}}]}`,
		`{"choices":[{"index":0,"delta":{"tool_calls":[{"index":1,"id":"c2","function":{"name":"find","arguments":"{}"}}]}}]}`,
		`{"choices":[{"index":0,"finish_reason":"tool_calls","delta":{"tool_calls":[{"index":0,"function":{"arguments":": 1"}}]}}]}`,
		`{"choices":[],`+usage+`}`,
		`[DONE]`,
	), func(ctx context.Context, url string) (text string, err error) {
		stream := openAIClient(url).Chat.Completions.NewStreaming(ctx, openai.ChatCompletionNewParams{}, openAIBody(request))
		for stream.Next() {
			for _, choice := range stream.Current().Choices {
				text += choice.Delta.Content
			}
		}
		return text, stream.Err()
	})
}

func TestOpenAIResponses(t *testing.T) {
	const (
		request = `{"model":"m","instructions":"Be kind.","max_output_tokens":50,"reasoning":{"effort":"low"},
			"tools":[{"type":"function","name":"find","parameters":{"type":"object"}},
				{"type":"mcp","server_label":"crm","authorization":"` + apiKey + `","headers":{"X-Key":"` + apiKey + `"}}],
			"input":[{"role":"user","content":"Hi"},
				{"type":"reasoning","id":"rs","summary":[{"type":"summary_text","text":"Hmm"}],"encrypted_content":"abc"},
				{"type":"function_call","call_id":"c0","name":"find","arguments":"{}"},
				{"type":"function_call_output","call_id":"c0","output":"none"}]}`
		whole = `{"id":"r1","model":"m-1","status":"completed","error":null,` +
			`"usage":{"input_tokens":30,"output_tokens":7,"input_tokens_details":{"cached_tokens":20}},` +
			`"output":[{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Voilà"}]},` +
			`{"type":"function_call","id":"fc","call_id":"c1","name":"find","arguments":"{\"id\": 1"}]}`
		created = `{"type":"response.created","response":{"id":"r1","status":"in_progress","output":[]}}`
		delta   = `{"type":"response.output_text.delta","output_index":0,"delta":"Voilà"}`
	)
	want := attrs{
		"gen_ai.request.max_tokens": 50, "backstep.request.extra": jsonText(`{"reasoning":{"effort":"low"}}`),
		"gen_ai.system_instructions": jsonText(`[{"type":"text","content":"Be kind."}]`),
		"gen_ai.tool.definitions": jsonText(`[{"type":"function","name":"find","parameters":{"type":"object"}},
			{"type":"mcp","name":"mcp","server_label":"crm"}]`),
		"gen_ai.input.messages": jsonText(`[{"role":"user","parts":[{"type":"text","content":"Hi"}]},
			{"role":"assistant","parts":[{"type":"reasoning","content":"Hmm","id":"rs","encrypted_content":"abc"},
				{"type":"tool_call","id":"c0","name":"find","arguments":"{}"}]},
			{"role":"tool","parts":[{"type":"tool_call_response","id":"c0","response":"none"}]}]`),
		"gen_ai.output.messages": jsonText(`[{"role":"assistant","finish_reason":"tool_calls","parts":[{"type":"text","content":"Voilà"},
			{"type":"tool_call","id":"c1","name":"find","arguments":"{\"id\": 1"}]}]`),
		"gen_ai.response.id": "r1", "gen_ai.usage.input_tokens": 30, "gen_ai.usage.output_tokens": 7, "gen_ai.usage.cache_read.input_tokens": 20,
	}
	streamed := func(ctx context.Context, url string) (text string, err error) {
		stream := openAIClient(url).Responses.NewStreaming(ctx, responses.ResponseNewParams{}, openAIBody(request))
		for stream.Next() {
			text += stream.Current().Delta
		}
		return text, stream.Err()
	}

	expectCall(t, want, serveJSON(whole), func(ctx context.Context, url string) (string, error) {
		reply, err := openAIClient(url).Responses.New(ctx, responses.ResponseNewParams{}, openAIBody(request))
		if err != nil {
			return "", err
		}
		return reply.OutputText(), nil
	})
	expectCall(t, want, serveEvents(created, delta, `{"type":"response.completed","response":`+whole+`}`), streamed)

	const partial = `[{"role":"assistant","parts":[{"type":"text","content":"Voilà"}]}]`
	expectCall(t, attrs{"error.type": "incomplete_response", "gen_ai.output.messages": jsonText(partial)}, serveEvents(created, delta), streamed)
	expectCall(t, attrs{"gen_ai.response.finish_reasons": []any{"length"}}, serveEvents(created, delta,
		`{"type":"response.incomplete","response":{"status":"incomplete","incomplete_details":{"reason":"max_output_tokens"}}}`), streamed)
}
