package main

import (
	"io"
	"strings"
	"testing"
)

func TestComparison(t *testing.T) {
	rows := []row{{title: "rate", workload: puts}, {title: "time"}, {title: "memory", size: true}}
	res := results{
		{"rate", "muster"}:   {values: []float64{2999, 10, 9000}},
		{"rate", "tuned"}:    {values: []float64{1000}, failures: 2},
		{"rate", "bare"}:     {values: []float64{6000}},
		{"time", "muster"}:   {values: []float64{100}},
		{"time", "tuned"}:    {values: []float64{500}},
		{"memory", "muster"}: {values: []float64{25.1}},
		{"memory", "tuned"}:  {values: []float64{50}},
	}
	const want = `
| Work | muster | tuned | Muster is |
|---|---|---|---|
| rate | 2,999 (10.0–9,000) | 1,000, **2 failed** | 2.9× tuned; 49 % of bare |
| time | 100 | 500 | 5.0× tuned |
| memory | 25.1 | 50.0 | 51 % of tuned |
`
	var got strings.Builder
	if res.comparison(rows, []string{"muster", "tuned"}).print(&got); got.String() != want {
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
