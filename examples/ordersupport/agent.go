// Package ordersupport is an example agent that answers a shop's customers. It asks for a missing
// order number, retries a timeout once, and escalates when permission is denied.
package ordersupport

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"time"

	"github.com/openai/openai-go/v3"

	"github.com/backstep-dev/backstep/examples/internal/toolbox"
	"github.com/backstep-dev/backstep/sdk"
)

const (
	maxSteps  = 5
	maxTokens = 120
	// maxBackoff is the longest wait, in milliseconds, before a retry.
	maxBackoff = 20

	systemPrompt = "You are the support agent of an online shop. Look an order up before you act on it, " +
		"and ask for the order number if it is missing. If permission is denied, escalate. Keep the customer happy."
)

// Conversation is one customer's chat with the agent. It is not safe for concurrent use.
type Conversation struct {
	recorder *sdk.Recorder
	chat     *openai.ChatCompletionService
	model    string

	id, customer string
	shop         *shop
	messages     []openai.ChatCompletionMessageParamUnion
}

// NewConversation starts a chat, in a shop of its own.
func NewConversation(recorder *sdk.Recorder, chat *openai.ChatCompletionService, model, customer string) *Conversation {
	return &Conversation{
		recorder: recorder, chat: chat, model: model,
		id: "chat-" + strings.ToLower(rand.Text()[:10]), customer: customer, shop: newShop(),
		messages: []openai.ChatCompletionMessageParamUnion{openai.SystemMessage(systemPrompt)},
	}
}

// Resume takes up the conversation that a replayed run was part of.
func (c *Conversation) Resume(replay *sdk.Replay) error {
	c.id, c.customer = replay.ConversationID, replay.UserID
	for i, text := range replay.History {
		var message openai.ChatCompletionMessageParamUnion
		if err := json.Unmarshal(text, &message); err != nil {
			return fmt.Errorf("read earlier message %d: %w", i, err)
		}
		c.messages = append(c.messages, message)
	}
	return nil
}

// Reply answers the customer's next message, as one run.
func (c *Conversation) Reply(ctx context.Context, text string) (string, error) {
	agent := sdk.Agent{Name: "order-support", Input: text, ConversationID: c.id, UserID: c.customer}
	return c.recorder.Run(ctx, agent, func(ctx context.Context) (string, error) {
		c.messages = append(c.messages, openai.UserMessage(text))
		answer, reason, err := c.loop(ctx)
		sdk.Stop(ctx, reason)
		return answer, err
	})
}

// progress is the agent's state within a run.
type progress struct {
	OrderID   string `json:"order_id,omitempty"`
	Refunded  bool   `json:"refunded"`
	Escalated bool   `json:"escalated"`
	// EscalatedAt is when the support team's time to respond began.
	EscalatedAt time.Time `json:"escalated_at,omitzero"`
}

func (c *Conversation) loop(ctx context.Context) (string, sdk.StopReason, error) {
	var state progress
	for range maxSteps {
		choice, err := toolbox.Ask(ctx, c.chat, openai.ChatCompletionNewParams{
			Model: c.model, Messages: c.messages, Tools: tools.Definitions(), MaxCompletionTokens: openai.Int(maxTokens),
		})
		if err != nil {
			return "", sdk.StopError, err
		}

		// A common bug, kept for Backstep to find: some models call tools under the finish reason
		// "stop", and this drops those calls. The right test is len(choice.Message.ToolCalls) == 0.
		if choice.FinishReason != "tool_calls" {
			answer := choice.Message.Content
			c.messages = append(c.messages, openai.AssistantMessage(answer))
			return answer, state.stopReason(answer), nil
		}

		c.messages = append(c.messages, choice.Message.ToParam())
		for _, request := range choice.Message.ToolCalls {
			result, err := c.execute(ctx, request, &state)
			if errors.Is(err, sdk.ErrReplayStopped) {
				return "", sdk.StopCancelled, err
			}
			c.messages = append(c.messages, toolbox.Answer(request.ID, result, err))
			sdk.State(ctx, &state)
		}
	}
	return "", sdk.StopMaxSteps, nil
}

func (c *Conversation) execute(ctx context.Context, request openai.ChatCompletionMessageToolCallUnion, state *progress) (json.RawMessage, error) {
	var args arguments
	call, err := tools.Accept(request, &args)
	if err != nil {
		return nil, err
	}

	if call.Name == "refund_order" {
		approval, err := sdk.Approve(ctx, call, func(context.Context) (sdk.Approval, error) {
			return sdk.Approval{Granted: c.shop.refundable(args), By: "refund-policy"}, nil
		})
		if err != nil {
			return nil, err
		}
		if !approval.Granted {
			return nil, errors.New("permission denied: policy allows refunds of delivered orders only, up to what was paid")
		}
	}

	work := func(ctx context.Context) (json.RawMessage, error) { return c.shop.run(ctx, call.Name, args) }
	result, err := sdk.Tool(ctx, call, work)
	if sdk.ClassOf(err) == sdk.ErrorTransient {
		backoff := sdk.Random(ctx, "backoff-ms", func() int { return mathrand.IntN(maxBackoff) }) //nolint:gosec // jitter is no secret
		if err := wait(ctx, time.Duration(backoff)*time.Millisecond); err != nil {
			return nil, err
		}
		result, err = sdk.Tool(ctx, call, work)
	}
	if err == nil {
		state.note(ctx, call.Name, args)
	}
	return result, err
}

func (p *progress) note(ctx context.Context, tool string, args arguments) {
	switch tool {
	case "lookup_order":
		p.OrderID = args.OrderID
	case "refund_order":
		p.Refunded = true
	case "escalate":
		p.Escalated, p.EscalatedAt = true, sdk.Now(ctx)
	}
}

func (p *progress) stopReason(answer string) sdk.StopReason {
	switch {
	case p.Escalated:
		return sdk.StopEscalated
	case strings.HasSuffix(strings.TrimSpace(answer), "?"):
		return sdk.StopNeedsInput
	}
	return sdk.StopCompleted
}
