package app

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// paceCollector lets the heap grow by 128 MiB and a quarter between collections, unless GOGC is set. Go's default
// of doubling collects a small heap all the time, and doubles the peak of a large one.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	// Go also keeps a least heap of 4 MiB for each 100 percent.
	const headroom, leastLive = 128 << 20, 4 << 20
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	var adjust func(int)
	adjust = func(int) {
		metrics.Read(live)
		debug.SetGCPercent(25 + int(100*headroom/max(live[0].Value.Uint64(), leastLive))) //nolint:gosec // It is at most 3,225.
		runtime.AddCleanup(new(*int), adjust, 0)
	}
	adjust(0)
}
