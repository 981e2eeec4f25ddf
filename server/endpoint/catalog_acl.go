package endpoint

import (
	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// nodeWriteNeeds also covers the name that n's ID has now, since a rename removes that node.
func nodeWriteNeeds(r db.Reader, n *model.Node) []acl.Need {
	needs := []acl.Need{acl.Write(acl.Node, n.Node)}
	for _, old := range []*model.Node{state.NodeByName(r, n.Node), state.NodeByID(r, n.ID)} {
		if old != nil {
			needs = append(needs, acl.Write(acl.Node, old.Node))
		}
	}
	return needs
}

// serviceWriteNeeds also covers the instance that s would replace.
func serviceWriteNeeds(r db.Reader, node string, s *model.NodeService) []acl.Need {
	needs := []acl.Need{acl.Write(acl.Service, s.Service)}
	if old := state.ServiceByID(r, node, s.ID); old != nil {
		needs = append(needs, acl.Write(acl.Service, old.Service))
	}
	return needs
}

// checkWriteNeeds also covers the check that c would replace. with is an instance that is written along with c, or nil.
func checkWriteNeeds(r db.Reader, c *model.HealthCheck, with *model.NodeService) []acl.Need {
	if with == nil || with.ID != c.ServiceID {
		with = state.ServiceByID(r, c.Node, c.ServiceID)
	}
	needs := []acl.Need{nodeOwnerNeed(r, c.Node)}
	if with != nil {
		needs[0] = acl.Write(acl.Service, with.Service)
	}
	if old := state.CheckByID(r, c.Node, c.CheckID); old != nil {
		needs = append(needs, checkOwnerNeed(old))
	}
	return needs
}

// nodeOwnerNeed uses the stored spelling, because rules heed letter case and look-ups do not.
func nodeOwnerNeed(r db.Reader, node string) acl.Need {
	if n := state.NodeByName(r, node); n != nil {
		node = n.Node
	}
	return acl.Write(acl.Node, node)
}

func checkOwnerNeed(stored *model.HealthCheck) acl.Need {
	if stored.ServiceID != "" {
		return acl.Write(acl.Service, stored.ServiceName)
	}
	return acl.Write(acl.Node, stored.Node)
}

func mayRegister(c *dispatch.Context, q *model.RegisterRequest) error {
	var needs []acl.Need
	n, old, checks := q.AsNode(), state.NodeByName(c.View, q.Node), q.AllChecks()
	onlyNode := q.Service == nil && len(checks) == 0
	if old == nil || onlyNode || (!q.SkipNodeUpdate && !state.SameNode(old, n)) {
		needs = nodeWriteNeeds(c.View, n)
	}
	if q.Service != nil {
		needs = append(needs, serviceWriteNeeds(c.View, q.Node, q.Service)...)
	}
	for _, check := range checks {
		owned := *check
		owned.Node = q.Node
		needs = append(needs, checkWriteNeeds(c.View, &owned, q.Service)...)
	}
	return acl.Require(c.Authz, needs...)
}

// mayDeregister lets a node's writer remove anything on it, so that an agent can clear what it does not know.
func mayDeregister(c *dispatch.Context, q model.DeregisterRequest) error {
	need := nodeOwnerNeed(c.View, q.Node)
	if c.Authz.Allows(need) {
		return nil
	}
	if s := state.ServiceByID(c.View, q.Node, q.ServiceID); s != nil {
		need = acl.Write(acl.Service, s.Service)
	} else if check := state.CheckByID(c.View, q.Node, q.CheckID); check != nil && q.ServiceID == "" {
		need = checkOwnerNeed(check)
	}
	return acl.Require(c.Authz, need)
}

func seesNode(c *dispatch.Context, node string) bool { return c.Sees(acl.Read(acl.Node, node)) }

func seesService(c *dispatch.Context, name string) bool { return c.Sees(acl.Read(acl.Service, name)) }

func seesCheck(c *dispatch.Context, check *model.HealthCheck) bool {
	return seesNode(c, check.Node) && (check.ServiceID == "" || seesService(c, check.ServiceName))
}
