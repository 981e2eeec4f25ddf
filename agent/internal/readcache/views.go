package readcache

import (
	"container/list"
	"context"
	"sync"
	"time"

	"example.com/muster/internal/rpc"
)

// ViewOptions configure Views.
type ViewOptions[V any] struct {
	// Limits do not count the views that a blocked caller waits on.
	Limits
	// Idle is how long a view outlives its last use.
	Idle time.Duration
	// Heartbeat is how often a view that does not change is confirmed.
	Heartbeat time.Duration
	// Missing, if set, picks out values that say "no such thing". They get an eighth of the entries.
	Missing func(V) bool
}

// Source says how to get a value.
type Source[V any] struct {
	// Request does not block.
	Request *rpc.Request
	Format  Format[V]
	// Shape names everything else that the value depends on, as in KeyOf.
	Shape string
	// KeySize is the memory that the view's key holds on to.
	KeySize int
}

// Snapshot is what a view knew at one time. It is immutable.
type Snapshot[V any] struct {
	Value V
	Meta  rpc.Meta
	// Confirmed is when a server last gave this value.
	Confirmed time.Time

	// lost is when the view stopped being followed, or zero.
	lost   time.Time
	result *Result[V]
	size   int
}

// SnapshotOf is a result that a server has just given.
func SnapshotOf[V any](r *Result[V], meta rpc.Meta) *Snapshot[V] {
	snap := &Snapshot[V]{Value: r.Value, Meta: meta, Confirmed: time.Now(), result: r, size: r.size}
	if !snap.Followed() {
		snap.lost = snap.Confirmed
	}
	return snap
}

// Age is zero while a server stands ready to report the next change, and otherwise how long none has.
func (s *Snapshot[V]) Age() time.Duration {
	if s.lost.IsZero() {
		return 0
	}
	return time.Since(s.lost)
}

// Staleness is the furthest that the value can be behind the leader's.
func (s *Snapshot[V]) Staleness() time.Duration {
	// LastContact is huge for a server that has never heard from a leader, and the sum must not wrap.
	return max(time.Since(s.Confirmed)+s.Meta.LastContact, s.Meta.LastContact)
}

// Result is where Value came from.
func (s *Snapshot[V]) Result() *Result[V] { return s.result }

// Followed reports whether changes reach the view by themselves. Results that cannot be waited on are only kept.
func (s *Snapshot[V]) Followed() bool { return repeatable(s.Meta) }

// rank orders views for eviction, so that a flood of new or missing names spares those in real use.
type rank uint8

const (
	rankMissing rank = iota
	rankNew
	rankReused
	ranks
)

// view's fields are guarded by the mutex of its Views.
type view[K comparable, V any] struct {
	key  K
	snap *Snapshot[V]
	// changed is closed and replaced when the value changes, and closed when the view is dropped.
	changed  chan struct{}
	stop     context.CancelFunc
	expiry   *time.Timer
	lastUsed time.Time
	reused   bool
	// waiters keep the view out of the eviction order: place is nil while there are any.
	waiters int
	rank    rank
	place   *list.Element
}

// Views keeps values fresh in the background for as long as they are used.
// A key must tell apart everything that its Source depends on, the token included.
type Views[K comparable, V any] struct {
	store     *Store[V]
	opts      ViewOptions[V]
	followers sync.WaitGroup

	mu     sync.Mutex
	closed bool
	views  map[K]*view[K, V]
	// order lists the views of each rank, the least recently used first. listed and bytes sum over it.
	order  [ranks]list.List
	listed int
	bytes  int
}

// NewViews returns an empty set of views of the results in s.
func NewViews[K comparable, V any](s *Store[V], opts ViewOptions[V]) *Views[K, V] {
	return &Views[K, V]{store: s, opts: opts, views: map[K]*view[K, V]{}}
}

// Close drops every view and waits for their reads to end. Fetch still works, and keeps nothing.
func (vs *Views[K, V]) Close() {
	vs.mu.Lock()
	vs.closed = true
	for _, v := range vs.views {
		vs.drop(v)
	}
	vs.mu.Unlock()
	vs.followers.Wait()
}

// Len counts the views.
func (vs *Views[K, V]) Len() int {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	return len(vs.views)
}

// Get returns the last known value, or nil. It never waits.
func (vs *Views[K, V]) Get(key K) *Snapshot[V] {
	now := time.Now()
	vs.mu.Lock()
	defer vs.mu.Unlock()
	v := vs.views[key]
	if v == nil {
		return nil
	}
	v.lastUsed = now
	if !v.reused {
		v.reused = true
		vs.set(v, v.snap)
	} else if v.place != nil {
		vs.order[v.rank].MoveToBack(v.place)
	}
	return v.snap
}

// Fetch asks a server now, and starts a view if there is none.
func (vs *Views[K, V]) Fetch(ctx context.Context, key K, src Source[V]) (*Snapshot[V], error) {
	snap, _, err := vs.fetch(ctx, key, src, false)
	return snap, err
}

// fetch with pin also returns the view, if there is one, counting the caller among its waiters.
func (vs *Views[K, V]) fetch(ctx context.Context, key K, src Source[V], pin bool) (*Snapshot[V], *view[K, V], error) {
	var have *Snapshot[V]
	vs.mu.Lock()
	if v := vs.views[key]; v != nil {
		have = v.snap
	}
	vs.mu.Unlock()
	snap, err := vs.ask(ctx, src, *src.Request, have)

	vs.mu.Lock()
	defer vs.mu.Unlock()
	v := vs.views[key]
	switch {
	case err != nil:
		if v != nil && Refused(err) {
			vs.drop(v)
		}
		return nil, nil, err
	case vs.closed:
		return snap, nil, nil
	case v == nil:
		v = vs.start(key, src, snap)
	}
	if pin {
		v.waiters++
	}
	// The follower may have gone further meanwhile, and a view must not go back.
	if at := v.snap.Meta.Index; snap.Followed() && (at > snap.Meta.Index || (at == snap.Meta.Index && v.snap != have)) {
		vs.set(v, v.snap)
	} else {
		vs.set(v, snap)
	}
	return snap, v, nil
}

func (vs *Views[K, V]) start(key K, src Source[V], snap *Snapshot[V]) *view[K, V] {
	ctx, stop := context.WithCancel(context.Background())
	v := &view[K, V]{key: key, snap: snap, changed: make(chan struct{}), stop: stop, lastUsed: time.Now()}
	v.expiry = time.AfterFunc(vs.opts.Idle, func() { vs.expire(v) })
	vs.views[key] = v
	vs.store.swap(nil, snap.result)
	if snap.Followed() {
		vs.followers.Go(func() { vs.follow(ctx, v, src, snap) })
	}
	return v
}

// set stores snap in a live view, files the view under its rank, and makes room for it.
func (vs *Views[K, V]) set(v *view[K, V], snap *Snapshot[V]) {
	vs.unlist(v)
	if snap.Meta.Digest != v.snap.Meta.Digest || snap.Meta.Index < v.snap.Meta.Index {
		close(v.changed)
		v.changed = make(chan struct{})
	}
	if snap.result != v.snap.result {
		vs.store.swap(v.snap.result, snap.result)
	}
	v.snap = snap
	switch {
	case v.waiters > 0:
		return
	case snap.size > vs.opts.Bytes:
		vs.drop(v)
		return
	case vs.opts.Missing != nil && vs.opts.Missing(snap.Value):
		v.rank = rankMissing
	case v.reused:
		v.rank = rankReused
	default:
		v.rank = rankNew
	}
	v.place = vs.order[v.rank].PushBack(v)
	vs.listed++
	vs.bytes += snap.size
	vs.evict(v)
}

// evict drops views until the limits hold. The newcomer goes only if it is missing, or else it could never get in.
func (vs *Views[K, V]) evict(newcomer *view[K, V]) {
	for r := range ranks {
		for order := &vs.order[r]; order.Len() > 0; {
			oldest := order.Front().Value.(*view[K, V])
			over := vs.listed > vs.opts.Entries || vs.bytes > vs.opts.Bytes || (r == rankMissing && order.Len() > vs.opts.Entries/8)
			if !over || (oldest == newcomer && r != rankMissing) {
				break
			}
			vs.drop(oldest)
		}
	}
}

func (vs *Views[K, V]) unlist(v *view[K, V]) {
	if v.place != nil {
		vs.order[v.rank].Remove(v.place)
		vs.listed--
		vs.bytes -= v.snap.size
		v.place = nil
	}
}

func (vs *Views[K, V]) live(v *view[K, V]) bool { return vs.views[v.key] == v }

func (vs *Views[K, V]) drop(v *view[K, V]) {
	vs.unlist(v)
	delete(vs.views, v.key)
	vs.store.swap(v.snap.result, nil)
	v.stop()
	v.expiry.Stop()
	close(v.changed)
}

func (vs *Views[K, V]) expire(v *view[K, V]) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	switch left := vs.opts.Idle - time.Since(v.lastUsed); {
	case !vs.live(v):
	case v.waiters > 0:
		v.expiry.Reset(vs.opts.Idle)
	case left > 0:
		v.expiry.Reset(left)
	default:
		vs.drop(v)
	}
}
