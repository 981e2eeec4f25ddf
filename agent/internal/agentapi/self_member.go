package agentapi

import (
	"maps"

	"github.com/hashicorp/serf/serf"

	"example.com/muster/internal/version"
)

// SelfMember is MemberOf for /v1/agent/self, where Nomad reads the build tag as Consul's VERSION:REVISION to learn
// what the API can do. Gossip and the member lists keep Muster's own release there.
func SelfMember(m serf.Member) Member {
	m.Tags = maps.Clone(m.Tags)
	m.Tags["build"] = version.ConsulAPI + ":muster-" + version.Muster
	return MemberOf(m)
}
