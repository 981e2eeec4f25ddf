package telemetry

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// window is the interval that the JSON form sums over, as in Consul.
	window = 10 * time.Second
	// idleWindows is how long a series must be unused before a full table gives its place away.
	idleWindows = 60
)

type kind uint8

const (
	kindGauge kind = iota
	kindCounter
	kindHistogram
	// The libraries' counters and samples, Tallies and Timers have the names and types that Consul gives them.
	kindLibraryCounter
	kindLibrarySample
)

// bounds are a Histogram's upper bounds, in milliseconds.
var bounds = [...]float64{0.1, 0.25, 1, 2.5, 10, 25, 100, 250, 1000, 2500, 10000}

type label struct{ name, value string }

func pairUp(names, values []string) []label {
	labels := make([]label, min(len(names), len(values)))
	for i := range labels {
		labels[i] = label{names[i], strings.Clone(values[i])}
	}
	return labels
}

func compareLabels(a, b []label) int {
	return slices.CompareFunc(a, b, func(a, b label) int {
		return cmp.Or(strings.Compare(a.name, b.name), strings.Compare(a.value, b.value))
	})
}

type identity struct {
	name   string
	help   string
	kind   kind
	labels []label
}

// moments summarises the values of one window.
type moments struct {
	count                     uint64
	sum, squares, least, most float64
}

func (m *moments) add(v float64) {
	if m.count == 0 {
		m.least, m.most = v, v
	}
	m.count++
	m.sum += v
	m.squares += v * v
	m.least, m.most = min(m.least, v), max(m.most, v)
}

// reading is the state of a series.
type reading struct {
	identity
	// total is a gauge's value, or else the sum of the count values since start.
	total   float64
	count   uint64
	buckets [len(bounds)]uint64
	// current is the window in progress, and previous the one before it.
	current, previous moments
	// quantiles is filled in only in a copy.
	quantiles [len(quantiles)]float64
}

type series struct {
	mu sync.Mutex
	reading
	// at numbers the current window, and used the last one with a value.
	at, used int64
	// sketches covers the current and previous windows of a library's sample.
	sketches *[2]sketch
}

func newSeries(name, help string, k kind, labels []label) *series {
	s := &series{reading: reading{identity: identity{name, help, k, labels}}}
	if k == kindLibrarySample {
		s.sketches = new([2]sketch)
	}
	return s
}

func (s *series) record(v float64, now int64) (taken bool) {
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance(now)
	s.used = now
	switch s.kind {
	case kindGauge:
		s.total = v
		return true
	case kindHistogram:
		if i, _ := slices.BinarySearch(bounds[:], v); i < len(bounds) {
			s.buckets[i]++
		}
	case kindLibrarySample:
		s.sketches[0].add(v)
	}
	s.total += v
	s.count++
	s.current.add(v)
	return true
}

func (s *series) advance(now int64) {
	// Two steps empty both windows.
	for range min(now-s.at, 2) {
		s.at, s.previous, s.current = now, s.current, moments{}
		if s.sketches != nil {
			s.sketches[1], s.sketches[0] = s.sketches[0], sketch{}
		}
	}
}

func (s *series) read(now int64) reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance(now)
	r := s.reading
	if s.sketches != nil {
		for i, q := range quantiles {
			r.quantiles[i] = quantile(s.sketches, q)
		}
	}
	return r
}

func (s *series) idle(now int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return now-s.used >= idleWindows
}

// table is a bounded set of series.
type table struct {
	mu     sync.RWMutex
	series map[string]*series
	swept  int64
}

func (t *table) find(key []byte) *series {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.series[string(key)]
}

// insert returns the series for key, which is s if there was none, or nil if the table is full.
func (t *table) insert(key []byte, now int64, s *series) *series {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.series[string(key)]; old != nil {
		return old
	}
	// Series named after servers that have long gone must not crowd out their successors.
	if len(t.series) >= maxSeries && t.swept != now {
		t.swept = now
		for k, old := range t.series {
			if old.idle(now) {
				delete(t.series, k)
			}
		}
	}
	if len(t.series) >= maxSeries {
		return nil
	}
	if t.series == nil {
		t.series = map[string]*series{}
	}
	s.used = now
	t.series[string(key)] = s
	return s
}

func (t *table) appendTo(all []reading, now int64) []reading {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, s := range t.series {
		all = append(all, s.read(now))
	}
	return all
}
