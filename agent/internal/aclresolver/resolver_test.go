package aclresolver

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// servers grant operator:read to every token but "unknown".
type servers struct {
	mu sync.Mutex
	conditions
	calls int
}

type conditions struct {
	noLeader, silent bool
	err              error
	expires          time.Time
}

func (s *servers) set(c conditions) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conditions = c
}

func (s *servers) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	s.mu.Lock()
	s.calls++
	c := s.conditions
	s.mu.Unlock()
	switch {
	case c.silent || (c.noLeader && req.Consistency != rpc.Stale):
		<-ctx.Done()
		return nil, ctx.Err()
	case c.err != nil:
		return nil, c.err
	case req.Token == "unknown":
		return nil, acl.ErrNotFound
	}
	body, err := codec.Encode(&model.ACLGrant{Expires: c.expires, Policies: []model.ACLRules{{Rules: `operator = "read"`}}})
	meta := rpc.Meta{Digest: rpc.DigestOf(body)}
	if req.Have == meta.Digest {
		return &rpc.Response{Meta: meta, Unchanged: true}, nil
	}
	return &rpc.Response{Meta: meta, Body: body}, err
}

// outcome is "token" for the token's own permissions, "all", or "refused".
func outcome(r *Resolver, token string) (string, time.Duration) {
	start := time.Now()
	a, err := r.Resolve(context.Background(), token)
	switch {
	case err != nil:
		return "refused", time.Since(start)
	case a.Allows(acl.Write(acl.Key, "k")):
		return "all", time.Since(start)
	}
	return "token", time.Since(start)
}

func expect(t *testing.T, r *Resolver, token, want string, within time.Duration) {
	t.Helper()
	if got, took := outcome(r, token); got != want || took > within {
		t.Errorf("%s: %s after %v, want %s within %v", token, got, took, want, within)
	}
}

func TestRevocationAndExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &servers{}
		r := New(Options{RPC: s, DownPolicy: "extend-cache"})
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() { expect(t, r, "a", "token", 0) })
		}
		if wg.Wait(); s.calls != 1 {
			t.Errorf("%d calls for one token", s.calls)
		}
		time.Sleep(time.Second)
		expect(t, r, "a", "token", 0)
		s.set(conditions{err: acl.ErrNotFound})
		time.Sleep(freshFor)
		expect(t, r, "a", "refused", 0)

		s.set(conditions{expires: time.Now().Add(time.Minute)})
		expect(t, r, "b", "token", 0)
		s.set(conditions{silent: true})
		expect(t, r, "a", "refused", 2*time.Second)
		time.Sleep(time.Minute)
		expect(t, r, "b", "refused", 2*time.Second)
		time.Sleep(time.Minute)
	})
}

func TestDownPolicy(t *testing.T) {
	for _, tc := range []struct{ down, defaults, seen, unseen string }{
		{"extend-cache", "deny", "token", "refused"},
		{"async-cache", "deny", "token", "refused"},
		{"deny", "deny", "refused", "refused"},
		{"allow", "deny", "all", "all"},
		{"extend-cache", "allow", "all", "all"},
	} {
		t.Run(tc.down+"/"+tc.defaults, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &servers{}
				r := New(Options{RPC: s, Node: "n1", DownPolicy: tc.down, DefaultPolicy: tc.defaults, TokenTTL: 30 * time.Second, Recovery: func() string { return "rescue" }})
				before, _ := outcome(r, "seen")
				s.set(conditions{silent: true})
				time.Sleep(time.Second)
				expect(t, r, "seen", before, 2*time.Second)
				time.Sleep(time.Minute)
				expect(t, r, "seen", tc.seen, downPatience)
				expect(t, r, "unseen", tc.unseen, 2*time.Second)
				expect(t, r, "also unseen", tc.unseen, downPatience)
				expect(t, r, "rescue", "token", 0)

				s.set(conditions{err: rpc.Errorf(rpc.Internal, "No known Consul servers")})
				expect(t, r, "another", tc.unseen, 0)
				s.set(conditions{err: rpc.Errorf(rpc.RateLimited, "slow down")})
				expect(t, r, "other", "refused", 0)
				time.Sleep(time.Minute)
			})
		})
	}
}

func TestFollowersAnswerWithoutALeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(Options{RPC: &servers{conditions: conditions{noLeader: true}}, DownPolicy: "allow"})
		expect(t, r, "a", "token", time.Second)
		expect(t, r, "b", "token", 0)
		expect(t, r, "unknown", "refused", 0)
	})
}

func TestCacheIsBounded(t *testing.T) {
	r := New(Options{RPC: &servers{}})
	for i := range maxEntries + 10 {
		outcome(r, fmt.Sprint(i))
	}
	if r.known.Len() != maxEntries || len(r.lookups) != 0 {
		t.Errorf("%d entries, %d lookups", r.known.Len(), len(r.lookups))
	}
}
