package telemetry

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"
)

// Summary is Consul's JSON form: the gauges now, and the rest over the last whole interval of ten seconds.
type Summary struct {
	// Timestamp is the start of the interval.
	Timestamp string
	Gauges    []GaugeValue
	// Points is always empty.
	Points   []struct{}
	Counters []SampledValue
	Samples  []SampledValue
}

// GaugeValue is one series of a gauge.
type GaugeValue struct {
	Name   string
	Value  float64
	Labels map[string]string
}

// SampledValue describes the values of one series in the interval. Times are in milliseconds.
type SampledValue struct {
	Name  string
	Count uint64
	// Rate is Sum per second.
	Rate   float64
	Sum    float64
	Min    float64
	Max    float64
	Mean   float64
	Stddev float64
	Labels map[string]string
}

// Summary reads every metric. Until the first interval ends, it describes that one.
func (r *Registry) Summary() Summary {
	now := r.now()
	all := r.published(r.gather(now))
	slices.SortFunc(all, func(a, b reading) int {
		return cmp.Or(strings.Compare(a.name, b.name), compareLabels(a.labels, b.labels))
	})
	start := r.epoch.Add(time.Duration(max(now-1, 0)) * window)
	out := Summary{
		Timestamp: start.Round(time.Second).UTC().String(),
		Gauges:    []GaugeValue{}, Points: []struct{}{}, Counters: []SampledValue{}, Samples: []SampledValue{},
	}
	for _, s := range all {
		labels := make(map[string]string, len(s.labels))
		for _, l := range s.labels {
			labels[l.name] = l.value
		}
		m := s.previous
		if now == 0 {
			m = s.current
		}
		switch {
		case s.kind == kindGauge && !math.IsNaN(s.total) && !math.IsInf(s.total, 0):
			out.Gauges = append(out.Gauges, GaugeValue{s.name, s.total, labels})
		case m.count == 0:
		case s.kind == kindCounter || s.kind == kindLibraryCounter:
			out.Counters = append(out.Counters, m.describe(s.name, labels))
		default:
			out.Samples = append(out.Samples, m.describe(s.name, labels))
		}
	}
	return out
}

func (m moments) describe(name string, labels map[string]string) SampledValue {
	n := float64(m.count)
	v := SampledValue{Name: name, Count: m.count, Rate: m.sum / window.Seconds(), Sum: m.sum, Min: m.least, Max: m.most, Mean: m.sum / n, Labels: labels}
	if m.count > 1 {
		v.Stddev = math.Sqrt(max(m.squares-m.sum*v.Mean, 0) / (n - 1))
	}
	return v
}
