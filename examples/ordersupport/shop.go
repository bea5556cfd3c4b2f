package ordersupport

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/examples/internal/toolbox"
	"github.com/backstep-dev/backstep/sdk"
)

var tools = toolbox.Box{
	toolbox.Define("lookup_order", "Get an order's item, total and status.", `{
		"type": "object", "required": ["order_id"], "additionalProperties": false,
		"properties": {"order_id": {"type": "string", "pattern": "^[0-9]+$"}}}`),
	toolbox.Define("refund_order", "Refund an amount, in dollars, of a delivered order.", `{
		"type": "object", "required": ["order_id", "amount", "reason"], "additionalProperties": false,
		"properties": {
			"order_id": {"type": "string", "pattern": "^[0-9]+$"},
			"amount": {"type": "number", "exclusiveMinimum": 0},
			"reason": {"type": "string"}}}`),
	toolbox.Define("search_help", "Search the shop's help articles.", `{
		"type": "object", "required": ["query"], "additionalProperties": false,
		"properties": {"query": {"type": "string"}}}`),
	toolbox.Define("escalate", "Hand the case to a person on the support team.", `{
		"type": "object", "required": ["summary"], "additionalProperties": false,
		"properties": {"summary": {"type": "string"}}}`),
}

// arguments holds the arguments of any of the tools.
type arguments struct {
	OrderID string  `json:"order_id"`
	Amount  float64 `json:"amount"`
	Query   string  `json:"query"`
}

const (
	refundLimit   = 500
	lookupTimeout = 120 * time.Millisecond
)

type order struct {
	ID      string  `json:"order_id"`
	Item    string  `json:"item"`
	Total   float64 `json:"total"`
	Status  string  `json:"status"`
	Arrives string  `json:"arrives,omitempty"`

	// archived orders time out the first time.
	archived    bool
	cardExpired bool
	refunded    float64
}

var articles = []sdk.Document{
	{ID: "shipping", Content: "Shipping is free above $50 and takes two to four working days."},
	{ID: "returns", Content: "You can return most items within 30 days of delivery. Pack the item with its accessories and manuals, " +
		"print the prepaid label from your account, and hand the parcel to any carrier's counter. We inspect returns within " +
		"three working days of their arrival and refund the card that paid for the order. Opened software, gift cards and " +
		"made-to-measure furniture cannot be returned unless they are faulty. For a faulty item the period is two years, " +
		"and you may choose between a repair, a replacement and a refund. Items over 30 kg are collected from your door, " +
		"on a day that you pick when you register the return."},
}

// shop stands in for the order, payment and ticket systems, with their delays and faults.
type shop struct {
	orders  map[string]*order
	tickets int
}

func newShop() *shop {
	s := &shop{orders: map[string]*order{}}
	for _, o := range []order{
		{ID: "1001", Item: "desk lamp", Total: 39.90, Status: "shipped", Arrives: "Thursday"},
		{ID: "1002", Item: "monitor", Total: 189, Status: "delivered"},
		{ID: "1003", Item: "bookshelf", Total: 120, Status: "delivered", archived: true},
		{ID: "1004", Item: "kettle", Total: 49.50, Status: "delivered", cardExpired: true},
		{ID: "1005", Item: "headphones", Total: 79, Status: "unknown"},
		{ID: "1006", Item: "standing desk", Total: 740, Status: "delivered"},
	} {
		s.orders[o.ID] = &o
	}
	return s
}

func (s *shop) run(ctx context.Context, tool string, args arguments) (json.RawMessage, error) {
	switch tool {
	case "lookup_order":
		return s.lookUp(ctx, args.OrderID)
	case "refund_order":
		return s.refund(ctx, args)
	case "search_help":
		return searchHelp(ctx, args.Query)
	case "escalate":
		return s.openTicket(ctx)
	}
	return nil, fmt.Errorf("the shop cannot %s", tool)
}

func (s *shop) lookUp(ctx context.Context, id string) (json.RawMessage, error) {
	found := s.orders[id]
	if found != nil && found.archived {
		found.archived = false
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		<-ctx.Done()
		return nil, sdk.ErrorTransient.Wrap(fmt.Errorf("the order service timed out: %w", ctx.Err()))
	}
	if err := wait(ctx, 15*time.Millisecond); err != nil {
		return nil, err
	}
	if found == nil {
		return nil, sdk.ErrorMissingInput.Wrap(fmt.Errorf("order %s was not found", id))
	}
	return json.Marshal(found)
}

func (s *shop) refundable(args arguments) bool {
	found := s.orders[args.OrderID]
	return found != nil && found.Status == "delivered" && found.refunded+args.Amount <= found.Total
}

func (s *shop) refund(ctx context.Context, args arguments) (json.RawMessage, error) {
	if err := wait(ctx, 60*time.Millisecond); err != nil {
		return nil, err
	}
	found := s.orders[args.OrderID]
	switch {
	case found == nil:
		return nil, sdk.ErrorMissingInput.Wrap(fmt.Errorf("order %s was not found", args.OrderID))
	case args.Amount > refundLimit:
		return nil, sdk.ErrorDenied.Wrap(fmt.Errorf("permission denied: refunds over $%d need a supervisor", refundLimit))
	case found.cardExpired:
		return nil, sdk.ErrorRecoverable.Wrap(errors.New("the payment provider declined the refund: the card has expired"))
	}
	found.refunded += args.Amount
	return json.Marshal(map[string]any{"refund_id": "R-" + found.ID, "amount": args.Amount, "status": "refunded"})
}

func (s *shop) openTicket(ctx context.Context) (json.RawMessage, error) {
	if err := wait(ctx, 25*time.Millisecond); err != nil {
		return nil, err
	}
	s.tickets++
	return json.Marshal(map[string]string{"ticket": fmt.Sprintf("T-%d", 500+s.tickets)})
}

func searchHelp(ctx context.Context, query string) (json.RawMessage, error) {
	found, err := sdk.Retrieve(ctx, "help-articles", query, func(ctx context.Context) ([]sdk.Document, error) {
		matches := []sdk.Document{}
		for _, article := range articles {
			if strings.Contains(strings.ToLower(query), strings.TrimSuffix(article.ID, "s")) {
				matches = append(matches, article)
			}
		}
		return matches, wait(ctx, 20*time.Millisecond)
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(found)
}

func wait(ctx context.Context, latency time.Duration) error {
	select {
	case <-time.After(latency):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
