package kvapi_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"example.com/muster/internal/apiclient"
	"example.com/muster/internal/kvlock"
	"example.com/muster/server/endpoint"
)

// These tests of package kvlock are here because they need the real routes.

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
		r := newRig(t, endpoint.KVOptions{})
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
		r.expect("GET kv/job/.lock", 404, "")
	}
}

func TestKVLockNoticesItsLoss(t *testing.T) {
	for limit := 1; limit <= 2; limit++ {
		r := newRig(t, endpoint.KVOptions{})
		held, err := r.acquire(limit, 0)
		must(t, err)
		sessions, _, err := r.client.Session().List(nil)
		must(t, err)
		r.expect("PUT session/destroy/"+sessions[0].ID, 200, "true")
		<-held.Lost().Done()
		if cause := context.Cause(held.Lost()); !strings.Contains(cause.Error(), "session has ended") {
			t.Errorf("the cause is %v", cause)
		}
		must(t, held.Release())
	}
}
