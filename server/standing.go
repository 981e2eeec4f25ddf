package server

import (
	"fmt"
	"slices"
	"strings"

	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/standing"
	"example.com/muster/server/formation"
)

// Standing reports the server's place in the cluster.
func (s *Server) Standing() standing.Standing {
	st := s.clusterStanding()
	st.Faults = slices.Concat(st.Faults, s.lan.Faults(), s.monitor.Faults())
	st.Notices = append(s.lan.Notices(), s.tlsNotices.List()...)
	return st
}

// clusterStanding leaves out what is wrong with this server's own connections, which a client should not repeat.
func (s *Server) clusterStanding() standing.Standing {
	f := s.replica.Formation()
	st := standing.Standing{Server: true, Others: s.lan.Size() - 1, ServersExpected: f.Expect, ClusterID: f.ClusterID}
	var names []string
	for _, m := range s.lan.Servers() {
		if m.Live() {
			names = append(names, m.Name)
		} else if m.Status == gossip.Alive {
			st.Others--
		}
		if f.Expect == 0 {
			st.ServersExpected = max(st.ServersExpected, m.Expect)
		}
	}
	st.ServersAlive, st.Servers = len(names), names
	if f.Phase == formation.PhaseFormed {
		s.judgeQuorum(&st)
	} else {
		s.judgeFormation(&st, f, names)
	}
	return st
}

func (s *Server) judgeFormation(st *standing.Standing, f formation.Status, alive []string) {
	if len(alive) > 1 {
		st.Phase = standing.AwaitingQuorum
	}
	report := func(f *fault.Fault) { st.Faults = append(st.Faults, *f) }
	switch f.Phase {
	case formation.PhaseExpectMismatch:
		var values []string
		for _, m := range f.Mismatch {
			values = append(values, fmt.Sprintf("%s=%d", m.Name, m.Expect))
		}
		report(fault.New(fault.ExpectMismatch, "the servers disagree on bootstrap_expect: %s", strings.Join(values, ", ")).
			Fix("give every server the same bootstrap_expect, and restart those that change"))
	case formation.PhaseProposing, formation.PhasePledged, formation.PhaseCommitted:
		st.Phase, st.Waiting = standing.Bootstrapping, describeWaits(f)
	case formation.PhaseAwaitingAdoption:
		st.Waiting = "the cluster's leader to adopt this server"
		for _, r := range s.monitor.Reports() {
			if r.Server.Cluster != "" {
				st.Faults = append(st.Faults, r.Pong.Faults...)
			}
		}
	case formation.PhaseAwaitingWitness:
		st.Phase, st.Waiting = standing.Bootstrapping, "the backup target to allow a new cluster"
	case formation.PhaseTooMany:
		st.Waiting = fmt.Sprintf("fewer servers: at most %d can found a cluster", formation.MaxMembers)
	default:
		switch {
		case s.opts.LAN.Pin != "":
			st.Waiting = "a server of cluster " + s.opts.LAN.Pin + "; cluster_id forbids founding a new one"
		case st.ServersExpected == 0:
			report(fault.New(fault.QuorumShort, "no server in sight has a cluster or a bootstrap_expect (%s)", strings.Join(alive, ", ")).
				Fix("to found a cluster, set bootstrap_expect to the number of servers on each"))
		case len(alive) < st.ServersExpected:
			report(fault.New(fault.QuorumShort, "%d of %d servers are alive (%s)", len(alive), st.ServersExpected, strings.Join(alive, ", ")).
				Fix("start %d more with the same retry_join and bootstrap_expect", st.ServersExpected-len(alive)))
		default:
			st.Waiting = "every source and address to be tried once"
		}
	}
	if f.StoreError != "" {
		st.Waiting = "the data directory to accept writes: " + f.StoreError
	}
}

func describeWaits(f formation.Status) string {
	var waits []string
	for _, w := range f.WaitingFor {
		waits = append(waits, w.Name+" "+w.Reason)
	}
	text := strings.Join(waits, "; ")
	if text != "" && f.Phase == formation.PhasePledged {
		text += "; if one is gone for good, run 'agent force-leave NAME' on each of the others"
	}
	return text
}

func (s *Server) judgeQuorum(st *standing.Standing) {
	present, missing := s.replica.RollCall()
	voters := len(present) + len(missing)
	leader := s.replica.Leader()
	// Raft may reach a server that gossip does not. That one knows no address, so it can forward nothing and win no election.
	_, found := s.peers.Find(leader)
	switch {
	case s.replica.Raft() == nil:
		if st.Waiting = "raft data that it can use"; st.ServersAlive > 1 {
			st.Phase = standing.AwaitingQuorum
		}
	case s.replica.Opening():
		st.Phase, st.Waiting = standing.Bootstrapping, "the leader to restore what the backup target holds"
	case leader != "" && found:
		st.Phase, st.Leader = standing.Joined, s.peers.label(leader).Name
	case voters == 0 && st.ServersAlive > 1:
		st.Phase, st.Waiting = standing.Bootstrapping, "the leader to send the raft log"
	case len(present) > voters/2 && s.replica.Unopened():
		st.Phase, st.Waiting = standing.Bootstrapping, "an election"
	case len(present) > voters/2:
		st.Phase, st.Waiting = standing.Joined, "an election"
	case voters > 0:
		names := make([]string, len(missing))
		for i, id := range missing {
			names[i] = s.peers.label(id).describe(id)
		}
		slices.Sort(names)
		st.Faults = append(st.Faults, *fault.New(fault.QuorumLost, "%d of %d voters are in reach and %d are needed; missing: %s",
			len(present), voters, voters/2+1, strings.Join(names, ", ")).
			Fix("bring the missing servers back with their data, at any address; if they are gone for good, stop the survivors, "+
				"run 'agent recover -data-dir=%s' on each, and add -yes on only the one with the highest last term and, among those, the highest last index", s.opts.Dir.Path()))
	}
}

// Troubles lists what is wrong with the servers' disks and data, and the warnings about the cluster.
func (s *Server) Troubles() []fault.Fault {
	return fault.Distinct(s.replica.Troubles(), s.overload(), s.monitor.Troubles())
}
