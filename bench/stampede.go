package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"example.com/muster/bench/internal/cluster"
	"example.com/muster/bench/internal/stampede"
)

// stampede runs the scenarios through their test, since testing/synctest works nowhere else.
func (b *bench) stampede(ctx context.Context) error {
	program, file := filepath.Join(b.dir, "stampede.test"), filepath.Join(b.dir, "outcomes.json")
	if out, err := exec.CommandContext(ctx, "go", "test", "-c", "-o", program, "example.com/muster/bench/internal/stampede").CombinedOutput(); err != nil {
		return fmt.Errorf("building the simulation: %w\n%s", err, out)
	}
	b.progress("simulating %s clients", whole(b.clients))
	cmd := exec.CommandContext(ctx, program, "-test.run=^TestScenarios$")
	cmd.Env = []string{fmt.Sprint("STAMPEDE_CLIENTS=", b.clients), "STAMPEDE_OUTCOMES=" + file}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = b.log, b.log, cluster.ChildAttributes()
	failed := cmd.Run()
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
