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
	"time"

	"github.com/hashicorp/go-hclog"
	lru "github.com/hashicorp/golang-lru/v2"

	"example.com/muster/internal/calls"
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
	"example.com/muster/server/internal/keeper"
	"example.com/muster/server/internal/replica"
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

	Raft RaftTuning
	// KeepDamaged stops the server from replacing damaged raft data by itself.
	KeepDamaged bool
	Autopilot   model.AutopilotConfig
	ACL         aclsystem.Options
	AutoCA      autoca.Options
	Admission   Admission
	// OwnKeys, set with a cluster secret, returns the gossip keys for other servers to take.
	OwnKeys func() calls.Keyrings
	Txn     endpoint.TxnOptions
	Limits  Limits
	// Backup is nil if there is no backup target.
	Backup *BackupSettings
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

	state   *state.Store
	replica *replica.Replica
	calls   *dispatch.Dispatcher
	keeper  *keeper.Keeper

	lan, wan *gossip.Pool
	conns    *transport.Pool
	peers    *directory
	monitor  *reach.Monitor

	tlsNotices, wanFaults *fault.Notices
	wanFailures           *lru.Cache[string, time.Time]
	seed                  maphash.Seed

	overloadNote overloadNote

	changed notify.Signal

	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
	// closers undo Start, last first.
	closers []func() error
}

// Start opens the raft data and the ports. A start that fails releases what it opened.
func Start(opts Options) (*Server, error) {
	s := &Server{
		opts: opts, log: opts.Logger, datacenter: opts.LAN.Self.Datacenter, state: state.New(),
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
	s.peers = &directory{server: s, dir: o.Dir, labels: readLabels(o.Dir)}
	var duties []duty
	s.replica, err = replica.Open(replica.Options{
		Dir: o.Dir, State: s.state, Peers: s.peers, Name: o.LAN.Self.Name, Expect: o.LAN.Self.Expect, Pin: o.LAN.Pin,
		Mend: !o.KeepDamaged, Alone: o.LAN.Self.Expect == 1 && len(s.peers.labels) <= 1, Tuning: o.Raft, Autopilot: o.Autopilot,
		Lead: func(ctx context.Context) { s.lead(ctx, duties) }, Faults: func() []fault.Fault { return s.clusterStanding().Faults },
		Fail: o.Fail, Logger: s.log, Witness: s.newWitness(),
	})
	if err != nil {
		return err
	}
	closeReplica := sync.OnceValue(s.replica.Close)
	s.onClose(func() error {
		// Only after a start that failed is there anything left to do, or to report.
		_ = closeReplica()
		return nil
	})
	port, err := transport.Listen(o.RPC)
	if err != nil {
		return err
	}
	if err := s.startGossip(port.Port()); err != nil {
		port.Close(0)
		return err
	}
	identity := func() transport.Identity {
		return transport.Identity{Datacenter: s.datacenter, Cluster: s.lan.Self().Cluster, RaftID: s.replica.ID()}
	}
	dialer := &transport.Dialer{Bind: o.RPC.Addr(), TLS: o.TLS, Self: identity, MaxResponse: o.Limits.MaxResponse}
	s.conns = transport.NewPool(dialer)
	s.peers.lan, s.peers.dialer, s.peers.conns = s.lan, dialer, s.conns
	s.monitor = reach.New(s.lan, s.conns)
	duties = s.register()
	port.Serve(transport.ListenOptions{
		TLS: o.TLS, Self: identity, RPC: rpc.CallerFunc(s.answer), Raft: s.replica.Accept, OnTLSFailure: s.noteTLSFailure, Logger: s.log,
		HandshakeTimeout: o.Limits.HandshakeTimeout, MaxConnsPerClient: o.Limits.MaxConnsPerClient, MaxRequest: o.Limits.MaxRequest,
	})
	s.onClose(func() error {
		port.Close(o.Limits.Drain)
		s.stop()
		err := closeReplica()
		s.conns.Close()
		s.wg.Wait()
		return err
	})
	s.wg.Go(func() { s.monitor.Run(s.ctx) })
	s.wg.Go(s.follow)
	s.wg.Go(s.saveLabels)
	s.wg.Go(s.callFailedServers)
	s.replica.Start()
	if s.wan != nil {
		s.wg.Go(s.followWAN)
	}
	if o.AutoCA.Enabled || o.Admission.Enabled {
		s.wg.Go(func() { _ = autoca.Trust(s.ctx, s.state, o.TLS.SetAutoCAs) })
	}
	return nil
}

func (s *Server) startGossip(rpcPort uint16) (err error) {
	cluster := s.replica.Cluster()
	lan := s.opts.LAN
	// One whose data is too damaged to name its cluster takes no part in founding another.
	nameless := cluster == "" && s.replica.Formation().Phase == formation.PhaseFormed
	lan.Self.Server, lan.Self.RaftID, lan.Self.Pinned = true, s.replica.ID(), lan.Pin != "" || nameless
	lan.Self.RPCPort, lan.Self.Cluster = cmp.Or(lan.Self.RPCPort, rpcPort), cluster
	lan.Copied = s.replica.InDoubt
	if s.opts.WAN != nil {
		wan := *s.opts.WAN
		self := lan.Self
		self.Name, self.Addr, self.Cluster = self.Name+"."+s.datacenter, wan.Self.Addr, gossip.ClusterID(cluster)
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

// follow passes every change on to whoever watches Standing.
func (s *Server) follow() {
	for {
		servers, leader, news, reports := s.lan.ServersChanged(), s.replica.Changed(), s.replica.News(), s.monitor.Changed()
		s.changed.Fire()
		select {
		case <-servers:
		case <-leader:
		case <-news:
		case <-reports:
		case <-s.ctx.Done():
			return
		}
	}
}

// Discovered tells the server that every source has been asked and every address tried.
// Until then it proposes no cluster, since it may not have met the one that exists.
func (s *Server) Discovered() { s.replica.Discovered() }

func (s *Server) noteTLSFailure(from netip.Addr, err error) {
	cause, hint, _ := tlsconf.Explain(err)
	s.tlsNotices.Add(from.String(), fault.New(fault.TLSFailed, "TLS with the agent at %s failed: %s (%v)", from, cause, err).Fix("%s", hint))
}

// Close hands over leadership, finishes the calls in progress and frees the ports. The server stays in raft.
func (s *Server) Close() error {
	s.replica.StepDown(s.ctx)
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
