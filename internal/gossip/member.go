package gossip

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/hashicorp/serf/serf"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/version"
)

// Status is what gossip believes about a member.
type Status uint8

// The statuses.
const (
	Alive Status = iota
	Failed
	Left
)

// Member is an agent, as its tags describe it.
type Member struct {
	Name       string
	ID         string
	Datacenter string
	// Addr is the advertised gossip address.
	Addr netip.AddrPort
	// Cluster is the cluster that a server belongs to or that a client follows. It is empty before there is one.
	Cluster string
	Build   string
	// Capability is zero in a greeting from release 0.1.0.
	Capability capability.Level `since:"2" codec:",omitempty"`
	Status     Status
	// Down says that this agent has seen the member's port closed, or taken by another agent,
	// before gossip has declared it failed.
	Down bool

	// The rest is set for servers.
	Server  bool
	RaftID  string
	RPCPort uint16
	WANPort uint16
	Expect  int
	// Pinned says that the config names a cluster_id.
	Pinned bool
}

// Live reports whether the member is alive as far as this agent knows.
func (m Member) Live() bool { return m.Status == Alive && !m.Down }

// RPCAddr is a server's advertised RPC address.
func (m Member) RPCAddr() netip.AddrPort { return netip.AddrPortFrom(m.Addr.Addr(), m.RPCPort) }

// String names the member for people.
func (m Member) String() string { return m.Name + " (" + m.Addr.String() + ")" }

// sameAgent reports whether o is this member's agent, and not a replacement with its name.
func (m Member) sameAgent(o Member) bool {
	return m.Name == o.Name && m.ID == o.ID && m.RaftID == o.RaftID
}

// generationMark joins a cluster ID to the generation that a recovery gave it.
const generationMark = "."

// WithGeneration returns the name under which a recovered cluster gossips. It fences off the
// servers that the recovery left out, whose logs may differ.
func WithGeneration(clusterID, generation string) string {
	if generation == "" {
		return clusterID
	}
	return clusterID + generationMark + generation
}

// SplitCluster undoes WithGeneration.
func SplitCluster(cluster string) (clusterID, generation string) {
	clusterID, generation, _ = strings.Cut(cluster, generationMark)
	return clusterID, generation
}

// ClusterID returns the ID that operators see, which a recovery keeps.
func ClusterID(cluster string) string {
	id, _ := SplitCluster(cluster)
	return id
}

const serverRole = "consul"

// tags spells the member with Consul's tag names, which its CLI and clients read.
func (m Member) tags() map[string]string {
	tags := map[string]string{"role": "node", "id": m.ID, "dc": m.Datacenter, "build": version.Muster, "vsn": "2", "segment": ""}
	set := func(name, value string, on bool) {
		if on {
			tags[name] = value
		}
	}
	set("cap", strconv.Itoa(int(capability.Current)), true)
	set("cluster", m.Cluster, m.Cluster != "")
	set("role", serverRole, m.Server)
	set("raft_id", m.RaftID, m.Server)
	set("port", strconv.Itoa(int(m.RPCPort)), m.Server)
	set("wan_join_port", strconv.Itoa(int(m.WANPort)), m.WANPort != 0)
	set("expect", strconv.Itoa(m.Expect), m.Expect != 0)
	set("pinned", "1", m.Pinned)
	return tags
}

func memberOf(s *serf.Member) Member {
	number := func(tag string) uint16 {
		n, _ := strconv.ParseUint(s.Tags[tag], 10, 16)
		return uint16(n)
	}
	ip, _ := netip.AddrFromSlice(s.Addr)
	m := Member{
		Name: s.Name, ID: s.Tags["id"], Datacenter: s.Tags["dc"], Addr: netip.AddrPortFrom(ip.Unmap(), s.Port),
		Cluster: s.Tags["cluster"], Build: s.Tags["build"], Capability: capability.Announced(capability.Level(number("cap"))),
		Server: s.Tags["role"] == serverRole, RaftID: s.Tags["raft_id"], RPCPort: number("port"),
		WANPort: number("wan_join_port"), Expect: int(number("expect")), Pinned: s.Tags["pinned"] != "",
	}
	switch s.Status {
	case serf.StatusFailed:
		m.Status = Failed
	case serf.StatusLeft:
		m.Status = Left
	}
	return m
}
