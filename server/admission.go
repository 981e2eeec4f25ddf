package server

import (
	"context"
	"slices"
	"strings"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/aclsystem"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/admission"
	"example.com/muster/server/internal/authmethod"
	"example.com/muster/server/state"
)

// Admission says how clients may prove who they are, and what they then get.
type Admission = admission.Settings

// registerAdmission returns the leader's duty.
func (s *Server) registerAdmission(acls *aclsystem.System) duty {
	open := dispatch.Open[rpc.None]("a new client has nothing yet; it gives a port, the cluster's ID and whether there is a leader")
	dispatch.Direct(s.calls, calls.AttestHello, open.WithoutCertificate(), func(context.Context, rpc.Origin, rpc.None) (calls.AttestGreeting, error) {
		self := s.lan.Self()
		return calls.AttestGreeting{GossipPort: self.Addr.Port(), ClusterID: gossip.ClusterID(self.Cluster), HasLeader: s.replica.Leader() != ""}, nil
	})
	dispatch.Peer(s.calls, calls.ServerKeys, s.serverKeys)
	dispatch.Live(s.calls, calls.NoneRevoked, dispatch.Always[rpc.None](acl.Write(acl.Keyring, "")), func(context.Context, *dispatch.Context, rpc.None) (rpc.None, error) {
		return rpc.None{}, s.checkNoneRevoked()
	})
	desk := admission.Register(s.calls, admission.Options{
		Settings: s.opts.Admission, Datacenter: s.datacenter, CA: s.opts.AutoCA, Method: acls.Method, Configured: acls.Configured, Verifiers: acls.Verifiers(),
		Members: s.namesakes, GossipKeys: s.lan.Keys, Allowed: s.opts.LAN.Allowed, Logger: s.log.Named("auto_config"),
	})
	return func(ctx context.Context) error { return desk.Reap(ctx, s.state, s.replica) }
}

// namesakes finds the members that a newcomer could be taken for. Any other in another letter case is found in the catalog.
func (s *Server) namesakes(node string) []gossip.Member {
	members := s.lan.Servers()
	for _, name := range []string{node, strings.ToLower(node)} {
		if m, ok := s.lan.Member(name); ok {
			members = append(members, m)
		}
	}
	return members
}

// checkRotation keeps a rotation from handing the new key to a node that it is meant to shut out.
// It asks the leader too, since this server's state lags, and after a restart may be as old as its last snapshot.
func (s *Server) checkRotation(ctx context.Context, token string) error {
	if err := s.checkNoneRevoked(); err != nil || !s.opts.Admission.Enabled {
		return err
	}
	_, _, err := calls.NoneRevoked.Call(ctx, s, rpc.Options{Token: token, Consistency: rpc.Consistent}, rpc.None{})
	switch {
	case rpc.Is(err, rpc.Unsupported):
		// A cluster that release 0.1.0 leads has admitted nobody.
		return nil
	case rpc.Is(err, rpc.NoLeader):
		return rpc.Errorf(rpc.Conflict, "only a leader can tell whether a revoked node would be sent the new key, and there is none; "+
			"'agent info' says why, and the key can be installed once there is one")
	}
	return err
}

func (s *Server) checkNoneRevoked() error {
	for a := range state.Admissions(s.state.View().Untracked()) {
		if m, ok := s.lan.Member(a.Node); a.Key == nil && ok && m.Status == gossip.Alive && strings.EqualFold(m.ID, a.NodeID) {
			return rpc.Errorf(rpc.Conflict, "%s has been revoked and is still a live member, so it would be sent the new key; "+
				"stop it or shut it out of the gossip ports, and wait until 'agent members' shows it as failed", m)
		}
	}
	return nil
}

// unproved reports a member that calls itself a server and has not answered as one, where that takes a certificate.
func (s *Server) unproved(m gossip.Member) bool {
	return m.Server && s.opts.Admission.Enabled && m.Name != s.lan.Self().Name && !slices.ContainsFunc(s.monitor.Reports(), func(r reach.Report) bool {
		return r.Answered && r.Server.Name == m.Name && r.Server.Addr == m.Addr
	})
}

// CheckAuthMethod says what is wrong with an auth method from a config file. It uses no network.
func CheckAuthMethod(def model.ACLMethodDefinition) error {
	err := authmethod.Validate(&def.Method)
	for i := 0; err == nil && i < len(def.Rules); i++ {
		err = authmethod.ValidateRule(&def.Method, &def.Rules[i])
	}
	return err
}

// CheckAssertion says what is wrong with one of claim_assertions.
func CheckAssertion(text string) error {
	_, err := authmethod.Assert(text, authmethod.Identity{}, admission.AssertionVars("node"))
	return err
}
