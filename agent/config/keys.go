package config

import (
	"maps"
	"math"
	"strings"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/filter"
)

// readers returns every key that Muster supports, bound to the setting that it fills.
func (l *loader) readers() map[string]reader {
	all := l.agentKeys()
	for _, group := range []map[string]reader{
		l.networkKeys(), l.clusterKeys(), l.interfaceKeys(), l.limitKeys(), l.securityKeys(), l.autoConfigKeys(),
		l.observeKeys(), l.backupKeys(),
		socketKeys(&l.config.Network.UnixSockets),
		poolKeys("gossip_lan.", &l.config.Gossip.LAN), poolKeys("gossip_wan.", &l.config.Gossip.WAN),
		tlsKeys("tls.defaults.", &l.tlsDefaults),
		tlsKeys("tls.internal_rpc.", &l.config.TLS.InternalRPC),
		tlsKeys("tls.https.", &l.config.TLS.HTTPS),
	} {
		maps.Copy(all, group)
	}
	delete(all, "tls.https.verify_server_hostname")
	return all
}

// aliases maps Consul's older keys to their current names.
func aliases() map[string]string {
	return map[string]string{
		"ui":      "ui_config.enabled",
		"service": "services",
		"check":   "checks",

		"acl.auth_methods": "acl.auth_method",

		"http_config.read_header_timeout": "limits.http_header_timeout",

		"ca_file":                "tls.defaults.ca_file",
		"ca_path":                "tls.defaults.ca_path",
		"cert_file":              "tls.defaults.cert_file",
		"key_file":               "tls.defaults.key_file",
		"tls_min_version":        "tls.defaults.tls_min_version",
		"tls_cipher_suites":      "tls.defaults.tls_cipher_suites",
		"verify_incoming":        "tls.defaults.verify_incoming",
		"verify_outgoing":        "tls.defaults.verify_outgoing",
		"verify_incoming_rpc":    "tls.internal_rpc.verify_incoming",
		"verify_incoming_https":  "tls.https.verify_incoming",
		"verify_server_hostname": "tls.internal_rpc.verify_server_hostname",

		"acl_default_policy":         "acl.default_policy",
		"acl_down_policy":            "acl.down_policy",
		"acl_ttl":                    "acl.token_ttl",
		"acl_enable_key_list_policy": "acl.enable_key_list_policy",
		"acl_master_token":           "acl.tokens.initial_management",
		"acl_agent_master_token":     "acl.tokens.agent_recovery",
		"acl_token":                  "acl.tokens.default",
		"acl_agent_token":            "acl.tokens.agent",
		"acl_replication_token":      "acl.tokens.replication",
		"acl.tokens.master":          "acl.tokens.initial_management",
		"acl.tokens.agent_master":    "acl.tokens.agent_recovery",
	}
}

func (l *loader) agentKeys() map[string]reader {
	c := l.config
	return map[string]reader{
		"node_name":          text(&c.Node.Name),
		"node_id":            text(&c.Node.ID),
		"node_meta":          mapping(&c.Node.Meta, asText),
		"datacenter":         text(&c.Datacenter),
		"primary_datacenter": text(&c.PrimaryDatacenter),
		"data_dir":           path(&c.DataDir),
		"pid_file":           path(&c.PIDFile),
		"partition":          onlyDefault,

		"leave_on_terminate":           boolean(&c.Leave.OnTerminate),
		"skip_leave_on_interrupt":      boolean(&c.Leave.SkipOnInterrupt),
		"rejoin_after_leave":           boolean(&c.Leave.RejoinAfter),
		"performance.leave_drain_time": duration(&c.Leave.DrainTime),

		"log_level":            set(&c.Log.Level, parsed("trace, debug, info, warn or error", parseLogLevel)),
		"log_json":             boolean(&c.Log.JSON),
		"log_file":             path(&c.Log.File),
		"log_rotate_bytes":     between(&c.Log.RotateBytes, 0, math.MaxInt),
		"log_rotate_duration":  interval(&c.Log.RotateDuration),
		"log_rotate_max_files": atLeast(&c.Log.RotateMaxFiles, -1),

		"telemetry.metrics_prefix": text(&c.Telemetry.MetricsPrefix),

		"services":                    list(&c.Services, l.asService),
		"checks":                      list(&c.Checks, l.asNodeCheck),
		"watches":                     list(&c.Watches, asWatch),
		"enable_script_checks":        boolean(&c.Health.ScriptChecks),
		"enable_local_script_checks":  boolean(&c.Health.LocalScriptChecks),
		"check_update_interval":       duration(&c.Health.UpdateInterval),
		"enable_agent_tls_for_checks": boolean(&c.Health.AgentTLS),
		"discard_check_output":        boolean(&c.Health.DiscardOutput),
		"check_output_max_size":       atLeast(&c.Health.OutputMaxSize, 1),
	}
}

func parseLogLevel(s string) (hclog.Level, bool) {
	switch strings.ToLower(s) {
	case "":
		return hclog.Info, true
	case "err":
		return hclog.Error, true
	case "warning":
		return hclog.Warn, true
	}
	level := hclog.LevelFromString(s)
	return level, level != hclog.NoLevel && level != hclog.Off
}

func (l *loader) networkKeys() map[string]reader {
	n, p := &l.config.Network, &l.config.Ports
	keys := map[string]reader{
		"advertise_from":           oneOf(&n.AdvertiseFrom, "ec2", "ecs", ""),
		"advertise_ports.serf_lan": port(&n.AdvertisePorts.SerfLAN),
		"advertise_ports.serf_wan": port(&n.AdvertisePorts.SerfWAN),
		"advertise_ports.server":   port(&n.AdvertisePorts.Server),
		"translate_wan_addrs":      boolean(&n.TranslateWANAddrs),

		"ports.dns":      port(&p.DNS),
		"ports.http":     port(&p.HTTP),
		"ports.https":    port(&p.HTTPS),
		"ports.serf_lan": port(&p.SerfLAN),
		"ports.serf_wan": port(&p.SerfWAN),
		"ports.server":   port(&p.Server),
	}
	// Templates are evaluated last, so that one that is overridden cannot fail.
	for _, key := range []string{
		"bind_addr", "advertise_addr", "advertise_addr_wan", "serf_lan", "serf_wan",
		"client_addr", "addresses.dns", "addresses.http", "addresses.https",
	} {
		keys[key] = func(v value) (err error) {
			l.addresses[key], err = asText(v)
			return err
		}
	}
	return keys
}

func (l *loader) clusterKeys() map[string]reader {
	c := l.config
	return map[string]reader{
		"server":           boolean(&c.Server),
		"bootstrap":        boolean(&l.bootstrap),
		"bootstrap_expect": atLeast(&c.BootstrapExpect, 0),
		"cluster_id":       text(&c.ClusterID),

		"start_join":                 l.sources(&c.JoinLAN.Start),
		"retry_join":                 l.sources(&c.JoinLAN.Retry),
		"retry_interval":             interval(&c.JoinLAN.RetryInterval),
		"retry_max":                  atLeast(&c.JoinLAN.RetryMax, 0),
		"start_join_wan":             l.sources(&c.JoinWAN.Start),
		"retry_join_wan":             l.sources(&c.JoinWAN.Retry),
		"retry_interval_wan":         interval(&c.JoinWAN.RetryInterval),
		"retry_max_wan":              atLeast(&c.JoinWAN.RetryMax, 0),
		"enable_remote_exec_sources": boolean(&c.EnableRemoteExecSources),

		"reconnect_timeout":     interval(&c.Gossip.ReconnectTimeoutLAN),
		"reconnect_timeout_wan": interval(&c.Gossip.ReconnectTimeoutWAN),
		"disable_coordinates":   boolean(&c.Gossip.DisableCoordinates),

		"performance.raft_multiplier": c.Raft.readMultiplier(),
		"raft_auto_mend":              boolean(&c.Raft.AutoMend),
		"raft_snapshot_threshold":     count(&c.Raft.SnapshotThreshold),
		"raft_snapshot_interval":      interval(&c.Raft.SnapshotInterval),
		"raft_trailing_logs":          count(&c.Raft.TrailingLogs),

		"autopilot.cleanup_dead_servers":      boolean(&c.Autopilot.CleanupDeadServers),
		"autopilot.last_contact_threshold":    interval(&c.Autopilot.LastContactThreshold),
		"autopilot.max_trailing_logs":         atLeast(&c.Autopilot.MaxTrailingLogs, 0),
		"autopilot.min_quorum":                atLeast(&c.Autopilot.MinQuorum, 0),
		"autopilot.server_stabilization_time": duration(&c.Autopilot.ServerStabilizationTime),

		"performance.rpc_hold_timeout": duration(&c.Query.RPCHoldTimeout),
		"default_query_time":           interval(&c.Query.DefaultTime),
		"max_query_time":               interval(&c.Query.MaxTime),
		"session_ttl_min":              duration(&c.Query.SessionTTLMin),
	}
}

func poolKeys(prefix string, p *Pool) map[string]reader {
	return map[string]reader{
		prefix + "gossip_nodes":    count(&p.GossipNodes),
		prefix + "gossip_interval": interval(&p.GossipInterval),
		prefix + "probe_interval":  interval(&p.ProbeInterval),
		prefix + "probe_timeout":   interval(&p.ProbeTimeout),
		prefix + "retransmit_mult": count(&p.RetransmitMult),
		prefix + "suspicion_mult":  count(&p.SuspicionMult),
	}
}

func (l *loader) interfaceKeys() map[string]reader {
	h, d := &l.config.HTTP, &l.config.DNS
	return map[string]reader{
		"ui_config.enabled":                 boolean(&h.UI),
		"enable_debug":                      boolean(&h.EnableDebug),
		"http_config.response_headers":      responseHeaders(&h.ResponseHeaders),
		"http_config.block_endpoints":       list(&h.BlockEndpoints, parsed(`a path such as "/v1/kv"`, parseEndpoint)),
		"http_config.allow_write_http_from": list(&h.AllowWriteFrom, parsed(`a network such as "10.0.0.0/8"`, parseNetwork)),
		"http_config.max_header_bytes":      count(&h.MaxHeaderBytes),
		"http_config.allowed_origins":       list(&h.AllowedOrigins, parsed(`an origin such as "https://example.com", or "*"`, parseOrigin)),
		"http_config.allowed_hosts":         list(&h.AllowedHosts, parsed(`a host name without a port, or "*"`, parseHost)),

		"domain":                         text(&d.Domain),
		"alt_domain":                     text(&d.AltDomain),
		"recursors":                      l.recursors(&d.Recursors),
		"dns_config.allow_stale":         boolean(&d.AllowStale),
		"dns_config.max_stale":           duration(&d.MaxStale),
		"dns_config.node_ttl":            duration(&d.NodeTTL),
		"dns_config.service_ttl":         mapping(&d.ServiceTTL, asDuration),
		"dns_config.enable_truncate":     boolean(&d.EnableTruncate),
		"dns_config.only_passing":        boolean(&d.OnlyPassing),
		"dns_config.recursor_timeout":    interval(&d.RecursorTimeout),
		"dns_config.udp_answer_limit":    atLeast(&d.UDPAnswerLimit, 0),
		"dns_config.a_record_limit":      atLeast(&d.ARecordLimit, 0),
		"dns_config.disable_compression": boolean(&d.DisableCompression),
		"dns_config.soa.refresh":         atLeast(&d.SOA.Refresh, 0),
		"dns_config.soa.retry":           atLeast(&d.SOA.Retry, 0),
		"dns_config.soa.expire":          atLeast(&d.SOA.Expire, 0),
		"dns_config.soa.min_ttl":         atLeast(&d.SOA.MinTTL, 0),

		"dns_config.enable_additional_node_meta_txt": boolean(&d.NodeMetaTXT),
	}
}

func (l *loader) limitKeys() map[string]reader {
	m := &l.config.Limits
	return map[string]reader{
		"limits.http_max_conns_per_client": connections(&m.HTTPMaxConnsPerClient),
		"limits.http_max_body_size":        atLeast(&m.HTTPMaxBodySize, 1),
		"limits.http_header_timeout":       interval(&m.HTTPHeaderTimeout),
		"limits.https_handshake_timeout":   interval(&m.HTTPSHandshakeTimeout),
		"limits.rpc_handshake_timeout":     interval(&m.RPCHandshakeTimeout),
		"limits.rpc_max_conns_per_client":  connections(&m.RPCMaxConnsPerClient),
		"limits.rpc_max_frame_size":        atLeast(&m.RPCMaxFrameSize, 1),
		"limits.rpc_rate":                  rate(&m.RPCRate),
		"limits.rpc_max_burst":             atLeast(&m.RPCMaxBurst, 1),
		"limits.kv_max_value_size":         atLeast(&m.KVMaxValueSize, 1),
		"limits.txn_max_req_len":           atLeast(&m.TxnMaxReqLen, 1),
		"limits.txn_max_ops":               atLeast(&m.TxnMaxOps, 1),
		"limits.json_max_depth":            atLeast(&m.JSONMaxDepth, 1),
		"limits.filter_max_depth":          between(&m.FilterMaxDepth, 1, filter.MaxNesting),
		"limits.request_limits.mode":       oneOf(&m.Requests.Mode, "disabled", "permissive", "enforcing"),
		"limits.request_limits.read_rate":  rate(&m.Requests.ReadRate),
		"limits.request_limits.write_rate": rate(&m.Requests.WriteRate),
	}
}

func (l *loader) securityKeys() map[string]reader {
	c, a := l.config, &l.config.ACL
	return map[string]reader{
		"encrypt":                 text(&l.encrypt),
		"encrypt_file":            path(&l.encryptFile),
		"encrypt_verify_incoming": boolean(&c.Gossip.VerifyIncoming),
		"encrypt_verify_outgoing": boolean(&c.Gossip.VerifyOutgoing),
		"disable_keyring_file":    boolean(&c.Gossip.DisableKeyringFile),

		"cluster_secret_file":    path(&l.secretFile),
		"serf_lan_allowed_cidrs": networks(&c.Gossip.AllowedLAN),
		"serf_wan_allowed_cidrs": networks(&c.Gossip.AllowedWAN),
		"acl.auth_method":        list(&c.AuthMethods, l.asAuthMethod),

		"server_name":            text(&c.TLS.ServerName),
		"auto_encrypt.tls":       boolean(&c.AutoEncrypt.TLS),
		"auto_encrypt.allow_tls": boolean(&c.AutoEncrypt.AllowTLS),
		"auto_encrypt.dns_san":   texts(&c.AutoEncrypt.DNSSAN),
		"auto_encrypt.ip_san":    list(&c.AutoEncrypt.IPSAN, parsed("an IP address", parseIP)),

		// This older key is not an alias: it also switches ACLs on.
		"acl_datacenter": text(&l.aclDatacenter),

		"acl.enabled":                   boolean(&a.Enabled),
		"acl.default_policy":            oneOf(&a.DefaultPolicy, "allow", "deny"),
		"acl.down_policy":               oneOf(&a.DownPolicy, "allow", "deny", "extend-cache", "async-cache"),
		"acl.token_ttl":                 duration(&a.TokenTTL),
		"acl.enable_key_list_policy":    boolean(&a.EnableKeyListPolicy),
		"acl.enable_token_persistence":  boolean(&a.EnableTokenPersistence),
		"acl.tokens.initial_management": text(&a.Tokens.InitialManagement),
		"acl.tokens.agent_recovery":     text(&a.Tokens.AgentRecovery),
		"acl.tokens.default":            text(&a.Tokens.Default),
		"acl.tokens.agent":              text(&a.Tokens.Agent),
		"acl.tokens.dns":                text(&a.Tokens.DNS),
		"acl.tokens.replication":        text(&a.Tokens.Replication),

		"acl.tokens.config_file_service_registration": text(&a.Tokens.ConfigFileRegistration),
	}
}

func tlsKeys(prefix string, p *TLSProtocol) map[string]reader {
	return map[string]reader{
		prefix + "ca_file":                path(&p.CAFile),
		prefix + "ca_path":                path(&p.CAPath),
		prefix + "cert_file":              path(&p.CertFile),
		prefix + "key_file":               path(&p.KeyFile),
		prefix + "tls_min_version":        set(&p.MinVersion, asTLSVersion),
		prefix + "tls_cipher_suites":      set(&p.CipherSuites, asCipherSuites),
		prefix + "verify_incoming":        boolean(&p.VerifyIncoming),
		prefix + "verify_outgoing":        boolean(&p.VerifyOutgoing),
		prefix + "verify_server_hostname": boolean(&p.VerifyServerHostname),
	}
}
