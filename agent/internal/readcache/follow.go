package readcache

import (
	"context"
	"math/rand/v2"
	"time"

	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
)

const (
	firstBackoff = 100 * time.Millisecond
	lastBackoff  = 5 * time.Second
	// A view that has not been used for unusedAfter rests unusedShare times as long as it works.
	unusedAfter = time.Minute
	unusedShare = 50
)

// Refused tells a server's answer from an outage. No last known value may be served after one.
func Refused(err error) bool {
	return rpc.Is(err, rpc.Denied) || rpc.Is(err, rpc.NotFound) || rpc.Is(err, rpc.Invalid) || rpc.Is(err, rpc.Disabled)
}

// ask makes one call. It renders nothing if the result is still the one in have, which may be nil.
func (vs *Views[K, V]) ask(ctx context.Context, src Source[V], req rpc.Request, have *Snapshot[V]) (*Snapshot[V], error) {
	key := KeyOf(&req, src.Shape)
	var last *Result[V]
	if have != nil {
		last = have.result
	} else {
		last = vs.store.likely(key)
	}
	r, meta, err := vs.store.ask(ctx, key, req, last, src.Format, 0)
	if err != nil {
		return nil, err
	}
	snap := SnapshotOf(r, meta)
	snap.size += src.KeySize
	return snap, nil
}

// follow keeps v fresh until it is dropped.
func (vs *Views[K, V]) follow(ctx context.Context, v *view[K, V], src Source[V], last *Snapshot[V]) {
	for backoff, rest := time.Duration(0), time.Duration(0); notify.Sleep(ctx, rest, nil); {
		req, began := *src.Request, time.Now()
		// After a failure the read does not block, so that recovery shows at once.
		if backoff == 0 {
			req.MinIndex, req.MaxWait = last.Meta.Index, vs.opts.Heartbeat
		}
		snap, err := vs.ask(ctx, src, req, last)
		if err == nil {
			if rest = leastRound - time.Since(began); snap.result != last.result {
				rest = max(rest, vs.restAfter(v, snap.result.took))
			}
			last, backoff = snap, 0
		} else {
			backoff = min(max(2*backoff, firstBackoff), lastBackoff)
			rest = backoff/2 + rand.N(backoff/2)
		}
		last = vs.report(v, last, began, err)
	}
}

// restAfter keeps a huge, busy result from taking a whole core, and one that nobody asks for from taking much of any.
func (vs *Views[K, V]) restAfter(v *view[K, V], rendering time.Duration) time.Duration {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if v.waiters == 0 && time.Since(v.lastUsed) > unusedAfter {
		return min(unusedShare*rendering, lastBackoff)
	}
	return rendering
}

// report records the outcome of a follower's call, and returns the snapshot to go on from.
func (vs *Views[K, V]) report(v *view[K, V], snap *Snapshot[V], began time.Time, err error) *Snapshot[V] {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	switch {
	case !vs.live(v):
		return snap
	case Refused(err) || rpc.Shed(err):
		// A server that sheds the call is up, and may have revoked the token without being able to say so.
		vs.drop(v)
	case err != nil && v.snap.lost.IsZero():
		lost := *v.snap
		lost.lost = time.Now()
		v.snap = &lost
	case err != nil:
	case v.snap.Confirmed.After(began) && v.snap.Meta.Index > snap.Meta.Index:
		// A Fetch has overtaken this call.
	default:
		vs.set(v, snap)
	}
	return v.snap
}

// Wait blocks on the view, which it starts if need be, as a blocking read would on a server.
// It returns the last known value when the wait runs out.
func (vs *Views[K, V]) Wait(ctx context.Context, key K, src Source[V], minIndex uint64, wait time.Duration) (*Snapshot[V], error) {
	timeout := time.NewTimer(jittered(wait))
	defer timeout.Stop()
	v := vs.pin(key)
	if v == nil {
		snap, started, err := vs.fetch(ctx, key, src, true)
		if v = started; v == nil {
			return snap, err
		}
	}
	defer vs.unpin(v)
	first, changed, live := vs.state(v)
	for snap := first; live; snap, changed, live = vs.state(v) {
		// A view that is only catching up with what the caller has seen elsewhere wakes nobody.
		// A change under the same index comes from the token's rights, and a lower index from a restore.
		index := snap.Meta.Index
		if index > minIndex || !snap.Followed() || (snap != first && index <= first.Meta.Index) {
			return snap, nil
		}
		first = snap
		select {
		case <-changed:
		case <-timeout.C:
			if snap, _, live = vs.state(v); live {
				return snap, nil
			}
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	// The view was refused or closed. The server says why.
	return vs.Fetch(ctx, key, src)
}

func (vs *Views[K, V]) state(v *view[K, V]) (snap *Snapshot[V], changed <-chan struct{}, live bool) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	return v.snap, v.changed, vs.live(v)
}

func (vs *Views[K, V]) pin(key K) *view[K, V] {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	v := vs.views[key]
	if v != nil {
		v.waiters++
		vs.unlist(v)
	}
	return v
}

func (vs *Views[K, V]) unpin(v *view[K, V]) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	v.lastUsed = time.Now()
	if v.waiters--; v.waiters == 0 && vs.live(v) {
		vs.set(v, v.snap)
	}
}
