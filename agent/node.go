package agent

import (
	"context"
	"path/filepath"

	"golang.org/x/time/rate"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/autocert"
	"example.com/muster/agent/internal/events"
	"example.com/muster/client"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server"
	"example.com/muster/server/aclsystem"
	"example.com/muster/server/autoca"
	"example.com/muster/server/endpoint"
)

const (
	lanKeyringFile = "serf/local.keyring"
	wanKeyringFile = "serf/remote.keyring"
)

func (a *Agent) startNode(context.Context) (err error) {
	a.events = events.New(events.Options{Node: a.config.Node.Name, Services: a.localServices, Logger: a.log})
	lan := lanOptions(a.config, a.nodeID)
	lan.OnUserEvent, lan.Logger = a.events.Deliver, a.log.Named("gossip")
	if a.lanKeys, err = loadKeys(a.config, a.dir, &lan, lan.Logger); err != nil {
		return err
	}
	if a.config.AutoConfig.Enabled {
		if a.attester, err = openAttester(a.config, a.nodeID, a.dir, a.tls, a.lanKeys, a.log.Named("auto_config"), a.takeGrant); err != nil {
			return err
		}
		lan.Unadmitted = !a.attester.Admitted()
	}
	a.keyring = lan.Keys.Ring
	start := a.startClient
	if a.config.Server {
		start = a.startServer
	}
	if err := start(lan); err != nil {
		return err
	}
	a.onClose(a.node.Close)
	a.observeCalls()
	if c := a.config; c.AutoEncrypt.TLS && !c.Server {
		a.autocert = autocert.New(autocert.Options{
			RPC: a.node, TLS: a.tls, Dir: a.dir, Node: c.Node.Name, DNSNames: c.AutoEncrypt.DNSSAN, IPs: c.AutoEncrypt.IPSAN,
			Token: a.tokens.Agent, TokenChanged: a.tokens.Changed, OnCertificate: a.certificateChanged, Logger: a.log.Named("auto_encrypt"),
			Hold: c.Query.RPCHoldTimeout,
		})
		a.node = certifiedNode{a.node, a.autocert}
	}
	if a.attester != nil {
		a.attester.Attach(a.node, a.certificateChanged)
		a.node = certifiedNode{a.node, a.attester}
	}
	a.rpc = &limitedCaller{next: a.node, limiter: rate.NewLimiter(rate.Inf, 0), count: newCallCounts(a.metrics, a.config.Server)}
	a.rpc.setRate(a.config)
	return nil
}

// certifiedNode is a client whose calls wait for its certificate.
type certifiedNode struct {
	node
	calls rpc.Caller
}

func (n certifiedNode) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	return n.calls.Call(ctx, req)
}

func (a *Agent) certificateChanged() {
	a.node.Conns().Renew()
	a.local.Resync()
}

// lanOptions leaves out the keys and the logger.
func lanOptions(c *config.Config, nodeID string) gossip.Options {
	o := gossip.Options{
		Self: gossip.Member{Name: c.Node.Name, ID: nodeID, Datacenter: c.Datacenter, Addr: c.Network.SerfLAN.Advertise},
		Bind: c.Network.SerfLAN.Bind, Pin: c.ClusterID, Tuning: tuning(c.Gossip.LAN),
		Keys:             gossip.Keys{VerifyIncoming: c.Gossip.VerifyIncoming, VerifyOutgoing: c.Gossip.VerifyOutgoing},
		ReconnectTimeout: c.Gossip.ReconnectTimeoutLAN, DisableCoordinates: c.Gossip.DisableCoordinates, Allowed: c.Gossip.AllowedLAN,
	}
	if c.DataDir != "" {
		o.DataDir = filepath.Clean(datadir.Home(c.DataDir)) + string(filepath.Separator)
	}
	if c.Server {
		o.Self.Server, o.Self.Expect, o.Self.RPCPort = true, c.BootstrapExpect, c.Network.RPC.Advertise.Port()
	}
	return o
}

func tuning(p config.Pool) gossip.Tuning {
	return gossip.Tuning{
		GossipInterval: p.GossipInterval, GossipNodes: p.GossipNodes, ProbeInterval: p.ProbeInterval,
		ProbeTimeout: p.ProbeTimeout, SuspicionMult: p.SuspicionMult, RetransmitMult: p.RetransmitMult,
	}
}

func (a *Agent) startClient(lan gossip.Options) error {
	c, err := client.Start(client.Options{LAN: lan, TLS: a.tls, Hold: a.config.Query.RPCHoldTimeout, MaxResponse: uint32(a.config.Limits.RPCMaxFrameSize)})
	a.node = c
	return err
}

func (a *Agent) startServer(lan gossip.Options) (err error) {
	c := a.config
	o := server.Options{
		Dir: a.dir, LAN: lan, RPC: c.Network.RPC.Bind, TLS: a.tls, SessionTTLMin: c.Query.SessionTTLMin, Fail: a.end, Logger: a.log.Named("server"),
		KeepDamaged: !c.Raft.AutoMend,
		Raft: server.RaftTuning{
			Multiplier: c.Raft.Multiplier, Adaptive: c.Raft.Adaptive(), SnapshotThreshold: uint64(c.Raft.SnapshotThreshold),
			SnapshotInterval: c.Raft.SnapshotInterval, TrailingLogs: uint64(c.Raft.TrailingLogs),
		},
		Autopilot: model.AutopilotConfig{
			CleanupDeadServers: c.Autopilot.CleanupDeadServers, LastContactThreshold: model.Duration(c.Autopilot.LastContactThreshold),
			MaxTrailingLogs: uint64(c.Autopilot.MaxTrailingLogs), MinQuorum: uint(c.Autopilot.MinQuorum),
			ServerStabilizationTime: model.Duration(c.Autopilot.ServerStabilizationTime),
		},
		ACL: aclsystem.Options{
			Enabled: c.ACL.Enabled, DefaultPolicy: c.ACL.DefaultPolicy, DownPolicy: c.ACL.DownPolicy, Node: c.Node.Name,
			Datacenter: c.Datacenter, PrimaryDatacenter: c.PrimaryDatacenter, InitialManagement: c.ACL.Tokens.InitialManagement,
			ReplicationToken: a.tokens.Replication, TokenChanged: a.tokens.Changed, Dir: a.dir, Logger: a.log.Named("acl"),
			Derived: derivedTokens(c), Methods: c.AuthMethods,
		},
		Admission: a.admission(), OwnKeys: a.ownKeys(),
		AutoCA: autoca.Options{Enabled: c.AutoEncrypt.AllowTLS, Datacenter: c.Datacenter, Domain: c.DNS.Domain},
		Txn: endpoint.TxnOptions{
			KV:         endpoint.KVOptions{MaxValueSize: c.Limits.KVMaxValueSize, KeyListPolicy: c.ACL.EnableKeyListPolicy},
			Datacenter: c.Datacenter, MaxOps: c.Limits.TxnMaxOps,
		},
		Limits: server.Limits{
			Hold: c.Query.RPCHoldTimeout, Drain: c.Leave.DrainTime, DefaultWait: c.Query.DefaultTime, MaxWait: c.Query.MaxTime,
			HandshakeTimeout: c.Limits.RPCHandshakeTimeout, MaxConnsPerClient: c.Limits.RPCMaxConnsPerClient,
			MaxRequest: maxRequest(c.Limits), MaxResponse: uint32(c.Limits.RPCMaxFrameSize),
		},
	}
	if o.Backup, err = backupSettings(c.Backup); err != nil {
		return err
	}
	if c.Network.SerfWAN.Bind.IsValid() {
		wan := gossip.Options{
			Self: gossip.Member{Addr: c.Network.SerfWAN.Advertise}, Bind: c.Network.SerfWAN.Bind, DataDir: lan.DataDir, Keys: lan.Keys,
			Tuning: tuning(c.Gossip.WAN), ReconnectTimeout: c.Gossip.ReconnectTimeoutWAN, DisableCoordinates: c.Gossip.DisableCoordinates,
			WAN: true, Allowed: c.Gossip.AllowedWAN, Logger: a.log.Named("gossip_wan"),
		}
		if a.wanKeys, err = loadKeys(c, a.dir, &wan, wan.Logger); err != nil {
			return err
		}
		o.WAN = &wan
	}
	a.server, err = server.Start(o)
	a.node = a.server
	return err
}

// maxRequest leaves room for the largest body that the API takes, once it is encoded, and no more.
func maxRequest(l config.Limits) uint32 {
	largest := max(l.HTTPMaxBodySize, l.KVMaxValueSize, l.TxnMaxReqLen)
	return uint32(min(2*largest+2<<20, int64(l.RPCMaxFrameSize)))
}

// limitedCaller applies limits.rpc_rate, which keeps one client from flooding the servers.
type limitedCaller struct {
	next    rpc.Caller
	limiter *rate.Limiter
	count   callCounts
}

func (l *limitedCaller) setRate(c *config.Config) {
	limit := rate.Limit(c.Limits.RPCRate)
	if limit <= 0 || c.Server {
		limit = rate.Inf
	}
	l.limiter.SetBurst(c.Limits.RPCMaxBurst)
	l.limiter.SetLimit(limit)
}

func (l *limitedCaller) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	if l.count.made.Inc(); l.limiter.Limit() != rate.Inf && !l.limiter.Allow() {
		l.count.exceeded.Inc()
		return nil, rpc.Errorf(rpc.RateLimited, "RPC rate limit exceeded; slow down, or raise limits.rpc_rate")
	}
	resp, err := l.next.Call(ctx, req)
	if err != nil && ctx.Err() == nil {
		l.count.failed.Inc()
	}
	return resp, err
}
