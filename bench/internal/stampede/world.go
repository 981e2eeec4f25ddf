package stampede

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/standing"
)

const (
	apiLatency  = 100 * time.Millisecond
	dialLatency = 2 * time.Millisecond
)

// world is the cloud API and the servers behind it.
type world struct {
	began   time.Time
	limit   int
	clients int
	up      atomic.Bool
	joined  atomic.Int64

	mu sync.Mutex
	// calls counts the API calls in each second.
	calls []int
}

// Lookup lists the servers while they run, as a cloud does.
func (w *world) Lookup(ctx context.Context) (retryjoin.Result, error) {
	calls := w.count()
	switch {
	case !notify.Sleep(ctx, apiLatency, nil):
		return retryjoin.Result{}, ctx.Err()
	case w.limit > 0 && calls > w.limit:
		return retryjoin.Result{}, &retryjoin.Error{Reason: retryjoin.ReasonThrottled, Err: errors.New("rate exceeded")}
	case !w.up.Load():
		return retryjoin.Result{}, nil
	}
	return retryjoin.Result{Addrs: []string{"127.0.0.1", "127.0.0.2", "127.0.0.3"}}, nil
}

// count records a call, and returns how many this second has had.
func (w *world) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	second := int(time.Since(w.began) / time.Second)
	for len(w.calls) <= second {
		w.calls = append(w.calls, 0)
	}
	w.calls[second]++
	return w.calls[second]
}

// pool is one client's gossip pool. It uses no network.
type pool struct {
	world   *world
	joined  atomic.Bool
	changed notify.Signal
}

func (p *pool) Join(ctx context.Context, addr netip.AddrPort, _ string) retryjoin.Contact {
	if !notify.Sleep(ctx, dialLatency, nil) || !p.world.up.Load() {
		return retryjoin.Contact{Fault: &fault.Fault{Detail: "connection refused"}}
	}
	if !p.joined.Swap(true) {
		p.world.joined.Add(1)
		p.changed.Fire()
	}
	return retryjoin.Contact{Name: addr.String()}
}

func (p *pool) loseServers() {
	if p.joined.Swap(false) {
		p.world.joined.Add(-1)
		p.changed.Fire()
	}
}

func (p *pool) Standing() standing.Standing {
	if !p.joined.Load() {
		return standing.Standing{}
	}
	return standing.Standing{Phase: standing.Joined, Others: p.world.clients + 2, ServersAlive: 3, Leader: "s1"}
}

func (p *pool) Alive(string) bool                      { return p.joined.Load() }
func (p *pool) Changed() <-chan struct{}               { return p.changed.C() }
func (p *pool) Remembered() ([]netip.AddrPort, string) { return nil, "" }
