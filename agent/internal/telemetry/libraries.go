package telemetry

import (
	"strings"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"
)

// CaptureLibraries records what raft, serf and memberlist report. They have one sink for the whole
// process, so of several agents in it, the last to call this gets the figures of all.
func (r *Registry) CaptureLibraries() {
	// NewGlobal has no way to fail.
	_, _ = metrics.NewGlobal(&metrics.Config{TimerGranularity: time.Millisecond, FilterDefault: true}, sink{r})
}

// sink is on raft's hot path. It allocates only for a series that it has not seen.
type sink struct{ *Registry }

func (s sink) SetGauge(key []string, v float32)    { s.record(kindGauge, key, v, nil) }
func (s sink) IncrCounter(key []string, v float32) { s.record(kindLibraryCounter, key, v, nil) }
func (s sink) AddSample(key []string, v float32)   { s.record(kindLibrarySample, key, v, nil) }
func (s sink) EmitKey([]string, float32)           {}

func (s sink) SetGaugeWithLabels(key []string, v float32, labels []metrics.Label) {
	s.record(kindGauge, key, v, labels)
}

func (s sink) IncrCounterWithLabels(key []string, v float32, labels []metrics.Label) {
	s.record(kindLibraryCounter, key, v, labels)
}

func (s sink) AddSampleWithLabels(key []string, v float32, labels []metrics.Label) {
	s.record(kindLibrarySample, key, v, labels)
}

func (s sink) record(k kind, name []string, v float32, labels []metrics.Label) {
	if repeats(name, labels) {
		return
	}
	var buf [192]byte
	key := append(buf[:0], byte(k))
	for _, part := range name {
		key = append(append(key, part...), '.')
	}
	for _, l := range labels {
		key = append(append(append(append(key, 0), l.Name...), 0), l.Value...)
	}
	now := s.now()
	found := s.libraries.find(key)
	if found == nil {
		pairs := make([]label, len(labels))
		for i, l := range labels {
			pairs[i] = label{l.Name, l.Value}
		}
		dotted := strings.Join(name, ".")
		found = s.libraries.insert(key, now, newSeries(dotted, "The library metric "+dotted+".", k, pairs))
	}
	if found == nil {
		s.dropped.Add(1)
		return
	}
	s.put(found, float64(v), now)
}

// repeats picks out the copies that the libraries make of a metric, with an event's name or a server's ID in its name.
func repeats(name []string, labels []metrics.Label) bool {
	switch {
	case len(name) < 3:
		return false
	case name[0] == "serf":
		return name[1] == "events" || name[1] == "queries"
	}
	return name[0] == "raft" && name[1] == "replication" && len(labels) == 0
}
