package fleet

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/netip"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"
)

const (
	// Servers is how many of the members the others join.
	Servers    = 3
	datacenter = "dc1"
	clusterID  = "5f0c2a7e-91d4-4b36-a8e3-6c1b7d09f254"
)

// agent is a running product.
type agent interface {
	join(ctx context.Context, servers []netip.AddrPort)
	// troubled reports whether the agent finds fault with its own network.
	troubled() bool
	Close() error
}

// member is one place in the fleet, and what the agent there believes.
type member struct {
	fleet    *fleet
	name, id string
	// doomed members are the third that is lost. One of them is a server.
	server, doomed bool
	host           *host
	agent          agent
	// seesSpared and seesDoomed count the members that this one takes for alive.
	seesSpared, seesDoomed atomic.Int64
}

func (f *fleet) newMember(i int, n network) *member {
	ip := netip.AddrFrom4([4]byte{127, 3, byte(i / 250), byte(1 + i%250)})
	// An ID as random as a real one, or compression would flatter the baseline.
	id := sha256.Sum256(ip.AsSlice())
	return &member{
		fleet: f, name: fmt.Sprintf("ip-10-3-%d-%d", i/250, 1+i%250), id: fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:16]),
		server: i < Servers, doomed: i%3 == 2, host: n.add(netip.AddrPortFrom(ip, 8301)),
	}
}

// hear takes one of serf's events about the named member.
func (m *member) hear(event, name string) {
	about, count := m.fleet.named[name], &m.seesSpared
	if about.doomed {
		count = &m.seesDoomed
	}
	switch event {
	case serf.EventMemberJoin.String():
		count.Add(1)
	case serf.EventMemberFailed.String():
		if count.Add(-1); m.host.up.Load() && about.host.up.Load() {
			m.fleet.falseFailures.Add(1)
		}
	}
}

func keyring() *memberlist.Keyring {
	ring, _ := memberlist.NewKeyring(nil, make([]byte, 32)) // only the key's length can be wrong
	return ring
}

// quietLog costs what an agent's does at its default level.
func quietLog() hclog.Logger { return hclog.New(&hclog.LoggerOptions{Output: io.Discard}) }
