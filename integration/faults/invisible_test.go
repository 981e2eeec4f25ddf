//go:build outside && linux

package faults

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"example.com/muster/integration/harness"
)

// steadyLoad is a mix of requests through one agent, none of which is ever tried again.
// Each kind fails if a write of its own is lost, is applied twice, or is given the result of a second try.
type steadyLoad struct {
	t    *testing.T
	stop func()

	mu      sync.Mutex
	done    map[string]int
	slowest map[string]time.Duration
}

func startSteadyLoad(t *testing.T, via *member) *steadyLoad {
	c := via.API()
	kv, sessions := c.KV(), c.Session()
	harness.Eventually(t, "a node for the sessions", func() error {
		_, err := c.Catalog().Register(&api.CatalogRegistration{Node: "holder", Address: "127.0.0.1"}, nil)
		return err
	})
	if err := c.Agent().CheckRegister(&api.AgentCheckRegistration{Name: "beat", AgentServiceCheck: api.AgentServiceCheck{TTL: "1h"}}); err != nil {
		t.Fatal(err)
	}
	want := func(ok bool, _ *api.WriteMeta, err error) error {
		return harness.Expect(ok && err == nil, "got %t, %v", ok, err)
	}
	var session string
	kinds := map[string]func(i int) error{
		"txn": func(i int) error {
			key := fmt.Sprint("txn/", i)
			ok, resp, _, err := c.Txn().Txn(api.TxnOps{{KV: &api.KVTxnOp{Verb: api.KVCAS, Key: key}}, {KV: &api.KVTxnOp{Verb: api.KVGet, Key: key}}}, nil)
			return harness.Expect(ok && len(resp.Results) == 2 && resp.Results[1].KV.Key == key, "got %+v, %v", resp, err)
		},
		"lock": func(i int) (err error) {
			switch i % 5 {
			case 0:
				session, _, err = sessions.CreateNoChecks(&api.SessionEntry{Node: "holder"}, nil)
			case 1:
				err = want(kv.Acquire(&api.KVPair{Key: "lock", Session: session}, nil))
			case 2:
				all, _, err := sessions.List(nil)
				return harness.Expect(len(all) == 1 && all[0].ID == session, "the sessions are %v, %v", all, err)
			case 3:
				err = want(kv.Release(&api.KVPair{Key: "lock", Session: session}, nil))
			case 4:
				_, err = sessions.Destroy(session, nil)
			}
			return err
		},
		"stale": func(int) error {
			_, _, err := kv.Get("first", &api.QueryOptions{AllowStale: true})
			return err
		},
		"dns": func(i int) error {
			question := new(dns.Msg).SetQuestion(fmt.Sprintf("new-%d.service.consul.", i), dns.TypeA)
			reply, _, err := (&dns.Client{Timeout: harness.Patience}).Exchange(question, via.Addr(8600))
			return harness.Expect(err == nil && reply.Rcode == dns.RcodeNameError, "got %v, %v", reply, err)
		},
		"ttl": func(i int) error {
			return c.Agent().UpdateTTL("beat", "", []string{api.HealthPassing, api.HealthWarning}[i%2])
		},
	}
	for _, key := range []string{"cas1", "cas2", "cas3"} {
		var index uint64
		kinds[key] = func(i int) error {
			if i%2 == 0 {
				return want(kv.CAS(&api.KVPair{Key: key, Value: []byte(strconv.Itoa(i)), ModifyIndex: index}, nil))
			}
			pair, _, err := kv.Get(key, nil)
			if pair == nil || string(pair.Value) != strconv.Itoa(i-1) {
				return fmt.Errorf("read %v (%w)", pair, err)
			}
			index = pair.ModifyIndex
			return nil
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	l := &steadyLoad{t: t, done: map[string]int{}, slowest: map[string]time.Duration{}, stop: func() { cancel(); wg.Wait() }}
	t.Cleanup(l.stop)
	for kind := range kinds {
		l.done[kind] = 0
	}
	for kind, step := range kinds {
		wg.Go(func() {
			for i, pace := 0, time.Tick(5*time.Millisecond); ctx.Err() == nil; i++ {
				<-pace
				began := time.Now()
				if err := step(i); err != nil {
					t.Errorf("%s, request %d: %v", kind, i, err)
					return
				}
				l.mu.Lock()
				l.done[kind], l.slowest[kind] = i+1, max(l.slowest[kind], time.Since(began).Round(time.Millisecond))
				l.mu.Unlock()
			}
		})
	}
	return l
}

// advance waits until every kind has made some more requests, and logs the longest since the last call.
func (l *steadyLoad) advance(after string) {
	l.t.Helper()
	l.mu.Lock()
	from := maps.Clone(l.done)
	l.mu.Unlock()
	harness.Eventually(l.t, "more requests after "+after, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for kind, n := range from {
			if l.done[kind] < n+20 && !l.t.Failed() {
				return fmt.Errorf("%s is at %d", kind, l.done[kind])
			}
		}
		l.t.Logf("%s: %v", after, l.slowest)
		clear(l.slowest)
		return nil
	})
	if l.t.Failed() {
		l.t.FailNow()
	}
}

func TestTheLossOfOneServerFailsNoRequest(t *testing.T) {
	if !alone(t) {
		return
	}
	variants(t, map[string]func(l *lab, m *member) (undo func()){
		"killed": func(_ *lab, m *member) func() {
			m.Kill()
			return func() { m.Start() }
		},
		"paused": func(_ *lab, m *member) func() { return m.pause() },
		"cut off": func(l *lab, m *member) func() {
			l.isolate(m)
			return m.unfilter
		},
		"cut off from the servers": func(l *lab, m *member) func() {
			m.isolate(without(l.servers, m))
			return m.unfilter
		},
	}, func(t *testing.T, cluster int, lose func(*lab, *member) func()) {
		// A long hold keeps a starved machine's elections from counting as outages.
		l := newLab(t, cluster, 3, `performance { rpc_hold_timeout = "20s" }`)
		load := startSteadyLoad(t, l.client)
		load.advance("the start")
		// Each server has its turn, so the one that takes the stale reads is among them.
		leader, followers := l.roles()
		for _, m := range slices.Concat([]*member{leader}, followers) {
			role := "a follower"
			if leader, _ = l.roles(); m == leader {
				role = "the leader"
			}
			undo := lose(l, m)
			load.advance("the loss of " + role)
			undo()
			l.roles()
			load.advance("its return")
		}
		load.stop()
		if keys, _, err := l.client.API().KV().Keys("txn/", "", nil); len(keys) != load.done["txn"] {
			t.Errorf("%d transactions made %d keys (%v)", load.done["txn"], len(keys), err)
		}
		l.waitEqual()
		wantUnmended(l.servers...)
	})
}
