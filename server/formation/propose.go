package formation

import (
	"cmp"
	"slices"
)

// probe is a plan that binds nobody yet. It keeps a dead or doubtful server out
// of a pledge, where it would hold up the rest. All its answers must come
// within one short span, so each retry is a new probe.
type probe struct {
	plan      Plan
	ready     map[ServerID]uint64 // the round of each member that is ready
	ticksLeft int
	failed    bool // it ended for a known reason, not for want of time
}

// candidates lists the servers that a plan would name, sorted by ID.
func (m *Machine) candidates() []Server {
	servers := slices.DeleteFunc(slices.Clone(m.peers), func(s Server) bool { return s.Pinned })
	if m.cfg.PinnedClusterID == "" {
		servers = append(servers, Server{ID: m.cfg.ID, Name: m.cfg.Name, Expect: m.cfg.Expect})
	}
	slices.SortFunc(servers, func(a, b Server) int { return cmp.Compare(a.ID, b.ID) })
	return servers
}

func (m *Machine) mayPropose() bool { return m.freePhase() == PhaseProposing }

// maybePropose starts a probe if it is this server's turn.
func (m *Machine) maybePropose() {
	if !m.mayPropose() {
		m.waited, m.setbacks = 0, 0
		return
	}
	plan := Plan{Proposer: m.cfg.ID, Expect: m.cfg.Expect, Witness: m.cfg.Witness}
	rank := 0
	for _, s := range m.candidates() {
		plan.Members = append(plan.Members, Member{ID: s.ID, Name: s.Name})
		if s.ID < m.cfg.ID && s.Expect != 0 {
			rank++
		}
	}
	if m.waited < rank*rankTicks*(1+m.setbacks) {
		return
	}
	plan.ID = m.newID()
	m.probe = &probe{plan: plan, ready: map[ServerID]uint64{}, ticksLeft: m.probeTicks}
	for _, o := range m.others(plan) {
		m.out.Send = append(m.out.Send, Request{Kind: KindProbe, From: m.cfg.ID, To: o.ID, Plan: plan})
	}
	m.finishProbe()
}

func (m *Machine) tickProposer() {
	if p := m.probe; p != nil {
		if m.claiming == p.plan.ID {
			return
		}
		if p.ticksLeft--; p.ticksLeft > 0 {
			return
		}
		if !p.failed {
			m.probeTicks = min(2*m.probeTicks, maxProbeTicks)
			for _, o := range m.others(p.plan) {
				if _, ok := p.ready[o.ID]; !ok {
					m.trouble[o.ID] = "did not answer in time"
				}
			}
		}
		m.probe = nil
	}
	m.waited++
	m.maybePropose()
}

func (m *Machine) probeAnswered(a Answer) {
	if a.From == m.cfg.ID || !m.probe.plan.has(a.From) {
		return
	}
	if a.Verdict != Ready {
		// Views usually agree within a moment, so the first retries are quick.
		m.setback()
		m.probeFailed(a.From, a.Reason, m.setbacks)
		return
	}
	m.probe.ready[a.From] = a.Round
	delete(m.trouble, a.From)
	m.finishProbe()
}

func (m *Machine) probeFailed(id ServerID, reason string, retryIn int) {
	m.trouble[id] = reason
	m.probe.failed = true
	m.probe.ticksLeft = min(m.probe.ticksLeft, retryIn)
}

// finishProbe goes on once all are ready.
func (m *Machine) finishProbe() {
	switch plan := m.probe.plan; {
	case len(m.probe.ready) < len(plan.Members)-1:
	case plan.Witness != "":
		m.claimWitness()
	default:
		m.pledgeProbed()
	}
}

// pledgeProbed pledges to the probe's plan, and asks the others to.
func (m *Machine) pledgeProbed() {
	plan := m.probe.plan
	m.probe.ready[m.cfg.ID] = m.state.Round
	plan.Members = slices.Clone(plan.Members)
	for i, member := range plan.Members {
		plan.Members[i].Round = m.probe.ready[member.ID]
	}
	m.pledge(plan)
	m.ask()
	m.settle()
}

// setback widens the gaps between ranks, so that rival proposers stop colliding.
func (m *Machine) setback() { m.setbacks = min(m.setbacks+1, maxSetbacks) }
