// Package aclresolver resolves tokens for the routes that an agent answers itself.
// While ACLs are off, use acl.Fixed(true) instead.
package aclresolver

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/rpc"
)

const (
	// freshFor is how long an answer is used before the servers are asked again, and so bounds revocation.
	freshFor = 500 * time.Millisecond
	// callTimeout bounds each of the two attempts: the leader, then any server.
	callTimeout = time.Second
	// downPatience is all that a caller waits during a known outage, if an earlier answer can stand in, or if
	// the servers were found silent less than leaderlessFor ago.
	downPatience = 200 * time.Millisecond
	// leaderlessFor is how long the leader is skipped after it failed to answer.
	leaderlessFor = 3 * time.Second
	maxEntries    = 4096
)

// Options configure a Resolver.
type Options struct {
	RPC               rpc.Caller
	Node              string
	Datacenter        string
	PrimaryDatacenter string
	// DefaultPolicy, DownPolicy and TokenTTL are the settings of the acl block.
	DefaultPolicy string
	DownPolicy    string
	TokenTTL      time.Duration
	// Recovery returns the agent recovery token, or "".
	Recovery func() string
}

type key [sha256.Size]byte

// answer is what the servers said of a token, to a question put at the time asked.
type answer struct {
	authz  acl.Authorizer
	digest rpc.Digest
	asked  time.Time
}

// lookup is a question in flight. Its answer and err are set before done is closed.
type lookup struct {
	began  time.Time
	done   chan struct{}
	answer answer
	err    error
}

// Resolver is an acl.Resolver. It does nothing while nobody calls it.
type Resolver struct {
	opts     Options
	compiler *acl.Compiler
	recovery acl.Authorizer

	mu sync.Mutex
	// known never holds unknown tokens, so guessing cannot push out the real ones.
	known        *simplelru.LRU[key, answer]
	lookups      map[key]*lookup
	down         bool
	leaderFailed time.Time
	// silentAt is when a lookup last waited in vain.
	silentAt time.Time
}

// New returns a Resolver.
func New(opts Options) *Resolver {
	if opts.Recovery == nil {
		opts.Recovery = func() string { return "" }
	}
	known, _ := simplelru.NewLRU[key, answer](maxEntries, nil) // fails only for a size below 1
	return &Resolver{
		opts: opts, compiler: acl.NewCompiler(opts.DefaultPolicy == "allow"), recovery: acl.Recovery(opts.Node),
		known: known, lookups: map[key]*lookup{},
	}
}

// Resolve returns the token's permissions as they were at most half a second ago or, if no server
// answers within about two seconds, as down_policy says. A long-lived request should call it again.
func (r *Resolver) Resolve(ctx context.Context, token string) (acl.Authorizer, error) {
	if token != "" && subtle.ConstantTimeCompare([]byte(token), []byte(r.opts.Recovery())) == 1 {
		return r.recovery, nil
	}
	last, l, hasty := r.begin(token)
	if l == nil {
		return unexpired(last.authz)
	}
	var impatient <-chan time.Time
	if hasty {
		impatient = time.After(time.Until(l.began.Add(downPatience)))
	}
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-impatient:
		return r.whileDown(last, errors.New("no server answers"))
	case <-l.done:
	}
	switch {
	case l.err == nil:
		return unexpired(l.answer.authz)
	case outage(l.err):
		return r.whileDown(last, l.err)
	}
	return nil, l.err
}

// begin returns the last answer and, unless that is fresh, the lookup that will replace it.
// hasty says that the lookup is not worth more than downPatience.
func (r *Resolver) begin(token string) (last answer, l *lookup, hasty bool) {
	k, now := key(sha256.Sum256([]byte(token))), time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	last, ok := r.known.Get(k)
	if ok && now.Sub(last.asked) < freshFor {
		return last, nil, false
	}
	if l = r.lookups[k]; l == nil {
		l = &lookup{began: now, done: make(chan struct{})}
		r.lookups[k] = l
		go r.run(l, k, token, last, now.Sub(r.leaderFailed) > leaderlessFor)
	}
	return last, l, r.down && (ok || now.Sub(r.silentAt) < leaderlessFor)
}

// run outlives the request that started it, since others may be waiting. Its calls are all bounded.
func (r *Resolver) run(l *lookup, k key, token string, last answer, tryLeader bool) {
	var leaderFailed bool
	if tryLeader {
		l.answer, l.err = r.ask(rpc.Options{Token: token}, last)
		leaderFailed = outage(l.err)
	}
	if !tryLeader || leaderFailed {
		l.answer, l.err = r.ask(rpc.Options{Token: token, Consistency: rpc.Stale}, last)
	}
	// A token may not have been replicated yet. The one that turns replication on never has.
	if primary := r.opts.PrimaryDatacenter; rpc.Is(l.err, rpc.Denied) && primary != "" && primary != r.opts.Datacenter {
		if a, err := r.ask(rpc.Options{Token: token, Datacenter: primary}, last); err == nil {
			l.answer, l.err = a, nil
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case l.err == nil:
		r.known.Add(k, l.answer)
	case rpc.Is(l.err, rpc.Denied):
		r.known.Remove(k)
	}
	if leaderFailed {
		r.leaderFailed = time.Now()
	}
	if r.down = outage(l.err); r.down && time.Since(l.began) >= callTimeout {
		r.silentAt = time.Now()
	}
	delete(r.lookups, k)
	close(l.done)
}

func (r *Resolver) ask(o rpc.Options, last answer) (answer, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	req, err := calls.ACLResolve.Request(o, calls.ACLResolveRequest{Datacenter: r.opts.Datacenter})
	if err != nil {
		return answer{}, err
	}
	req.Have = last.digest
	a := answer{asked: time.Now()}
	resp, err := r.opts.RPC.Call(ctx, req)
	switch {
	case rpc.Is(err, rpc.Disabled) && o.Datacenter == "":
		// Agents get acl.enabled before the servers do when a running cluster turns ACLs on.
		a.authz = acl.Fixed(true)
		return a, nil
	case err != nil:
		return a, err
	case resp.Unchanged && last.authz != nil:
		a.authz, a.digest = last.authz, last.digest
		return a, nil
	}
	grant, err := calls.ACLResolve.Decode(resp.Body)
	if err != nil {
		return a, err
	}
	a.digest = resp.Digest
	a.authz, err = r.compiler.Authorizer(grant)
	return a, err
}

// outage tells silence from a refusal, which must never bring down_policy into play.
// Internal covers a timeout, and a client that knows of no server.
func outage(err error) bool {
	return rpc.Is(err, rpc.NoLeader) || rpc.Is(err, rpc.Unreachable) || rpc.Is(err, rpc.Interrupted) || rpc.Is(err, rpc.Internal)
}

func unexpired(a acl.Authorizer) (acl.Authorizer, error) {
	if expires := a.Identity().Expires; !expires.IsZero() && !time.Now().Before(expires) {
		return nil, acl.ErrNotFound
	}
	return a, nil
}

func (r *Resolver) whileDown(last answer, cause error) (acl.Authorizer, error) {
	policy := r.opts.DownPolicy
	extend := policy != "allow" && policy != "deny"
	switch {
	case last.authz != nil && (extend || time.Since(last.asked) < r.opts.TokenTTL):
		return unexpired(last.authz)
	case policy == "allow" || (extend && r.opts.DefaultPolicy == "allow"):
		return acl.New(acl.Identity{}, true), nil
	}
	return nil, rpc.Errorf(rpc.Denied, "Permission denied: the token cannot be checked (%v); acl.tokens.agent_recovery works without servers", cause)
}
