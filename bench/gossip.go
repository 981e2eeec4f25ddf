package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"example.com/muster/bench/internal/fleet"
	"example.com/muster/bench/internal/stats"
)

func (b *bench) gossip(ctx context.Context) error {
	products, err := choose("products", b.products, []string{fleet.Muster, fleet.Serf})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(b.members, func(n int) bool { return n < fleet.Servers }) {
		return fmt.Errorf("-members: a fleet has at least its %d servers", fleet.Servers)
	}
	machine := b.machine()
	program, err := b.buildSimulation(ctx, "fleet")
	if err != nil {
		return err
	}
	columns := []string{"Product", "All agree, s", "The servers, s", "Quiet, s", "Sent each, MB", "By a server, MB", "CPU each, ms", "False failures"}
	cold, loss := table{append([]string{"Cold start"}, columns...)}, table{append([]string{"Loss of a third"}, columns...)}
	idle := table{{"Idle", "Product", "Sent each, kB a second", "CPU each, µs a second", "Heap and stacks each, MB", "False failures"}}
	// What has been measured is worth printing, even if a larger size fails or is interrupted.
	defer func() {
		fmt.Fprintln(b.out, machine)
		for _, t := range []table{cold, loss, idle} {
			t.print(b.out)
		}
	}()
	for _, size := range b.members {
		for _, product := range products {
			b.progress("simulating %s members of %s", whole(size), product)
			o, err := b.runFleet(ctx, program, fleet.Plan{Product: product, Members: size, Timeout: b.timeout})
			if err != nil {
				return err
			}
			cold, loss = append(cold, phaseLine(o.Plan, o.Cold)), append(loss, phaseLine(o.Plan, o.Loss))
			rested := o.Idle.Lasted.Seconds()
			idle = append(idle, []string{
				whole(size), product, stats.Format(float64(o.Idle.Sent) / 1e3 / rested), stats.Format(float64(o.Idle.CPU.Microseconds()) / rested),
				stats.Format(megabytes(o.Memory)), whole(int(o.Idle.FalseFailures)),
			})
		}
	}
	return nil
}

// runFleet gives each plan a process of its own, whose CPU time and heap are then the fleet's.
func (b *bench) runFleet(ctx context.Context, program string, p fleet.Plan) (o fleet.Outcome, err error) {
	plan, err := json.Marshal(p)
	if err != nil {
		return o, err
	}
	// With one thread, no CPU time goes to idle ones that look for work. The caller's own settings win.
	env, file := append([]string{"GOMAXPROCS=1", "GOGC=200", "GOMEMLIMIT=8GiB"}, os.Environ()...), filepath.Join(b.dir, "outcome.json")
	if err := b.simulate(ctx, program, env, "-test.run=^TestAFleetConverges$", "-test.v", "-plan", string(plan), "-outcome", file); err != nil {
		return o, fmt.Errorf("simulating %s members of %s: %w", whole(p.Members), p.Product, err)
	}
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &o)
	}
	return o, err
}

func phaseLine(plan fleet.Plan, p fleet.Phase) []string {
	seconds := func(d time.Duration) string {
		if d == 0 {
			return "**did not converge**"
		}
		return whole(int(d / time.Second))
	}
	return []string{
		whole(plan.Members), plan.Product, seconds(p.All), seconds(p.Servers), seconds(p.Quiet), stats.Format(megabytes(p.Sent)), stats.Format(megabytes(p.ServerSent)),
		whole(int(p.CPU.Milliseconds())), whole(int(p.FalseFailures)),
	}
}
