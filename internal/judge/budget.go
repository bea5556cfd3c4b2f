package judge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/trajectory"
)

// ErrOverBudget refuses a call that the day's budget has no room for.
var ErrOverBudget = errors.New("the judge's budget for today is spent")

// Spend is what calls cost. Tokens are counted only of models whose price is unknown.
type Spend struct {
	CostUSD        float64
	UnpricedTokens int64
}

// Call is a call that was paid for.
type Call struct {
	Project string
	TraceID pcommon.TraceID
	// Request is a hash of the model and the prompt.
	Request string
	Time    time.Time
	Spend
	// Answer is empty unless it was valid.
	Answer string
}

// Ledger keeps the calls, as a cache and as the account of the budget.
type Ledger interface {
	PutJudgeCall(ctx context.Context, call Call) error
	JudgeAnswer(ctx context.Context, project, request string) (string, error)
	JudgeSpend(ctx context.Context, day time.Time) (Spend, error)
}

type budget struct {
	most  Spend
	price func(*trajectory.Run)

	mu       sync.Mutex
	underWay Spend
}

// cost estimates the usage that a call does not state.
func (b *budget) cost(call trajectory.ModelCall) Spend {
	const usualAnswer = 500
	prompt := 0
	for _, m := range call.Input {
		prompt += len(m.Text())
	}
	call.Usage.Input, call.Usage.Output = cmp.Or(call.Usage.Input, new(int64(prompt/bytesPerToken))), cmp.Or(call.Usage.Output, new(int64(usualAnswer)))
	b.price(&trajectory.Run{Steps: []*trajectory.Step{{ModelCall: &call, Start: time.Now()}}})
	if call.CostUSD != nil {
		return Spend{CostUSD: *call.CostUSD}
	}
	return Spend{UnpricedTokens: *call.Usage.Input + *call.Usage.Output}
}

// reserve holds room for a request until release, by which time the ledger must have the call.
func (b *budget) reserve(ctx context.Context, ledger Ledger, request trajectory.ModelCall) (release func(), _ error) {
	needed := b.cost(request)
	b.mu.Lock()
	defer b.mu.Unlock()
	spent, err := ledger.JudgeSpend(ctx, time.Now())
	switch {
	case err != nil:
		return nil, err
	case needed.CostUSD > 0 && spent.CostUSD+b.underWay.CostUSD+needed.CostUSD > b.most.CostUSD:
		return nil, fmt.Errorf("%w: judge.max_daily_cost_usd is %g", ErrOverBudget, b.most.CostUSD)
	case needed.UnpricedTokens > 0 && spent.UnpricedTokens+b.underWay.UnpricedTokens+needed.UnpricedTokens > b.most.UnpricedTokens:
		return nil, fmt.Errorf("%w: judge.max_daily_tokens is %d", ErrOverBudget, b.most.UnpricedTokens)
	}
	b.underWay = Spend{b.underWay.CostUSD + needed.CostUSD, b.underWay.UnpricedTokens + needed.UnpricedTokens}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.underWay = Spend{b.underWay.CostUSD - needed.CostUSD, b.underWay.UnpricedTokens - needed.UnpricedTokens}
	}, nil
}
