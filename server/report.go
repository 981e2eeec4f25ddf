package server

import (
	"context"
	"maps"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

func (s *Server) registerReports() {
	rule := dispatch.Always[rpc.None](acl.Read(acl.Operator, ""))
	dispatch.Live(s.calls, calls.AutopilotState, rule, s.autopilotState)
	dispatch.Live(s.calls, calls.OperatorUsage, rule, func(_ context.Context, c *dispatch.Context, _ rpc.None) (model.DatacenterCensus, error) {
		return model.DatacenterCensus{Datacenter: s.datacenter, Census: state.Census(c.View)}, nil
	})
}

func (s *Server) autopilotState(ctx context.Context, c *dispatch.Context, _ rpc.None) (model.AutopilotState, error) {
	st, err := s.replica.AutopilotState(ctx, s.address)
	for id, server := range st.Servers {
		server.Meta = map[string]string{}
		if n := state.NodeByName(c.View, server.Name); n != nil && c.Authz.Allows(acl.Read(acl.Node, n.Node)) {
			maps.Copy(server.Meta, n.Meta)
		}
		st.Servers[id] = server
	}
	return st, err
}

// Census counts what this server's copy of the data holds.
func (s *Server) Census() model.Census { return state.Census(s.state.View()) }

// Verdict says whether every server is healthy, and how many voters may fail. It never waits.
func (s *Server) Verdict() (healthy bool, failureTolerance int) { return s.replica.Verdict() }

// Indexes gives the end of this server's log, and how far that has been applied.
func (s *Server) Indexes() (last, applied uint64) {
	if r := s.replica.Raft(); r != nil {
		return r.LastIndex(), r.AppliedIndex()
	}
	return 0, 0
}

// BlockedReads counts the reads that are waiting here for a change.
func (s *Server) BlockedReads() int { return s.calls.Blocked() }
