package server

import (
	"cmp"
	"context"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

// topLength is how many consumers of each kind a server reports.
const topLength = 100

// SetRates applies limits.request_limits to the calls of other agents.
func (s *Server) SetRates(r dispatch.Rates) { s.calls.SetRates(r) }

// Observe reports the calls that this server takes to o.
func (s *Server) Observe(o dispatch.Observer) { s.calls.Observe(o) }

func (s *Server) registerTop() {
	dispatch.Local(s.calls, calls.OperatorTop, dispatch.Always[rpc.None](acl.Read(acl.Operator, "")),
		func(_ context.Context, c *dispatch.Context, _ rpc.None) (model.Top, error) {
			return s.top(c.Authz), nil
		})
}

// top ranks this server's callers, and describes those that the reader may know about.
func (s *Server) top(reader acl.Authorizer) model.Top {
	view, self := s.state.View().Untracked(), s.lan.Self()
	top := s.calls.Usage(func(secret string) (name, description string) {
		t := state.ACLTokenBySecret(view, cmp.Or(secret, model.ACLAnonymousSecret))
		switch {
		case t == nil:
			return "(unknown tokens)", ""
		case reader.Allows(acl.Read(acl.ACL, "")):
			return t.AccessorID, t.Description
		}
		return t.AccessorID, ""
	})
	if !s.opts.ACL.Enabled {
		top.Tokens = nil
	}
	for i := range top.Agents {
		if a := &top.Agents[i]; a.Name == dispatch.ThisAgent {
			a.Name = self.Addr.Addr().String()
		}
	}
	top.Agents, top.Tokens, top.Calls = model.Ranked(top.Agents, topLength), model.Ranked(top.Tokens, topLength), model.Ranked(top.Calls, topLength)
	// Several agents may share an address, and then only the address is known.
	names := map[string][]string{}
	for _, m := range s.lan.Members() {
		if addr := m.Addr.Addr().String(); m.Live() {
			names[addr] = append(names[addr], m.Name)
		}
	}
	for i, a := range top.Agents {
		if at := names[a.Name]; len(at) == 1 && reader.Allows(acl.Read(acl.Node, at[0])) {
			top.Agents[i].Description = at[0]
		}
	}
	return top
}
