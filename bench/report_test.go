package main

import (
	"io"
	"strings"
	"testing"
)

func TestComparison(t *testing.T) {
	rows := []row{
		{title: "rate", workload: puts, targets: []target{{peer: "consul", times: 3}, {peer: "absent", times: 3}}},
		{title: "time", targets: []target{{peer: "consul", times: 5}}},
		{title: "memory", targets: []target{{peer: "consul", percent: 50}, {atMost: 30}}},
	}
	res := results{
		{"rate", "muster"}:   {values: []float64{2999, 10, 9000}},
		{"rate", "consul"}:   {values: []float64{1000}, failures: 2},
		{"time", "muster"}:   {values: []float64{100}},
		{"time", "consul"}:   {values: []float64{500}},
		{"memory", "muster"}: {values: []float64{25.1}},
		{"memory", "consul"}: {values: []float64{50}},
	}
	const want = `
| Work | muster | consul | Muster (target) |
|---|---|---|---|
| rate | 2,999 (10.0–9,000) | 1,000, **2 failed** | 2.9× consul (3×: **missed**) |
| time | 100 | 500 | 5.0× consul (5×: met) |
| memory | 25.1 | 50.0 | 51 % of consul (50 %: **missed**); at most 30: met |
`
	var got strings.Builder
	if res.comparison(rows, []string{"muster", "consul"}).print(&got); got.String() != want {
		t.Errorf("got %s\nwant %s", &got, want)
	}
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"fast":               "choose compare",
		"-rounds 0":          "from 1 to",
		"-rounds 1 scale":    "the mode comes before",
		"scale -keys 10,x":   "from 1 to",
		"steady -duration 0": "above zero",
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", args, err, want)
		}
	}
	if _, err := choose("only", "put,putt", rowNames()); err == nil || !strings.Contains(err.Error(), `"putt" is not one of binary,`) {
		t.Errorf("an unknown row: %v", err)
	}
}
