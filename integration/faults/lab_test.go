//go:build outside && linux

package faults

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

// patientRaft gives a leader that is cut off time to take requests before it notices.
const patientRaft = "performance { raft_multiplier = 4 }"

// largeValue outgrows the space that the raft log has set aside.
var largeValue = strings.Repeat("x", 400<<10)

// lab is a cluster for one scripted fault, and the writes that it has acknowledged.
type lab struct {
	t       *testing.T
	servers []*member
	client  *member

	mu    sync.Mutex
	acked map[string]string
}

// declareLab places servers and a client, and starts none.
func declareLab(t *testing.T, cluster, size int, hcl ...string) *lab {
	c := harness.New(t)
	members := place(newHosts(t, cluster, size+1), size, append(c.Servers(size, hcl...), c.Node("c1"))...)
	return &lab{t: t, servers: members[:size:size], client: members[size], acked: map[string]string{}}
}

// newLab returns a whole cluster that holds a first write.
func newLab(t *testing.T, cluster, size int, hcl ...string) *lab {
	t.Helper()
	l := declareLab(t, cluster, size, hcl...)
	harness.StartReady(nodesOf(l.all())...)
	l.put(l.client, "first", "write")
	l.waitEqual()
	return l
}

func (l *lab) all() []*member { return append(slices.Clone(l.servers), l.client) }

func without(members []*member, left ...*member) []*member {
	return slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return slices.Contains(left, m) })
}

func (l *lab) roles() (leader *member, followers []*member) {
	l.t.Helper()
	leader, _ = waitWhole(l.servers)
	return leader, without(l.servers, leader)
}

func leaderAmong(servers []*member) *member {
	servers[0].T.Helper()
	nodes := nodesOf(servers)
	leader, _ := harness.Leader(nodes...)
	return servers[slices.Index(nodes, leader)]
}

func (l *lab) isolate(m *member) { m.isolate(without(l.all(), m)) }

func (l *lab) record(key, value string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.acked[key] = value
}

// put tries until the write is acknowledged.
func (l *lab) put(via *member, key, value string) {
	l.t.Helper()
	via.Put(key, value)
	l.record(key, value)
}

func (l *lab) putMany(via *member, prefix string, count int) {
	l.t.Helper()
	for i := range count {
		l.put(via, fmt.Sprint(prefix, "/", i), fmt.Sprint("value ", i))
	}
}

// try sends one write of a key that is written only once.
func (l *lab) try(via *member, key, value string) (harness.Reply, error) {
	reply, err := via.TryHTTP(http.MethodPut, "/v1/kv/"+key, value)
	if reply.Body == "true" {
		l.record(key, value)
	}
	return reply, err
}

// background runs f beside the test, which waits for it at its end.
func (l *lab) background(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	l.t.Cleanup(wg.Wait)
}

// timeToWrite starts a write every 100 ms, since each may hang, and returns when the first is acknowledged.
func (l *lab) timeToWrite(via *member, prefix string) time.Duration {
	l.t.Helper()
	began, acked, tick := time.Now(), make(chan struct{}), time.Tick(100*time.Millisecond)
	succeed := sync.OnceFunc(func() { close(acked) })
	for i := 0; time.Since(began) < harness.Patience; i++ {
		l.background(func() {
			if reply, _ := l.try(via, fmt.Sprint(prefix, "/", i), "x"); reply.Body == "true" {
				succeed()
			}
		})
		select {
		case <-acked:
			return time.Since(began)
		case <-tick:
		}
	}
	l.t.Fatalf("no write succeeds, and autopilot's health is %d", via.HTTP(http.MethodGet, "/v1/operator/autopilot/health", "").Status)
	return 0
}

// replica reads a server's own copy of the keys.
func replica(m *member) (map[string]api.KVPair, error) {
	pairs, readErr := harness.Get[[]api.KVPair](m.Node, "/v1/kv/?recurse&stale")
	info, infoErr := m.TryInfo()
	applied, _ := strconv.ParseUint(info["raft"]["applied_index"], 10, 64)
	byKey := map[string]api.KVPair{}
	for _, p := range pairs {
		// A server that has nothing to show may pass the read on.
		if byKey[p.Key] = p; p.ModifyIndex > applied {
			return nil, fmt.Errorf("it has applied only %d entries, and not %d", applied, p.ModifyIndex)
		}
	}
	return byKey, errors.Join(readErr, infoErr)
}

// waitEqual waits until every server's own copy holds each acknowledged write, and all copies are the same.
func (l *lab) waitEqual() {
	l.t.Helper()
	harness.Eventually(l.t, "equal replicas with every acknowledged write", l.compare)
}

func (l *lab) compare() (problems error) {
	var sound map[string]api.KVPair
	for _, s := range l.servers {
		own, err := replica(s)
		if err == nil {
			err = l.findLost(own)
		}
		if err == nil && sound != nil && !reflect.DeepEqual(sound, own) {
			err = fmt.Errorf("its %d keys differ from the %d of the server before", len(own), len(sound))
		}
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("on %s: %w", s.Name, err))
		} else {
			sound = own
		}
	}
	return problems
}

func (l *lab) findLost(own map[string]api.KVPair) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, value := range l.acked {
		if got := own[key].Value; string(got) != value {
			return fmt.Errorf("%s = %.20q was acknowledged, and it holds %.20q", key, value, got)
		}
	}
	return nil
}

// wantSound is how each test ends: the cluster is whole, takes writes, has lost none, and reports no problem.
func (l *lab) wantSound() {
	l.t.Helper()
	l.waitEqual()
	waitWhole(l.servers)
	l.put(l.client, "last", time.Now().String())
	l.waitEqual()
	l.client.WaitHealthy()
	for _, m := range l.all() {
		m.WaitJoin("reason", "")
	}
}
