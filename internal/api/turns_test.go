package api

import (
	"context"
	"testing"
	"testing/synctest"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/store"
)

func TestManyReadersOfOneTraceHoldOneSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		all, taken := &turns{slots: make(chan struct{}, maxAssembling)}, make(chan func(), 100)
		ask := func(id byte) {
			if release, err := all.take(ctx, store.TraceKey{ID: pcommon.TraceID{id}}); err == nil {
				taken <- release
			}
		}
		want := func(n int) {
			t.Helper()
			if synctest.Wait(); len(taken) != n {
				t.Fatalf("%d read at once, want %d", len(taken), n)
			}
		}
		for range 20 {
			go ask(0)
		}
		want(1)
		(<-taken)()
		want(1)
		for id := range byte(20) {
			go ask(id + 1)
		}
		want(maxAssembling)
	})
}
