package readcache

import (
	"container/list"
	"hash/maphash"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"example.com/muster/internal/fair"
	"example.com/muster/internal/rpc"
)

const (
	// smallBody is the size below which sending and rendering a result again is cheaper than keeping it.
	smallBody = 512
	// patience is how long a large read may be queued.
	patience = 10 * time.Second
	// maxRelays bounds the lists that are passed on without being kept, each of which holds a few parts.
	maxRelays = 16
	// maxQueued is about as many as could have their turn in time. Each that waits holds a connection.
	maxQueued = 256
)

// ErrBusy refuses a large read for which this agent has no room.
var ErrBusy = rpc.Errorf(rpc.RateLimited, "this agent is overloaded with large replies; try again later, or ask for less")

// Result is a rendered response. Callers to whom the servers give equal responses share one, whatever their tokens.
type Result[V any] struct {
	Value V

	key resultKey
	// pieces is set for a long list. own is the memory apart from them, and size is with them.
	pieces    []*run
	own, size int
	// base is the version that this one was patched from.
	base rpc.Digest
	// small marks what is not worth keeping.
	small bool
	// took is how long Format.Whole did.
	took time.Duration

	// These are guarded by the Store's mutex. place and weight are set while it is among those kept for nobody.
	holders, weight int
	place           *list.Element
}

// run is one piece of a list, which its versions share. holders counts the held ones.
type run struct {
	data    []byte
	rows    int
	holders int
}

type resultKey struct {
	// subject has no token.
	subject Key
	digest  rpc.Digest
}

func (k Key) at(digest rpc.Digest) resultKey {
	k.token = ""
	return resultKey{k, digest}
}

// hint is what a read last gave.
type hint struct {
	digest rpc.Digest
	index  uint64
}

// Store fetches results, and bounds the memory of all that are kept, followed, being fetched or being sent.
type Store[V any] struct {
	rpc    rpc.Caller
	limits Limits
	// rendering counts busy cores, oversize the one result that is loaded without room, and relays those of Relay.
	rendering, oversize, relays *fair.Gate

	mu    sync.Mutex
	held  map[resultKey]*Result[V]
	loads map[resultKey]*load[V]
	// used counts the held results and the reservations. kept counts the weights in order.
	used, kept int
	order      list.List // of *Result[V], the least recently used first
	// hints has what each Key last gave, with and without its token. A wrong hint costs only a transfer.
	hints *simplelru.LRU[uint64, hint]
	seed  maphash.Seed
}

// NewStore returns an empty Store that reads through c. Results in use may take a quarter more than limits.Bytes.
func NewStore[V any](c rpc.Caller, limits Limits) *Store[V] {
	hints, _ := simplelru.NewLRU[uint64, hint](4*max(limits.Entries, 1), nil) // fails only for a size below 1
	return &Store[V]{
		rpc: c, limits: limits, held: map[resultKey]*Result[V]{}, loads: map[resultKey]*load[V]{}, hints: hints, seed: maphash.MakeSeed(),
		rendering: fair.NewGate(fair.Limits{Capacity: max(runtime.GOMAXPROCS(0)/2, 1), Queue: math.MaxInt, Patience: time.Hour}),
		oversize:  fair.NewGate(fair.Limits{Capacity: 1, Queue: maxQueued, Patience: patience}),
		relays:    fair.NewGate(fair.Limits{Capacity: maxRelays, Queue: maxQueued, Patience: patience}),
	}
}

func (s *Store[V]) room() int { return s.limits.Bytes + s.limits.Bytes/4 }

// likely returns the held result that a read most probably still gives, or nil.
func (s *Store[V]) likely(key Key) *Result[V] {
	s.mu.Lock()
	defer s.mu.Unlock()
	own, latest := s.hinted(key, ownToken), s.hinted(key, anyToken)
	if own == nil || (latest != nil && latest.base == own.key.digest) {
		return latest
	}
	return own
}

// whose says which of a read's two hints is meant.
type whose bool

const ownToken, anyToken whose = false, true

func (s *Store[V]) hintKey(key Key, w whose) uint64 {
	if w == anyToken {
		return ^maphash.Comparable(s.seed, key.at(rpc.Digest{}).subject)
	}
	return maphash.Comparable(s.seed, key)
}

func (s *Store[V]) hinted(key Key, w whose) *Result[V] {
	last, _ := s.hints.Get(s.hintKey(key, w))
	return s.held[key.at(last.digest)]
}

// lastGiven is the zero hint for a read whose result was not worth keeping.
func (s *Store[V]) lastGiven(key Key) hint {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, _ := s.hints.Get(s.hintKey(key, ownToken))
	return last
}

// HasGiven reports whether this very read has lately had a result that was worth keeping.
func (s *Store[V]) HasGiven(key Key) bool { return s.lastGiven(key) != hint{} }

func (s *Store[V]) find(key resultKey) *Result[V] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held[key]
}

// remember notes that a read gave r with this index, and keeps r for the next.
func (s *Store[V]) remember(key Key, r *Result[V], index uint64) {
	if r.key.digest == (rpc.Digest{}) || r.small {
		s.gaveNothing(key)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.hinted(key, ownToken); last != nil && last.key != r.key && r.base != last.key.digest && last.base != r.key.digest {
		s.forget(last)
	}
	s.hints.Add(s.hintKey(key, ownToken), hint{r.key.digest, index})
	s.hints.Add(s.hintKey(key, anyToken), hint{digest: r.key.digest})
	s.keep(r)
}

// gaveNothing notes that a read's last result is not one that a server could be asked to compare with.
func (s *Store[V]) gaveNothing(key Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hints.Remove(s.hintKey(key, ownToken))
}

func (s *Store[V]) keep(r *Result[V]) {
	if r.place != nil {
		s.order.MoveToBack(r.place)
		return
	}
	if r.size > s.limits.Bytes {
		return
	}
	s.hold(r)
	r.place, r.weight = s.order.PushBack(r), r.size
	// The base stays, for answers that are on their way. It adds little, since the two share their pieces.
	if base := s.held[r.key.subject.at(r.base)]; base != nil && base.place != nil {
		s.kept += base.own - base.weight
		base.weight = base.own
		if older := s.held[r.key.subject.at(base.base)]; older != nil && older != r {
			s.forget(older)
		}
	}
	for s.kept += r.weight; s.kept > s.limits.Bytes || s.order.Len() > s.limits.Entries; {
		s.forget(s.order.Front().Value.(*Result[V]))
	}
}

func (s *Store[V]) forget(r *Result[V]) {
	if r.place != nil {
		s.order.Remove(r.place)
		s.kept -= r.weight
		r.place = nil
		s.release(r)
	}
}

// hold counts r's memory until release, and lets equal responses find it.
func (s *Store[V]) hold(r *Result[V]) {
	if r.holders++; r.holders > 1 {
		return
	}
	if r.key.digest != (rpc.Digest{}) {
		s.held[r.key] = r
	}
	s.used += r.own
	for _, p := range r.pieces {
		if p.holders++; p.holders == 1 {
			s.used += len(p.data)
		}
	}
}

func (s *Store[V]) release(r *Result[V]) {
	if r.holders--; r.holders > 0 {
		return
	}
	if s.held[r.key] == r {
		delete(s.held, r.key)
	}
	s.used -= r.own
	for _, p := range r.pieces {
		if p.holders--; p.holders == 0 {
			s.used -= len(p.data)
		}
	}
}

// swap holds one result in place of another. Either may be nil.
func (s *Store[V]) swap(old, r *Result[V]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r != nil {
		s.hold(r)
	}
	if old != nil {
		s.release(old)
	}
}

// makeRoom reports whether so many more bytes fit, and drops results that nobody uses if that is enough.
func (s *Store[V]) makeRoom(bytes int) bool {
	var idle []*Result[V]
	excess := s.used + bytes - s.room()
	for e := s.order.Front(); e != nil && excess > 0; e = e.Next() {
		if r := e.Value.(*Result[V]); r.holders == 1 {
			idle, excess = append(idle, r), excess-r.weight
		}
	}
	if excess > 0 {
		return false
	}
	for _, r := range idle {
		s.forget(r)
	}
	return s.used+bytes <= s.room()
}

// Hold counts a result for as long as it is being sent. It fails if that would add to memory that is already full.
func (s *Store[V]) Hold(r *Result[V]) (release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.holders == 0 && !s.makeRoom(0) {
		return nil, ErrBusy
	}
	s.hold(r)
	return func() { s.swap(r, nil) }, nil
}

// Reserve is Hold for a reply that did not come from the Store.
func (s *Store[V]) Reserve(bytes int) (release func(), err error) {
	return s.Hold(&Result[V]{own: bytes})
}
