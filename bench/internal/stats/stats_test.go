package stats

import (
	"slices"
	"testing"
)

func TestSummarize(t *testing.T) {
	for want, values := range map[string][]float64{
		"–":                   nil,
		"7.00":                {7},
		"20.0 (10.0–9,000)":   {9000, 10, 20},
		"2.50 (1.00–4.00)":    {4, 1, 3, 2},
		"108":                 {108.1, 108.2},
		"1,000 (0–1,234,567)": {1234567, 999.6, 0},
	} {
		before := slices.Clone(values)
		if got := Summarize(values).String(); got != want || !slices.Equal(values, before) {
			t.Errorf("%v gives %q and becomes %v, want %q", before, got, values, want)
		}
	}
}

func TestPercentile(t *testing.T) {
	sorted := make([]int, 1000)
	for i := range sorted {
		sorted[i] = i + 1
	}
	for p, want := range map[float64]int{0: 1, 50: 500, 99: 990, 99.9: 999, 99.95: 1000, 100: 1000} {
		if got := Percentile(sorted, p); got != want {
			t.Errorf("p%g is %d, want %d", p, got, want)
		}
	}
	if none, one := Percentile([]int{}, 50), Percentile([]int{3}, 99); none != 0 || one != 3 {
		t.Errorf("no values give %d, and one gives %d", none, one)
	}
}
