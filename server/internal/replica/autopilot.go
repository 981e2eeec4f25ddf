package replica

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	autopilot "github.com/hashicorp/raft-autopilot"

	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/state"
)

const (
	autopilotPause = time.Second
	// absenceGrace keeps a server in raft through a restart, and through the first moments of a
	// term, when gossip may not have found it yet.
	absenceGrace = 5 * time.Second
)

// pilot keeps the raft configuration in step with gossip while this server leads. raft-autopilot
// judges health and promotes; adoption and the floor of bootstrap_expect voters are added here.
type pilot struct {
	autopilot.StablePromoter
	*Replica
	node *consensus.Node
	term context.Context
}

func (r *Replica) runAutopilot(ctx context.Context, l *life) {
	p := &pilot{Replica: r, node: l.node, term: ctx}
	engine := autopilot.New(boundedRaft{l.node.Raft(), p}, p, autopilot.WithPromoter(p), autopilot.WithLogger(consensus.Quiet(ctx, r.log)),
		autopilot.WithUpdateInterval(autopilotPause), autopilot.WithReconcileInterval(autopilotPause))
	engine.Start(ctx)
	r.autopilot.Store(engine)
	defer func() {
		r.autopilot.Store(nil)
		<-engine.Stop()
	}()
	var wg sync.WaitGroup
	defer wg.Wait()
	var adopting sync.Map
	ticker := time.NewTicker(autopilotPause)
	defer ticker.Stop()
	for {
		changed := r.peers.Changed()
		for _, m := range r.peers.All() {
			switch inRaft := r.InRaft(m.RaftID); {
			case m.Status == gossip.Left && inRaft && r.CanSpare(m.RaftID):
				p.remove(m.RaftID, "it has left")
			case m.Live() && !inRaft && !r.leaving.Load():
				if _, busy := adopting.LoadOrStore(m.RaftID, true); !busy {
					wg.Go(func() {
						defer adopting.Delete(m.RaftID)
						if err := r.adopt(ctx, l, m); err != nil {
							r.log.Debug("cannot adopt a server yet", "server", m.Name, "error", err)
						} else {
							r.log.Info("adopted a server; it will vote once it is stable", "server", m.Name)
						}
					})
				}
			}
		}
		p.removeReplaced(l)
		select {
		case <-changed:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// removeReplaced drops the old raft ID of a server that has mended itself and votes again. That ID can never return, so this
// does not depend on cleanup_dead_servers.
func (p *pilot) removeReplaced(l *life) {
	statuses, voters := maps.Clone(p.survey.statuses()), p.node.Voters()
	if statuses == nil {
		return
	}
	statuses[p.node.ID()] = Status{Mended: l.renewal.Done, Replaces: l.renewal.Replaces}
	for _, s := range p.node.Servers() {
		old := string(s.ID)
		if _, inGossip := p.peers.Find(old); inGossip {
			continue
		}
		for id, st := range statuses {
			if st.Mended && slices.Contains(voters, id) && (st.Replaces == old || p.peers.Name(id) == p.peers.Name(old)) {
				p.remove(old, "it has mended itself under a new ID")
				break
			}
		}
	}
}

func (p *pilot) remove(id, why string) {
	if id == p.node.ID() {
		return
	}
	name := p.peers.Describe(id)
	if err := p.takeOut(p.term, p.node, id); err != nil {
		p.log.Warn("cannot remove a server from raft", "server", name, "error", err)
		return
	}
	p.log.Info("removed a server from raft", "server", name, "why", why)
}

// AutopilotSettings returns what an operator has set through the API, or else the config file's settings.
func (r *Replica) AutopilotSettings() model.AutopilotConfig {
	if c := state.AutopilotConfig(r.opts.State.View()); c != nil {
		return *c
	}
	return r.opts.Autopilot
}

func (p *pilot) AutopilotConfig() *autopilot.Config {
	c := p.AutopilotSettings()
	expect := p.opts.Expect
	for _, m := range p.peers.All() {
		if m.Status == gossip.Alive {
			expect = max(expect, m.Expect)
		}
	}
	return &autopilot.Config{
		CleanupDeadServers: c.CleanupDeadServers, LastContactThreshold: time.Duration(c.LastContactThreshold), MaxTrailingLogs: c.MaxTrailingLogs,
		MinQuorum: max(c.MinQuorum, uint(expect)), ServerStabilizationTime: time.Duration(c.ServerStabilizationTime),
	}
}

// KnownServers lists all of raft's servers. The library would remove one that it is not told of, whatever the floor.
func (p *pilot) KnownServers() map[raft.ServerID]*autopilot.Server {
	known := map[raft.ServerID]*autopilot.Server{}
	for _, r := range p.node.Servers() {
		id := string(r.ID)
		m, ok := p.peers.Find(id)
		status := autopilot.NodeFailed
		if ok && m.Live() {
			status = autopilot.NodeAlive
		}
		known[r.ID] = &autopilot.Server{
			ID: r.ID, Address: r.Address, Name: p.peers.Name(id), NodeStatus: status, Version: m.Build,
			RaftVersion: int(raft.ProtocolVersionMax), IsLeader: id == p.node.ID(), NodeType: autopilot.NodeVoter,
		}
	}
	return known
}

func (p *pilot) FetchServerStats(ctx context.Context, servers map[raft.ServerID]*autopilot.Server) map[raft.ServerID]*autopilot.ServerStats {
	var ids []string
	for id := range servers {
		ids = append(ids, string(id))
	}
	stats, pongs := map[raft.ServerID]*autopilot.ServerStats{}, consensus.Gather(ctx, autopilotPause, ids, "", p.ping)
	for id := range servers {
		pong, answered := pongs[string(id)]
		// With no entry, the library would keep the last good figures and call the server healthy.
		if !answered || (pong.Unfit && p.opts.Trial.Has(consensus.GuardHealth)) {
			pong.LastContact = -1
		}
		stats[id] = &autopilot.ServerStats{LastContact: pong.LastContact, LastTerm: pong.LastTerm, LastIndex: pong.LastIndex}
	}
	return stats
}

// FilterFailedServerRemovals counts only real voters towards the floor, so that a dead one goes
// only after its replacement has been promoted.
func (p *pilot) FilterFailedServerRemovals(c *autopilot.Config, st *autopilot.State, failed *autopilot.FailedServers) *autopilot.FailedServers {
	recent := func(s *autopilot.Server) bool {
		known := st.Servers[s.ID]
		return known == nil || known.Health.Healthy || time.Since(known.Health.StableSince) < absenceGrace
	}
	voters := slices.DeleteFunc(failed.FailedVoters, recent)
	spare := max(len(p.node.Voters())-int(c.MinQuorum), 0)
	return &autopilot.FailedServers{FailedVoters: voters[:min(len(voters), spare)], FailedNonVoters: slices.DeleteFunc(failed.FailedNonVoters, recent)}
}

func (p *pilot) RemoveFailedServer(s *autopilot.Server) { p.remove(string(s.ID), "it has failed") }

func (*pilot) NotifyState(*autopilot.State) {}

// boundedRaft gives the library promotions that end, whatever the disks do.
type boundedRaft struct {
	*raft.Raft
	pilot *pilot
}

type settled struct{ err error }

func (s settled) Error() error { return s.err }
func (settled) Index() uint64  { return 0 }

func (b boundedRaft) AddVoter(id raft.ServerID, _ raft.ServerAddress, _ uint64, _ time.Duration) raft.IndexFuture {
	// Raft would take a server that has been removed meanwhile straight back in, past the checks of an adoption.
	if !b.pilot.node.InRaft(string(id)) {
		return settled{errors.New("the server has been removed")}
	}
	return settled{b.pilot.node.Reconfigure(b.pilot.term, (*raft.Raft).AddVoter, string(id))}
}
