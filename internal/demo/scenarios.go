package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/openai/openai-go/v3"

	"github.com/backstep-dev/backstep/examples/ordersupport"
	"github.com/backstep-dev/backstep/examples/textsql"
	"github.com/backstep-dev/backstep/internal/demo/scripted"
	"github.com/backstep-dev/backstep/sdk"
)

// stagger spaces the scenarios' starts, so that a list of runs shows them in a steady order.
const stagger = 15 * time.Millisecond

// scenario is what a user says to an agent. Each message makes one run.
type scenario struct {
	sql      bool
	messages []string
}

func support(messages ...string) scenario { return scenario{messages: messages} }

func analyst(question string) scenario { return scenario{sql: true, messages: []string{question}} }

// scenarios only supply the user's words. What goes wrong follows from the shop's data and the
// scripted model's weaknesses.
var scenarios = []scenario{
	support("What is the status of order 1005?"),                    // loop
	support("Where is my order?", "It is 1001."),                    // asks for the number
	support("Please explain your returns policy."),                  // truncated_output
	support("Has order 1003 been delivered?"),                       // retries a timeout
	support("Please change the delivery address of order 1001."),    // unknown_tool
	analyst("How many orders are there?"),                           // passes at once
	support("Refund half of order 1002, the stand is missing."),     // invalid_arguments
	support("Where is order #1002?"),                                // rejected, then corrected
	support(`Refund order 1002, the 27" screen is cracked.`),        // malformed_arguments
	support("Refund order 1006, the desk wobbles."),                 // escalates
	support("This is urgent: where is order 1001?"),                 // unanswered_call
	support("Please refund order 1002, it arrived with a scratch."), // refunds
	analyst("Which client has spent the most?"),                     // critique and routing
	support("Please refund order 1004, the kettle leaks."),          // stopped_on_error
}

func (s scenario) play(ctx context.Context, recorder *sdk.Recorder, chat *openai.ChatCompletionService, customer string) error {
	answer := ordersupport.NewConversation(recorder, chat, scripted.Small, customer).Reply
	if s.sql {
		answer = textsql.Agent{Recorder: recorder, Chat: chat, Model: scripted.Small, StrongerModel: scripted.Large}.Answer
	}
	for _, message := range s.messages {
		if _, err := answer(ctx, message); err != nil {
			return fmt.Errorf("%q: %w", message, err)
		}
	}
	return nil
}
