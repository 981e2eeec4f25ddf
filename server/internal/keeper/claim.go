package keeper

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"example.com/muster/internal/backup"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/server/state"
)

const (
	claimFormat = 1
	// leap is how far a new cluster's indexes start above the last that its claim recorded. The lost one would have
	// needed four months of 100,000 writes a second, with the target out of reach, to get there.
	leap = 1 << 40
	// maxIndex leaves raft room to count on.
	maxIndex = 1 << 62
	// maxTimeout bounds the wait that a claim can ask for.
	maxTimeout = time.Hour
)

// claim is the record in the target.
type claim struct {
	Format              int
	Cluster, Datacenter string
	// Founder is the raft ID of the proposer of a plan that has not become a cluster yet. Its next plan need not wait.
	Founder string `json:",omitempty"`
	// Server wrote this version, and Nonce makes it differ from every other.
	Server, Nonce string
	Timeout       model.Duration
	// Index is the highest that any of the target's clusters is known to have reached. Floor is the present one's first.
	Index, Floor uint64
	// Serial is the last that was given to an archive. Those below First are not this cluster's history.
	Serial, First uint64
	Last          *saved `json:",omitempty"`
	// CheckedAt is when Last was last found to hold the cluster's state. It is for people.
	CheckedAt time.Time `json:",omitzero"`
}

// saved is the newest archive that has been verified.
type saved struct {
	model.BackupArchive
	Serial      uint64
	Fingerprint uint64 `json:",string"`
	// Ownership is that of its state's keys, during a migration.
	Ownership string `json:",omitempty"`
}

// sighting is one reading of the claim. If that is missing or damaged, it names no cluster, and the rest is what the
// archives' names tell.
type sighting struct {
	claim
	version backup.Version
	// since is when this server first had this version in hand, and still is how long it has certainly stood since.
	since time.Time
	still time.Duration
	// record is what the state said before the reading began, if it is about this cluster.
	record state.BackupClaim
	// serving says that the cluster had a state by then.
	serving bool
}

// unused reports whether no cluster has left a trace in the target.
func (s *sighting) unused() bool { return s.version == "" && s.Serial == 0 }

func (k *Keeper) callContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, max(k.opts.Timeout/4, 5*time.Second))
}

func (k *Keeper) read(ctx context.Context) (*sighting, error) {
	ctx, cancel := k.callContext(ctx)
	defer cancel()
	v := k.opts.State.View().Untracked()
	s := &sighting{serving: v.Index() > 0}
	// A restored snapshot may have brought another cluster's record.
	if r := state.BackupClaimOn(v, k.opts.Target); gossip.ClusterID(r.Cluster) == gossip.ClusterID(k.node.Cluster()) {
		s.record = r
	}
	data, version, err := k.opts.Store.ReadClaim(ctx)
	if err != nil {
		return nil, err
	}
	s.version, err = version, json.Unmarshal(data, &s.claim)
	switch {
	case s.Format > claimFormat:
		return nil, errors.New("a later release wrote its claim; upgrade this server")
	case err == nil && s.Cluster != "" && max(s.Index, s.Floor, s.Serial) < maxIndex:
		return s, nil
	}
	archives, err := backup.Archives(ctx, k.opts.Store)
	s.claim = claim{}
	s.cover(archives)
	return s, err
}

// cover raises the counters to those in the archives' names.
func (c *claim) cover(archives []backup.Archive) {
	for _, a := range archives {
		c.Serial, c.Index = max(c.Serial, a.Serial), max(c.Index, a.Index)
	}
}

// look reads the claim, and draws the conclusions. The caller holds k.turn.
func (k *Keeper) look(ctx context.Context) (*sighting, error) {
	began, cluster := time.Now(), k.node.Cluster()
	s, err := k.read(ctx)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	k.learn(func(n *knowledge) {
		last := n.seen
		// While the target was down its cluster could not write either, so the watch starts again.
		if n.seen, n.unreadable = nil, err; err != nil {
			return
		}
		if n.seen, s.since = s, time.Now(); last != nil && last.version == s.version {
			s.since, s.still = last.since, began.Sub(last.since)
		} else if last != nil {
			n.unwritable = nil
		}
		if s.serving {
			n.judge(s, cluster, k.opts.State.View().Index())
		}
	})
	return s, err
}

// judge notes whose the claim is, for a server whose cluster has reached index.
func (n *knowledge) judge(s *sighting, cluster string, index uint64) {
	held := n.own != nil || s.record.Cluster != ""
	switch n.rival = ""; {
	case s.record.LostTo != "":
		n.lostTo = s.record.LostTo
	case s.Cluster == cluster:
		n.hold(s.claim)
	case s.inheritedBy(cluster):
	case s.Cluster != "":
		n.rival = s.Cluster
	case held && s.Index > max(index, n.lastIndex())+leap/2:
		// The claim is gone, and a successor's archives are there.
		n.rival = "(unknown)"
	}
	if held && n.lostTo == "" {
		n.lostTo = n.rival
	}
}

func (n *knowledge) lastIndex() uint64 {
	if n.own == nil {
		return 0
	}
	return n.own.Index
}

func (n *knowledge) hold(c claim) {
	if n.own != nil && !n.own.CheckedAt.Equal(c.CheckedAt) {
		n.checked = time.Now()
	}
	n.own = &c
}

// inheritedBy reports whether the claim is that of the generation which 'agent recover' made cluster from.
func (s *sighting) inheritedBy(cluster string) bool {
	return s.Cluster != "" && s.Cluster == s.record.Cluster && cluster != gossip.ClusterID(cluster)
}

// ours returns the claim that this server may write in place of s, if there is one.
func (k *Keeper) ours(s *sighting) (claim, bool) {
	c, n, cluster := s.claim, k.knowledge(), k.node.Cluster()
	switch {
	case cluster == "" || n.lostTo != "":
		return c, false
	case c.Cluster == cluster:
	case !s.serving || !k.node.Leading():
		return c, false
	case s.inheritedBy(cluster):
	case c.Cluster != "":
		return c, false
	case n.own != nil:
		c.Index, c.Floor, c.Serial, c.First = max(c.Index, n.own.Index), n.own.Floor, max(c.Serial, n.own.Serial), n.own.First
	default:
		c.First = c.Serial + 1
	}
	c.Cluster, c.Founder = cluster, ""
	return c, true
}

// write puts c in place of what s saw, and returns it as written. The caller holds k.turn.
func (k *Keeper) write(ctx context.Context, s *sighting, c claim) (claim, error) {
	c.Format, c.Datacenter, c.Server, c.Nonce = claimFormat, k.opts.Datacenter, k.opts.Name, rand.Text()
	c.Timeout, c.Index = model.Duration(k.opts.Timeout), max(c.Index, k.opts.State.View().Index())
	data, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return c, err
	}
	limited, cancel := k.callContext(ctx)
	defer cancel()
	began := time.Now()
	version, err := k.opts.Store.SwapClaim(limited, s.version, append(data, '\n'))
	if errors.Is(err, backup.ErrConflict) || (err != nil && ctx.Err() != nil) {
		return c, err
	}
	k.learn(func(n *knowledge) {
		next := *s
		// After a failure too: if the target takes no writes, a claim that stands still proves nothing.
		next.since, next.still = time.Now(), 0
		if n.seen, n.unwritable = &next, err; err != nil {
			n.notBefore = time.Now().Add(k.beat() / 2)
			return
		}
		if next.claim, next.version, n.renewed = c, version, began; s.serving {
			n.hold(c)
		}
	})
	return c, err
}

var errNotOurs = errors.New("the target belongs to another cluster")

// amend changes this cluster's claim. Its success shows that the claim was this cluster's a moment ago.
func (k *Keeper) amend(ctx context.Context, change func(*claim)) (claim, error) {
	const tries = 5
	k.turn.Lock()
	defer k.turn.Unlock()
	for range tries {
		s, err := k.look(ctx)
		if err != nil {
			return claim{}, err
		}
		c, ok := k.ours(s)
		if !ok {
			return claim{}, errNotOurs
		}
		change(&c)
		if c, err = k.write(ctx, s, c); !errors.Is(err, backup.ErrConflict) {
			return c, err
		}
	}
	return claim{}, fmt.Errorf("%w, %d times in a row", backup.ErrConflict, tries)
}
