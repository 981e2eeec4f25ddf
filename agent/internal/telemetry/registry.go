// Package telemetry collects an agent's metrics, writes them as Consul's JSON or as Prometheus text, and
// pushes them to statsd and its kin. Its memory is bounded whatever labels it is given.
//
// Names are dotted and have no prefix, such as "http.requests". Prometheus text adds the
// suffix "_total" to a Counter and "_seconds" to a Histogram. A Tally and a Timer have the
// names and types that Consul would give them.
package telemetry

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxSeries bounds the label combinations of one metric, and the libraries' metrics taken together.
const maxSeries = 1024

// Registry holds one agent's metrics. A nil Registry takes declarations and records nothing.
type Registry struct {
	prefix string
	// epoch is a whole number of windows, on the monotonic clock.
	epoch     time.Time
	libraries table
	dropped   atomic.Uint64
	filter    atomic.Pointer[Filter]
	pusher    atomic.Pointer[pusher]

	mu       sync.Mutex
	families []*family
	gauges   []gauge
}

// New returns a Registry that holds the gauges of the Go runtime and the process. Every name gets the prefix, if there is one.
func New(prefix string) *Registry {
	now := time.Now()
	r := &Registry{prefix: prefix, epoch: now.Add(-now.Sub(now.Truncate(window)))}
	r.filter.Store(&Filter{})
	r.addRuntime()
	r.addProcess()
	r.Gauge("telemetry.dropped_values", "Values not recorded since start, because their metric had too many series.",
		func() float64 { return float64(r.dropped.Load()) })
	return r
}

// now numbers the present window.
func (r *Registry) now() int64 { return int64(time.Since(r.epoch) / window) }

// family is a declared metric and its series.
type family struct {
	registry *Registry
	name     string
	help     string
	kind     kind
	labels   []string
	table
}

func (r *Registry) declare(name, help string, k kind, labels []string) *family {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.families, func(f *family) bool { return f.name == name && f.kind == k }); i >= 0 {
		return r.families[i]
	}
	f := &family{registry: r, name: name, help: help, kind: k, labels: labels}
	r.families = append(r.families, f)
	return f
}

func (f *family) record(value float64, labelValues []string) {
	if f == nil {
		return
	}
	var buf [128]byte
	key := buf[:0]
	for _, v := range labelValues {
		key = append(append(key, v...), 0)
	}
	now := f.registry.now()
	s := f.find(key)
	if s == nil {
		s = f.insert(key, now, newSeries(f.name, f.help, f.kind, pairUp(f.labels, labelValues)))
	}
	if s == nil {
		f.registry.dropped.Add(1)
		return
	}
	f.registry.put(s, value, now)
}

func (r *Registry) put(s *series, value float64, now int64) {
	if s.record(value, now) {
		if p := r.pusher.Load(); p != nil {
			p.send(&s.identity, value)
		}
	}
}

// Counter counts occurrences. The zero value records nothing.
type Counter struct{ family *family }

// Counter declares a counter with these label names. Declaring it again gives the same one.
func (r *Registry) Counter(name, help string, labels ...string) Counter {
	return Counter{r.declare(name, help, kindCounter, labels)}
}

// Inc adds one. It takes a value for each label.
func (c Counter) Inc(labelValues ...string) { c.family.record(1, labelValues) }

// Histogram records how long something takes. The zero value records nothing.
type Histogram struct{ family *family }

// Histogram declares a histogram with these label names. Declaring it again gives the same one.
func (r *Registry) Histogram(name, help string, labels ...string) Histogram {
	return Histogram{r.declare(name, help, kindHistogram, labels)}
}

// Observe records one duration. It takes a value for each label.
func (h Histogram) Observe(d time.Duration, labelValues ...string) {
	h.family.record(float64(d)/float64(time.Millisecond), labelValues)
}

// single is a metric with no labels. It exists from its declaration, so that a rate of it is never absent.
type single struct {
	registry *Registry
	series   *series
}

func (r *Registry) declareSingle(name, help string, k kind) single {
	if r == nil {
		return single{}
	}
	return single{r, r.declare(name, help, k, nil).insert(nil, r.now(), newSeries(name, help, k, nil))}
}

func (s single) record(value float64) {
	if s.registry != nil {
		s.registry.put(s.series, value, s.registry.now())
	}
}

// Tally is a counter as Consul exports one. The zero value records nothing.
type Tally struct{ single }

// Tally declares a tally. Declaring it again gives the same one.
func (r *Registry) Tally(name, help string) Tally {
	return Tally{r.declareSingle(name, help, kindLibraryCounter)}
}

// Inc adds one.
func (t Tally) Inc() { t.record(1) }

// Timer is a summary in milliseconds, as Consul exports one. The zero value records nothing.
type Timer struct{ single }

// Timer declares a timer. Declaring it again gives the same one.
func (r *Registry) Timer(name, help string) Timer {
	return Timer{r.declareSingle(name, help, kindLibrarySample)}
}

// Observe records one duration.
func (t Timer) Observe(d time.Duration) { t.record(float64(d) / float64(time.Millisecond)) }

// Emit reports one series of a gauge. It takes a value for each label.
type Emit func(value float64, labelValues ...string)

type gauge struct {
	name   string
	help   string
	labels []string
	read   func(Emit)
}

// Gauge declares a value that is read at each scrape. read must not block.
func (r *Registry) Gauge(name, help string, read func() float64) {
	r.Gauges(name, help, nil, func(emit Emit) { emit(read()) })
}

// Gauges is Gauge for any number of labelled series.
func (r *Registry) Gauges(name, help string, labels []string, read func(Emit)) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gauges = append(r.gauges, gauge{name, help, labels, read})
}

func (r *Registry) readGauges() (all []reading) {
	r.mu.Lock()
	gauges := r.gauges
	r.mu.Unlock()
	for _, g := range gauges {
		g.read(func(value float64, labelValues ...string) {
			all = append(all, reading{identity: identity{g.name, g.help, kindGauge, pairUp(g.labels, labelValues)}, total: value})
		})
	}
	return all
}

// gather copies every series.
func (r *Registry) gather(now int64) []reading {
	r.mu.Lock()
	families := r.families
	r.mu.Unlock()
	all := r.readGauges()
	for _, f := range families {
		all = f.appendTo(all, now)
	}
	return r.libraries.appendTo(all, now)
}

// publicName adds the prefix, and says whether the filter lets the metric out.
func (r *Registry) publicName(name string) (_ string, allowed bool) {
	if r.prefix != "" {
		name = r.prefix + "." + name
	}
	return name, r.filter.Load().allows(name)
}

// published gives the readings their public names, and drops those that the filter refuses.
func (r *Registry) published(all []reading) []reading {
	kept := all[:0]
	for _, s := range all {
		var allowed bool
		if s.name, allowed = r.publicName(s.name); allowed {
			kept = append(kept, s)
		}
	}
	return kept
}
