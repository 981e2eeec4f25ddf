package config

import (
	"crypto/tls"
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// Default returns a client's settings before any file or flag is read. What
// depends on the machine, the node name and Network, is left for Load to fill in.
func Default() *Config {
	join := Join{RetryInterval: 30 * time.Second}
	protocol := TLSProtocol{MinVersion: tls.VersionTLS12}
	return &Config{
		Datacenter:        "dc1",
		PrimaryDatacenter: "dc1",
		Ports:             Ports{DNS: 8600, HTTP: 8500, SerfLAN: 8301, Server: 8300},
		JoinLAN:           join,
		JoinWAN:           join,
		Gossip: Gossip{
			LAN: Pool{
				GossipNodes: 3, GossipInterval: 200 * time.Millisecond,
				ProbeInterval: time.Second, ProbeTimeout: 500 * time.Millisecond,
				RetransmitMult: 4, SuspicionMult: 4,
			},
			WAN: Pool{
				GossipNodes: 4, GossipInterval: 500 * time.Millisecond,
				ProbeInterval: 5 * time.Second, ProbeTimeout: 3 * time.Second,
				RetransmitMult: 4, SuspicionMult: 6,
			},
			VerifyIncoming:      true,
			VerifyOutgoing:      true,
			ReconnectTimeoutLAN: 72 * time.Hour,
			ReconnectTimeoutWAN: 72 * time.Hour,
		},
		Leave: Leave{OnTerminate: true, DrainTime: 5 * time.Second},
		Raft:  Raft{AutoMend: true, Multiplier: 2, SnapshotThreshold: 16384, SnapshotInterval: 30 * time.Second, TrailingLogs: 10240},
		Autopilot: Autopilot{
			CleanupDeadServers:      true,
			LastContactThreshold:    200 * time.Millisecond,
			MaxTrailingLogs:         250,
			ServerStabilizationTime: 10 * time.Second,
		},
		Backup: defaultBackup(),
		Query: Query{
			DefaultTime:    5 * time.Minute,
			MaxTime:        10 * time.Minute,
			RPCHoldTimeout: 7 * time.Second,
			SessionTTLMin:  10 * time.Second,
		},
		Log:  Log{Level: hclog.Info, RotateDuration: 24 * time.Hour},
		HTTP: HTTP{MaxHeaderBytes: http.DefaultMaxHeaderBytes},
		DNS: DNS{
			Domain:          "consul.",
			AllowStale:      true,
			MaxStale:        87600 * time.Hour,
			RecursorTimeout: 2 * time.Second,
			UDPAnswerLimit:  3,
			NodeMetaTXT:     true,
			SOA:             SOA{Refresh: 3600, Retry: 600, Expire: 86400},
		},
		Telemetry: Telemetry{MetricsPrefix: "consul"},

		MetricSinks: MetricSinks{FilterDefault: true},
		Syslog:      Syslog{Facility: "local0"},
		Audit:       Audit{IncludeReads: true, Mode: 0o600, RotateDuration: 24 * time.Hour},

		Limits: Limits{
			HTTPMaxConnsPerClient: 10000,
			HTTPMaxBodySize:       mib,
			HTTPHeaderTimeout:     10 * time.Second,
			HTTPSHandshakeTimeout: 5 * time.Second,
			RPCHandshakeTimeout:   5 * time.Second,
			RPCMaxConnsPerClient:  100,
			RPCMaxFrameSize:       256 * mib,
			RPCMaxBurst:           1000,
			KVMaxValueSize:        512 * kib,
			TxnMaxReqLen:          512 * kib,
			TxnMaxOps:             128,
			JSONMaxDepth:          32,
			FilterMaxDepth:        32,
			Requests:              RequestLimits{Mode: "disabled"},
		},
		TLS: TLS{InternalRPC: protocol, HTTPS: protocol},
		ACL: ACL{
			DefaultPolicy: "allow",
			DownPolicy:    "extend-cache",
			TokenTTL:      30 * time.Second,
		},
		Health: Health{UpdateInterval: 5 * time.Minute, OutputMaxSize: 4 * kib},
	}
}

// devDefaults returns what -dev starts from. Files and flags still override it.
func devDefaults() *Config {
	c := Default()
	c.Dev, c.Server = true, true
	c.HTTP.UI, c.HTTP.EnableDebug = true, true
	c.Gossip.DisableKeyringFile = true
	c.Log.Level = hclog.Debug
	c.Raft.Multiplier = 1
	return c
}
