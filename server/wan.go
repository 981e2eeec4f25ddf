package server

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/standing"
	"example.com/muster/internal/transport"
)

const (
	floodPause = 30 * time.Second
	// maxWANTries bounds how long a call to a dead datacenter takes to fail.
	maxWANTries = 3
	// The pause between pings to a remote server grows with the pool.
	remotePause     = 2 * time.Second
	pausePerRemote  = 50 * time.Millisecond
	lastRemotePause = 10 * time.Second
	// silentFor outlasts a ping that times out.
	silentFor = 10 * time.Second
)

// WAN returns the pool that links the servers of all datacenters, or nil if its port is off.
func (s *Server) WAN() *gossip.Pool { return s.wan }

// followWAN keeps watch on the live servers of other datacenters, and lets go of those that have failed.
func (s *Server) followWAN() {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(s.floodWAN)
	watched := map[transport.Target]context.CancelFunc{}
	for s.ctx.Err() == nil {
		changed := s.wan.ServersChanged()
		alive, left := map[transport.Target]bool{}, map[transport.Target]bool{}
		for _, m := range s.wan.Servers() {
			t := reach.TargetOf(m)
			left[t] = left[t] || m.Status == gossip.Left
			if m.Datacenter == s.datacenter || m.Status != gossip.Alive {
				continue
			}
			if alive[t] = true; watched[t] == nil {
				ctx, cancel := context.WithCancel(s.ctx)
				watched[t] = cancel
				wg.Go(func() { s.watchRemote(ctx, m) })
			}
		}
		for t, cancel := range watched {
			if !alive[t] {
				cancel()
				delete(watched, t)
			}
		}
		// A server that has left may still be finishing calls; one that failed is not.
		s.conns.Drop(func(t transport.Target) bool { return t.Datacenter != s.datacenter && !alive[t] && !left[t] })
		notify.Sleep(s.ctx, floodPause, changed)
	}
}

// floodWAN brings this datacenter's other servers into the WAN pool, so that joining one joins all.
func (s *Server) floodWAN() {
	ticker := time.NewTicker(floodPause)
	defer ticker.Stop()
	for {
		lan, wan := s.lan.ServersChanged(), s.wan.ServersChanged()
		alive := map[string]bool{}
		for _, m := range s.wan.Servers() {
			alive[m.RaftID] = alive[m.RaftID] || m.Status == gossip.Alive
		}
		var wg sync.WaitGroup
		for _, m := range s.lan.Servers() {
			if m.Live() && m.WANPort != 0 && m.Cluster != "" && !alive[m.RaftID] && !s.replica.Leaving() {
				wg.Go(func() { s.wan.Join(s.ctx, netip.AddrPortFrom(m.Addr.Addr(), m.WANPort), "") })
			}
		}
		wg.Wait()
		select {
		case <-lan:
		case <-wan:
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
	}
}

// watchRemote pings a server of another datacenter. WAN gossip takes a minute to give up on a silent
// one, and every call to it would meanwhile wait out a timeout. It also finds a closed port or a bad
// certificate before a user's call does.
//
// wanFailures holds the servers to try last, each with the time before which it is not tried at all.
func (s *Server) watchRemote(ctx context.Context, m gossip.Member) {
	defer s.wanFaults.Forget(m.Name)
	defer s.wanFailures.Remove(m.RaftID)
	for misses := 0; ctx.Err() == nil; {
		began := time.Now()
		pingCtx, cancel := context.WithTimeout(ctx, silentFor)
		pong, err := calls.Ping.Call(pingCtx, s.conns.To(reach.TargetOf(m)), rpc.None{})
		cancel()
		pause := min(max(remotePause, time.Duration(s.wan.Size())*pausePerRemote), lastRemotePause)
		switch {
		case err == nil && pong.Leader != "":
			s.wanFailures.Remove(m.RaftID)
		case err != nil && time.Since(began) > time.Second:
			// The next ping starts at once, so that one is always waiting when the server comes back.
			s.wanFailures.Add(m.RaftID, time.Now().Add(silentFor))
			pause = 0
		default:
			s.wanFailures.Add(m.RaftID, began)
			pause /= 4
		}
		// One miss may be a server that is just starting or stopping.
		if misses++; err == nil {
			misses = 0
			s.wanFaults.Forget(m.Name)
		} else if misses > 1 {
			s.explainRemote(ctx, m, err)
		}
		notify.Sleep(ctx, pause, nil)
	}
}

// explainRemote blames the RPC port only if the server still gossips.
func (s *Server) explainRemote(ctx context.Context, m gossip.Member, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if s.wan.Examine(ctx, m) {
		s.wanFaults.Add(m.Name, reach.Explain(m, err))
	} else {
		s.wanFaults.Forget(m.Name)
	}
}

// WANStanding counts as joined once a server of another datacenter is alive.
func (s *Server) WANStanding() standing.Standing {
	st := standing.Standing{Server: true, ServersAlive: s.wan.Size(), Faults: append(s.wan.Faults(), s.wanFaults.List()...), Notices: s.wan.Notices()}
	live := slices.DeleteFunc(s.wan.Servers(), func(m gossip.Member) bool { return !m.Live() })
	if slices.ContainsFunc(live, func(m gossip.Member) bool { return m.Datacenter != s.datacenter }) {
		st.Phase, st.Others = standing.Joined, st.ServersAlive-1
	}
	if f := s.rivals(live); f != nil {
		st.Faults = append(st.Faults, *f)
	}
	return st
}

// rivals finds two working clusters that go by one datacenter's name. Servers that have stopped
// answering do not count, so a rebuilt datacenter is no rival of its former self.
func (s *Server) rivals(servers []gossip.Member) *fault.Fault {
	first := map[string]gossip.Member{}
	for _, m := range servers {
		if m.Cluster == "" || !m.Live() || s.wanFailures.Contains(m.RaftID) {
			continue
		}
		if other, ok := first[m.Datacenter]; !ok {
			first[m.Datacenter] = m
		} else if other.Cluster != m.Cluster {
			names := slices.Sorted(slices.Values([]string{other.String(), m.String()}))
			return fault.New(fault.OtherCluster, "two clusters call themselves datacenter %s: that of %s and that of %s", m.Datacenter, names[0], names[1]).
				Fix("stop one of them, and give it another datacenter name")
		}
	}
	return nil
}

// toDatacenter tries a few of the datacenter's servers. The one that takes the call rides out elections there.
func (s *Server) toDatacenter(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	servers, known := s.serversOf(req.Datacenter)
	if !known {
		return nil, rpc.Errorf(rpc.Internal, "No path to datacenter %.64q; 'agent members -wan' lists the servers that are known", req.Datacenter)
	}
	// Calls must not be shared out between two sets of data.
	if f := s.rivals(servers); f != nil {
		return nil, rpc.Errorf(rpc.Internal, "%s; %s", f.Detail, f.Hint)
	}
	err := errors.New("none of them answers")
	for _, m := range servers[:min(len(servers), maxWANTries)] {
		if s.silent(m) {
			continue
		}
		var resp *rpc.Response
		if resp, err = s.conns.Call(ctx, reach.TargetOf(m), req); err == nil {
			resp.Leader = ""
			return resp, nil
		}
		if ctx.Err() != nil || (!rpc.Retryable(req, err) && !rpc.Is(err, rpc.Interrupted)) {
			return nil, err
		}
		s.wanFailures.ContainsOrAdd(m.RaftID, time.Now())
		if !rpc.Retryable(req, err) || rpc.Is(err, rpc.NoLeader) {
			break
		}
	}
	// Not a code that allows a retry: the caller's own datacenter is fine, and must not fail over.
	return nil, rpc.Errorf(rpc.Internal, "Remote DC has no server currently reachable (%s): %v", req.Datacenter, err)
}

func (s *Server) silent(m gossip.Member) bool {
	notBefore, _ := s.wanFailures.Peek(m.RaftID)
	return time.Now().Before(notBefore)
}

// serversOf lists a datacenter's live servers in the order to try them.
func (s *Server) serversOf(dc string) (servers []gossip.Member, known bool) {
	if s.wan == nil {
		return nil, false
	}
	rank := map[string]uint64{}
	for _, m := range s.wan.Servers() {
		known = known || (m.Datacenter == dc && m.Status != gossip.Left)
		// The pings know sooner than gossip that a server is back.
		if m.Datacenter == dc && m.Status == gossip.Alive && !s.silent(m) {
			servers, rank[m.RaftID] = append(servers, m), maphash.String(s.seed, m.RaftID)>>1
			if m.Down || s.wanFailures.Contains(m.RaftID) {
				rank[m.RaftID] |= 1 << 63
			}
		}
	}
	slices.SortFunc(servers, func(a, b gossip.Member) int { return cmp.Compare(rank[a.RaftID], rank[b.RaftID]) })
	return servers, known
}

// datacenters lists the known datacenters: this one, and then the others by median distance.
func (s *Server) datacenters() []string {
	if s.wan == nil {
		return []string{s.datacenter}
	}
	here, _ := s.wan.Serf().GetCoordinate()
	distances := map[string][]time.Duration{}
	for _, m := range s.wan.Servers() {
		if m.Datacenter == s.datacenter || m.Status == gossip.Left {
			continue
		}
		distance := time.Duration(math.MaxInt64)
		if there, ok := s.wan.Serf().GetCachedCoordinate(m.Name); ok && here != nil && here.IsCompatibleWith(there) {
			distance = here.DistanceTo(there)
		}
		distances[m.Datacenter] = append(distances[m.Datacenter], distance)
	}
	median := func(dc string) time.Duration {
		return slices.Sorted(slices.Values(distances[dc]))[(len(distances[dc])-1)/2]
	}
	others := slices.SortedFunc(maps.Keys(distances), func(a, b string) int { return cmp.Or(cmp.Compare(median(a), median(b)), cmp.Compare(a, b)) })
	return append([]string{s.datacenter}, others...)
}

func (s *Server) wanCoordinates() []model.DatacenterCoordinates {
	out := []model.DatacenterCoordinates{}
	if s.wan == nil {
		return out
	}
	servers := s.wan.Servers()
	for _, dc := range slices.Sorted(slices.Values(s.datacenters())) {
		entry := model.DatacenterCoordinates{Datacenter: dc, AreaID: "wan", Coordinates: []*model.NodeCoordinate{}}
		for _, m := range servers {
			if c, ok := s.wan.Serf().GetCachedCoordinate(m.Name); ok && strings.EqualFold(m.Datacenter, dc) {
				entry.Coordinates = append(entry.Coordinates, &model.NodeCoordinate{Node: m.Name, Coord: c})
			}
		}
		out = append(out, entry)
	}
	return out
}
