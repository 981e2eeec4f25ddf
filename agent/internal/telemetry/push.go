package telemetry

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"

	"example.com/muster/internal/notify"
)

// Sinks say where to push. Each address is a host and a port, or empty.
type Sinks struct {
	Statsd, Statsite string
	// DogStatsD may also be unix://PATH.
	DogStatsD     string
	DogStatsDTags []string
	// Hostname, if set, follows the prefix in the names of gauges for statsd and statsite. They have no tags,
	// so without it one agent's value replaces another's.
	Hostname string
	Logger   hclog.Logger
}

// pusher passes values to the sinks, which queue a bounded number and never block.
type pusher struct {
	registry *Registry
	hostname string
	tagged   *dogStatsD

	// mu keeps a value from reaching a sink that is being shut down.
	mu    sync.RWMutex
	plain []metrics.ShutdownSink
}

// Push sends each value as it is recorded, and the gauges once in each window, until ctx ends.
// A collector that is down loses values and holds nothing up.
func (r *Registry) Push(ctx context.Context, s Sinks) error {
	p := &pusher{registry: r, hostname: statsdText(s.Hostname)}
	defer p.shutDown()
	if s.Statsd != "" {
		sink, err := metrics.NewStatsdSink(s.Statsd)
		if err != nil {
			return err
		}
		p.plain = append(p.plain, sink)
	}
	if s.Statsite != "" {
		sink, err := metrics.NewStatsiteSink(s.Statsite)
		if err != nil {
			return err
		}
		p.plain = append(p.plain, sink)
	}
	var running sync.WaitGroup
	defer running.Wait()
	if s.DogStatsD != "" {
		p.tagged = newDogStatsD(s.DogStatsD, s.DogStatsDTags)
		running.Go(func() { p.tagged.run(ctx, s.Logger) })
	}
	r.pusher.Store(p)
	defer r.pusher.Store(nil)
	for live := true; live; live = notify.Sleep(ctx, window, nil) {
		for _, g := range r.readGauges() {
			p.send(&g.identity, g.total)
		}
	}
	return nil
}

func (p *pusher) shutDown() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, sink := range p.plain {
		sink.Shutdown()
	}
	p.plain = nil
}

func (p *pusher) send(id *identity, value float64) {
	name, allowed := p.registry.publicName(id.name)
	if !allowed {
		return
	}
	labels := make([]metrics.Label, len(id.labels))
	for i, l := range id.labels {
		labels[i] = metrics.Label{Name: statsdText(l.name), Value: statsdText(l.value)}
	}
	key := []string{statsdText(name)}
	if p.tagged != nil {
		p.tagged.add(id.kind, key[0], value, labels)
	}
	if id.kind == kindGauge && p.hostname != "" {
		key = slices.DeleteFunc([]string{statsdText(p.registry.prefix), p.hostname, statsdText(id.name)}, func(part string) bool { return part == "" })
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, sink := range p.plain {
		// To statsd a sign means a change from the last value.
		if id.kind == kindGauge && value < 0 {
			emit(sink, id.kind, key, 0, labels)
		}
		emit(sink, id.kind, key, value, labels)
	}
}

func emit(to metrics.MetricSink, k kind, key []string, value float64, labels []metrics.Label) {
	switch key = slices.Clip(key); k {
	case kindGauge:
		to.SetGaugeWithLabels(key, float32(value), labels)
	case kindCounter, kindLibraryCounter:
		to.IncrCounterWithLabels(key, float32(value), labels)
	default:
		to.AddSampleWithLabels(key, float32(value), labels)
	}
}

// statsdText replaces whatever could end a name, a tag or a line, or that Graphite cannot keep in a file's name.
func statsdText(text string) string {
	return strings.Map(func(c rune) rune {
		if (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' || c == '-' {
			return c
		}
		return '_'
	}, text)
}
