package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"example.com/muster/bench/internal/cluster"
	"example.com/muster/bench/internal/load"
	"example.com/muster/bench/internal/stats"
)

// A row is one line of the comparison. It has either a workload, whose rate is its figure, or a measure.
type row struct {
	// name is for -only. Rows may share one.
	name, title string
	workload    workload
	measure     func(ctx context.Context, c *cluster.Cluster) (float64, error)
	// etcd and bare say that these take part, and secure that the cluster has everything on.
	etcd, bare, secure bool
	// kills says that the next row needs a new cluster.
	kills bool
	// size marks a figure that is compared as a share of the peer's.
	size bool
}

// rows are in the order in which they run: those that need an untouched cluster come first.
func (b *bench) rows() []row {
	kill := func(n *cluster.Node) error {
		cluster.Kill(n)
		return nil
	}
	return []row{
		{name: "binary", title: "Binary, MB", measure: binarySize, size: true},
		{name: "start", title: "Cold start to the first write, ms", measure: coldStart, etcd: true},
		{name: "memory", title: "Idle client, MB", measure: b.clientMemory, size: true},
		{name: "memory", title: "Idle server, MB", measure: serverMemory, size: true},
		{name: "get", title: "KV get, per second", workload: gets, bare: true},
		{name: "health", title: "Health of 20 instances, per second", workload: healthReads, bare: true},
		{name: "cached", title: "The same with `?cached`, per second", workload: cachedHealthReads},
		{name: "dns", title: "DNS A, per second", workload: dnsQueries, bare: true},
		{name: "watch", title: fmt.Sprintf("One change to the last of %s watchers, ms", whole(b.watchers)), measure: b.watch, bare: true},
		{name: "put", title: "KV put of 256 bytes, per second", workload: puts, etcd: true, bare: true},
		{name: "failover", title: "`kill -9` of the leader to the next write, ms", measure: failover(kill), etcd: true, kills: true},
		{name: "silent", title: "A silent leader to the next write, ms", measure: failover((*cluster.Node).Pause), etcd: true, kills: true},
		{name: "names", title: fmt.Sprintf("DNS A over %s names while health changes, per second", whole(b.names)), workload: b.changingNames, kills: true},
		{name: "clients", title: fmt.Sprintf("%d new clients in the catalog, ms", b.clients), measure: b.joinClients, kills: true},
		{name: "secure-get", title: "Everything on: KV get, per second", workload: withTokens(1, 1, gets), secure: true},
		{name: "secure-put", title: "Everything on: KV put, per second", workload: withTokens(2, 1, puts), secure: true},
		{name: "tokens", title: fmt.Sprintf("Everything on: health with %s tokens in use, per second", whole(b.tokens)), workload: withTokens(3, b.tokens, healthReads), secure: true},
	}
}

func binarySize(_ context.Context, c *cluster.Cluster) (float64, error) {
	info, err := os.Stat(c.Product.Program)
	if err != nil {
		return 0, err
	}
	return megabytes(info.Size()), nil
}

func coldStart(_ context.Context, c *cluster.Cluster) (float64, error) {
	return millis(c.ColdStart), nil
}

func (b *bench) clientMemory(ctx context.Context, c *cluster.Cluster) (float64, error) {
	err := rest(ctx, b.idle)
	return megabytes(c.Entry.Usage().RSS), err
}

func serverMemory(_ context.Context, c *cluster.Cluster) (float64, error) {
	return megabytes(largestServer(c)), nil
}

func largestServer(c *cluster.Cluster) (rss int64) {
	for _, s := range c.Servers {
		rss = max(rss, s.Usage().RSS)
	}
	return rss
}

func failover(end func(leader *cluster.Node) error) func(context.Context, *cluster.Cluster) (float64, error) {
	return func(ctx context.Context, c *cluster.Cluster) (float64, error) {
		// A new cluster has not yet made every server a voter, nor learned its own pace.
		if err := errors.Join(rest(ctx, 3*time.Second), c.Settle(ctx), c.FindLeader(ctx)); err != nil {
			return 0, err
		}
		began := time.Now()
		if err := end(c.Leader); err != nil {
			return 0, err
		}
		took, err := c.FirstWrite(ctx, c.Entry, began)
		return millis(took), err
	}
}

func (b *bench) joinClients(ctx context.Context, c *cluster.Cluster) (_ float64, err error) {
	clients := make([]*cluster.Node, b.clients)
	for i := range clients {
		if clients[i], err = c.AddClient(fmt.Sprint("joiner-", i)); err != nil {
			return 0, err
		}
	}
	defer b.startProfiles(ctx, c, "clients")()
	began := time.Now()
	if err := cluster.Start(clients...); err != nil {
		return 0, err
	}
	took, err := c.Leader.HTTP().First(ctx, load.HTTP("GET", "/v1/catalog/nodes", "", load.Holds(`"Node":"joiner-`, b.clients)), began)
	return millis(took), err
}

// watch is the median of three changes to a key that every watcher waits on.
func (b *bench) watch(ctx context.Context, c *cluster.Cluster) (_ float64, err error) {
	ctx, closeAll := context.WithCancel(ctx)
	defer closeAll()
	conns := make([]*load.Conn, b.watchers+1)
	for i := range conns {
		if conns[i], err = c.Entry.HTTP().Dial(ctx); err != nil {
			return 0, err
		}
		// Agents close a connection that stays silent at first.
		if _, err := conns[i].Do(load.HTTP("GET", "/v1/kv/probe", "", load.Any), time.Now().Add(load.Patience)); err != nil {
			return 0, err
		}
	}
	if _, err := conns[0].Do(c.Product.Put("watched", value(0)), time.Now().Add(load.Patience)); err != nil {
		return 0, err
	}
	defer b.startProfiles(ctx, c, "watch")()
	var times []float64
	for change := 1; change <= 3; change++ {
		took, err := wake(ctx, c, conns[0], conns[1:], change)
		if err != nil {
			return 0, err
		}
		times = append(times, millis(took))
	}
	return stats.Summarize(times).Median, nil
}

// wake blocks the watchers, and times one write from its sending until the last of them has the new value.
func wake(ctx context.Context, c *cluster.Cluster, writer *load.Conn, watchers []*load.Conn, change int) (time.Duration, error) {
	entries, err := cluster.Ask[[1]struct{ ModifyIndex uint64 }](ctx, c.Entry, "GET", "/v1/kv/watched")
	if err != nil {
		return 0, err
	}
	watch := load.HTTP("GET", fmt.Sprint("/v1/kv/watched?index=", entries[0].ModifyIndex), "", load.Holds(encodedValue(change), 1))
	deadline, replies := time.Now().Add(load.Patience), make(chan error, len(watchers))
	for _, w := range watchers {
		if err := w.Send(watch, deadline); err != nil {
			return 0, err
		}
		go func() {
			_, err := w.Receive(watch)
			replies <- err
		}()
	}
	// No product says how many requests are blocked; once the agents are idle, all are.
	if err := c.Settle(ctx); err != nil {
		return 0, err
	}
	began := time.Now()
	if _, err := writer.Do(c.Product.Put("watched", value(change)), deadline); err != nil {
		return 0, err
	}
	for range watchers {
		if err := <-replies; err != nil {
			return 0, fmt.Errorf("a watcher failed: %w", err)
		}
	}
	return time.Since(began), nil
}
