package agent

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"example.com/muster/agent/config"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
)

const (
	lanMemoryFile = "serf/local.servers"
	wanMemoryFile = "serf/remote.servers"
	maxRemembered = 32
)

// memory keeps where the servers were last seen, so that an agent finds them again when its sources
// cannot. It is only a hint: a damaged file, or one made under other join settings, is ignored.
type memory struct {
	dir  *datadir.Dir
	file string
	// except is a datacenter whose servers are not worth seeking: on the WAN, the LAN pool brings this one's.
	except string

	mu    sync.Mutex
	known knownServers
}

type knownServers struct {
	// Settings is a digest of the datacenter and the join sources at the start of the run that saw them.
	Settings  string
	ClusterID string
	Addrs     []netip.AddrPort
}

func loadMemory(dir *datadir.Dir, file, datacenter string, join config.Join) *memory {
	settings := fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, datacenter, join.Retry, join.Start)))
	m := &memory{dir: dir, file: file}
	if data, err := dir.ReadFile(file); err != nil || json.Unmarshal(data, &m.known) != nil || m.known.Settings != settings {
		m.known = knownServers{Settings: settings}
	}
	return m
}

func (m *memory) recall() ([]netip.AddrPort, string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.known.Addrs, m.known.ClusterID
}

// follow records each change among the servers, and tries again later if the disk is full.
func (m *memory) follow(ctx context.Context, pool *gossip.Pool) error {
	for unsaved := false; ; {
		changed, pause := pool.ServersChanged(), time.Hour
		if known, news := m.update(pool); news || unsaved {
			data, _ := json.Marshal(known)
			if unsaved = m.dir.WriteFile(m.file, data) != nil; unsaved {
				pause = time.Second
			}
		}
		if !notify.Sleep(ctx, pause, changed) {
			return nil
		}
	}
}

func (m *memory) update(pool *gossip.Pool) (known knownServers, news bool) {
	var alive, failed []netip.AddrPort
	self, clusterID := pool.Self().Name, gossip.ClusterID(pool.Cluster())
	company := false
	for _, s := range pool.Servers() {
		company = company || (s.Name != self && s.Status == gossip.Alive)
		switch {
		case s.Name == self || s.Status == gossip.Left || s.Datacenter == m.except:
		case s.Status == gossip.Alive:
			alive = append(alive, s.Addr)
		default:
			failed = append(failed, s.Addr)
		}
	}
	addrs := append(alive, failed...)
	addrs = addrs[:min(len(addrs), maxRemembered)]
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	m.mu.Lock()
	defer m.mu.Unlock()
	// With none alive there is no news: the last run may have known more.
	if news = company && (clusterID != m.known.ClusterID || !slices.Equal(addrs, m.known.Addrs)); news {
		m.known.Addrs, m.known.ClusterID = addrs, clusterID
	}
	return m.known, news
}

func (m *memory) erase() { _ = m.dir.Remove(m.file) }
