package auditlog

import (
	"cmp"
	"context"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Target is one thing that a request concerns. It has room for names only.
type Target struct {
	Verb string `json:"verb"`
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Node is where a service or a check is.
	Node string `json:"node,omitempty"`
}

// Watch returns a caller that notes the targets and the outcome of the calls made through it.
func (e *Entry) Watch(next rpc.Caller) rpc.Caller {
	if e == nil {
		return next
	}
	return rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		resp, err := next.Call(ctx, req)
		var reply []byte
		if err == nil {
			reply = resp.Body
		}
		if req.Write && (rpc.Is(err, rpc.Interrupted) || (err != nil && ctx.Err() != nil)) {
			e.conclude(Unknown)
		} else if err == nil && declined(req.Method, reply) {
			e.conclude(NotApplied)
		}
		e.Concerns(targetsOf(req.Method, req.Body, reply)...)
		return resp, err
	})
}

// decode gives the zero value for the reply of a call that failed.
func decode[T any](body []byte) (v T) {
	_ = codec.Decode(body, &v)
	return v
}

func declined(method string, reply []byte) bool {
	switch method {
	case calls.KVApply.Name(), calls.AutopilotSet.Name():
		return !decode[bool](reply)
	case calls.TxnApply.Name():
		return len(decode[model.TxnResponse](reply).Errors) > 0
	}
	return false
}

// targetsOf knows the calls whose targets a path does not show. reply is nil if the call failed.
func targetsOf(method string, body, reply []byte) []Target {
	one := func(verb, kind, name string) []Target {
		if name == "" {
			return nil
		}
		return []Target{{Verb: verb, Kind: kind, Name: name}}
	}
	switch method {
	case calls.KVApply.Name():
		return []Target{keyTarget(decode[model.KVOp](body))}
	case calls.TxnApply.Name(), calls.TxnRead.Name():
		return txnTargets(decode[[]model.TxnOp](body))
	case calls.CatalogRegister.Name():
		return registered(decode[model.RegisterRequest](body))
	case calls.CatalogDeregister.Name():
		return []Target{deregistered(decode[model.DeregisterRequest](body))}
	case calls.SessionCreate.Name():
		return one("create", "session", decode[string](reply))
	case calls.QuerySet.Name():
		return one("set", "query", decode[model.PreparedQuery](body).Name)
	case calls.RaftRemovePeer.Name():
		return one("delete", "server", decode[calls.PeerRequest](body).Peer)
	case calls.RaftTransferLeader.Name():
		return one("lead", "server", decode[calls.PeerRequest](body).Peer)
	case calls.ACLPolicySet.Name():
		return one("set", "policy", decode[model.ACLPolicy](body).Name)
	case calls.ACLRoleSet.Name():
		return one("set", "role", decode[model.ACLRole](body).Name)
	case calls.ACLTokenSet.Name(), calls.ACLTokenClone.Name(), calls.ACLBootstrap.Name(), calls.ACLLogin.Name():
		return one("set", "token", decode[model.ACLToken](reply).AccessorID)
	case calls.ACLAuthMethodSet.Name():
		return one("set", "auth-method", decode[model.ACLAuthMethod](reply).Name)
	case calls.ACLBindingRuleSet.Name():
		return one("set", "binding-rule", decode[model.ACLBindingRule](reply).ID)
	case calls.JoinTokenCreate.Name():
		return one("create", "join-token", decode[model.NewJoinToken](reply).ID)
	case calls.JoinTokenDelete.Name():
		if decode[bool](reply) {
			return one("delete", "join-token", decode[string](body))
		}
	case calls.ACLTokenDelete.Name():
		// The servers refuse a secret in place of an accessor, so only an ID that they took is safe to show.
		if decode[bool](reply) {
			return one("delete", "token", decode[calls.ACLLookup](body).ID)
		}
	}
	return nil
}

func keyTarget(op model.KVOp) Target { return Target{Verb: string(op.Verb), Kind: "key", Name: op.Key} }

func serviceTarget(verb, node string, s *model.NodeService) Target {
	return Target{verb, "service", cmp.Or(s.ID, s.Service), node}
}

func checkTarget(verb, node string, c *model.HealthCheck) Target {
	return Target{verb, "check", cmp.Or(c.CheckID, c.Name), node}
}

func txnTargets(ops []model.TxnOp) (targets []Target) {
	for _, op := range ops {
		if op.KV != nil {
			targets = append(targets, keyTarget(*op.KV))
		}
		if n := op.Node; n != nil {
			targets = append(targets, Target{Verb: string(n.Verb), Kind: "node", Name: cmp.Or(n.Node.Node, n.Node.ID)})
		}
		if s := op.Service; s != nil {
			targets = append(targets, serviceTarget(string(s.Verb), s.Node, &s.Service))
		}
		if c := op.Check; c != nil {
			targets = append(targets, checkTarget(string(c.Verb), c.Check.Node, &c.Check))
		}
	}
	return targets
}

func registered(q model.RegisterRequest) []Target {
	targets := []Target{{Verb: "set", Kind: "node", Name: q.Node}}
	if q.Service != nil {
		targets = append(targets, serviceTarget("set", q.Node, q.Service))
	}
	for _, c := range q.AllChecks() {
		targets = append(targets, checkTarget("set", q.Node, c))
	}
	return targets
}

func deregistered(q model.DeregisterRequest) Target {
	switch {
	case q.ServiceID != "":
		return Target{"delete", "service", q.ServiceID, q.Node}
	case q.CheckID != "":
		return Target{"delete", "check", q.CheckID, q.Node}
	}
	return Target{Verb: "delete", Kind: "node", Name: q.Node}
}
