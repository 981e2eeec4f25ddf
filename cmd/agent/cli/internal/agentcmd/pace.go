package agentcmd

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"example.com/muster/internal/notify"
)

const (
	paceEvery = 250 * time.Millisecond
	// busyBytes is what an agent under load allocates in paceEvery, at the least.
	busyBytes = 2 << 20
	// headroom is the garbage that a busy agent may gather between collections. smallestHeap is the runtime's own floor.
	headroom     = 32 << 20
	smallestHeap = 4 << 20
)

// paceCollector spares a small, busy agent a hundred collections a second, and leaves an idle or a large one as it is.
// It is the command's business, since a program that embeds an agent has its own heap.
func paceCollector(ctx context.Context) {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(samples)
	for percent := 100; ; {
		before := samples[0].Value.Uint64()
		if !notify.Sleep(ctx, paceEvery, nil) {
			return
		}
		metrics.Read(samples)
		if next := gcPercent(samples[0].Value.Uint64()-before, samples[1].Value.Uint64()); next != percent {
			percent = next
			debug.SetGCPercent(percent)
		}
	}
}

// gcPercent goes in whole hundreds, since each change stops the program for a moment.
func gcPercent(allocated, live uint64) int {
	if allocated < busyBytes {
		return 100
	}
	return 100 * int(max(headroom/max(live, smallestHeap), 1))
}
