// Package doctor walks the path from an agent's config to its cluster's quorum, and reports what it
// sees at each step. It only asks: it joins nothing and writes nothing.
package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"example.com/muster/agent/internal/autoconfig"
	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/checklist"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/tlsconf"
)

// A run takes at most the sum of the two waits, whatever the sources and peers do.
const (
	sourceWait = 15 * time.Second
	peerWait   = 10 * time.Second
	maxPeers   = 64
)

// Pool is one gossip pool, as the agent sees it or would.
type Pool struct {
	// Setting is the config key of the sources.
	Setting string
	Self    gossip.Member
	Sources []*retryjoin.Source
	// Port is given to addresses that have none.
	Port      uint16
	Encrypted bool
	// Servers are those that the agent knows of besides what its sources find. They may have only an Addr.
	Servers []gossip.Member
	// Survey is nil if the agent's own address is unusable, so that nobody can be dialled.
	Survey func(context.Context, netip.AddrPort) gossip.Survey
	// Attest is set on a client with auto_config.
	Attest func(context.Context, netip.AddrPort) autoconfig.Prospect
}

// Running is what only a running agent has.
type Running struct {
	// Troubles are the servers' problems and warnings.
	Troubles func() []fault.Fault
	Status   func() retryjoin.Status
	// Witnesses are live members that may be asked to call the agent back.
	Witnesses []gossip.Member
	CallBack  func(context.Context, gossip.Member) *gossip.CallBack
}

// Agent is what is examined.
type Agent struct {
	// Local holds what loading the config and the data directory showed.
	Local []checklist.Check
	Ports []Port
	LAN   Pool
	// WAN is nil unless there is something to check there.
	WAN *Pool
	// Cluster is the ID of the cluster that a stopped server was last in, if that is known.
	Cluster string

	Certificates []tlsconf.Certificate
	// TLS says that calls to servers use it.
	TLS bool
	// Ping calls a server on a new connection. It is nil if the TLS settings are unusable.
	Ping func(context.Context, gossip.Member) (calls.Pong, error)

	// Running is nil when the agent is not.
	Running *Running
}

// Examine runs every check.
func Examine(ctx context.Context, a Agent) checklist.Report {
	var lan, wan survey
	var callBack checklist.Check
	var wg sync.WaitGroup
	wg.Go(func() { lan = a.survey(ctx, a.LAN) })
	if a.WAN != nil {
		wg.Go(func() { wan = a.survey(ctx, *a.WAN) })
	}
	wg.Go(func() { callBack = a.callBack(ctx) })
	own := slices.Concat(a.Local, a.checkPorts(ctx), certificates(a.Certificates, time.Now()))
	wg.Wait()

	report := checklist.Report{Node: a.LAN.Self.Name, Running: a.Running != nil}
	report.Add(about("agent", append(own, advertised(a.LAN.Self, lan.peers))...)...)
	report.Add(lan.checks...)
	report.Add(wan.checks...)
	report.Add(about("cluster", append([]checklist.Check{callBack}, a.cluster(lan)...)...)...)
	report.Add(about("exposure", exposure(a.Ports)...)...)
	return report
}

func about(subject string, checks ...checklist.Check) []checklist.Check {
	for i := range checks {
		checks[i].Subject = subject
	}
	return checks
}

func ok(name, format string, args ...any) checklist.Check {
	return checklist.Check{Name: name, Status: checklist.OK, Detail: fmt.Sprintf(format, args...)}
}

func skipped(name, why string) checklist.Check {
	return checklist.Check{Name: name, Status: checklist.NotChecked, Detail: why}
}

func warning(name, detail, fix string) checklist.Check {
	return checklist.Check{Name: name, Status: checklist.Warning, Detail: detail, Fix: fix}
}

func failed(name string, f *fault.Fault, examples ...string) checklist.Check {
	return checklist.Check{Name: name, Status: checklist.Failed, Reason: string(f.Code), Detail: f.Detail, Fix: f.Hint, Examples: examples}
}
