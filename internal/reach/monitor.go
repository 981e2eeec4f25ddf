// Package reach keeps track of which servers answer on their RPC port, and why the others do not.
package reach

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/internal/transport"
)

const (
	pingWait = 2 * time.Second
	// The pause between pings grows with the pool, so that a server's load from them stays near 100 a second.
	healthyPause   = 2 * time.Second
	pausePerMember = 10 * time.Millisecond
	// While something is wrong, pings start quick and slow down to a quarter of the healthy pause.
	firstPause = 20 * time.Millisecond
)

// Report is the latest news of one server.
type Report struct {
	Server gossip.Member
	// Answered is false if the last ping failed.
	Answered bool
	Pong     calls.Pong
	// Fault is set if the server gossips and yet does not answer.
	Fault *fault.Fault
	// Absent says that the ping timed out, and that the gossip port has not answered either.
	Absent bool
	// Behind says that the server still lacks an entry that this agent knew to be committed at the ping before.
	Behind bool
}

// Monitor pings every live server, each in its own loop, so that a silent one delays no other.
type Monitor struct {
	lan     *gossip.Pool
	conns   *transport.Pool
	changed notify.Signal
	hurry   notify.Signal
	mark    atomic.Uint64

	mu      sync.Mutex
	reports map[transport.Target]Report
}

// New returns a Monitor of the pool's servers.
func New(lan *gossip.Pool, conns *transport.Pool) *Monitor {
	return &Monitor{lan: lan, conns: conns, reports: map[transport.Target]Report{}}
}

// TargetOf returns where a server takes calls.
func TargetOf(m gossip.Member) transport.Target {
	return transport.Target{Addr: m.RPCAddr(), RaftID: m.RaftID, Datacenter: m.Datacenter}
}

// Run works until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	self := m.lan.Self()
	running := map[transport.Target]context.CancelFunc{}
	for ctx.Err() == nil {
		changed := m.lan.ServersChanged()
		alive := map[transport.Target]bool{}
		for _, s := range m.lan.Servers() {
			t := TargetOf(s)
			if alive[t] = s.Status == gossip.Alive && s.Name != self.Name; alive[t] && running[t] == nil {
				watchCtx, cancel := context.WithCancel(ctx)
				running[t] = cancel
				wg.Go(func() { m.watch(watchCtx, s) })
			}
		}
		for t, cancel := range running {
			if !alive[t] {
				cancel()
				delete(running, t)
				// A server that has left may still be finishing calls; one that failed is not.
				if !m.left(t) {
					m.conns.Drop(func(o transport.Target) bool { return o == t })
				}
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (m *Monitor) left(t transport.Target) bool {
	return slices.ContainsFunc(m.lan.Servers(), func(s gossip.Member) bool { return s.Status == gossip.Left && TargetOf(s) == t })
}

func (m *Monitor) watch(ctx context.Context, s gossip.Member) {
	t := TargetOf(s)
	defer m.set(t, nil)
	failures, pause := 0, firstPause
	var due uint64
	for {
		hurry := m.hurry.C()
		r := m.check(ctx, s)
		if ctx.Err() != nil {
			return
		}
		if failures++; r.Answered {
			failures = 0
		}
		// One miss may be a server that is just starting, stopping or busy.
		if failures < 2 {
			r.Fault = nil
		}
		r.Behind = r.Answered && r.Pong.LastIndex < due
		m.set(t, &r)
		due = m.committed()
		healthy := healthyPause
		// Servers are few however large the pool is, and judge the quorum by these reports.
		if !m.lan.Self().Server {
			healthy = max(healthy, time.Duration(m.lan.Size())*pausePerMember)
		}
		if r.Answered && r.Pong.Leader != "" {
			pause = firstPause
			notify.Sleep(ctx, healthy/40, nil)
			notify.Sleep(ctx, healthy, hurry)
		} else {
			notify.Sleep(ctx, healthy/100, nil)
			// A server that answers may name a leader at any moment, and a call may be waiting for that.
			if !r.Answered {
				hurry = nil
			}
			notify.Sleep(ctx, pause-healthy/100, hurry)
			pause = min(2*pause, healthy/4)
		}
	}
}

func (m *Monitor) check(ctx context.Context, s gossip.Member) Report {
	pingCtx, cancel := context.WithTimeout(ctx, pingWait)
	defer cancel()
	// The gossip port is tried beside a ping that is going badly, so that a server which is gone costs one wait, not two.
	examine := sync.OnceValue(func() bool {
		examineCtx, cancel := context.WithTimeout(ctx, pingWait/2)
		defer cancel()
		return m.lan.Examine(examineCtx, s)
	})
	defer time.AfterFunc(pingWait/2, func() { examine() }).Stop()
	pong, err := calls.Ping.Call(pingCtx, rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		return m.Call(ctx, TargetOf(s), req)
	}), rpc.None{})
	r := Report{Server: s, Answered: err == nil, Pong: pong}
	now, _ := m.lan.Member(s.Name)
	if TargetOf(now) == TargetOf(s) {
		// Its tags may have changed since the watch began, as they do when it gets a cluster.
		r.Server = now
	}
	if err != nil || now.Down {
		if examine() && err != nil {
			r.Fault = Explain(s, err)
		} else {
			r.Absent = err != nil && pingCtx.Err() != nil
		}
	}
	return r
}

// Explain words the failure of a call to a server that gossips.
func Explain(s gossip.Member, err error) *fault.Fault {
	if cause, hint, ok := tlsconf.Explain(err); ok {
		return fault.New(fault.TLSFailed, "TLS with server %s failed: %s (%v)", s.Name, cause, err).Fix("%s", hint)
	}
	why := fault.Brief(err)
	if dial, ok := errors.AsType[*transport.DialError](err); ok {
		why = fault.Brief(dial.Err)
	} else if rpc.Is(err, rpc.Interrupted) {
		why = "the connection was lost"
	}
	return fault.New(fault.RPCUnreachable, "server %s gossips, but its RPC port %s does not answer (%s)", s.Name, s.RPCAddr(), why).
		Fix("allow TCP port %d from every agent to the servers; behind a port mapping, set advertise_ports.server on %s", s.RPCPort, s.Name)
}

func (m *Monitor) set(t transport.Target, r *Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.reports[t]
	if r == nil {
		delete(m.reports, t)
	} else {
		m.reports[t] = *r
	}
	if r == nil || old.Answered != r.Answered || old.Pong.Leader != r.Pong.Leader || (old.Fault == nil) != (r.Fault == nil) || !slices.Equal(old.Pong.Faults, r.Pong.Faults) ||
		old.Absent != r.Absent || old.Pong.LastTerm != r.Pong.LastTerm || old.Behind != r.Behind || old.Pong.Unfit != r.Pong.Unfit || !slices.Equal(old.Pong.Troubles, r.Pong.Troubles) {
		m.changed.Fire()
	}
}

// Reports returns the news of each other live server that has been tried, by name.
func (m *Monitor) Reports() []Report {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.reports), func(a, b Report) int { return strings.Compare(a.Server.Name, b.Server.Name) })
}

// Faults lists the servers that gossip and do not answer.
func (m *Monitor) Faults() []fault.Fault {
	var faults []fault.Fault
	for _, r := range m.Reports() {
		if r.Fault != nil {
			faults = append(faults, *r.Fault)
		}
	}
	return faults
}

// committed returns the newest entry that any server has said is committed.
func (m *Monitor) committed() (index uint64) {
	for _, r := range m.Reports() {
		index = max(index, r.Pong.CommittedIndex)
	}
	return index
}

// Troubles lists what the other servers say is wrong with them, and with the cluster.
func (m *Monitor) Troubles() (troubles []fault.Fault) {
	for _, r := range m.Reports() {
		troubles = fault.Distinct(troubles, r.Pong.Troubles)
	}
	return troubles
}

// Changed is closed when a report next changes.
func (m *Monitor) Changed() <-chan struct{} { return m.changed.C() }

// Call sends req to one server, once, and notes the mark that comes back.
func (m *Monitor) Call(ctx context.Context, t transport.Target, req *rpc.Request) (*rpc.Response, error) {
	resp, err := m.conns.Call(ctx, t, req)
	if rpc.Is(err, rpc.Forgotten) {
		// It may be another cluster's, and too high.
		m.mark.CompareAndSwap(req.ID.After, 0)
	}
	for seen := m.mark.Load(); err == nil && resp.Mark > seen && !m.mark.CompareAndSwap(seen, resp.Mark); {
		seen = m.mark.Load()
	}
	return resp, err
}

// Mark is the newest rpc.Response.Mark that any server has given, or 0.
func (m *Monitor) Mark() uint64 { return m.mark.Load() }

// Hurry has the servers pinged now, after a call to one failed.
func (m *Monitor) Hurry() { m.hurry.Fire() }
