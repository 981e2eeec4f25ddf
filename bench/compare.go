package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"example.com/muster/bench/internal/cluster"
	"example.com/muster/bench/internal/stats"
)

// A cell holds every round of one row for one product.
type cell struct {
	values   []float64
	loads    []loadResult
	failures int
}

type cellKey struct{ title, product string }

type results map[cellKey]cell

func rowNames() (names []string) {
	for _, r := range new(bench).rows() {
		names = append(names, r.name)
	}
	return slices.Compact(names)
}

func (b *bench) compare(ctx context.Context) error {
	only, err := choose("only", b.only, rowNames())
	if err != nil {
		return err
	}
	names, err := choose("products", b.products, []string{"muster", "consul", "tuned", "etcd", "bare"})
	if err != nil {
		return err
	}
	rows := slices.DeleteFunc(b.rows(), func(r row) bool { return !slices.Contains(only, r.name) })
	machine := b.machine()
	products, versions := make([]cluster.Product, len(names)), make([]string, len(names))
	for i, name := range names {
		if products[i], err = b.product(ctx, name); err != nil {
			return err
		}
		versions[i] = version(ctx, products[i])
	}
	res := results{}
	var failures []error
	for round := range b.rounds {
		for i := range products {
			// Each round begins with a different product, so that none always inherits the same state of the machine.
			failures = append(failures, b.round(ctx, products[(round+i)%len(products)], rows, res))
			if ctx.Err() != nil {
				return ctx.Err()
			}
		}
	}
	fmt.Fprintf(b.out, "%s\nPrograms: %s.\nMedian (least–most) of %d rounds; each load is %d connections for %s.\n",
		machine, strings.Join(slices.Compact(versions), "; "), b.rounds, b.conns, b.duration)
	res.comparison(rows, names).print(b.out)
	res.latencies(rows, names).print(b.out)
	return errors.Join(failures...)
}

// round measures each row once. A row that fails does not stop the others.
func (b *bench) round(ctx context.Context, p cluster.Product, rows []row, res results) (failures error) {
	var c *cluster.Cluster
	var secure bool
	discard := func() {
		if c != nil {
			c.Close()
			c = nil
		}
	}
	defer discard()
	for _, r := range rows {
		if (p.Etcd && !r.etcd) || (p.Bare && !r.bare) {
			continue
		}
		var err error
		if r.secure != secure {
			discard()
		}
		if secure = r.secure; c == nil {
			if c, err = b.form(ctx, p, secure); err != nil {
				return errors.Join(failures, err)
			}
		}
		key := cellKey{r.title, p.Name}
		cell := res[key]
		if err = b.measure(ctx, c, r, &cell); ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			cell.failures++
			failures = errors.Join(failures, fmt.Errorf("%s %s: %w", p.Name, r.name, err))
			b.progress("%-7s %s: %v", p.Name, r.title, err)
		} else {
			b.progress("%-7s %s: %s", p.Name, r.title, stats.Format(cell.values[len(cell.values)-1]))
		}
		if res[key] = cell; err != nil || r.kills {
			discard()
		}
	}
	return failures
}

func (b *bench) form(ctx context.Context, p cluster.Product, secure bool) (_ *cluster.Cluster, err error) {
	if secure {
		if p, err = b.secured(p); err != nil {
			return nil, err
		}
	}
	return cluster.Form(ctx, p, b.dir)
}

func (b *bench) measure(ctx context.Context, c *cluster.Cluster, r row, into *cell) error {
	if r.workload == nil {
		v, err := r.measure(ctx, c)
		if err == nil {
			into.values = append(into.values, v)
		}
		return err
	}
	result, err := b.apply(ctx, c, r.name, r.workload)
	if err == nil {
		into.values, into.loads = append(into.values, result.Rate()), append(into.loads, result)
	}
	return err
}
