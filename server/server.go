// Package server is the agent that holds the data. It assembles raft, the gossip pools, the pledge
// protocol and the RPC port.
//
// It is not meant for outside programs.
package server

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	lru "github.com/hashicorp/golang-lru/v2"
	autopilot "github.com/hashicorp/raft-autopilot"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/internal/transport"
	"example.com/muster/server/aclsystem"
	"example.com/muster/server/autoca"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/formation"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/internal/raftstore"
	"example.com/muster/server/state"
)

// Options configure a Server.
type Options struct {
	Dir *datadir.Dir
	// LAN describes this server; Start fills in its raft ID and cluster. WAN is nil to leave that pool off.
	LAN gossip.Options
	WAN *gossip.Options
	// RPC is where the server port listens.
	RPC netip.AddrPort
	TLS *tlsconf.Configurator

	Raft      RaftTuning
	Autopilot model.AutopilotConfig
	ACL       aclsystem.Options
	AutoCA    autoca.Options
	Txn       endpoint.TxnOptions
	Limits    Limits
	// SessionTTLMin is the shortest TTL that a session may ask for.
	SessionTTLMin time.Duration

	// Fail is told of an error that the server cannot go on after.
	Fail   func(error)
	Logger hclog.Logger
}

// RaftTuning holds raft's timers and snapshot settings.
type RaftTuning = consensus.Tuning

// Limits bound calls and connections.
type Limits struct {
	// Hold is how long a call waits for a leader, and Drain how long a stopping server waits for calls.
	Hold, Drain          time.Duration
	DefaultWait, MaxWait time.Duration
	HandshakeTimeout     time.Duration
	MaxConnsPerClient    int
	MaxRequest           uint32
	MaxResponse          uint32
}

// Server is a running server.
type Server struct {
	opts       Options
	log        hclog.Logger
	datacenter string

	store     *raftstore.Store
	state     *state.Store
	formation *formation.Runner
	node      *consensus.Node
	autopilot atomic.Pointer[autopilot.Autopilot]
	calls     *dispatch.Dispatcher

	lan, wan *gossip.Pool
	conns    *transport.Pool
	peers    *directory
	monitor  *reach.Monitor

	tlsNotices, wanFaults *fault.Notices
	wanFailures           *lru.Cache[string, time.Time]
	seed                  maphash.Seed

	changed    notify.Signal
	review     notify.Bell
	discovered atomic.Bool
	leaving    atomic.Bool

	// adopting admits one adoption at a time; mu guards generation.
	adopting   sync.Mutex
	mu         sync.Mutex
	generation string

	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
	// closers undo Start, last first.
	closers []func() error
}

// Start opens the raft data and the ports. A start that fails releases what it opened.
func Start(opts Options) (*Server, error) {
	s := &Server{
		opts: opts, log: opts.Logger, datacenter: opts.LAN.Self.Datacenter, state: state.New(), review: notify.NewBell(),
		tlsNotices: fault.NewNotices(opts.Logger), wanFaults: fault.NewNotices(opts.Logger), seed: maphash.MakeSeed(),
	}
	s.wanFailures, _ = lru.New[string, time.Time](256)
	s.ctx, s.stop = context.WithCancel(context.Background())
	if err := s.start(); err != nil {
		return nil, errors.Join(err, s.release())
	}
	return s, nil
}

func (s *Server) onClose(f func() error) { s.closers = append(s.closers, f) }

func (s *Server) start() (err error) {
	o := s.opts
	if s.store, err = raftstore.Open(o.Dir, s.log.Named("raft")); err != nil {
		return err
	}
	s.onClose(s.store.Close)
	if err := s.prepareFormation(); err != nil {
		return err
	}
	port, err := transport.Listen(o.RPC)
	if err != nil {
		return err
	}
	if err := s.startGossip(port.Port()); err != nil {
		port.Close(0)
		return err
	}
	identity := func() transport.Identity {
		return transport.Identity{Datacenter: s.datacenter, Cluster: s.lan.Self().Cluster, RaftID: string(s.store.ID)}
	}
	dialer := &transport.Dialer{Bind: o.RPC.Addr(), TLS: o.TLS, Self: identity, MaxResponse: o.Limits.MaxResponse}
	s.conns = transport.NewPool(dialer)
	s.peers = &directory{lan: s.lan, dialer: dialer, conns: s.conns, dir: o.Dir, labels: readLabels(o.Dir)}
	s.monitor = reach.New(s.lan, s.conns)
	var duties []duty
	s.node = consensus.New(consensus.Options{
		Store: s.store, FSM: s.state, Peers: s.peers, Tuning: o.Raft, Logger: s.log.Named("raft"),
		Lead: func(ctx context.Context) { s.lead(ctx, duties) },
	})
	duties = s.register()
	port.Serve(transport.ListenOptions{
		TLS: o.TLS, Self: identity, RPC: s.calls, Raft: s.node.Accept, OnTLSFailure: s.noteTLSFailure, Logger: s.log,
		HandshakeTimeout: o.Limits.HandshakeTimeout, MaxConnsPerClient: o.Limits.MaxConnsPerClient, MaxRequest: o.Limits.MaxRequest,
	})
	s.onClose(func() error {
		port.Close(o.Limits.Drain)
		s.stop()
		s.conns.Close()
		s.wg.Wait()
		return s.node.Close()
	})
	s.wg.Go(func() { s.monitor.Run(s.ctx) })
	s.wg.Go(s.follow)
	s.wg.Go(func() {
		if err := s.formation.Run(s.ctx); err != nil {
			o.Fail(err)
		}
	})
	if s.wan != nil {
		s.wg.Go(s.followWAN)
	}
	if o.AutoCA.Enabled {
		s.wg.Go(func() { _ = autoca.Trust(s.ctx, s.state, o.TLS.SetAutoCAs) })
	}
	return nil
}

func (s *Server) startGossip(rpcPort uint16) (err error) {
	clusterID := s.formation.Status().ClusterID
	lan := s.opts.LAN
	lan.Self.Server, lan.Self.RaftID, lan.Self.Pinned = true, string(s.store.ID), lan.Pin != ""
	lan.Self.RPCPort, lan.Self.Cluster = cmp.Or(lan.Self.RPCPort, rpcPort), s.clusterName(clusterID)
	if s.opts.WAN != nil {
		wan := *s.opts.WAN
		self := lan.Self
		self.Name, self.Addr, self.Cluster = self.Name+"."+s.datacenter, wan.Self.Addr, clusterID
		wan.Self, wan.WAN = self, true
		if s.wan, err = gossip.Start(wan); err != nil {
			return err
		}
		s.onClose(s.wan.Close)
		lan.Self.WANPort = s.wan.Self().Addr.Port()
	}
	if s.lan, err = gossip.Start(lan); err != nil {
		return err
	}
	s.onClose(s.lan.Close)
	return nil
}

// follow feeds every change to the pledge protocol, and passes it on to whoever watches Standing.
func (s *Server) follow() {
	for {
		servers, leader, reports := s.lan.ServersChanged(), s.node.Changed(), s.monitor.Changed()
		s.updateFormation()
		s.changed.Fire()
		var retry <-chan time.Time
		if len(s.node.Servers()) > 0 && s.peers.save(s.inRaft) != nil {
			retry = time.After(time.Second)
		}
		select {
		case <-retry:
		case <-servers:
		case <-leader:
		case <-reports:
		case <-s.formation.Changed():
		case <-s.review:
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Server) noteTLSFailure(from netip.Addr, err error) {
	cause, hint, _ := tlsconf.Explain(err)
	s.tlsNotices.Add(from.String(), fault.New(fault.TLSFailed, "TLS with the agent at %s failed: %s (%v)", from, cause, err).Fix("%s", hint))
}

// Close hands over leadership, finishes the calls in progress and frees the ports. The server stays in raft.
func (s *Server) Close() error {
	s.stepDown(s.ctx)
	return s.release()
}

func (s *Server) release() (err error) {
	for _, undo := range slices.Backward(s.closers) {
		err = errors.Join(err, undo())
	}
	s.stop()
	return err
}

// Call runs req here, or wherever it belongs.
func (s *Server) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	return s.calls.Call(ctx, req)
}

// Methods lists the calls that the server answers.
func (s *Server) Methods() []dispatch.Method { return s.calls.Methods() }

// Changed is closed when Standing may have changed.
func (s *Server) Changed() <-chan struct{} { return s.changed.C() }

// LAN returns the datacenter's gossip pool.
func (s *Server) LAN() *gossip.Pool { return s.lan }

// Conns returns the connections to other servers.
func (s *Server) Conns() *transport.Pool { return s.conns }
