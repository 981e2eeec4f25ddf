package client

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"example.com/muster/internal/gossip"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/transport"
)

// avoidFor is how long a server is passed over after a failed call. By then the monitor knows more.
const avoidFor = 3 * time.Second

// rank orders servers by what their last ping showed.
type rank int

const (
	hasLeader rank = iota
	// lagging is a follower that is behind what this agent has seen, or whose disk is bad.
	lagging
	// unsure is a server without a leader, or one not yet asked.
	unsure
	silent
)

type candidate struct {
	target   transport.Target
	rank     rank
	failedAt time.Time
	// hushed says that a call has just waited for a moment with no sign of life.
	hushed bool
	// follows is the leader that it last named.
	follows string
}

// chooser picks the server for each call. Calls that need the leader go straight to it; the
// others go to a server that each client picks at random, which spreads them evenly.
type chooser struct {
	seed maphash.Seed

	mu         sync.Mutex
	candidates []candidate
	leader     string
	// claimant is the server with the latest term among those that say that they lead.
	claimant string
}

func newChooser() *chooser { return &chooser{seed: maphash.MakeSeed()} }

func (c *chooser) update(servers []gossip.Member, reports []reach.Report, hushed func(transport.Target) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := make([]candidate, len(servers))
	for i, s := range servers {
		next[i] = candidate{target: reach.TargetOf(s), rank: unsure, hushed: hushed(reach.TargetOf(s))}
		if old := c.find(next[i].target); old != nil {
			next[i].failedAt = old.failedAt
		}
	}
	c.candidates, c.claimant = next, ""
	var term uint64
	for _, r := range reports {
		known := c.find(reach.TargetOf(r.Server))
		if known == nil {
			continue
		}
		switch known.follows = r.Pong.Leader; {
		case !r.Answered:
			known.rank = silent
		case r.Pong.Leader == "":
		case r.Pong.Leader == r.Server.RaftID:
			// The last word of a leader that has fallen silent stands until its ping times out.
			if known.rank = hasLeader; c.claimant == "" || r.Pong.LastTerm > term {
				c.leader, c.claimant, term = r.Pong.Leader, r.Pong.Leader, r.Pong.LastTerm
			}
		case r.Behind || r.Pong.Unfit:
			known.rank = lagging
		default:
			known.rank = hasLeader
		}
	}
	slices.SortFunc(next, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(maphash.String(c.seed, a.target.RaftID), maphash.String(c.seed, b.target.RaftID)))
	})
}

func (c *chooser) find(t transport.Target) *candidate {
	for i := range c.candidates {
		if c.candidates[i].target == t {
			return &c.candidates[i]
		}
	}
	return nil
}

func (c *chooser) choose(n need) (transport.Target, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	best := c.best(n.leader, !n.patient)
	if best == nil || best.rank == silent {
		best = c.best(n.leader, false)
	}
	if best == nil {
		return transport.Target{}, false
	}
	return best.target, true
}

// stuck reports whether a call that waits for t would fare better at another server.
func (c *chooser) stuck(t transport.Target, n need) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, other := c.find(t), c.best(n.leader, true)
	switch {
	case now == nil || other == nil || other == now || other.rank == silent:
		return false
	case now.hushed && now.rank == silent:
		return true
	case n.leader:
		// A follower in good health takes the call to the new leader by itself.
		return other.target.RaftID == c.claimant && (now.hushed || now.follows != c.claimant)
	}
	// Thousands of watchers are not moved for a moment's pause.
	return now.hushed && !n.blocking
}

// leads reports whether t is the leader, and shows signs of life.
func (c *chooser) leads(t transport.Target) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.find(t)
	return s != nil && !s.hushed && t.RaftID == c.claimant
}

func (c *chooser) best(wantLeader, skipHushed bool) (best *candidate) {
	for i := range c.candidates {
		s := &c.candidates[i]
		if skipHushed && s.hushed {
			continue
		}
		if !s.failedAt.IsZero() && time.Since(s.failedAt) > avoidFor {
			s.failedAt = time.Time{}
		}
		// A server that refused a call a moment ago is still a better bet than one that would swallow it.
		if best != nil && s.rank == silent && best.rank != silent {
			break
		}
		// A deposed leader that is cut off from the rest would hold the call until it timed out.
		if wantLeader && s.target.RaftID == c.leader && s.rank == c.candidates[0].rank && s.failedAt.IsZero() {
			return s
		}
		if best == nil || s.failedAt.Before(best.failedAt) {
			best = s
		}
	}
	return best
}

func (c *chooser) noteLeader(raftID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leader = raftID
}

func (c *chooser) noteFailure(t transport.Target) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.find(t); s != nil {
		s.failedAt = time.Now()
	}
	if c.leader == t.RaftID {
		c.leader = ""
	}
}
