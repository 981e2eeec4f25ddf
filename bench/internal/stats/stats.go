// Package stats summarises measurements.
package stats

import (
	"cmp"
	"math"
	"slices"
	"strconv"
)

// Summary describes repeated measurements of one thing. It is zero if there were none.
type Summary struct {
	N                int
	Min, Median, Max float64
}

// Summarize leaves values as they are.
func Summarize(values []float64) Summary {
	n := len(values)
	if n == 0 {
		return Summary{}
	}
	s := slices.Sorted(slices.Values(values))
	return Summary{N: n, Min: s[0], Median: (s[(n-1)/2] + s[n/2]) / 2, Max: s[n-1]}
}

// String gives the median and, if the measurements differ, their range.
func (s Summary) String() string {
	switch {
	case s.N == 0:
		return "–"
	case Format(s.Min) == Format(s.Max):
		return Format(s.Median)
	}
	return Format(s.Median) + " (" + Format(s.Min) + "–" + Format(s.Max) + ")"
}

// Percentile returns the smallest of the sorted values that p percent of them do not exceed.
func Percentile[T cmp.Ordered](sorted []T, p float64) (value T) {
	if len(sorted) == 0 {
		return value
	}
	rank := int(math.Ceil(p*float64(len(sorted))/100 - 1e-9)) // 99.9 is not exact in binary
	return sorted[min(max(rank, 1), len(sorted))-1]
}

// Format writes a number that is not negative with commas, and with decimals only up to three digits in all.
func Format(v float64) string {
	switch {
	case v == 0:
		return "0"
	case v < 9.995:
		return strconv.FormatFloat(v, 'f', 2, 64)
	case v < 99.95:
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	text := strconv.FormatFloat(v, 'f', 0, 64)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
