package agentapi

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/serf/serf"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/acl"
)

// Member is a gossip member as Consul's API spells it.
type Member struct {
	Name                                  string
	Addr                                  string
	Port                                  uint16
	Tags                                  map[string]string
	Status                                int
	ProtocolMin, ProtocolMax, ProtocolCur uint8
	DelegateMin, DelegateMax, DelegateCur uint8
}

// MemberOf converts one of serf's members.
func MemberOf(m serf.Member) Member {
	return Member{m.Name, m.Addr.String(), m.Port, m.Tags, int(m.Status), m.ProtocolMin, m.ProtocolMax, m.ProtocolCur, m.DelegateMin, m.DelegateMax, m.DelegateCur}
}

// JoinResult says what a join reached.
type JoinResult struct {
	// Joined counts other agents.
	Joined int
	// Self says that one address was this agent's own.
	Self bool
}

// pool returns the pool that ?wan names.
func (o Options) pool(c *httpapi.Call) (*Pool, error) {
	if !c.Flag("wan") {
		return o.LAN, nil
	}
	if o.WAN == nil {
		return nil, httpapi.BadRequest("this agent is not in the WAN pool; ask a server whose ports.serf_wan is on")
	}
	return o.WAN, nil
}

func (o Options) members(c *httpapi.Call) error {
	authz, err := c.Authorizer()
	if err != nil {
		return err
	}
	keep, err := httpapi.Filter[Member](c)
	if err != nil {
		return err
	}
	members := []Member{}
	// As in Consul, a client has no WAN members.
	if pool, err := o.pool(c); err == nil {
		for _, m := range pool.Serf().Members() {
			node := m.Name
			if pool == o.WAN {
				node = strings.TrimSuffix(node, "."+m.Tags["dc"])
			}
			if authz.Allows(acl.Read(acl.Node, node)) {
				members = append(members, MemberOf(m))
			}
		}
	}
	members = keep.Keep(members)
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return httpapi.SendJSON(c, members)
}

// join takes the source in the path, as Consul does, or in the body, which keeps a secret out of proxies' logs.
func (o Options) join(c *httpapi.Call) error {
	pool, err := o.pool(c)
	if err != nil {
		return err
	}
	body := struct{ Source string }{c.Rest}
	if err := httpapi.Decode(c, &body); err != nil {
		return err
	}
	source, err := o.Parse(body.Source)
	if err != nil {
		return httpapi.BadRequest("%v", err)
	}
	result, err := pool.JoinOnce(c.Context(), source)
	if err != nil {
		return err
	}
	return httpapi.SendJSON(c, result)
}

func (o Options) forceLeave(c *httpapi.Call) error {
	// With no leader only the recovery token resolves, and that is when a stuck founding needs this.
	if err := c.Require(acl.Write(acl.Operator, "")); err != nil {
		if o.LAN.Loop.Status().ClusterID != "" || c.Require(acl.Write(acl.Agent, o.Node)) != nil {
			return err
		}
	}
	name, found := c.Rest, false
	o.ForceLeft(name)
	for _, pool := range []*Pool{o.LAN, o.WAN} {
		if pool == nil || (pool == o.LAN && c.Flag("wan")) {
			continue
		}
		for _, candidate := range []string{name, name + "." + pool.Self().Datacenter} {
			if _, ok := pool.Member(candidate); ok && (candidate == name || pool == o.WAN) {
				pool.ForceLeave(candidate, c.Flag("prune"))
				found = true
			}
		}
	}
	if !found {
		return httpapi.Errorf(http.StatusInternalServerError, "agent: No node found with name '%.128s'", name)
	}
	return nil
}

// JoinReport is the reply of /v1/agent/retry-join.
type JoinReport struct {
	retryjoin.Status
	// Diagnosis has an empty Reason when all is well.
	Diagnosis retryjoin.Finding
	Timeline  []retryjoin.Event
	// ServerEvents is empty for the WAN pool.
	ServerEvents []retryjoin.ServerEvent
}

func (o Options) joinStatus(c *httpapi.Call) error {
	pool, err := o.pool(c)
	if err != nil {
		return err
	}
	status := pool.Loop.Status()
	return httpapi.SendJSON(c, JoinReport{status, retryjoin.Diagnose(status), pool.Loop.Timeline(), pool.Loop.ServerEvents()})
}
