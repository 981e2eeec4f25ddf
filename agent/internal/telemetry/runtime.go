package telemetry

import (
	"runtime/debug"
	"runtime/metrics"
)

// addRuntime declares Consul's runtime gauges. Unlike ReadMemStats, reading them does not stop the world.
func (r *Registry) addRuntime() {
	for _, g := range []struct{ name, help, source string }{
		{"alloc_bytes", "Bytes in heap objects.", "/memory/classes/heap/objects:bytes"},
		{"sys_bytes", "Bytes that the Go runtime has mapped.", "/memory/classes/total:bytes"},
		{"heap_objects", "Objects on the heap.", "/gc/heap/objects:objects"},
		{"num_goroutines", "Goroutines that exist.", "/sched/goroutines:goroutines"},
		{"total_gc_runs", "Garbage collections since start.", "/gc/cycles/total:gc-cycles"},
		{"malloc_count", "Heap objects allocated since start.", "/gc/heap/allocs:objects"},
		{"free_count", "Heap objects freed since start.", "/gc/heap/frees:objects"},
	} {
		r.Gauge("runtime."+g.name, g.help, func() float64 {
			sample := []metrics.Sample{{Name: g.source}}
			metrics.Read(sample)
			return float64(sample[0].Value.Uint64())
		})
	}
	r.Gauge("runtime.total_gc_pause_ns", "Nanoseconds of garbage collection pauses since start.", func() float64 {
		var stats debug.GCStats
		debug.ReadGCStats(&stats)
		return float64(stats.PauseTotal)
	})
}
