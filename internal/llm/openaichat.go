package llm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/respjson"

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
	completion, err := c.service.New(ctx, openai.ChatCompletionNewParams{}, option.WithRequestBody("application/json", body))
	if refusal, ok := errors.AsType[*openai.Error](err); ok {
		return fmt.Errorf("answered %d %s: %s", refusal.StatusCode, http.StatusText(refusal.StatusCode), cmp.Or(refusal.Message, refusal.RawJSON(), "no reason given"))
	}
	if err != nil {
		return err
	}
	if completion == nil || len(completion.Choices) == 0 {
		return errors.New("the reply holds no choices; check that base_url is that of a Chat Completions API")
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

func reported(tokens int64, field respjson.Field) *int64 {
	if !field.Valid() {
		return nil
	}
	return &tokens
}

func chatReply(reply openai.ChatCompletionMessage) *trajectory.Message {
	message := &trajectory.Message{Role: trajectory.RoleAssistant}
	if text := cmp.Or(reply.Content, reply.Refusal); text != "" {
		message = trajectory.TextMessage(trajectory.RoleAssistant, text)
	}
	for _, call := range reply.ToolCalls {
		message.Parts = append(message.Parts, trajectory.Part{
			Type: trajectory.PartToolCall, CallID: call.ID, ToolName: call.Function.Name, Content: call.Function.Arguments,
		})
	}
	return message
}
