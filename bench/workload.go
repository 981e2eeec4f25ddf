package main

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"time"

	"example.com/muster/bench/internal/cluster"
	"example.com/muster/bench/internal/load"
)

const (
	readKeys  = 1000
	writeKeys = 100_000
	// instances is how many healthy instances a service has.
	instances = 20
	// dnsAnswers is the default of udp_answer_limit.
	dnsAnswers = 3
)

// A workload stores what its requests need, and returns them.
type workload func(ctx context.Context, c *cluster.Cluster) (load.Target, []load.Request, error)

// value is 256 hex digits that depend only on i, and compress no better than real data.
func value(i int) string {
	random, raw := rand.NewPCG(uint64(i), 0), make([]byte, 0, 128)
	for len(raw) < cap(raw) {
		raw = binary.BigEndian.AppendUint64(raw, random.Uint64())
	}
	return hex.EncodeToString(raw)
}

func encodedValue(i int) string { return base64.StdEncoding.EncodeToString([]byte(value(i))) }

func readKey(i int) string { return fmt.Sprintf("read/%07d", i) }

func getRequest(i int) load.Request {
	return load.HTTP("GET", "/v1/kv/"+readKey(i), "", load.Holds(encodedValue(i), 1))
}

func healthRequest(service string) load.Request {
	return load.HTTP("GET", "/v1/health/service/"+service+"?passing", "", load.Holds(`"Service":"`+service+`"`, instances))
}

func requests(count int, build func(i int) load.Request) []load.Request {
	list := make([]load.Request, count)
	for i := range list {
		list[i] = build(i)
	}
	return list
}

func puts(_ context.Context, c *cluster.Cluster) (load.Target, []load.Request, error) {
	return c.Entry.HTTP(), requests(writeKeys, func(i int) load.Request { return c.Product.Put(fmt.Sprintf("write/%07d", i), value(i)) }), nil
}

func gets(ctx context.Context, c *cluster.Cluster) (load.Target, []load.Request, error) {
	err := c.Entry.HTTP().Each(ctx, readKeys, 64, func(i int) load.Request { return c.Product.Put(readKey(i), value(i)) })
	return c.Entry.HTTP(), requests(readKeys, getRequest), err
}

func healthReads(ctx context.Context, c *cluster.Cluster) (load.Target, []load.Request, error) {
	return c.Entry.HTTP(), []load.Request{healthRequest("web")}, registerWeb(ctx, c)
}

func cachedHealthReads(ctx context.Context, c *cluster.Cluster) (load.Target, []load.Request, error) {
	return c.Entry.HTTP(), []load.Request{load.HTTP("GET", "/v1/health/service/web?passing&cached", "", healthRequest("web").Check)}, registerWeb(ctx, c)
}

func dnsQueries(ctx context.Context, c *cluster.Cluster) (load.Target, []load.Request, error) {
	healthy := netip.MustParsePrefix("127.1.0.0/24")
	queries := requests(1000, func(i int) load.Request { return load.DNS(uint16(i), "web.service.consul", dnsAnswers, healthy) })
	return c.Entry.DNS(), queries, registerWeb(ctx, c)
}

// registerWeb gives each instance a node and a check, and adds a failing one that no reply may hold.
func registerWeb(ctx context.Context, c *cluster.Cluster) error {
	return c.Entry.HTTP().Each(ctx, instances+1, 8, func(i int) load.Request {
		addr, status := fmt.Sprint("127.1.0.", i+1), "passing"
		if i == instances {
			addr, status = "127.2.0.1", "critical"
		}
		body := fmt.Sprintf(`{"Node":"web-%d","Address":%q,"Service":{"ID":"web","Service":"web","Port":8080,"Tags":["v1"]},`+
			`"Check":{"CheckID":"web","Name":"web","ServiceID":"web","Status":%q}}`, i, addr, status)
		return load.HTTP("PUT", "/v1/catalog/register", body, load.Equals("true"))
	})
}

// loadResult adds processor time to what the generator saw.
type loadResult struct {
	load.Result
	agentCPU, ownCPU time.Duration
}

// apply warms the cluster up and measures one workload.
func (b *bench) apply(ctx context.Context, c *cluster.Cluster, name string, w workload) (loadResult, error) {
	ctx, stopWorkload := context.WithCancel(ctx)
	defer stopWorkload()
	target, list, err := w(ctx, c)
	if err != nil {
		return loadResult{}, err
	}
	target.Run(ctx, list, b.conns, min(b.duration/6, time.Second))
	defer b.startProfiles(ctx, c, name)()
	agents, own := c.CPU(), ownUsage().CPU
	r := loadResult{Result: target.Run(ctx, list, b.conns, b.duration)}
	r.agentCPU, r.ownCPU = c.CPU()-agents, ownUsage().CPU-own
	if len(r.Latencies) == 0 {
		return r, fmt.Errorf("no reply was correct: %w", r.Err)
	}
	if r.Errors > 0 {
		b.progress("%s %s: %d errors, such as: %v", c.Product.Name, name, r.Errors, r.Err)
	}
	return r, nil
}

func ownUsage() cluster.Usage {
	u, _ := cluster.UsageOf(os.Getpid())
	return u
}
