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
}

// chooser picks the server for each call. Calls that need the leader go straight to it; the
// others go to a server that each client picks at random, which spreads them evenly.
type chooser struct {
	seed maphash.Seed

	mu         sync.Mutex
	candidates []candidate
	leader     string
}

func newChooser() *chooser { return &chooser{seed: maphash.MakeSeed()} }

func (c *chooser) update(servers []gossip.Member, reports []reach.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := make([]candidate, len(servers))
	for i, s := range servers {
		next[i] = candidate{target: reach.TargetOf(s), rank: unsure}
		if old := c.find(next[i].target); old != nil {
			next[i].failedAt = old.failedAt
		}
	}
	c.candidates = next
	for _, r := range reports {
		switch known := c.find(reach.TargetOf(r.Server)); {
		case known == nil:
		case !r.Answered:
			known.rank = silent
		case r.Pong.Leader == "":
		case r.Pong.Leader == r.Server.RaftID:
			known.rank, c.leader = hasLeader, r.Pong.Leader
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

func (c *chooser) choose(wantLeader bool) (transport.Target, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var best *candidate
	for i := range c.candidates {
		s := &c.candidates[i]
		if !s.failedAt.IsZero() && time.Since(s.failedAt) > avoidFor {
			s.failedAt = time.Time{}
		}
		// A server that refused a call a moment ago is still a better bet than one that would swallow it.
		if best != nil && s.rank == silent && best.rank != silent {
			break
		}
		// A deposed leader that is cut off from the rest would hold the call until it timed out.
		if wantLeader && s.target.RaftID == c.leader && s.rank == c.candidates[0].rank && s.failedAt.IsZero() {
			return s.target, true
		}
		if best == nil || s.failedAt.Before(best.failedAt) {
			best = s
		}
	}
	if best == nil {
		return transport.Target{}, false
	}
	return best.target, true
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
