//go:build outside && linux

package migrate

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/notify"
)

// repeat calls work every few milliseconds, until the function returned is called or the test ends.
func repeat(t *testing.T, work func()) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for notify.Sleep(ctx, 20*time.Millisecond, nil) {
			work()
		}
	})
	stop = func() {
		cancel()
		wg.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func resolves(agent, service, want string) error {
	client := dns.Client{Net: "tcp", Timeout: harness.Patience}
	reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(service+".service.consul.", dns.TypeA), agent)
	if err != nil {
		return err
	}
	return harness.Expect(slices.ContainsFunc(reply.Answer, func(r dns.RR) bool {
		a, ok := r.(*dns.A)
		return ok && a.A.String() == want
	}), "%s has no %s at %s: %s %v", agent, service, want, dns.RcodeToString[reply.Rcode], reply.Answer)
}

// ask waits until an agent finds each service at its address, and then fails the test if it ever does not.
func ask(t *testing.T, n *harness.Node, services map[string]string, answered *atomic.Int64) (stop func()) {
	t.Helper()
	agent := n.Addr(8600)
	all := func() error {
		for service, address := range services {
			if err := resolves(agent, service, address); err != nil {
				return err
			}
			answered.Add(1)
		}
		return nil
	}
	harness.Eventually(t, "every service on "+n.Name, all)
	return repeat(t, func() {
		if err := all(); err != nil {
			t.Errorf("%s: %v", time.Now().Format(time.StampMilli), err)
		}
	})
}

// writer writes new keys to Muster or, when that says that Consul owns them, to Consul.
type writer struct {
	consul, muster *harness.Node
	// paused is held while its prefix is cut over.
	paused             sync.Mutex
	acknowledged       []string
	inConsul, inMuster atomic.Int64
}

func (w *writer) write() {
	w.paused.Lock()
	defer w.paused.Unlock()
	key, count := fmt.Sprintf("data/%05d", len(w.acknowledged)), &w.inMuster
	reply, err := w.muster.TryHTTP(http.MethodPut, "/v1/kv/"+key, key)
	if reply.Status == http.StatusConflict {
		count = &w.inConsul
		reply, err = w.consul.TryHTTP(http.MethodPut, "/v1/kv/"+key, key)
	}
	if err == nil && strings.TrimSpace(reply.Body) == "true" {
		w.acknowledged = append(w.acknowledged, key)
		count.Add(1)
	}
}

const lockKey = "locks/leader"

// contest has programs on both sides go for one lock, knowing nothing of the migration.
type contest struct {
	t       *testing.T
	holders atomic.Int32
	// lastIndex and lastCount are the fencing tokens of the latest holder.
	lastIndex, lastCount atomic.Uint64
}

// enter adds a contender, and returns how often it has had the lock.
func (c *contest) enter(n *harness.Node, paused *sync.Mutex) *atomic.Int64 {
	client, won := n.API(), new(atomic.Int64)
	session, _, err := client.Session().CreateNoChecks(&api.SessionEntry{}, nil)
	must(c.t, err)
	lock := &api.KVPair{Key: lockKey, Session: session}
	repeat(c.t, func() {
		paused.Lock()
		defer paused.Unlock()
		if got, _, _ := client.KV().Acquire(lock, nil); !got {
			return
		}
		if c.holders.Add(1) > 1 {
			c.t.Errorf("the lock has two holders, the second on %s", n.Name)
		}
		if e, _, err := client.KV().Get(lockKey, &api.QueryOptions{RequireConsistent: true}); err == nil {
			if index, count := c.lastIndex.Swap(e.ModifyIndex), c.lastCount.Swap(e.LockIndex); e.ModifyIndex <= index || e.LockIndex <= count {
				c.t.Errorf("on %s, the fencing tokens went from %d and %d to %d and %d", n.Name, index, count, e.ModifyIndex, e.LockIndex)
			}
		}
		won.Add(1)
		c.holders.Add(-1)
		if released, _, err := client.KV().Release(lock, nil); !released {
			c.t.Errorf("the lock was taken from its holder on %s: %v", n.Name, err)
		}
	})
	return won
}

func awaitMore(t *testing.T, what string, count *atomic.Int64) {
	t.Helper()
	want := count.Load() + 5
	harness.Eventually(t, what, func() error { return harness.Expect(count.Load() >= want, "%d of %d", count.Load(), want) })
}
