package consensus

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/raftstore"
)

const (
	askWait = 250 * time.Millisecond
	// askEvery is how long the answers of a round stand.
	askEvery = 500 * time.Millisecond
	// patience bounds how long a restarted server holds out for a better leader that never stands.
	patience = 10 * time.Second
)

// Floor is how far the cluster has come. A server that may have forgotten entries or votes helps nobody below it.
type Floor struct {
	Term uint64
	End  raftstore.Position
}

// Raise returns the floor that covers both.
func (f Floor) Raise(term uint64, end raftstore.Position) Floor {
	if f.Term = max(f.Term, term, end.Term); end.Compare(f.End) > 0 {
		f.End = end
	}
	return f
}

// floor keeps a server that may have gone back from outvoting those that remember.
//
// One that knows it may have is given a vow, which binds until it has caught up. But a volume that was rolled
// back whole looks like any restart. So every restarted server is wary until it has caught up with a leader:
// it asks the voters in reach, and for a while prefers the most advanced.
type floor struct {
	vow  atomic.Pointer[Floor]
	wary atomic.Bool

	asking       notify.Mutex
	heard        Floor
	heardAt      time.Time
	firstRefusal time.Time
}

// Vow binds the node to a floor. Call it before Start.
func (n *Node) Vow(f Floor) error {
	n.floor.vow.Store(&f)
	return n.opts.Store.ForfeitVotes(f.Term)
}

// Vowed reports whether the node is still below the floor of its vow.
func (n *Node) Vowed() bool {
	vow := n.floor.vow.Load()
	if vow != nil && n.opts.Store.End().Compare(vow.End) >= 0 {
		n.floor.vow.Store(nil)
		return false
	}
	return vow != nil
}

// mayElect reports whether this server may back a candidate, itself included, whose log ends there.
func (n *Node) mayElect(end raftstore.Position) bool {
	return n.above(func(f Floor) bool { return end.Compare(f.End) >= 0 })
}

// mayFollow reports whether this server may back a leader of that term.
func (n *Node) mayFollow(term uint64) bool {
	return n.above(func(f Floor) bool { return term >= f.Term })
}

func (n *Node) above(reaches func(Floor) bool) bool {
	f := &n.floor
	if vow := f.vow.Load(); vow != nil && !reaches(*vow) {
		return false
	}
	if !f.wary.Load() || !n.opts.Trial.Has(GuardFloor) {
		return true
	}
	f.asking.Lock()
	defer f.asking.Unlock()
	if time.Since(f.heardAt) > askEvery {
		f.heard = Floor{}
		pongs := n.ask(n.Voters())
		if n.opts.Store.Unrecorded() && !n.opts.Store.Vouched() && !n.mayBeFirstUpgrade(pongs) {
			return false
		}
		for _, pong := range pongs {
			end := raftstore.Position{Term: pong.LastTerm, Index: pong.LastIndex}
			// One that cannot lead is not waited for, beyond what it knows to be committed.
			if pong.Unfit {
				end = raftstore.Position{Term: pong.CommittedTerm, Index: pong.CommittedIndex}
			}
			f.heard = f.heard.Raise(end.Term, end)
		}
		f.heardAt = time.Now()
	}
	if reaches(f.heard) {
		return true
	}
	if f.firstRefusal.IsZero() {
		f.firstRefusal = time.Now()
	}
	return time.Since(f.firstRefusal) > patience
}

// ErrBeforeUpgrade halts a node whose data is release 0.1.0's, in a cluster whose every server had been upgraded.
var ErrBeforeUpgrade = errors.New("it is from before the upgrade")

// mayBeFirstUpgrade tells a server's first start on this release from the return of a copy that was made before it.
func (n *Node) mayBeFirstUpgrade(pongs map[string]calls.Pong) bool {
	for _, pong := range pongs {
		if pong.Upgraded {
			n.Halt(ErrBeforeUpgrade)
			return false
		}
	}
	return len(pongs) > 0 || len(n.Voters()) < 2
}

// Wary reports whether the server has yet to catch up with a leader since it started.
func (n *Node) Wary() bool { return n.floor.wary.Load() }

// ask pings the other servers among ids, and returns the answers that come at once.
func (n *Node) ask(ids []string) map[string]calls.Pong {
	return Gather(n.ctx, askWait, ids, n.id, func(ctx context.Context, id string) (calls.Pong, error) {
		return calls.Ping.Call(ctx, n.opts.Peers.Caller(id), rpc.None{})
	})
}
