package api

import (
	"context"
	"sync"

	"github.com/backstep-dev/backstep/internal/store"
)

// maxAssembling bounds the traces that requests read at once, and with that their memory.
const maxAssembling = 8

// turns lets one request at a time read a trace, so that those who waited find it in the cache.
type turns struct {
	slots chan struct{}
	// reading has, for each trace that is being read, a channel that is closed at the end.
	reading sync.Map
}

// take waits for the trace, and then for a slot. Many requests for one trace so hold only one.
func (t *turns) take(ctx context.Context, key store.TraceKey) (release func(), _ error) {
	own := make(chan struct{})
	for other, taken := t.reading.LoadOrStore(key, own); taken; other, taken = t.reading.LoadOrStore(key, own) {
		select {
		case <-other.(chan struct{}): //nolint:forcetypeassert // Only such are stored.
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	leave := func() {
		t.reading.Delete(key)
		close(own)
	}
	select {
	case t.slots <- struct{}{}:
		return func() { <-t.slots; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}
