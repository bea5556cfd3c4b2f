package ingest

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// budget bounds the memory of all requests in flight. Nobody waits for bytes: a request that holds
// some and waits for more could wait for ever, and an exporter has a queue of its own to wait in.
type budget struct {
	// A project that holds no more than reserve may go that far past limit, so that the flood of
	// one project leaves room for the others.
	limit, reserve int64
	used           atomic.Int64
	// Decoding takes many times a request's size, so few requests do it at once. One project
	// gets half of the turns.
	decoding chan struct{}

	mu       sync.Mutex
	accounts map[string]*account
}

// account is what the requests of one project hold. It lasts as long as they do.
type account struct {
	claims   int
	bytes    int64
	decoding chan struct{}
}

// claim is one request's share of a budget.
type claim struct {
	budget  *budget
	project string
	account *account
	bytes   int64
}

func newBudget(limit, reserve int64) *budget {
	return &budget{limit: limit, reserve: reserve, decoding: make(chan struct{}, 2*runtime.GOMAXPROCS(0)), accounts: map[string]*account{}}
}

// open returns an empty claim, which must be closed.
func (b *budget) open(project string) *claim {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.accounts[project] == nil {
		b.accounts[project] = &account{decoding: make(chan struct{}, cap(b.decoding)/2)}
	}
	b.accounts[project].claims++
	return &claim{budget: b, project: project, account: b.accounts[project]}
}

func (c *claim) close() {
	c.resize(0)
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	if c.account.claims--; c.account.claims == 0 {
		delete(c.budget.accounts, c.project)
	}
}

// resize reports whether the claim now has the given size. Shrinking always succeeds.
func (c *claim) resize(bytes int64) bool {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	more := bytes - c.bytes
	if !c.hasRoomFor(more) {
		return false
	}
	c.budget.used.Add(more)
	c.account.bytes += more
	c.bytes = bytes
	return true
}

// couldGrow reports whether there is room for more bytes now, and claims none of them.
func (c *claim) couldGrow(more int64) bool {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	return c.hasRoomFor(more)
}

func (c *claim) hasRoomFor(more int64) bool {
	limit := c.budget.limit
	if c.account.bytes+more <= c.budget.reserve {
		limit += c.budget.reserve
	}
	return more <= 0 || c.budget.used.Load()+more <= limit
}

// inTurn runs decode, unless ctx ends or patience runs out before it is the request's turn.
func (c *claim) inTurn(ctx context.Context, patience time.Duration, decode func()) bool {
	late := time.After(patience)
	for _, turns := range []chan struct{}{c.account.decoding, c.budget.decoding} {
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }() // Both turns last until decode returns.
		case <-late:
			return false
		case <-ctx.Done():
			return false
		}
	}
	decode()
	return true
}
