package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/bench/internal/cluster"
	"example.com/muster/bench/internal/load"
	"example.com/muster/bench/internal/stats"
)

// memoryCeiling ends a run before it takes the machine down.
const memoryCeiling = 4 << 30

// waves is the number of steps in which a flood of the basic size is sent, over half a second.
const waves = 20

// A flood is requests that are all under way at once, through the client agent.
type flood struct {
	name  string
	count int
	path  func(i int) string
	// leaveAfter, if set, is when each caller hangs up. A deaf one never reads its reply.
	leaveAfter time.Duration
	deaf       bool
}

func floods(keys int) []flood {
	list := func(int) string { return "/v1/kv/read/?recurse" }
	filtered := func(terms int, term func(i, j int) string) func(int) string {
		return func(i int) string {
			all := make([]string, terms)
			for j := range all {
				all[j] = term(i, j)
			}
			return "/v1/health/service/wide?filter=" + url.QueryEscape(strings.Join(all, " or "))
		}
	}
	return []flood{
		{name: "lists", count: 200, path: list},
		{name: "filters", count: 1000, path: filtered(50, func(i, j int) string { return fmt.Sprintf(`Node.Node == "wide-%d"`, i+j) })},
		{name: "patterns", count: 1, leaveAfter: 500 * time.Millisecond, path: filtered(40, func(int, int) string { return `Node.Node matches "(.?){1000}x"` })},
		{name: "deaf", count: 40, deaf: true, path: list},
		// No two of these URLs are alike, so an agent cannot share their replies. Half are for 10,000 keys, and half for all.
		{name: "prefixes", count: 100, path: func(i int) string {
			if i%2 == 0 {
				return fmt.Sprintf("/v1/kv/%s?recurse&n=%d", readKey(i / 2 * 10_000 % keys)[:len("read/")+3], i)
			}
			return fmt.Sprintf("/v1/kv/read/?recurse&n=%d", i)
		}},
	}
}

func floodNames() (names []string) {
	for _, f := range floods(1) {
		names = append(names, f.name)
	}
	return names
}

// tallies counts how the requests of floods ended.
type tallies struct{ served, refused, failed atomic.Int64 }

func (f flood) send(ctx context.Context, through *cluster.Node, c crowd, i int, t *tallies) {
	if f.deaf {
		// The connection closes with ctx.
		if conn, err := through.HTTP().Dial(ctx); err == nil {
			_ = conn.Send(load.HTTP("GET", f.path(i), "", load.Any), time.Now().Add(load.Patience))
		}
		return
	}
	if f.leaveAfter > 0 {
		var leave context.CancelFunc
		ctx, leave = context.WithTimeout(ctx, f.leaveAfter)
		defer leave()
	}
	switch g, err := c.get(ctx, f.path(i), fmt.Sprint(f.name, "-", i)); {
	case f.leaveAfter > 0:
	case err == nil && g.status == http.StatusOK:
		t.served.Add(1)
	case err == nil && (g.retry || g.status == http.StatusRequestEntityTooLarge):
		t.refused.Add(1)
	default:
		t.failed.Add(1)
	}
}

func (b *bench) overload(ctx context.Context) error {
	chosen, err := choose("only", b.only, floodNames())
	if err != nil {
		return err
	}
	heading := []string{"Product", "Served", "Refused", "Failed or unfinished", "Took, s", "Elections", "Leader grew, MB", "Client grew, MB", "Small reads: p99, ms", "Failed", ""}
	return b.eachProduct(ctx, heading, func(p cluster.Product, lines *table) error {
		c, err := cluster.Form(ctx, p, b.dir)
		if err != nil {
			return err
		}
		defer c.Close()
		b.progress("%s: storing the data", p.Name)
		for _, d := range []dataset{manyKeys(b.size.keys), wideService(b.size.instances)} {
			if err := d.store(ctx, c); err != nil {
				return err
			}
		}
		if err := c.Settle(ctx); err != nil {
			return err
		}
		if err := c.FindLeader(ctx); err != nil {
			return err
		}
		line, err := b.flood(ctx, c, slices.DeleteFunc(floods(b.size.keys), func(f flood) bool { return !slices.Contains(chosen, f.name) }))
		*lines = append(*lines, append([]string{p.Name}, line...))
		return err
	})
}

func (b *bench) flood(ctx context.Context, c *cluster.Cluster, all []flood) ([]string, error) {
	before, err := c.Leader.Raft(ctx)
	if err != nil {
		return nil, err
	}
	defer b.startProfiles(ctx, c, "overload")()
	running, stop := context.WithTimeout(ctx, b.timeout)
	defer stop()
	var observers, senders sync.WaitGroup
	var grew [2]int64
	var small load.Result
	note := ""
	observers.Go(func() {
		if grew = peaks(running, c); running.Err() == nil {
			note = fmt.Sprintf("Stopped at %d GiB", memoryCeiling>>30)
			stop()
			cluster.Kill(append(c.Servers, c.Entry)...)
		}
	})
	observers.Go(func() { small = smallReads(running, c.Entry) })

	var t tallies
	through, began := newCrowd(c.Entry), time.Now()
	defer through.close()
	// Sent in one instant, the larger sizes would measure this program and the kernel's backlog of connections.
	for wave := range b.times * waves {
		for _, f := range all {
			for i := wave * f.count / waves; i < (wave+1)*f.count/waves; i++ {
				senders.Go(func() { f.send(running, c.Entry, through, i, &t) })
			}
		}
		_ = rest(running, time.Second/2/waves)
	}
	senders.Wait()
	took := time.Since(began)
	_ = rest(running, b.duration-took)
	stop()
	observers.Wait()
	elections := "–"
	if after, err := c.Leader.Raft(ctx); err == nil {
		elections = whole(int(after.Term - before.Term))
	}
	return []string{
		whole(int(t.served.Load())), whole(int(t.refused.Load())), whole(int(t.failed.Load())), stats.Format(took.Seconds()), elections,
		stats.Format(megabytes(grew[0])), stats.Format(megabytes(grew[1])), stats.Format(millis(stats.Percentile(small.Latencies, 99))), whole(small.Errors), note,
	}, ctx.Err()
}

// peaks returns how far the leader and the client grew, when ctx ends or some agent reaches memoryCeiling.
func peaks(ctx context.Context, c *cluster.Cluster) (grew [2]int64) {
	nodes := [2]*cluster.Node{c.Leader, c.Entry}
	resting := [2]int64{c.Leader.Usage().RSS, c.Entry.Usage().RSS}
	for rest(ctx, 20*time.Millisecond) == nil {
		for i, n := range nodes {
			grew[i] = max(grew[i], n.Usage().RSS-resting[i])
		}
		if max(largestServer(c), c.Entry.Usage().RSS) > memoryCeiling {
			break
		}
	}
	return grew
}

// smallReads starts a read of one key every 20 ms, whether or not the last has ended, so that a stall counts in full.
func smallReads(ctx context.Context, through *cluster.Node) (r load.Result) {
	c := newCrowd(through)
	defer c.close()
	var mu sync.Mutex
	var wg sync.WaitGroup
	for rest(ctx, 20*time.Millisecond) == nil {
		wg.Go(func() {
			began := time.Now()
			g, err := c.get(ctx, "/v1/kv/probe", "")
			mu.Lock()
			defer mu.Unlock()
			if r.Latencies = append(r.Latencies, time.Since(began)); ctx.Err() == nil && (err != nil || g.status != http.StatusOK) {
				r.Errors++
			}
		})
	}
	wg.Wait()
	slices.Sort(r.Latencies)
	return r
}
