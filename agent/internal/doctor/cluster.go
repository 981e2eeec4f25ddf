package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/checklist"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
)

// callBack has members try the agent's advertised ports. Any one that fails is reported.
func (a Agent) callBack(ctx context.Context) checklist.Check {
	if a.Running == nil {
		return skipped("call_back", "peers can only call an agent that is running")
	}
	ctx, cancel := context.WithTimeout(ctx, peerWait)
	defer cancel()
	self, witnesses := a.LAN.Self, a.Running.Witnesses
	results := make([]*gossip.CallBack, len(witnesses))
	var wg sync.WaitGroup
	for i, m := range witnesses {
		wg.Go(func() { results[i] = a.Running.CallBack(ctx, m) })
	}
	wg.Wait()
	var content []string
	for i, result := range results {
		if result == nil {
			continue
		}
		switch f := result.Fault(self, witnesses[i].String()); {
		case f == nil:
			content = append(content, witnesses[i].Name)
		case f.Code == fault.UDPBlocked:
			return failed("call_back", f, allowRules(netip.Addr{}, self.Addr, "udp")...)
		case f.Code == fault.RPCUnreachable:
			return failed("call_back", f, allowRules(netip.Addr{}, self.RPCAddr(), "tcp")...)
		default:
			return failed("call_back", f, allowRules(netip.Addr{}, self.Addr, "tcp", "udp")...)
		}
	}
	if len(content) == 0 {
		return skipped("call_back", "no other member is in reach to try it")
	}
	return ok("call_back", "%s reached this agent at %s", strings.Join(content, ", "), self.Addr)
}

func (a Agent) cluster(lan survey) []checklist.Check {
	if a.Running == nil {
		return []checklist.Check{a.prospect(lan.peers)}
	}
	status := a.Running.Status()
	quorum, servers := presentQuorum(status), a.serverChecks()
	// Whatever `agent info` complains of, the doctor must not pass.
	join := ok("join", "state = %s", status.State)
	if status.Proof != "" {
		join.Detail += "; it showed " + status.Proof
	}
	if d := retryjoin.Diagnose(status); slices.ContainsFunc(servers, func(c checklist.Check) bool { return d.Reason != "" && c.Reason == string(d.Reason) }) {
		return append([]checklist.Check{quorum}, servers...)
	} else if d.Reason != "" && string(d.Reason) != quorum.Reason {
		join = failed("join", faultOf(d))
	} else if status.State != retryjoin.StateJoined {
		return append([]checklist.Check{quorum}, servers...)
	}
	return append([]checklist.Check{join, quorum}, servers...)
}

// serverChecks gives the servers' releases, and all that they say is wrong.
func (a Agent) serverChecks() (checks []checklist.Check) {
	var releases []string
	for _, m := range a.LAN.Servers {
		if m.Status != gossip.Left {
			releases = append(releases, m.Name+" "+m.Build)
		}
	}
	if len(releases) > 0 {
		checks = append(checks, ok("releases", "%s", strings.Join(releases, ", ")))
	}
	for _, f := range a.Running.Troubles() {
		check := failed("servers", &f)
		if f.Code.IsWarning() {
			check.Status = checklist.Warning
		}
		checks = append(checks, check)
	}
	return checks
}

func faultOf(f retryjoin.Finding) *fault.Fault {
	return &fault.Fault{Code: fault.Code(f.Reason), Detail: f.Detail, Hint: f.Hint}
}

func presentQuorum(s retryjoin.Status) checklist.Check {
	for _, f := range s.Findings {
		if f.Reason == retryjoin.ReasonQuorumLost || f.Reason == retryjoin.ReasonQuorumShort || f.Reason == retryjoin.ReasonExpectMismatch {
			return failed("quorum", faultOf(f))
		}
	}
	switch {
	case s.Leader != "" && s.ServersAlive < s.ServersExpected:
		return warning("quorum", fmt.Sprintf("%s leads, but only %d of %d servers are alive", s.Leader, s.ServersAlive, s.ServersExpected),
			"bring back or replace the missing servers before another fails")
	case s.Leader != "":
		return ok("quorum", "%s leads; servers alive: %d", s.Leader, s.ServersAlive)
	case s.Waiting != "":
		return failed("quorum", fault.New("", "there is no leader: waiting for %s", s.Waiting).Fix("if this lasts, mend the failures above, and run 'agent doctor' on each server"))
	case s.State == retryjoin.StateDisabled:
		return failed("quorum", fault.New("", "this agent knows no server and looks for none").Fix("set retry_join, or run 'agent join ADDRESS'"))
	}
	return failed("quorum", fault.New("", "this agent knows of no leader").Fix("mend the failures above, and run 'agent doctor' on a server"))
}

// prospect judges whether an agent that is not running would find a quorum, or complete one.
func (a Agent) prospect(peers []peer) checklist.Check {
	if slices.ContainsFunc(peers, func(p peer) bool { return p.prospect != nil && p.prospect.Fault == nil }) {
		return skipped("quorum", "the servers say more only to a node that they have admitted")
	}
	self := a.LAN.Self
	servers, clusters, members := map[string]peer{}, map[string]bool{}, 0
	for _, p := range peers {
		if !p.admits() {
			continue
		}
		if members++; p.Cluster != "" {
			clusters[p.Cluster] = true
		}
		if p.Peer.Server {
			servers[p.Peer.Name] = p
		}
	}
	if len(clusters) > 1 {
		return failed("quorum", fault.New(fault.OtherCluster, "the sources lead to several clusters: %s", strings.Join(slices.Sorted(maps.Keys(clusters)), ", ")).
			Fix("narrow retry_join to one of them; the agent would join whichever answers first"))
	}
	names := slices.Sorted(maps.Keys(servers))
	var complaint *fault.Fault
	for _, name := range names {
		if pong := servers[name].pong; pong.Leader != "" {
			return ok("quorum", "%s has a leader", name)
		} else if len(pong.Faults) > 0 {
			complaint = &pong.Faults[0]
		}
	}
	unanswered := slices.ContainsFunc(peers, func(p peer) bool { return p.Fault != nil })
	switch {
	case self.Server && len(clusters) == 0 && a.Cluster == "" && (len(servers) > 0 || self.Expect == 1):
		return founding(self, names, servers)
	case complaint != nil && self.Server && a.Cluster != "":
		return warning("quorum", complaint.Detail, "start this server, which may be one of those missing")
	case complaint != nil:
		return failed("quorum", complaint)
	case self.Server && self.Expect == 1 && len(servers) == 0:
		return ok("quorum", "a single server is its own quorum")
	case len(servers) > 0:
		return skipped("quorum", "no server said whether it has a leader")
	case members > 0:
		return skipped("quorum", "only clients answered; the agent would learn of the servers from them")
	case len(a.LAN.Sources) == 0 && len(peers) == 0:
		return failed("quorum", fault.New("", "the agent would know no other server and look for none").Fix("set retry_join"))
	case len(peers) > 0 && !unanswered:
		return failed("quorum", fault.New(fault.Code(retryjoin.ReasonOnlySelf), "the only address found is this agent's own").
			Fix("make retry_join find the other servers; a deliberate single server needs bootstrap_expect = 1"))
	}
	return skipped("quorum", "no server answered")
}

// founding judges servers that have no cluster yet, counting this one in.
func founding(self gossip.Member, names []string, servers map[string]peer) checklist.Check {
	expect, agreed, values := self.Expect, true, []string{fmt.Sprintf("%s=%d", self.Name, self.Expect)}
	for _, name := range names {
		theirs := servers[name].Peer.Expect
		expect = cmp.Or(expect, theirs)
		agreed, values = agreed && (theirs == 0 || theirs == expect), append(values, fmt.Sprintf("%s=%d", name, theirs))
	}
	switch have := len(names) + 1; {
	case !agreed:
		return failed("quorum", fault.New(fault.ExpectMismatch, "the servers disagree on bootstrap_expect: %s", strings.Join(values, ", ")).
			Fix("give every server the same bootstrap_expect, and restart those that change"))
	case expect == 0:
		return failed("quorum", fault.New(fault.QuorumShort, "no server in sight has a cluster or a bootstrap_expect").
			Fix("to found a cluster, set bootstrap_expect to the number of servers on each"))
	case have < expect:
		return failed("quorum", fault.New(fault.QuorumShort, "with this one, %d of %d servers would be alive", have, expect).
			Fix("start %d more with the same retry_join and bootstrap_expect", expect-have))
	default:
		return ok("quorum", "with this one, %d of %d servers would be alive", have, expect)
	}
}
