package kvlock_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"example.com/muster/agent"
	"example.com/muster/agent/config"
	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/kvlock"
	"example.com/muster/integration/harness"
)

// rig is a real agent, since a lock is only as good as its use of the real routes.
type rig struct {
	t      *testing.T
	url    string
	client *api.Client
}

func newRig(t *testing.T) rig {
	ip := harness.New(t).NextIP()
	flags := config.Flags{Dev: true, HCL: []string{fmt.Sprintf(`node_name = "me", bind_addr = %q, client_addr = %[1]q`, ip)}}
	cfg, _, err := config.Load(flags, config.Options{Getenv: func(string) string { return "" }})
	must(t, err)
	a, err := agent.Start(t.Context(), agent.Options{Config: cfg, LogOutput: io.Discard})
	must(t, err)
	t.Cleanup(func() { _ = a.Close() })
	r := rig{t: t, url: fmt.Sprintf("http://%s:8500", ip)}
	r.client, err = api.NewClient(&api.Config{Address: r.url})
	must(t, err)
	// A session needs its node in the catalog, which a blocking query waits for.
	for query := new(api.QueryOptions); ; {
		checks, meta, err := r.client.Health().Node("me", query)
		must(t, err)
		if len(checks) > 0 {
			return r
		}
		query.WaitIndex = meta.LastIndex
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r rig) acquire(limit int, timeout time.Duration) (*kvlock.Held, error) {
	client, err := apiclient.New(apiclient.Options{Addr: r.url})
	if err != nil {
		return nil, err
	}
	return kvlock.Acquire(r.t.Context(), client, kvlock.Options{Prefix: "/job/", Limit: limit, Timeout: timeout})
}

// consulTry has Consul's client take the same lock, and returns how to give it up, or nil if it is not free.
func (r rig) consulTry(limit int) (release func() error) {
	var held <-chan struct{}
	if limit == 1 {
		lock, err := r.client.LockOpts(&api.LockOptions{Key: "job/.lock", LockTryOnce: true, LockWaitTime: time.Millisecond})
		must(r.t, err)
		held, err = lock.Lock(nil)
		must(r.t, err)
		release = lock.Unlock
	} else {
		slots, err := r.client.SemaphoreOpts(&api.SemaphoreOptions{Prefix: "job", Limit: limit, SemaphoreTryOnce: true, SemaphoreWaitTime: time.Millisecond})
		must(r.t, err)
		held, err = slots.Acquire(nil)
		must(r.t, err)
		release = slots.Release
	}
	if held == nil {
		return nil
	}
	return release
}

func TestKVLockContendsWithConsulsClient(t *testing.T) {
	for limit := 1; limit <= 2; limit++ {
		r := newRig(t)
		var ours []*kvlock.Held
		for range limit {
			held, err := r.acquire(limit, 0)
			must(t, err)
			ours = append(ours, held)
		}
		if r.consulTry(limit) != nil {
			t.Fatalf("Consul's client got past a limit of %d", limit)
		}
		if _, err := r.acquire(limit+1, 0); err == nil || !strings.Contains(err.Error(), "the same -n") {
			t.Errorf("another limit gave %v", err)
		}
		must(t, ours[0].Release())
		theirs := r.consulTry(limit)
		if theirs == nil {
			t.Fatal("the released place is not free")
		}
		if _, err := r.acquire(limit, time.Millisecond); !errors.Is(err, kvlock.ErrTimeout) {
			t.Fatalf("with no place free: %v", err)
		}
		released := make(chan error, 1)
		go func() { released <- theirs() }()
		var err error
		ours[0], err = r.acquire(limit, 0)
		must(t, errors.Join(err, <-released))
		for _, held := range ours {
			must(t, context.Cause(held.Lost()))
			must(t, held.Release())
		}
		if left, _, err := r.client.KV().Get("job/.lock", nil); left != nil || err != nil {
			t.Errorf("after the last release: %v, %v", left, err)
		}
	}
}

func TestKVLockNoticesItsLoss(t *testing.T) {
	for limit := 1; limit <= 2; limit++ {
		r := newRig(t)
		held, err := r.acquire(limit, 0)
		must(t, err)
		sessions, _, err := r.client.Session().List(nil)
		must(t, err)
		_, err = r.client.Session().Destroy(sessions[0].ID, nil)
		must(t, err)
		<-held.Lost().Done()
		if cause := context.Cause(held.Lost()); !strings.Contains(cause.Error(), "session has ended") {
			t.Errorf("the cause is %v", cause)
		}
		must(t, held.Release())
	}
}
