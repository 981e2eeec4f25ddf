package server

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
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

func (d *directory) find(id string) (gossip.Member, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refresh()
	m, ok := d.byID[id]
	return m, ok
}

// all lists the servers, each once.
func (d *directory) all() []gossip.Member {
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
	m, ok := d.find(id)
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
