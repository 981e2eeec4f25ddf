package server

import (
	"cmp"
	"context"
	"hash/maphash"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/standing"
	"example.com/muster/internal/transport"
)

const (
	floodPause = 30 * time.Second
	// maxWANTries bounds how long a call to a dead datacenter takes to fail.
	maxWANTries = 3
)

// WAN returns the pool that links the servers of all datacenters, or nil if its port is off.
func (s *Server) WAN() *gossip.Pool { return s.wan }

// followWAN brings this datacenter's other servers into the WAN pool, so that joining one joins
// all, and lets go of remote servers that have failed.
func (s *Server) followWAN() {
	ticker := time.NewTicker(floodPause)
	defer ticker.Stop()
	for {
		lan, wan := s.lan.ServersChanged(), s.wan.ServersChanged()
		alive := map[string]bool{}
		for _, m := range s.wan.Servers() {
			alive[m.RaftID] = alive[m.RaftID] || m.Status == gossip.Alive
		}
		s.conns.Drop(func(t transport.Target) bool { return t.Datacenter != s.datacenter && !alive[t.RaftID] })
		var wg sync.WaitGroup
		for _, m := range s.lan.Servers() {
			if m.Live() && m.WANPort != 0 && m.Cluster != "" && !alive[m.RaftID] && !s.leaving.Load() {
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

// WANStanding counts as joined once a server of another datacenter is alive.
func (s *Server) WANStanding() standing.Standing {
	st := standing.Standing{Server: true, ServersAlive: 1, Faults: s.wan.Faults(), Notices: append(s.wan.Notices(), s.wanFaults.List()...)}
	for _, m := range s.wan.Servers() {
		if m.Live() && m.Datacenter != s.datacenter {
			st.Phase, st.ServersAlive = standing.Joined, s.wan.Size()
			st.Others = st.ServersAlive - 1
		}
	}
	return st
}

// toDatacenter tries a few of the datacenter's servers. The one that takes the call rides out elections there.
func (s *Server) toDatacenter(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	servers, known := s.serversOf(req.Datacenter)
	if !known {
		return nil, rpc.Errorf(rpc.Internal, "No path to datacenter %.64q", req.Datacenter)
	}
	err := rpc.Errorf(rpc.Internal, "none is alive")
	for _, m := range servers[:min(len(servers), maxWANTries)] {
		var resp *rpc.Response
		if resp, err = s.conns.Call(ctx, reach.TargetOf(m), req); err == nil {
			resp.Leader = ""
			return resp, nil
		}
		if ctx.Err() != nil || (!rpc.Retryable(req, err) && !rpc.Is(err, rpc.Interrupted)) {
			return nil, err
		}
		s.wanFailures.Add(m.RaftID, time.Now())
		if rpc.Is(err, rpc.Unreachable) {
			s.wanFaults.Add(m.Name, reach.Explain(m, err))
		} else if !rpc.Retryable(req, err) || rpc.Is(err, rpc.NoLeader) {
			break
		}
	}
	// Not a code that allows a retry: the caller's own datacenter is fine, and must not fail over.
	return nil, rpc.Errorf(rpc.Internal, "Remote DC has no server currently reachable (%s): %v", req.Datacenter, err)
}

// serversOf lists a datacenter's live servers in the order to try them.
func (s *Server) serversOf(dc string) (servers []gossip.Member, known bool) {
	if s.wan == nil {
		return nil, false
	}
	for _, m := range s.wan.Servers() {
		known = known || (m.Datacenter == dc && m.Status != gossip.Left)
		if m.Datacenter == dc && m.Live() {
			servers = append(servers, m)
		}
	}
	order := func(m gossip.Member) uint64 {
		rank := maphash.String(s.seed, m.RaftID) >> 1
		if at, failed := s.wanFailures.Peek(m.RaftID); failed && time.Since(at) < floodPause {
			rank |= 1 << 63
		}
		return rank
	}
	slices.SortFunc(servers, func(a, b gossip.Member) int { return cmp.Compare(order(a), order(b)) })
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
