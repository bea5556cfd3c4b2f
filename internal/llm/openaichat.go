package llm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/respjson"
	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/trajectory"
)

const maxReplyBytes = 32 << 20

// openAIChat speaks Chat Completions. The official client retries rate limits, timeouts and
// server errors twice, honouring Retry-After.
type openAIChat struct {
	service openai.ChatCompletionService
	// limitField names the cap on output. OpenAI's newer models refuse max_tokens, which is the
	// only name that many compatible servers know.
	limitField string
}

func newOpenAIChat(address *url.URL, key string) *openAIChat {
	options := []option.RequestOption{
		option.WithBaseURL(address.String()),
		// A redirect would lead to an address that the config does not name.
		option.WithHTTPClient(&http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}),
		option.WithMiddleware(func(request *http.Request, next option.MiddlewareNext) (*http.Response, error) {
			response, err := next(request)
			if err == nil {
				response.Body = http.MaxBytesReader(nil, response.Body, maxReplyBytes)
			}
			return response, err
		}),
	}
	if key != "" {
		options = append(options, option.WithAPIKey(key))
	}
	// Unlike openai.NewClient, a bare service reads nothing from the environment.
	chat := &openAIChat{service: openai.NewChatCompletionService(options...), limitField: "max_tokens"}
	if host := address.Hostname(); strings.HasSuffix(host, ".openai.com") || strings.HasSuffix(host, ".azure.com") {
		chat.limitField = "max_completion_tokens"
	}
	return chat
}

func (c *openAIChat) complete(ctx context.Context, call *trajectory.ModelCall) error {
	body, err := json.Marshal(chatRequest(call, c.limitField))
	if err != nil {
		return fmt.Errorf("the recorded request cannot be written as JSON: %w", err)
	}
	completion, err := c.send(ctx, body)
	if err != nil {
		return err
	}
	choice := completion.Choices[0]
	call.ResponseModel, call.FinishReason = completion.Model, trajectory.FinishReason(choice.FinishReason)
	call.Output = chatReply(choice.Message)
	usage := completion.Usage
	call.Usage = trajectory.Usage{
		Input:     reported(usage.PromptTokens, usage.JSON.PromptTokens),
		Output:    reported(usage.CompletionTokens, usage.JSON.CompletionTokens),
		CacheRead: reported(usage.PromptTokensDetails.CachedTokens, usage.PromptTokensDetails.JSON.CachedTokens),
		Reasoning: reported(usage.CompletionTokensDetails.ReasoningTokens, usage.CompletionTokensDetails.JSON.ReasoningTokens),
	}
	return nil
}

// send returns a completion that has a choice. It reads failures itself, since the client knows
// only OpenAI's shape for them.
func (c *openAIChat) send(ctx context.Context, request []byte) (*openai.ChatCompletion, error) {
	var response *http.Response
	_, err := c.service.New(ctx, openai.ChatCompletionNewParams{}, option.WithRequestBody("application/json", request),
		option.WithResponseInto(&response), option.WithResponseBodyInto(&response))
	if response == nil || ctx.Err() != nil {
		return nil, cmp.Or(err, ctx.Err())
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, fmt.Errorf("the reply is over %d MiB", maxReplyBytes>>20)
	} else if err != nil {
		return nil, err
	}
	// Some gateways report a failure in the body of a 200.
	if failure := gjson.GetBytes(body, "error"); response.StatusCode >= http.StatusMultipleChoices || failure.IsObject() || failure.Str != "" {
		reason := cmp.Or(failure.Get("message").Str, failure.Str, gjson.GetBytes(body, "message").Str, strings.TrimSpace(string(body)), "no reason given")
		return nil, fmt.Errorf("answered %d %s: %s", response.StatusCode, http.StatusText(response.StatusCode), reason)
	}
	completion := &openai.ChatCompletion{}
	if json.Unmarshal(body, completion) != nil || len(completion.Choices) == 0 {
		return nil, errors.New("the reply holds no choices; check that base_url is that of a Chat Completions API")
	}
	return completion, nil
}

func reported(tokens int64, field respjson.Field) *int64 {
	if !field.Valid() {
		return nil
	}
	return &tokens
}

func chatReply(reply openai.ChatCompletionMessage) *trajectory.Message {
	message := &trajectory.Message{Role: trajectory.RoleAssistant}
	text := cmp.Or(reply.Content, reply.Refusal)
	// Mistral's reasoning models answer with a list of parts.
	if content := gjson.Parse(reply.JSON.Content.Raw()); content.IsArray() {
		text = ""
		for _, part := range content.Get(`#(type=="text")#.text`).Array() {
			text += part.Str
		}
	}
	if text != "" {
		message = trajectory.TextMessage(trajectory.RoleAssistant, text)
	}
	for _, call := range reply.ToolCalls {
		message.Parts = append(message.Parts, trajectory.Part{
			Type: trajectory.PartToolCall, CallID: call.ID, ToolName: call.Function.Name, Content: call.Function.Arguments,
		})
	}
	return message
}
