package replay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/backstep-dev/backstep/trajectory"
)

var (
	errOverBudget = errors.New("the replay reached its limit")
	errOverCalls  = errors.New("the fork reached its limit")
)

// caller makes one fork's live calls, and counts them against its limit.
type caller struct {
	world           World
	most            int
	begun, answered atomic.Int64
}

func (c *caller) complete(ctx context.Context, request trajectory.ModelCall) (*trajectory.ModelCall, error) {
	if c.begun.Add(1) > int64(c.most) {
		return nil, fmt.Errorf("%w of %d live model calls without an answer", errOverCalls, c.most)
	}
	if c.world.Model == nil {
		return nil, errors.New("a live model call is needed, and no provider is configured")
	}
	call, err := c.world.Model.Complete(ctx, request)
	if err == nil {
		c.answered.Add(1)
	}
	return call, err
}

// stopReasonFor says how a fork that ended early is recorded to have stopped.
func stopReasonFor(ctx context.Context, err error) trajectory.StopReason {
	switch {
	case errors.Is(err, ErrNeedsInput):
		return trajectory.StopNeedsInput
	case errors.Is(err, errOverCalls):
		return trajectory.StopMaxSteps
	case errors.Is(err, errOverBudget):
		return trajectory.StopBudget
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return trajectory.StopTimeout
	case ctx.Err() != nil:
		return trajectory.StopCancelled
	}
	return trajectory.StopError
}

// Spend counts model calls.
type Spend struct {
	Calls         int
	Input, Output int64
	// CostUSD leaves out the calls whose price is unknown, and Unpriced counts their tokens.
	CostUSD  float64
	Unpriced int64
}

// Plus returns the sum of s and n times other.
func (s Spend) Plus(other Spend, n int) Spend {
	times := int64(n)
	return Spend{
		s.Calls + n*other.Calls, s.Input + times*other.Input, s.Output + times*other.Output,
		s.CostUSD + float64(n)*other.CostUSD, s.Unpriced + times*other.Unpriced,
	}
}

// Pricer sets the costs of a run's model calls.
type Pricer = func(*trajectory.Run)

// Estimate prices calls by their usage or, where that is unknown, by their size.
func Estimate(price Pricer, calls ...trajectory.ModelCall) Spend {
	var sum Spend
	var sizes promptSizes
	for _, call := range calls {
		if call.Usage.Input == nil {
			call.Usage = trajectory.Usage{Input: new(sizes.of(&call)), Output: call.Usage.Output}
		}
		if call.Usage.Output == nil {
			call.Usage.Output = new(tokensOf(call.Output))
		}
		call.CostUSD = nil
		price(&trajectory.Run{Steps: []*trajectory.Step{{ModelCall: &call, Start: time.Now()}}})
		one := Spend{Calls: 1, Input: *call.Usage.Input, Output: *call.Usage.Output}
		if call.CostUSD == nil {
			one.Unpriced = one.Input + one.Output
		} else {
			one.CostUSD = *call.CostUSD
		}
		sum = sum.Plus(one, 1)
	}
	return sum
}

// Rough sizes, for what no provider has counted.
const bytesPerToken, tokensPerMedia, tokensPerMessage = 4, 1000, 4

// promptSizes counts only what is new in a prompt that continues the one before.
type promptSizes struct {
	last   []*trajectory.Message
	tokens int64
}

func (s *promptSizes) of(call *trajectory.ModelCall) int64 {
	if n := len(s.last); n == 0 || n > len(call.Input) || s.last[0] != call.Input[0] || s.last[n-1] != call.Input[n-1] {
		*s = promptSizes{}
	}
	for _, m := range call.Input[len(s.last):] {
		s.tokens += tokensOf(m)
	}
	s.last = call.Input
	tokens := s.tokens
	for _, tool := range call.Tools {
		tokens += int64(len(tool.Name)+len(tool.Description)+len(tool.Schema)) / bytesPerToken
	}
	return tokens
}

func tokensOf(m *trajectory.Message) int64 {
	if m == nil {
		return 0
	}
	tokens := int64(tokensPerMessage)
	for _, part := range m.Parts {
		if part.Type == trajectory.PartMedia {
			tokens += tokensPerMedia
		} else {
			tokens += int64(len(part.Content)) / bytesPerToken
		}
	}
	return tokens
}

// Budget caps what the forks of one replay spend together. A call is refused if its prompt would
// pass a cap. Its reply's length cannot be known, so the last replies can still exceed one.
type Budget struct {
	// AllTokens has the cap on tokens count every call, and not only those of unknown price.
	AllTokens bool

	maxCostUSD float64
	maxTokens  int64
	price      Pricer

	mu sync.Mutex
	// Each call under way is reckoned to use as much as the largest so far.
	spent, underWay, largest Spend
	changed                  chan struct{}
	reached                  error
}

// NewBudget returns a budget with the given caps.
func NewBudget(maxCostUSD float64, maxTokens int64, price Pricer) *Budget {
	return &Budget{maxCostUSD: maxCostUSD, maxTokens: maxTokens, price: price, changed: make(chan struct{})}
}

// Spent returns what the answered calls used.
func (b *Budget) Spent() Spend {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.spent
}

// Reached returns the error of the first call that was refused, or nil.
func (b *Budget) Reached() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.reached
}

// Check returns an error if a spend is over a cap.
func (b *Budget) Check(spend Spend) error {
	tokens := spend.Unpriced
	if b.AllTokens {
		tokens = spend.Input + spend.Output
	}
	switch {
	case spend.CostUSD > b.maxCostUSD:
		return fmt.Errorf("%w of $%g", errOverBudget, b.maxCostUSD)
	case tokens > b.maxTokens:
		return fmt.Errorf("%w of %d tokens", errOverBudget, b.maxTokens)
	}
	return nil
}

// Meter returns a model whose calls count against the budget.
func (b *Budget) Meter(model Model) Model { return metered{b, model} }

type metered struct {
	*Budget
	model Model
}

func (m metered) Complete(ctx context.Context, request trajectory.ModelCall) (*trajectory.ModelCall, error) {
	reserved, err := m.reserve(ctx, Estimate(m.price, unanswered(request)))
	if err != nil {
		return nil, err
	}
	var used Spend
	defer func() { m.settle(reserved, used) }()
	call, err := m.model.Complete(ctx, request)
	if err == nil {
		used = Estimate(m.price, *call)
	}
	return call, err
}

// reserve waits while the calls under way may use up what is left.
func (b *Budget) reserve(ctx context.Context, prompt Spend) (Spend, error) {
	for {
		b.mu.Lock()
		if b.reached == nil {
			b.reached = b.Check(b.spent.Plus(prompt, 1))
		}
		reached, changed := b.reached, b.changed
		if reached == nil && (b.underWay.Calls == 0 || b.Check(b.spent.Plus(b.underWay, 1).Plus(prompt, 1)) == nil) {
			reserved := larger(prompt, b.largest)
			b.underWay = b.underWay.Plus(reserved, 1)
			b.mu.Unlock()
			return reserved, nil
		}
		if b.mu.Unlock(); reached != nil {
			return Spend{}, reached
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return Spend{}, ctx.Err()
		}
	}
}

func (b *Budget) settle(reserved, used Spend) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.underWay, b.spent, b.largest = b.underWay.Plus(reserved, -1), b.spent.Plus(used, 1), larger(used, b.largest)
	close(b.changed)
	b.changed = make(chan struct{})
}

func larger(a, b Spend) Spend {
	return Spend{1, max(a.Input, b.Input), max(a.Output, b.Output), max(a.CostUSD, b.CostUSD), max(a.Unpriced, b.Unpriced)}
}
