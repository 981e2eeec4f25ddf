package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"example.com/muster/bench/internal/stats"
)

// A table's first line is its heading.
type table [][]string

// print writes Markdown, or nothing if there is only the heading.
func (t table) print(w io.Writer) {
	if len(t) < 2 {
		return
	}
	fmt.Fprintln(w)
	for i, line := range t {
		fmt.Fprintf(w, "| %s |\n", strings.Join(line, " | "))
		if i == 0 {
			fmt.Fprintf(w, "|%s\n", strings.Repeat("---|", len(line)))
		}
	}
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func megabytes(n int64) float64 { return float64(n) / 1e6 }

func whole(n int) string {
	if n < 1000 {
		return fmt.Sprint(n)
	}
	return stats.Format(float64(n))
}

// against compares Muster's median with a peer's, or returns "" if one is missing. It rounds against Muster.
func (r row) against(peer string, ours, theirs stats.Summary) string {
	if ours.N == 0 || theirs.N == 0 {
		return ""
	}
	times := theirs.Median / ours.Median
	if r.workload != nil {
		times = ours.Median / theirs.Median
	}
	switch {
	case r.size:
		return fmt.Sprintf("%g %% of %s", math.Ceil(100*ours.Median/theirs.Median), peer)
	case peer == "bare":
		return fmt.Sprintf("%g %% of bare", math.Floor(100*times))
	}
	return fmt.Sprintf("%.1f× %s", math.Floor(times*10)/10, peer)
}

func (res results) comparison(rows []row, products []string) table {
	t := table{slices.Concat([]string{"Work"}, products, []string{"Muster is"})}
	for _, r := range rows {
		summary := func(product string) stats.Summary { return stats.Summarize(res[cellKey{r.title, product}].values) }
		line := []string{r.title}
		for _, p := range products {
			text := summary(p).String()
			if n := res[cellKey{r.title, p}].failures; n > 0 {
				text += fmt.Sprintf(", **%d failed**", n)
			}
			line = append(line, text)
		}
		var ratios []string
		for _, peer := range []string{"tuned", "etcd", "bare"} {
			if v := r.against(peer, summary("muster"), summary(peer)); v != "" {
				ratios = append(ratios, v)
			}
		}
		t = append(t, append(line, strings.Join(ratios, "; ")))
	}
	return t
}

func (res results) latencies(rows []row, products []string) table {
	t := table{latencyHeading("Load", "Product")}
	for _, r := range rows {
		for _, p := range products {
			if loads := res[cellKey{r.title, p}].loads; len(loads) > 0 {
				t = append(t, append([]string{r.name, p}, latencyCells(loads...)...))
			}
		}
	}
	return t
}

func latencyHeading(first ...string) []string {
	return append(first, "Per second", "p50, ms", "p99, ms", "p99.9, ms", "Errors", "Agents' CPU, µs each", "Generator's CPU, µs each")
}

// latencyCells pools the replies of several loads.
func latencyCells(loads ...loadResult) []string {
	var all loadResult
	for _, l := range loads {
		all.Latencies = append(all.Latencies, l.Latencies...)
		all.Elapsed, all.Errors = all.Elapsed+l.Elapsed, all.Errors+l.Errors
		all.agentCPU, all.ownCPU = all.agentCPU+l.agentCPU, all.ownCPU+l.ownCPU
	}
	slices.Sort(all.Latencies)
	at := func(p float64) string { return stats.Format(millis(stats.Percentile(all.Latencies, p))) }
	each := func(cpu time.Duration) string { return stats.Format(1000 * millis(cpu) / float64(len(all.Latencies))) }
	return []string{stats.Format(all.Rate()), at(50), at(99), at(99.9), whole(all.Errors), each(all.agentCPU), each(all.ownCPU)}
}
