package server

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	autopilot "github.com/hashicorp/raft-autopilot"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/state"
)

const (
	autopilotPause = time.Second
	// absenceGrace keeps a server in raft through a restart, and through the first moments of a
	// term, when gossip may not have found it yet.
	absenceGrace = 5 * time.Second
	adoptWait    = 5 * time.Second
)

// pilot keeps the raft configuration in step with gossip while this server leads. raft-autopilot
// judges health and promotes; adoption and the floor of bootstrap_expect voters are added here.
type pilot struct {
	autopilot.StablePromoter
	*Server
	engine *autopilot.Autopilot
}

func (s *Server) runAutopilot(ctx context.Context) error {
	p := &pilot{Server: s}
	p.engine = autopilot.New(s.node.Raft(), p, autopilot.WithPromoter(p), autopilot.WithLogger(consensus.Quiet(ctx, s.log)),
		autopilot.WithUpdateInterval(autopilotPause), autopilot.WithReconcileInterval(autopilotPause))
	p.engine.Start(ctx)
	s.autopilot.Store(p.engine)
	defer func() {
		s.autopilot.Store(nil)
		<-p.engine.Stop()
	}()
	var wg sync.WaitGroup
	defer wg.Wait()
	var adopting sync.Map
	ticker := time.NewTicker(autopilotPause)
	defer ticker.Stop()
	for {
		changed := s.lan.ServersChanged()
		for _, m := range s.peers.all() {
			switch inRaft := s.inRaft(m.RaftID); {
			case m.Status == gossip.Left && inRaft && s.canSpare(m.RaftID):
				p.remove(m.RaftID, "it has left")
			case m.Live() && !inRaft && !s.leaving.Load():
				if _, busy := adopting.LoadOrStore(m.RaftID, true); !busy {
					wg.Go(func() {
						defer adopting.Delete(m.RaftID)
						p.adopt(ctx, m)
					})
				}
			}
		}
		select {
		case <-changed:
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Server) inRaft(id string) bool {
	return slices.ContainsFunc(s.node.Servers(), func(r raft.Server) bool { return string(r.ID) == id })
}

// canSpare reports whether raft would still have a live majority without this server.
func (s *Server) canSpare(id string) bool {
	present, missing := s.rollCall()
	other := func(ids []string) int { return len(slices.DeleteFunc(ids, func(o string) bool { return o == id })) }
	return other(present) > other(missing)
}

// adopt adds a server as a non-voter, once it has durably agreed to belong to this cluster.
func (p *pilot) adopt(ctx context.Context, m gossip.Member) {
	ctx, cancel := context.WithTimeout(ctx, adoptWait)
	defer cancel()
	_, err := adoptCall.Call(ctx, p.peers.Caller(m.RaftID), p.lan.Cluster())
	if err == nil {
		err = p.node.Raft().AddNonvoter(raft.ServerID(m.RaftID), raft.ServerAddress(m.RaftID), 0, adoptWait).Error()
	}
	if err != nil {
		p.log.Debug("cannot adopt a server yet", "server", m.Name, "error", err)
		return
	}
	p.log.Info("adopted a server; it will vote once it is stable", "server", m.Name)
}

func (p *pilot) remove(id, why string) {
	if id == p.node.ID() {
		return
	}
	name := p.peers.label(id).describe(id)
	if err := p.node.Raft().RemoveServer(raft.ServerID(id), 0, adoptWait).Error(); err != nil {
		p.log.Warn("cannot remove a server from raft", "server", name, "error", err)
		return
	}
	p.log.Info("removed a server from raft", "server", name, "why", why)
}

// autopilotConfig returns what an operator has set through the API, or else the config file's settings.
func (s *Server) autopilotConfig() model.AutopilotConfig {
	if c := state.AutopilotConfig(s.state.View()); c != nil {
		return *c
	}
	return s.opts.Autopilot
}

func (p *pilot) AutopilotConfig() *autopilot.Config {
	c := p.autopilotConfig()
	expect := p.opts.LAN.Self.Expect
	for _, m := range p.peers.all() {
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
		m, ok := p.peers.find(id)
		status := autopilot.NodeFailed
		if ok && m.Live() {
			status = autopilot.NodeAlive
		}
		known[r.ID] = &autopilot.Server{
			ID: r.ID, Address: r.Address, Name: p.peers.label(id).Name, NodeStatus: status, Version: m.Build,
			RaftVersion: int(raft.ProtocolVersionMax), IsLeader: id == p.node.ID(), NodeType: autopilot.NodeVoter,
		}
	}
	return known
}

func (p *pilot) FetchServerStats(ctx context.Context, servers map[raft.ServerID]*autopilot.Server) map[raft.ServerID]*autopilot.ServerStats {
	stats := map[raft.ServerID]*autopilot.ServerStats{}
	var mu sync.Mutex
	var wg sync.WaitGroup
	for id := range servers {
		wg.Go(func() {
			pong, err := p.ping(ctx, string(id))
			mu.Lock()
			defer mu.Unlock()
			// With no entry, the library would keep the last good figures and call the server healthy.
			stats[id] = &autopilot.ServerStats{LastContact: -1}
			if err == nil {
				stats[id] = &autopilot.ServerStats{LastContact: pong.LastContact, LastTerm: pong.LastTerm, LastIndex: pong.LastIndex}
			}
		})
	}
	wg.Wait()
	return stats
}

func (s *Server) ping(ctx context.Context, id string) (calls.Pong, error) {
	if id == s.node.ID() {
		return s.pong(), nil
	}
	return calls.Ping.Call(ctx, s.peers.Caller(id), rpc.None{})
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
