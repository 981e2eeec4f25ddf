package telemetry

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	metrics "github.com/hashicorp/go-metrics/compat"
)

func wantLines(t *testing.T, r *Registry, lines ...string) {
	t.Helper()
	text := string(r.Prometheus())
	for _, line := range lines {
		if n := strings.Count(text, "\n"+line+"\n"); n != 1 {
			t.Errorf("%s appears %d times in:\n%s", line, n, text)
		}
	}
}

func TestPrometheusText(t *testing.T) {
	r := New("my-app")
	r.Counter("hits", "Hits.", "path").Inc("a\"\\\n\xff")
	r.Counter("hits", "Hits.", "path").Inc("a\"\\\n\xff")
	h := r.Histogram("took", "Time.")
	for _, d := range []time.Duration{time.Millisecond, 2 * time.Millisecond, time.Minute} {
		h.Observe(d)
	}
	r.Gauges("join.state", "State.", []string{"state"}, func(emit Emit) {
		emit(1, "joined")
		emit(1, "joined")
	})
	r.CaptureLibraries()
	metrics.IncrCounter([]string{"raft", "apply"}, 3)
	metrics.IncrCounter([]string{"join", "state"}, 3)
	metrics.SetGaugeWithLabels([]string{"serf", "queue"}, 7, []metrics.Label{{Name: "net-work", Value: "lan"}})
	metrics.AddSample([]string{"raft", "commitTime"}, 4)
	wantLines(t, r,
		`my_app_hits_total{path="a\"\\\n`+"\uFFFD"+`"} 2`,
		`my_app_took_seconds_bucket{le="0.00025"} 0`, `my_app_took_seconds_bucket{le="0.001"} 1`,
		`my_app_took_seconds_bucket{le="10"} 2`, `my_app_took_seconds_bucket{le="+Inf"} 3`, `my_app_took_seconds_sum 60.003`,
		"# TYPE my_app_join_state gauge\n"+`my_app_join_state{state="joined"} 1`+"\n# HELP my_app_raft_apply The library metric raft.apply.",
		`my_app_raft_apply 3`, `my_app_serf_queue{net_work="lan"} 7`,
		`# TYPE my_app_raft_commitTime summary`, `my_app_raft_commitTime{quantile="0.9"} 4.5`, `my_app_raft_commitTime_count 1`,
	)
}

func TestSummaryCoversTheLastWholeInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New("consul")
		r.Gauge("broken", "JSON cannot hold this.", math.NaN)
		for _, v := range []float32{2, 4, 6} {
			sink{r}.AddSample([]string{"raft", "commitTime"}, v)
		}
		want := []SampledValue{{Name: "consul.raft.commitTime", Count: 3, Rate: 1.2, Sum: 12, Min: 2, Max: 6, Mean: 4, Stddev: 2, Labels: map[string]string{}}}
		if diff := cmp.Diff(want, r.Summary().Samples); diff != "" {
			t.Error("in the first interval:", diff)
		}
		time.Sleep(window)
		sink{r}.AddSample([]string{"raft", "commitTime"}, 100)
		got := r.Summary()
		if diff := cmp.Diff(want, got.Samples); diff != "" || got.Timestamp != "2000-01-01 00:00:00 +0000 UTC" {
			t.Error("in the second interval:", got.Timestamp, diff)
		}
		if _, err := json.Marshal(got); err != nil {
			t.Error(err)
		}
		time.Sleep(2 * window)
		if got := r.Summary().Samples; len(got) != 0 {
			t.Errorf("after a quiet interval: %v", got)
		}
		wantLines(t, r, `consul_raft_commitTime{quantile="0.5"} NaN`, `consul_raft_commitTime_sum 112`)
	})
}

func TestCardinalityIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New("")
		c := r.Counter("c", "C.", "n")
		for i := range maxSeries + 5 {
			c.Inc(strconv.Itoa(i))
			sink{r}.IncrCounter([]string{"lib", strconv.Itoa(i)}, 1)
			sink{r}.IncrCounter([]string{"serf", "events", strconv.Itoa(i)}, 1)
		}
		wantLines(t, r, "telemetry_dropped_values 10")
		time.Sleep(idleWindows * window)
		c.Inc("0")
		c.Inc("late")
		wantLines(t, r, `c_total{n="0"} 2`+"\n"+`c_total{n="late"} 1`)
	})
}

func TestQuantilesAreClose(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		var s [2]sketch
		values := make([]float64, 1+random.IntN(500))
		for i := range values {
			values[i] = math.Exp(random.Float64()*20 - 6)
			s[i%2].add(values[i])
		}
		slices.Sort(values)
		for _, q := range quantiles {
			if got, want := quantile(&s, q), values[int(math.Ceil(q*float64(len(values))))-1]; math.Abs(got-want) > want/8 {
				t.Fatalf("quantile %v is %v, want %v", q, got, want)
			}
		}
	}
}

func TestRecordingDoesNotAllocate(t *testing.T) {
	r := New("consul")
	c, key := r.Counter("c", "C.", "a", "b"), []string{"raft", "commitTime"}
	if n := testing.AllocsPerRun(100, func() {
		c.Inc("x", "y")
		sink{r}.AddSample(key, 1)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkLibrarySample(b *testing.B) {
	New("consul").CaptureLibraries()
	for b.Loop() {
		metrics.AddSample([]string{"raft", "commitTime"}, 1.5)
	}
}
