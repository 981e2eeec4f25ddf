package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"example.com/muster/bench/internal/cluster"
	"example.com/muster/bench/internal/load"
)

const (
	// instancesOfName leaves enough passing for a full answer, while the first comes and goes.
	instancesOfName   = dnsAnswers + 2
	healthChangeEvery = 50 * time.Millisecond
)

// changingNames asks for many services while their health changes, until ctx ends.
func (b *bench) changingNames(ctx context.Context, c *cluster.Cluster) (load.Target, []load.Request, error) {
	register := func(name, instance int, status string) load.Request {
		node := name%40*instancesOfName + instance
		return load.HTTP("PUT", "/v1/catalog/register", fmt.Sprintf(`{"Node":"host-%d","Address":"127.1.0.%d","Service":{"ID":"name-%[3]d","Service":"name-%[3]d","Port":80},`+
			`"Check":{"CheckID":"name-%[3]d","Name":"up","ServiceID":"name-%[3]d","Status":%[4]q}}`, node, node+1, name, status), load.Equals("true"))
	}
	if err := c.Entry.HTTP().Each(ctx, b.names*instancesOfName, 32, func(i int) load.Request { return register(i/instancesOfName, i%instancesOfName, "passing") }); err != nil {
		return load.Target{}, nil, err
	}
	if err := c.Settle(ctx); err != nil {
		return load.Target{}, nil, err
	}
	healthy := netip.MustParsePrefix("127.1.0.0/24")
	queries := requests(b.names, func(i int) load.Request {
		return load.DNS(uint16(i), fmt.Sprintf("name-%d.service.consul", i), dnsAnswers, healthy)
	})
	err := c.Entry.DNS().Each(ctx, len(queries), 8, func(i int) load.Request { return queries[i] })
	go func() {
		failing := make([]bool, b.names)
		for tick := time.Tick(healthChangeEvery); ctx.Err() == nil; <-tick {
			name, status := rand.N(b.names), "passing"
			if failing[name] = !failing[name]; failing[name] {
				status = "critical"
			}
			if _, err := c.Leader.HTTP().Once(ctx, register(name, 0, status), load.Patience); err != nil && ctx.Err() == nil {
				b.progress("%s: a change of health failed: %v", c.Product.Name, err)
			}
		}
	}()
	return c.Entry.DNS(), queries, err
}
