package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/bench/internal/cluster"
	"example.com/muster/bench/internal/load"
	"example.com/muster/bench/internal/stats"
)

// aclHCL gives requests with no token all rights, so that only the watchers need any.
const aclHCL = `primary_datacenter = "dc1"
acl {
  enabled = true
  default_policy = "deny"
  tokens {
    master = "b0000000-0000-4000-8000-000000000000"
    default = "b0000000-0000-4000-8000-000000000000"
  }
}
`

const (
	changeCount = 20
	changeEvery = 200 * time.Millisecond
)

// A churn is something that is done many times over, and whose cost to the servers is measured.
type churn struct {
	name, title string
	data        dataset
	acls        bool
	// prepare returns the work, which reports how often it did the thing and what else there is to say.
	prepare func(ctx context.Context, c *cluster.Cluster) (work func() (times int, note string, err error), err error)
}

func (b *bench) churns() (all []churn) {
	const health = "/v1/health/service/wide?"
	check := func(i int) load.Request {
		return load.HTTP("PUT", "/v1/txn", "["+wideCheck(i, fmt.Sprint("change ", i))+"]", load.Holds(`"Results":[`, 1))
	}
	key := func(i int) load.Request { return cluster.Product{}.Put(readKey(i), value(-i-1)) }
	few, many := max(b.size.instances/10, changeCount), max(b.size.instances, changeCount)
	for _, n := range []int{few, many} {
		title := fmt.Sprintf("A check of %s instances; %s watchers, each with its own token", whole(n), whole(b.watchers/10))
		all = append(all, churn{"tokens", title, wideService(n), true, watched(health, b.watchers/10, true, check)})
	}
	all = append(all, churn{"crowd", fmt.Sprintf("A check of %s instances; %s watchers with one token", whole(few), whole(b.watchers)),
		wideService(few), false, watched(health, b.watchers, false, check)})
	for _, n := range []int{max(b.size.keys/100, 1), b.size.keys} {
		all = append(all, churn{"prefix", "One of " + whole(n) + " keys; a watcher of all", manyKeys(n), false, watched("/v1/kv/read/?recurse&", 1, false, key)})
	}
	all = append(all, churn{"dns", "A restart under 2,000 DNS questions a second for " + whole(many) + " instances", wideService(many), false, coldDNS})
	for _, n := range []int{few * 2, many * 2} {
		all = append(all, churn{"register", "One of " + whole(n) + " services registered on the client", dataset{perTxn: 1}, false, registering(n)})
	}
	return all
}

func churnNames() []string { return []string{"tokens", "crowd", "prefix", "dns", "register"} }

func (b *bench) changes(ctx context.Context) error {
	chosen, err := choose("only", b.only, churnNames())
	if err != nil {
		return err
	}
	heading := []string{"Product", "For each", "Servers, kB", "Servers, CPU ms", "Client, CPU ms", ""}
	return b.eachProduct(ctx, heading, func(p cluster.Product, lines *table) (failures error) {
		for _, ch := range b.churns() {
			if !slices.Contains(chosen, ch.name) {
				continue
			}
			b.progress("%s: %s", p.Name, ch.title)
			cells, err := b.churn(ctx, p, ch)
			if failures = errors.Join(failures, err); err == nil {
				*lines = append(*lines, append([]string{p.Name, ch.title}, cells...))
			}
		}
		return failures
	})
}

func (b *bench) churn(ctx context.Context, p cluster.Product, ch churn) ([]string, error) {
	if ch.acls {
		p.HCL += "\n" + aclHCL
	}
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	c, err := cluster.Form(ctx, p, b.dir)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if err := ch.data.store(ctx, c); err != nil {
		return nil, err
	}
	work, err := ch.prepare(ctx, c)
	if err == nil {
		err = c.Settle(ctx)
	}
	if err != nil {
		return nil, err
	}
	idle, _ := measured(c, func() error { return rest(ctx, b.idle) })
	defer b.startProfiles(ctx, c, ch.name)()
	var times int
	var note string
	busy, err := measured(c, func() (err error) {
		times, note, err = work()
		return err
	})
	var cells []string
	for i, total := range busy.figures {
		if b.idle > 0 {
			total -= idle.figures[i] * busy.took.Seconds() / idle.took.Seconds()
		}
		cells = append(cells, stats.Format(max(total, 0)/float64(max(times, 1))))
	}
	return append(cells, note), err
}

// spending is what the agents used in some time: the servers' kB and CPU ms, and the client's CPU ms.
type spending struct {
	figures [3]float64
	took    time.Duration
}

func measured(c *cluster.Cluster, during func() error) (spending, error) {
	read := func() [3]float64 {
		cpu, bytes := serverUsage(c)
		return [3]float64{float64(bytes) / 1e3, millis(cpu), millis(c.Entry.Usage().CPU)}
	}
	before, began := read(), time.Now()
	err := during()
	s := spending{read(), time.Since(began)}
	for i := range before {
		s.figures[i] -= before[i]
	}
	return s, err
}

// watched makes five changes a second under watchers of path, and waits until all have seen the last.
func watched(path string, watchers int, ownTokens bool, change func(i int) load.Request) func(context.Context, *cluster.Cluster) (func() (int, string, error), error) {
	return func(ctx context.Context, c *cluster.Cluster) (func() (int, string, error), error) {
		through, seen := newCrowd(c.Entry), make([]atomic.Uint64, watchers)
		context.AfterFunc(ctx, through.close)
		caughtUp := func() error {
			g, err := through.get(ctx, path, "")
			for i := 0; i < watchers && err == nil; {
				if seen[i].Load() >= g.index {
					i++
				} else {
					err = rest(ctx, 5*time.Millisecond)
				}
			}
			return err
		}
		for i := range watchers {
			var token string
			if ownTokens {
				var err error
				if token, err = newReader(ctx, c, i); err != nil {
					return nil, err
				}
			}
			go func() {
				for ctx.Err() == nil {
					if g, err := through.get(ctx, fmt.Sprint(path, "index=", seen[i].Load()), token); err == nil && g.status == http.StatusOK {
						seen[i].Store(g.index)
					} else {
						_ = rest(ctx, time.Second)
					}
				}
			}()
		}
		return func() (int, string, error) {
			for i := range changeCount {
				if err := rest(ctx, changeEvery); err != nil {
					return 0, "", err
				}
				if _, err := c.Leader.HTTP().Once(ctx, change(i), load.Patience); err != nil {
					return 0, "", err
				}
			}
			last := time.Now()
			err := caughtUp()
			return changeCount, "All had the last after " + stats.Format(millis(time.Since(last))) + " ms", err
		}, caughtUp()
	}
}

// newReader returns the secret of a token with a policy that no other has.
func newReader(ctx context.Context, c *cluster.Cluster, i int) (string, error) {
	rules := fmt.Sprintf(`service "wide" { policy = "read" } node_prefix "" { policy = "read" } key "app-%d" { policy = "write" }`, i)
	_, err := c.Leader.HTTP().Once(ctx, load.HTTP("PUT", "/v1/acl/policy", fmt.Sprintf(`{"Name":"p%d","Rules":%q}`, i, rules), load.Any), load.Patience)
	if err != nil {
		return "", err
	}
	body, err := c.Leader.HTTP().Once(ctx, load.HTTP("PUT", "/v1/acl/token", fmt.Sprintf(`{"Policies":[{"Name":"p%d"}]}`, i), load.Any), load.Patience)
	var token struct{ SecretID string }
	if err == nil {
		err = json.Unmarshal(body, &token)
	}
	return token.SecretID, err
}

// coldDNS restarts the client, and then asks it for one name for two seconds.
func coldDNS(ctx context.Context, c *cluster.Cluster) (func() (int, string, error), error) {
	cluster.Kill(c.Entry)
	if err := c.Entry.Start(); err != nil {
		return nil, err
	}
	_, err := c.FirstWrite(ctx, c.Entry, time.Now())
	return func() (int, string, error) {
		const questions, apart, patience = 4000, 500 * time.Microsecond, 5 * time.Second
		var lost atomic.Int64
		var wg sync.WaitGroup
		began := time.Now()
		for i := range questions {
			_ = rest(ctx, time.Until(began.Add(time.Duration(i)*apart)))
			wg.Go(func() {
				question := load.DNS(uint16(i), "wide.service.consul", dnsAnswers, netip.MustParsePrefix("127.1.0.0/16"))
				if _, err := c.Entry.DNS().Once(ctx, question, patience); err != nil {
					lost.Add(1)
				}
			})
		}
		wg.Wait()
		return 1, fmt.Sprintf("%s of %s questions lost", whole(int(lost.Load())), whole(questions)), ctx.Err()
	}, err
}

func registering(count int) func(context.Context, *cluster.Cluster) (func() (int, string, error), error) {
	return func(ctx context.Context, c *cluster.Cluster) (func() (int, string, error), error) {
		return func() (int, string, error) {
			return count, "", c.Entry.HTTP().Each(ctx, count, 4, func(i int) load.Request {
				return load.HTTP("PUT", "/v1/agent/service/register", fmt.Sprintf(`{"Name":"s%d","Check":{"TTL":"1h"}}`, i), load.Any)
			})
		}, nil
	}
}
