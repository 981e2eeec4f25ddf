package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"example.com/muster/bench/internal/stampede"
)

func (b *bench) stampede(ctx context.Context) error {
	program, err := b.buildSimulation(ctx, "stampede")
	if err != nil {
		return err
	}
	b.progress("simulating %s clients", whole(b.clients))
	file := filepath.Join(b.dir, "outcomes.json")
	failed := b.simulate(ctx, program, []string{fmt.Sprint("STAMPEDE_CLIENTS=", b.clients), "STAMPEDE_OUTCOMES=" + file}, "-test.run=^TestScenarios$")
	var outcomes []stampede.Outcome
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &outcomes)
	}
	t := table{{whole(b.clients) + " clients", "Peak calls a second", "Peak after the first minute", "Calls", "All joined, after the servers are up"}}
	for _, o := range outcomes {
		total, joined := 0, o.Took.Round(100*time.Millisecond).String()
		for _, n := range o.Calls {
			total += n
		}
		if o.Joined < b.clients {
			joined = fmt.Sprintf("**only %s in %s**", whole(o.Joined), joined)
		}
		peak := func(from int) string {
			return whole(slices.Max(append([]int{0}, o.Calls[min(from, len(o.Calls)):]...)))
		}
		t = append(t, []string{o.Name, peak(0), peak(60), whole(total), joined})
	}
	t.print(b.out)
	return errors.Join(failed, err)
}
