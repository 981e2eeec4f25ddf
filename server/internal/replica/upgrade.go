package replica

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/state"
)

// Level is the capability that every server in raft has.
func (r *Replica) Level() capability.Level {
	level, l := r.storedLevel(), r.life.Load()
	if l == nil {
		return level
	}
	for {
		if reached := l.reached.Load(); capability.Level(reached) >= level {
			return capability.Level(reached)
		} else if l.reached.CompareAndSwap(reached, uint32(level)) {
			return level
		}
	}
}

func (r *Replica) storedLevel() capability.Level { return state.Level(r.opts.State.View().Untracked()) }

// raiseLevel lifts the cluster to the highest level that every server in raft has, while this one leads.
// What an absent server last announced counts for nothing: it may come back with an older binary.
func (r *Replica) raiseLevel(ctx context.Context, l *life) {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, surveyEvery) {
		if level := r.Level(); r.storedLevel() < level {
			// A snapshot from before the upgrade has been restored.
			_ = state.RaiseLevel(ctx, l.node, level)
		} else if level < capability.Current && len(r.behind(level+1)) == 0 {
			r.tryRaise(ctx, l)
		}
		if !notify.Sleep(ctx, pause, nil) {
			return
		}
	}
}

func (r *Replica) tryRaise(ctx context.Context, l *life) {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	var ids []string
	for _, s := range l.node.Servers() {
		ids = append(ids, string(s.ID))
	}
	level, answers := capability.Current, r.askAll(ctx, ids, Question{})
	for _, id := range ids {
		if id != r.ID() {
			level = min(level, answers[id].Capability)
		}
	}
	if level <= r.Level() {
		return
	}
	// Even if it seems to fail, the entry may commit.
	l.proposed = max(l.proposed, level)
	if state.RaiseLevel(ctx, l.node, level) == nil {
		r.log.Info("every server has been upgraded; none can go back to an earlier release", "capability", level, "release", level.Release())
	}
}

// behind describes the servers in raft that are not known to have the level.
func (r *Replica) behind(level capability.Level) (servers []string) {
	for _, s := range r.Servers() {
		id := string(s.ID)
		switch m, found := r.peers.Find(id); {
		case id == r.ID():
		case found && m.Capability < level:
			servers = append(servers, fmt.Sprintf("%s runs %s", m.Name, m.Build))
		case !found || !m.Live():
			servers = append(servers, r.names([]string{id})+" is not answering")
		}
	}
	slices.Sort(servers)
	return servers
}

const finishUpgrade = "upgrade those servers, or remove them from raft if they are gone"

// Require returns nil if the cluster has reached the level, and otherwise names the servers to upgrade.
func (r *Replica) Require(ctx context.Context, level capability.Level) error {
	// If nobody is behind, the level is about to rise.
	for began := time.Now(); r.Level() < level; {
		if behind := r.behind(level); len(behind) > 0 {
			return rpc.Errorf(rpc.Conflict, "this needs Muster %s on every server, and %s; %s", level.Release(), strings.Join(behind, ", "), finishUpgrade)
		}
		if !r.Leading() || time.Since(began) > 2*surveyEvery || !notify.Sleep(ctx, 20*time.Millisecond, nil) {
			return rpc.ErrNoLeader
		}
	}
	return nil
}

func (r *Replica) upgradeTroubles() (troubles []fault.Fault) {
	level := r.Level()
	if level < capability.Current && r.opts.State.View().Index() > 0 {
		if behind := r.behind(capability.Current); len(behind) > 0 {
			troubles = append(troubles, *fault.New(fault.UpgradeUnfinished, "the upgrade to %s is unfinished: %s", capability.Current.Release(), strings.Join(behind, ", ")).
				Fix("%s; until then any server can go back, and what the release brought stays off", finishUpgrade))
		}
	}
	if r.Leading() {
		for _, m := range r.peers.All() {
			if f := tooOld(m, level); f != nil && m.Live() {
				troubles = append(troubles, *f)
			}
		}
	}
	slices.SortFunc(troubles, func(a, b fault.Fault) int { return strings.Compare(a.Detail, b.Detail) })
	return troubles
}

func tooOld(m gossip.Member, level capability.Level) *fault.Fault {
	if capability.Announced(m.Capability) >= level {
		return nil
	}
	return fault.New(fault.ReleaseTooOld, "server %s runs Muster %s, and is too old for this cluster, which has been upgraded to %s", m.Name, m.Build, level.Release()).
		Fix("upgrade it to %s or later; it is then adopted", level.Release())
}

// pongFor tells a server of release 0.1.0 that is too old why it is left out, in the only ways that it will show.
func (r *Replica) pongFor(asker string) (calls.Pong, error) {
	p := r.pong()
	if m, found := r.peers.Find(asker); asker != "" && found && m.Capability <= capability.V1 {
		if f := tooOld(m, r.Level()); f != nil && m.Cluster != "" {
			return p, f
		} else if f != nil {
			p.Faults = []fault.Fault{{Code: fault.OtherCluster, Detail: f.Detail, Hint: f.Hint}}
		}
	}
	return p, nil
}
