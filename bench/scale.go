package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"example.com/muster/bench/internal/cluster"
	"example.com/muster/bench/internal/load"
	"example.com/muster/bench/internal/stats"
)

// A dataset is count items of one kind.
type dataset struct {
	kind  string
	count int
	// distinct is how many different reads there are.
	distinct int
	// perTxn items fit in one transaction.
	perTxn int
	// operations stores item i.
	operations  func(i int) string
	read, write func(i int) load.Request
}

func keyData(count int) dataset {
	return dataset{
		kind: "keys", count: count, distinct: count, perTxn: 128, read: getRequest,
		operations: func(i int) string {
			return fmt.Sprintf(`{"KV":{"Verb":"set","Key":%q,"Value":%q}}`, readKey(i), encodedValue(i))
		},
		// Writes land among the keys that are read, and leave them as they are.
		write: func(i int) load.Request { return cluster.Product{}.Put(readKey(i-i%100)+"/w", value(rand.Int())) },
	}
}

// instanceData has 10 instances on each node and 20 in each service, each with a check. It rounds count up to fit.
func instanceData(count int) dataset {
	const perNode = 10
	services := (count + instances - 1) / instances
	service := func(i, port int) string {
		return fmt.Sprintf(`"Node":"n%d","Service":{"ID":"i%d","Service":"svc-%d","Port":%d,"Tags":["v1"]}`, i/perNode, i, i%services, port)
	}
	address := func(i int) string {
		return fmt.Sprintf("127.%d.%d.%d", 1+i/perNode>>16, byte(i/perNode>>8), byte(i/perNode))
	}
	return dataset{
		kind: "instances", count: services * instances, distinct: services, perTxn: 6 * perNode,
		operations: func(i int) (ops string) {
			if i%perNode == 0 {
				ops = fmt.Sprintf(`{"Node":{"Verb":"set","Node":{"Node":"n%d","Address":%q}}},`, i/perNode, address(i))
			}
			return ops + fmt.Sprintf(`{"Service":{"Verb":"set",%s}},{"Check":{"Verb":"set","Check":`+
				`{"Node":"n%d","CheckID":"c%[3]d","Name":"up","ServiceID":"i%[3]d","Status":"passing"}}}`, service(i, 8080), i/perNode, i)
		},
		read: func(i int) load.Request { return healthRequest(fmt.Sprint("svc-", i%services)) },
		write: func(i int) load.Request {
			return load.HTTP("PUT", "/v1/catalog/register", fmt.Sprintf(`{"Address":%q,%s}`, address(i), service(i, 1+rand.N(60000))), load.Equals("true"))
		},
	}
}

func (d dataset) store(ctx context.Context, c *cluster.Cluster) error {
	return c.Entry.HTTP().Each(ctx, (d.count+d.perTxn-1)/d.perTxn, 8, func(txn int) load.Request {
		var ops []string
		for i := txn * d.perTxn; i < min(d.count, (txn+1)*d.perTxn); i++ {
			ops = append(ops, d.operations(i))
		}
		return load.HTTP("PUT", "/v1/txn", "["+strings.Join(ops, ",")+"]", load.Holds(`"Results":[`, 1))
	})
}

// sample spreads requests over the whole dataset.
func (d dataset) sample(build func(i int) load.Request) workload {
	return func(_ context.Context, c *cluster.Cluster) (load.Target, []load.Request, error) {
		return c.Entry.HTTP(), requests(50_000, func(int) load.Request { return build(rand.N(d.count)) }), nil
	}
}

func (b *bench) scale(ctx context.Context) error {
	machine := b.machine()
	p, err := b.muster(ctx)
	if err != nil {
		return err
	}
	var sets []dataset
	for _, n := range b.instances {
		sets = append(sets, instanceData(n))
	}
	for _, n := range b.keys {
		sets = append(sets, keyData(n))
	}
	sizes := table{{"Data", "Stored in, s", "Largest server, MB", "Bytes each", "Snapshot, s", "Snapshot, MB", "Restart, s", "After restart, MB"}}
	latencies := table{latencyHeading("Data", "Load")}
	var failures error
	for _, d := range sets {
		b.progress("storing %s %s", whole(d.count), d.kind)
		if err := b.grow(ctx, p, d, &sizes, &latencies); err != nil {
			b.progress("failed: %v", err)
			failures = errors.Join(failures, fmt.Errorf("%s %s: %w", whole(d.count), d.kind, err))
		}
	}
	fmt.Fprintln(b.out, machine)
	sizes.print(b.out)
	latencies.print(b.out)
	return failures
}

// grow measures one dataset on a new cluster, and adds its lines to the tables.
func (b *bench) grow(ctx context.Context, p cluster.Product, d dataset, sizes, latencies *table) error {
	c, err := cluster.Form(ctx, p, b.dir)
	if err != nil {
		return err
	}
	defer c.Close()
	title, empty, began := whole(d.count)+" "+d.kind, largestServer(c), time.Now()
	if err := d.store(ctx, c); err != nil {
		return fmt.Errorf("storing them: %w", err)
	}
	stored := time.Since(began)
	if err := c.Settle(ctx); err != nil {
		return err
	}
	full := largestServer(c)
	for i, build := range []func(int) load.Request{d.read, d.read, d.write} {
		name := []string{"first reads", "read", "write"}[i]
		if name == "read" {
			if err := c.Entry.HTTP().Each(ctx, d.distinct, 64, d.read); err != nil {
				return fmt.Errorf("reading each once: %w", err)
			}
		}
		result, err := b.apply(ctx, c, fmt.Sprint(d.kind, "-", d.count, "-", strings.Fields(name)[0]), d.sample(build))
		if err != nil {
			return err
		}
		*latencies = append(*latencies, append([]string{title, name}, latencyCells(result)...))
	}

	began = time.Now()
	archive, err := c.Leader.HTTP().Once(ctx, load.HTTP("GET", "/v1/snapshot", "", load.Any), load.Patience)
	if err != nil {
		return fmt.Errorf("saving a snapshot: %w", err)
	}
	saved := time.Since(began)
	restarted, err := restart(ctx, c, d.read(d.count-1))
	if err != nil {
		return fmt.Errorf("restarting: %w", err)
	}
	*sizes = append(*sizes, []string{
		title, stats.Format(stored.Seconds()), stats.Format(megabytes(full)), whole(int(max(0, full-empty)) / d.count),
		stats.Format(saved.Seconds()), stats.Format(megabytes(int64(len(archive)))), stats.Format(restarted.Seconds()), stats.Format(megabytes(largestServer(c))),
	})
	return nil
}

// restart kills all servers, and times their return until each takes a write and answers read.
func restart(ctx context.Context, c *cluster.Cluster, read load.Request) (took time.Duration, err error) {
	cluster.Kill(c.Servers...)
	began := time.Now()
	if err := cluster.Start(c.Servers...); err != nil {
		return 0, err
	}
	for _, s := range c.Servers {
		if _, err := c.FirstWrite(ctx, s, began); err != nil {
			return 0, err
		}
		if _, err := s.HTTP().Once(ctx, read, load.Patience); err != nil {
			return 0, err
		}
	}
	return time.Since(began), c.Settle(ctx)
}
