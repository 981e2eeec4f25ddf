// Package config turns files, flags and the environment into one validated Config.
//
// The struct tags name the key that a field comes from. "reload" marks what a
// running agent can change, and "secret" what is never shown.
//
// It is meant for outside programs, which get the Config for agent.Start from [Load].
package config

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/model"
)

// Config is an agent's resolved settings. It must not be changed once loaded.
type Config struct {
	// Dev is a single throwaway server. It keeps everything in memory, and DataDir is empty.
	Dev    bool `key:"-dev"`
	Server bool `key:"server"`
	// BootstrapExpect is how many servers must meet to found a cluster: 1 with
	// -bootstrap or -dev, and 0 for an agent that only joins.
	BootstrapExpect int `key:"bootstrap_expect"`
	// ClusterID, if set, is the only cluster that this agent may belong to.
	ClusterID  string `key:"cluster_id"`
	Datacenter string `key:"datacenter"`
	// PrimaryDatacenter is never empty: it defaults to Datacenter.
	PrimaryDatacenter string `key:"primary_datacenter"`
	DataDir           string `key:"data_dir"`
	PIDFile           string `key:"pid_file"`

	Node    Node
	Network Network
	Ports   Ports `key:"ports."`
	JoinLAN Join
	JoinWAN Join `suffix:"_wan"`
	// EnableRemoteExecSources lets exec= join sources arrive through the API.
	EnableRemoteExecSources bool `key:"enable_remote_exec_sources"`

	Gossip    Gossip
	Leave     Leave
	Raft      Raft
	Autopilot Autopilot `key:"autopilot."`
	Backup    Backup    `key:"backup."`
	Query     Query
	Log       Log
	HTTP      HTTP
	DNS       DNS
	Telemetry Telemetry `key:"telemetry."`
	Limits    Limits    `key:"limits."`

	MetricSinks MetricSinks `key:"telemetry."`
	Syslog      Syslog
	Audit       Audit `key:"audit."`
	AutoReload  AutoReload

	TLS         TLS
	AutoEncrypt AutoEncrypt `key:"auto_encrypt."`
	AutoConfig  AutoConfig  `key:"auto_config."`
	ACL         ACL         `key:"acl."`
	// AuthMethods are installed by a server while it leads.
	AuthMethods []model.ACLMethodDefinition `key:"acl.auth_method"`
	// ClusterSecrets close a cluster. Only servers have them, and the first is in use.
	ClusterSecrets []string `key:"cluster_secret_file,secret"`

	Health   Health
	Services []model.ServiceDefinition `key:"services,reload"`
	Checks   []model.CheckDefinition   `key:"checks,reload"`
	Watches  []model.WatchDefinition   `key:"watches,reload"`

	// Files lists the files that were read, in order.
	Files []string `key:"-"`
}

// Node identifies this agent.
type Node struct {
	Name string `key:"node_name"`
	// ID is empty unless configured; the data directory then supplies it.
	ID   string            `key:"node_id"`
	Meta map[string]string `key:"node_meta,reload"`
}

// Ports holds the ports to listen on. Zero means disabled.
type Ports struct {
	DNS     uint16 `key:"dns"`
	HTTP    uint16 `key:"http"`
	HTTPS   uint16 `key:"https"`
	SerfLAN uint16 `key:"serf_lan"`
	// SerfWAN is zero on clients.
	SerfWAN uint16 `key:"serf_wan"`
	Server  uint16 `key:"server"`
}

// Join says how to find the members of one gossip pool.
type Join struct {
	// Start is tried once at start-up; Retry is the supervised loop's.
	Start         []*retryjoin.Source `key:"start_join"`
	Retry         []*retryjoin.Source `key:"retry_join,reload"`
	RetryInterval time.Duration       `key:"retry_interval,reload"`
	// RetryMax is zero to try for ever.
	RetryMax int `key:"retry_max"`
}

// Gossip holds the settings of the serf pools.
type Gossip struct {
	LAN Pool `key:"gossip_lan."`
	WAN Pool `key:"gossip_wan."`
	// Key is the decoded gossip key, or nil.
	Key                 []byte        `key:"encrypt,secret"`
	VerifyIncoming      bool          `key:"encrypt_verify_incoming"`
	VerifyOutgoing      bool          `key:"encrypt_verify_outgoing"`
	DisableKeyringFile  bool          `key:"disable_keyring_file"`
	DisableCoordinates  bool          `key:"disable_coordinates"`
	ReconnectTimeoutLAN time.Duration `key:"reconnect_timeout"`
	ReconnectTimeoutWAN time.Duration `key:"reconnect_timeout_wan"`
	// AllowedLAN and AllowedWAN are empty to allow every address.
	AllowedLAN []netip.Prefix `key:"serf_lan_allowed_cidrs"`
	AllowedWAN []netip.Prefix `key:"serf_wan_allowed_cidrs"`
}

// Pool tunes one serf pool. The fields are memberlist's.
type Pool struct {
	GossipNodes    int           `key:"gossip_nodes"`
	GossipInterval time.Duration `key:"gossip_interval"`
	ProbeInterval  time.Duration `key:"probe_interval"`
	ProbeTimeout   time.Duration `key:"probe_timeout"`
	RetransmitMult int           `key:"retransmit_mult"`
	SuspicionMult  int           `key:"suspicion_mult"`
}

// Leave says when the agent leaves the cluster, as opposed to merely stopping.
type Leave struct {
	OnTerminate     bool          `key:"leave_on_terminate"`
	SkipOnInterrupt bool          `key:"skip_leave_on_interrupt"`
	RejoinAfter     bool          `key:"rejoin_after_leave"`
	DrainTime       time.Duration `key:"performance.leave_drain_time"`
}

// Raft tunes consensus.
type Raft struct {
	// AutoMend lets a server replace damaged raft data from the others.
	AutoMend bool `key:"raft_auto_mend"`
	// Multiplier scales raft's default heartbeat, election and lease timeouts.
	Multiplier        int           `key:"performance.raft_multiplier"`
	SnapshotThreshold int           `key:"raft_snapshot_threshold"`
	SnapshotInterval  time.Duration `key:"raft_snapshot_interval"`
	TrailingLogs      int           `key:"raft_trailing_logs"`
	// MultiplierSet makes a silent leader get the whole timeout even at the default Multiplier.
	MultiplierSet bool `key:"-"`
}

// Autopilot governs the promotion and removal of servers.
type Autopilot struct {
	CleanupDeadServers      bool          `key:"cleanup_dead_servers"`
	LastContactThreshold    time.Duration `key:"last_contact_threshold"`
	MaxTrailingLogs         int           `key:"max_trailing_logs"`
	MinQuorum               int           `key:"min_quorum"`
	ServerStabilizationTime time.Duration `key:"server_stabilization_time"`
}

// Query bounds how long requests wait and sessions last.
type Query struct {
	DefaultTime    time.Duration `key:"default_query_time"`
	MaxTime        time.Duration `key:"max_query_time"`
	RPCHoldTimeout time.Duration `key:"performance.rpc_hold_timeout"`
	SessionTTLMin  time.Duration `key:"session_ttl_min"`
}

// Log says what is logged and where.
type Log struct {
	Level hclog.Level `key:"log_level,reload"`
	JSON  bool        `key:"log_json"`
	File  string      `key:"log_file"`
	// RotateBytes is zero for no limit on size.
	RotateBytes    int           `key:"log_rotate_bytes"`
	RotateDuration time.Duration `key:"log_rotate_duration"`
	// RotateMaxFiles is 0 to keep every old file and -1 to keep none.
	RotateMaxFiles int `key:"log_rotate_max_files"`
}

// HTTP holds the settings of the API and the web UI.
type HTTP struct {
	UI              bool        `key:"ui_config.enabled"`
	EnableDebug     bool        `key:"enable_debug"`
	ResponseHeaders http.Header `key:"http_config.response_headers"`
	// BlockEndpoints holds path prefixes to refuse.
	BlockEndpoints []string `key:"http_config.block_endpoints"`
	// AllowWriteFrom is empty to allow writes from anywhere.
	AllowWriteFrom []netip.Prefix `key:"http_config.allow_write_http_from"`
	MaxHeaderBytes int            `key:"http_config.max_header_bytes"`
	// AllowedOrigins holds lower-case scheme://host[:port] values, or "*".
	AllowedOrigins []string `key:"http_config.allowed_origins"`
	// AllowedHosts holds lower-case host names without ports, or "*".
	AllowedHosts []string `key:"http_config.allowed_hosts"`
}

// DNS holds the settings of the DNS interface.
type DNS struct {
	// Domain and AltDomain are lower-case and end in a dot. AltDomain may be empty.
	Domain    string `key:"domain"`
	AltDomain string `key:"alt_domain"`
	// Recursors holds host:port values.
	Recursors  []string      `key:"recursors,reload"`
	AllowStale bool          `key:"dns_config.allow_stale,reload"`
	MaxStale   time.Duration `key:"dns_config.max_stale,reload"`
	NodeTTL    time.Duration `key:"dns_config.node_ttl,reload"`
	// ServiceTTL is keyed by service name, or by a prefix followed by "*".
	ServiceTTL         map[string]time.Duration `key:"dns_config.service_ttl,reload"`
	EnableTruncate     bool                     `key:"dns_config.enable_truncate,reload"`
	OnlyPassing        bool                     `key:"dns_config.only_passing,reload"`
	RecursorTimeout    time.Duration            `key:"dns_config.recursor_timeout,reload"`
	UDPAnswerLimit     int                      `key:"dns_config.udp_answer_limit,reload"`
	ARecordLimit       int                      `key:"dns_config.a_record_limit,reload"`
	DisableCompression bool                     `key:"dns_config.disable_compression,reload"`
	NodeMetaTXT        bool                     `key:"dns_config.enable_additional_node_meta_txt,reload"`
	SOA                SOA                      `key:"dns_config.soa."`
}

// SOA holds the timers of the zone's SOA record, in seconds.
type SOA struct {
	Refresh uint32 `key:"refresh,reload"`
	Retry   uint32 `key:"retry,reload"`
	Expire  uint32 `key:"expire,reload"`
	MinTTL  uint32 `key:"min_ttl,reload"`
}

// Telemetry holds the settings of /v1/agent/metrics.
type Telemetry struct {
	MetricsPrefix string `key:"metrics_prefix"`
}

// Health governs how checks run and report.
type Health struct {
	// ScriptChecks allows scripts from the API; LocalScriptChecks, which it implies, from files.
	ScriptChecks      bool          `key:"enable_script_checks"`
	LocalScriptChecks bool          `key:"enable_local_script_checks"`
	UpdateInterval    time.Duration `key:"check_update_interval"`
	OutputMaxSize     int           `key:"check_output_max_size"`
	DiscardOutput     bool          `key:"discard_check_output"`
	// AgentTLS makes checks trust the internal RPC CA, and offer the agent's certificate.
	AgentTLS bool `key:"enable_agent_tls_for_checks"`
}

// Limits bounds what callers can ask for. Sizes are in bytes. For connection
// counts and for rates, which are per second, zero means no limit.
type Limits struct {
	HTTPMaxConnsPerClient int           `key:"http_max_conns_per_client"`
	HTTPMaxBodySize       int64         `key:"http_max_body_size"`
	HTTPHeaderTimeout     time.Duration `key:"http_header_timeout"`
	HTTPSHandshakeTimeout time.Duration `key:"https_handshake_timeout"`
	RPCHandshakeTimeout   time.Duration `key:"rpc_handshake_timeout"`
	RPCMaxConnsPerClient  int           `key:"rpc_max_conns_per_client"`
	RPCMaxFrameSize       int           `key:"rpc_max_frame_size"`
	RPCRate               float64       `key:"rpc_rate,reload"`
	RPCMaxBurst           int           `key:"rpc_max_burst,reload"`
	KVMaxValueSize        int64         `key:"kv_max_value_size"`
	TxnMaxReqLen          int64         `key:"txn_max_req_len"`
	TxnMaxOps             int           `key:"txn_max_ops"`
	JSONMaxDepth          int           `key:"json_max_depth"`
	FilterMaxDepth        int           `key:"filter_max_depth"`
	Requests              RequestLimits `key:"request_limits."`
}

// RequestLimits bounds the rate of HTTP requests that this agent takes and, on a server, of other agents' calls.
type RequestLimits struct {
	// Mode is "disabled", "permissive" (count and log only) or "enforcing".
	Mode      string  `key:"mode,reload"`
	ReadRate  float64 `key:"read_rate,reload"`
	WriteRate float64 `key:"write_rate,reload"`
}

// TLS holds one resolved set of settings for each protocol.
type TLS struct {
	InternalRPC TLSProtocol `key:"tls.internal_rpc."`
	HTTPS       TLSProtocol `key:"tls.https."`
	ServerName  string      `key:"server_name"`
}

// TLSProtocol is the TLS settings of one protocol.
type TLSProtocol struct {
	CAFile   string `key:"ca_file,reload"`
	CAPath   string `key:"ca_path,reload"`
	CertFile string `key:"cert_file,reload"`
	KeyFile  string `key:"key_file,reload"`
	// MinVersion and CipherSuites hold crypto/tls constants.
	MinVersion     uint16   `key:"tls_min_version"`
	CipherSuites   []uint16 `key:"tls_cipher_suites"`
	VerifyIncoming bool     `key:"verify_incoming"`
	// VerifyOutgoing is implied by VerifyServerHostname.
	VerifyOutgoing       bool `key:"verify_outgoing"`
	VerifyServerHostname bool `key:"verify_server_hostname"`
}

// AutoEncrypt lets servers issue certificates to clients.
type AutoEncrypt struct {
	// TLS makes a client ask for a certificate; AllowTLS makes a server issue them.
	TLS      bool         `key:"tls"`
	AllowTLS bool         `key:"allow_tls"`
	DNSSAN   []string     `key:"dns_san"`
	IPSAN    []netip.Addr `key:"ip_san"`
}

// ACL holds the access control settings.
type ACL struct {
	Enabled bool `key:"enabled"`
	// DefaultPolicy is "allow" or "deny".
	DefaultPolicy string `key:"default_policy"`
	// DownPolicy is "allow", "deny", "extend-cache" or "async-cache".
	DownPolicy             string        `key:"down_policy"`
	TokenTTL               time.Duration `key:"token_ttl"`
	EnableKeyListPolicy    bool          `key:"enable_key_list_policy"`
	EnableTokenPersistence bool          `key:"enable_token_persistence"`
	Tokens                 Tokens        `key:"tokens."`
}

// Tokens holds the ACL tokens that the agent itself uses.
type Tokens struct {
	InitialManagement      string `key:"initial_management,secret"`
	AgentRecovery          string `key:"agent_recovery,secret,reload"`
	Default                string `key:"default,secret,reload"`
	Agent                  string `key:"agent,secret,reload"`
	DNS                    string `key:"dns,secret,reload"`
	Replication            string `key:"replication,secret,reload"`
	ConfigFileRegistration string `key:"config_file_service_registration,secret,reload"`
}
