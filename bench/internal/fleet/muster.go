package fleet

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
)

type musterAgent struct{ *gossip.Pool }

func startMuster(m *member) (agent, error) {
	self := gossip.Member{Name: m.name, ID: m.id, Datacenter: datacenter, Addr: m.host.addr}
	if m.server {
		self.Server, self.RaftID, self.Cluster, self.RPCPort, self.Expect = true, m.id, clusterID, m.host.addr.Port(), Servers
	}
	pool, err := gossip.Start(gossip.Options{
		Self: self, Bind: self.Addr, Sockets: m.host, Logger: eventLog{quietLog(), m},
		Keys: gossip.Keys{Ring: keyring(), VerifyIncoming: true, VerifyOutgoing: true},
	})
	return musterAgent{pool}, err
}

// join dials every server at once, as retry_join does.
func (a musterAgent) join(ctx context.Context, servers []netip.AddrPort) {
	var wg sync.WaitGroup
	for _, addr := range servers {
		wg.Go(func() {
			for a.Join(ctx, addr, "").Fault != nil && notify.Sleep(ctx, time.Second, nil) {
			}
		})
	}
	wg.Wait()
}

func (a musterAgent) troubled() bool { return len(a.Faults()) > 0 }

// eventLog follows a pool by its log, which misses no event, however short the state that it began.
type eventLog struct {
	hclog.Logger
	member *member
}

func (l eventLog) Log(_ hclog.Level, event string, args ...any) {
	if len(args) > 1 && args[0] == "node" {
		l.member.hear(event, args[1].(string))
	}
}
