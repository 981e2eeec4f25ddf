package main

import (
	"context"
	"fmt"
	"slices"

	"example.com/muster/bench/internal/cluster"
	"example.com/muster/bench/internal/load"
	"example.com/muster/bench/internal/stats"
)

// steady counts the elections that load alone causes.
func (b *bench) steady(ctx context.Context) error {
	machine := b.machine()
	p, err := b.muster(ctx)
	if err != nil {
		return err
	}
	c, err := cluster.Form(ctx, p, b.dir)
	if err != nil {
		return err
	}
	defer c.Close()
	before, err := highestTerm(ctx, c)
	if err != nil {
		return err
	}
	b.progress("applying load for %s", b.duration)
	result, err := b.apply(ctx, c, "steady", mixture)
	if err != nil {
		return err
	}
	after, err := highestTerm(ctx, c)
	if err != nil {
		return err
	}
	fmt.Fprintln(b.out, machine)
	table{
		latencyHeading("Load for", "Elections", "Leader, MB"),
		append([]string{b.duration.String(), fmt.Sprint(after - before), stats.Format(megabytes(c.Leader.Usage().RSS))}, latencyCells(result)...),
	}.print(b.out)
	return nil
}

func highestTerm(ctx context.Context, c *cluster.Cluster) (term uint64, _ error) {
	for _, s := range c.Servers {
		raft, err := s.Raft(ctx)
		if err != nil {
			return 0, err
		}
		if raft.Term == 0 {
			return 0, fmt.Errorf("%s reports no raft term", s.Name)
		}
		term = max(term, raft.Term)
	}
	return term, nil
}

// mixture is half writes, a quarter KV reads and a quarter health reads.
func mixture(ctx context.Context, c *cluster.Cluster) (target load.Target, all []load.Request, err error) {
	for _, part := range []struct {
		workload workload
		share    int
	}{{puts, writeKeys}, {gets, writeKeys / 2}, {healthReads, writeKeys / 2}} {
		var list []load.Request
		if target, list, err = part.workload(ctx, c); err != nil {
			return target, nil, err
		}
		all = append(all, slices.Repeat(list, part.share/len(list))...)
	}
	return target, all, nil
}
