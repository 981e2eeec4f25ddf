package formation

import (
	"cmp"
	"slices"
)

// Phase is how far a server has come.
type Phase string

// The phases of a server without a cluster, then of one with.
const (
	PhaseDiscovering      Phase = "discovering"       // the first round of discovery is not over
	PhaseAwaitingQuorum   Phase = "awaiting_quorum"   // fewer servers are alive than expected
	PhaseExpectMismatch   Phase = "expect_mismatch"   // see Status.Mismatch
	PhaseTooMany          Phase = "too_many_servers"  // more than MaxMembers are alive
	PhaseAwaitingAdoption Phase = "awaiting_adoption" // a live server has a cluster, whose leader should call
	PhasePassive          Phase = "passive"           // the config forbids proposing
	PhaseAwaitingWitness  Phase = "awaiting_witness"  // all else is ready, and the witness would refuse a claim
	PhaseProposing        Phase = "proposing"         // waiting for its turn, or for Status.WaitingFor to be ready
	PhasePledged          Phase = "pledged"           // bound to a plan until Status.WaitingFor answer or are forced to leave
	PhaseCommitted        Phase = "committed"         // the cluster ID is on disk
	PhaseFormed           Phase = "formed"            // and the Runner's Commit callback has returned
)

// Wait names a server that is holding things up.
type Wait struct {
	ID   ServerID
	Name string
	// Reason completes a sentence that begins with Name.
	Reason string
}

// Status is a copy of what a server knows about forming.
type Status struct {
	Phase     Phase
	ClusterID string
	// Expect is this server's own value, and Alive the number of servers that count towards it.
	Expect, Alive int
	WaitingFor    []Wait
	// Mismatch lists every server with its Expect, by name, if they disagree.
	Mismatch []Server
	// StoreError is set while a Runner cannot save, and so says nothing to its peers.
	StoreError string
}

// Status describes the machine.
func (m *Machine) Status() Status {
	servers := m.candidates()
	s := Status{ClusterID: m.state.ClusterID, Expect: m.cfg.Expect, Alive: len(servers)}
	switch {
	case s.ClusterID != "":
		s.Phase = PhaseCommitted
	case m.pledged():
		s.Phase = PhasePledged
		for _, o := range m.awaited() {
			s.WaitingFor = append(s.WaitingFor, Wait{o.ID, o.Name, cmp.Or(m.trouble[o.ID], "has not answered yet")})
		}
	default:
		s.Phase = m.freePhase()
	}
	switch s.Phase {
	case PhaseExpectMismatch:
		slices.SortStableFunc(servers, func(a, b Server) int { return cmp.Compare(a.Name, b.Name) })
		s.Mismatch = servers
	case PhaseProposing:
		for _, o := range servers {
			if reason, ok := m.trouble[o.ID]; ok {
				s.WaitingFor = append(s.WaitingFor, Wait{o.ID, o.Name, reason})
			}
		}
	}
	return s
}

// freePhase is the gate to proposing, for a server with no pledge and no cluster.
func (m *Machine) freePhase() Phase {
	servers := m.candidates()
	switch {
	case slices.ContainsFunc(m.peers, func(p Server) bool { return p.ClusterID != "" }):
		return PhaseAwaitingAdoption
	case m.cfg.PinnedClusterID != "":
		return PhasePassive
	case expectsDiffer(servers):
		return PhaseExpectMismatch
	case m.cfg.Expect == 0:
		return PhasePassive
	case !m.discovered:
		return PhaseDiscovering
	case len(servers) < m.cfg.Expect:
		return PhaseAwaitingQuorum
	case len(servers) > MaxMembers:
		return PhaseTooMany
	case m.barred:
		return PhaseAwaitingWitness
	}
	return PhaseProposing
}

func expectsDiffer(servers []Server) bool {
	first := 0
	for _, s := range servers {
		if first = cmp.Or(first, s.Expect); s.Expect != 0 && s.Expect != first {
			return true
		}
	}
	return false
}
