package ingest

import "sync/atomic"

// budget bounds the bytes of all requests in flight. Nobody waits for it: a request that holds a
// part and waits for more could wait for ever, and an exporter has a queue of its own to wait in.
type budget struct {
	limit int64
	used  atomic.Int64
}

// claim is one request's share of a budget.
type claim struct {
	budget *budget
	bytes  int64
}

// resize reports whether the claim now has the given size. Shrinking always succeeds.
func (c *claim) resize(bytes int64) bool {
	for more := bytes - c.bytes; ; {
		used := c.budget.used.Load()
		if used+more > c.budget.limit {
			return false
		}
		if c.budget.used.CompareAndSwap(used, used+more) {
			c.bytes = bytes
			return true
		}
	}
}
