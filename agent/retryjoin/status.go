package retryjoin

import (
	"net/netip"
	"slices"
	"time"

	"example.com/muster/internal/fault"
	"example.com/muster/internal/standing"
)

// State is where the loop stands.
type State string

// The states.
const (
	// StateDisabled means that there are no sources, and that the agent has not been joined by other means.
	StateDisabled  State = "disabled"
	StateSearching State = "searching"
	// StateAttesting means that a client with auto_config has found a server, and is not admitted yet.
	StateAttesting      State = "attesting"
	StateAwaitingQuorum State = "awaiting_quorum"
	StateBootstrapping  State = "bootstrapping"
	StateJoined         State = "joined"
	// StateFailed means that retry_max has run out, and that the agent is exiting.
	StateFailed State = "failed"
)

// Finding is a reason with its facts and the next thing to do.
type Finding struct {
	Reason Reason
	Detail string
	Hint   string
}

// Status is a copy of all that the loop knows. It holds no secret.
type Status struct {
	State State
	// Setting is the config key that the sources come from.
	Setting string
	Server  bool
	// OtherMembers counts the live members besides this agent.
	OtherMembers    int
	ServersAlive    int
	ServersExpected int
	ClusterID       string
	Leader          string
	// Waiting says what the agent waits for, where that is no fault.
	Waiting string
	// Proof describes what a client with auto_config last showed the servers.
	Proof    string `json:",omitempty"`
	Attempts int
	// NextAttemptIn is negative if no attempt is planned.
	NextAttemptIn time.Duration
	LastError     string
	Sources       []SourceStatus
	// Findings come from watching the members. Notices are about other agents that called this one.
	Findings []Finding
	Notices  []Finding
	// Warnings are about the cluster, and never the reason.
	Warnings []Finding
}

// SourceStatus is the last result of one source.
type SourceStatus struct {
	// Source is the join string, with its secrets hidden.
	Source  string
	Lookups int
	Took    time.Duration
	Query   string
	// Failure is nil if the last look-up worked.
	Failure   *Finding
	Addresses []AddressStatus
	Skipped   []Skip
}

// AddressStatus is the last result of dialling one address.
type AddressStatus struct {
	Addr  netip.AddrPort
	Tried bool
	Self  bool
	// Node is who answered.
	Node string
	// Failure is nil if the address was joined, or has not been tried.
	Failure *Finding
}

// Status returns the present status. It needs no leader and never waits for the network.
func (l *Loop) Status() Status {
	st := l.opts.Pool.Standing()
	l.mu.Lock()
	defer l.mu.Unlock()
	// The loop's own copy must lag, since step reacts to the difference.
	seen := l.standing
	defer func() { l.standing = seen }()
	l.standing = st
	return l.status(time.Now())
}

func (l *Loop) status(now time.Time) Status {
	st := l.standing
	s := Status{
		State: l.state(), Setting: l.opts.Setting, Server: st.Server, OtherMembers: st.Others,
		ServersAlive: st.ServersAlive, ServersExpected: st.ServersExpected, ClusterID: st.ClusterID, Leader: st.Leader,
		Waiting: st.Waiting, Attempts: l.attempts, NextAttemptIn: -1, Findings: findings(st.Faults), Notices: findings(st.Notices),
		Warnings: findings(st.Warnings), Proof: st.Proof,
	}
	var next time.Time
	if !l.joined() {
		if s.LastError = l.lastError; len(l.dials.addrs) > 0 {
			next = l.dials.next
		}
	}
	for _, source := range l.sources {
		s.Sources = append(s.Sources, l.sourceStatus(source))
		if next = earliest(next, l.due(source)); source.cancel != nil {
			next = now
		}
	}
	if !next.IsZero() && !l.failed {
		s.NextAttemptIn = max(next.Sub(now), 0)
	}
	return s
}

func (l *Loop) state() State {
	switch {
	case l.failed:
		return StateFailed
	case l.standing.Phase == standing.Searching && len(l.sources) == 0 && len(l.dials.addrs) == 0:
		return StateDisabled
	case l.standing.Phase == standing.Searching && l.standing.Attesting:
		return StateAttesting
	}
	return [...]State{StateSearching, StateAwaitingQuorum, StateBootstrapping, StateJoined}[l.standing.Phase]
}

func (l *Loop) sourceStatus(s *sourceState) SourceStatus {
	out := SourceStatus{Source: s.source.String(), Lookups: s.lookups, Took: s.took, Query: s.found.Query, Skipped: slices.Clone(s.found.Skipped)}
	if s.err != nil {
		out.Failure = &Finding{s.err.Reason, s.err.Error(), s.err.Hint}
	}
	for _, addr := range s.found.Addrs {
		status := AddressStatus{Addr: addr}
		if a := l.dials.addrs[addr]; a != nil && a.tried && !a.remembered {
			status.Tried, status.Self, status.Node = true, a.contact.Self, a.contact.Name
			if f := a.contact.Fault; f != nil {
				status.Failure = new(findingOf(*f))
			}
		}
		out.Addresses = append(out.Addresses, status)
	}
	return out
}

func findingOf(f fault.Fault) Finding { return Finding{Reason(f.Code), f.Detail, f.Hint} }

func findings(faults []fault.Fault) []Finding {
	var out []Finding
	for _, f := range faults {
		out = append(out, findingOf(f))
	}
	return out
}
