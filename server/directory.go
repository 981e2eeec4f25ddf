package server

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/transport"
)

// labelsFile keeps the names of the servers in raft, so that absent ones can be named after a restart.
// It is only ever used in messages.
const labelsFile = "server-names.json"

type label struct {
	Name string
	Addr netip.AddrPort
}

func readLabels(dir *datadir.Dir) map[string]label {
	labels := map[string]label{}
	if data, err := dir.ReadFile(labelsFile); err != nil || json.Unmarshal(data, &labels) != nil || labels == nil {
		return map[string]label{}
	}
	return labels
}

func (l label) describe(id string) string {
	if l.Name == "" {
		return "server " + id
	}
	return l.Name + " (" + l.Addr.String() + ")"
}

// directory finds this datacenter's servers by raft ID, wherever gossip last saw them.
type directory struct {
	server *Server
	lan    *gossip.Pool
	dialer *transport.Dialer
	conns  *transport.Pool
	dir    *datadir.Dir

	mu sync.Mutex
	// byID is rebuilt when stale is closed.
	byID   map[string]gossip.Member
	stale  <-chan struct{}
	labels map[string]label
	// saved belongs to the one caller of save.
	saved map[string]label
}

func (d *directory) refresh() {
	select {
	case <-d.stale:
	default:
		if d.byID != nil {
			return
		}
	}
	d.stale, d.byID = d.lan.ServersChanged(), map[string]gossip.Member{}
	for _, m := range d.lan.Servers() {
		// A renamed server is listed under its old name too.
		if old, ok := d.byID[m.RaftID]; !ok || (!old.Live() && (m.Status == gossip.Alive || old.Status == gossip.Left)) {
			d.byID[m.RaftID], d.labels[m.RaftID] = m, label{m.Name, m.RPCAddr()}
		}
	}
}

func (d *directory) Find(id string) (gossip.Member, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refresh()
	m, ok := d.byID[id]
	return m, ok
}

// All lists the servers, each once.
func (d *directory) All() []gossip.Member {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refresh()
	return slices.Collect(maps.Values(d.byID))
}

func (d *directory) label(id string) label {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refresh()
	return d.labels[id]
}

func (d *directory) Name(id string) string { return d.label(id).Name }

func (d *directory) Describe(id string) string { return d.label(id).describe(id) }

// Silent leaves out a server that gossips but does not answer: that has a fault of its own, which says more.
func (d *directory) Silent(id string) bool {
	return slices.ContainsFunc(d.server.monitor.Reports(), func(r reach.Report) bool { return r.Server.RaftID == id && !r.Answered && r.Fault == nil })
}

func (d *directory) HasTwin() bool {
	self := d.lan.Self()
	return slices.ContainsFunc(d.lan.Servers(), func(m gossip.Member) bool { return m.RaftID == self.RaftID && m.Name != self.Name && m.Live() })
}

func (d *directory) Cluster() string { return d.lan.Cluster() }

func (d *directory) Announce(id, cluster string) {
	renamed := d.lan.Self().RaftID != id
	d.lan.SetServer(id, cluster)
	if wan := d.server.wan; wan != nil {
		wan.SetServer(id, gossip.ClusterID(cluster))
	}
	if renamed {
		// Each connection began by saying who this server was.
		d.conns.Renew()
	}
}

// saveLabels has a loop of its own, so that a stalled disk holds up nothing else.
func (s *Server) saveLabels() {
	for changed := s.Changed(); s.ctx.Err() == nil; changed = s.Changed() {
		pause := time.Hour
		if s.replica.Raft() != nil && len(s.replica.Servers()) > 0 && s.peers.save(s.replica.InRaft) != nil {
			pause = time.Second
		}
		notify.Sleep(s.ctx, pause, changed)
	}
}

// callFailedServers has the leader greet a few of them in turn. One that was started from its first data remembers
// nobody and elects itself, and gossip alone may take long to find it.
func (s *Server) callFailedServers() {
	const pause, most = 2 * time.Second, 4
	for notify.Sleep(s.ctx, pause, nil) {
		if !s.replica.Leading() {
			continue
		}
		failed := slices.DeleteFunc(s.lan.Servers(), func(m gossip.Member) bool { return m.Status != gossip.Failed })
		rand.Shuffle(len(failed), func(i, j int) { failed[i], failed[j] = failed[j], failed[i] })
		ctx, cancel := context.WithTimeout(s.ctx, pause)
		var wg sync.WaitGroup
		for _, m := range failed[:min(len(failed), most)] {
			wg.Go(func() { s.lan.Join(ctx, m.Addr, gossip.ClusterID(s.lan.Cluster())) })
		}
		wg.Wait()
		cancel()
	}
}

// save records the labels of the servers that gossip or raft knows, if they have changed.
func (d *directory) save(inRaft func(id string) bool) error {
	d.mu.Lock()
	d.refresh()
	maps.DeleteFunc(d.labels, func(id string, _ label) bool { return d.byID[id].Name == "" && !inRaft(id) })
	labels := maps.Clone(d.labels)
	d.mu.Unlock()
	if maps.Equal(labels, d.saved) {
		return nil
	}
	data, err := json.Marshal(labels)
	if err == nil {
		err = d.dir.WriteFile(labelsFile, data)
	}
	if err == nil {
		d.saved = labels
	}
	return err
}

func (d *directory) target(id string) (transport.Target, error) {
	m, ok := d.Find(id)
	if !ok {
		return transport.Target{}, rpc.Errorf(rpc.Unreachable, "%s is not among the gossip members", d.label(id).describe(id))
	}
	return reach.TargetOf(m), nil
}

func (d *directory) call(ctx context.Context, id string, req *rpc.Request) (*rpc.Response, error) {
	t, err := d.target(id)
	if err != nil {
		return nil, err
	}
	return d.conns.Call(ctx, t, req)
}

func (d *directory) Caller(id string) rpc.Caller {
	return rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) { return d.call(ctx, id, req) })
}

func (d *directory) DialRaft(ctx context.Context, id string) (net.Conn, error) {
	t, err := d.target(id)
	if err != nil {
		return nil, err
	}
	return d.dialer.Raft(ctx, t)
}

func (d *directory) Refuses(ctx context.Context, id string) bool {
	t, err := d.target(id)
	if err != nil {
		return false
	}
	err = d.dialer.Probe(ctx, t)
	return fault.IsRefused(err) || errors.Is(err, transport.ErrWrongServer)
}

func (d *directory) Changed() <-chan struct{} { return d.lan.ServersChanged() }
