package config

const (
	noMesh       = "Muster has no service mesh"
	noEnterprise = "it belongs to Consul Enterprise"
)

// absentKeys returns the keys of Consul, up to release 1.22, that Muster lacks.
func absentKeys() map[string]absence {
	table := map[string]absence{
		// Muster never checks for updates, so there is nothing to say.
		"disable_update_check": {},
	}
	ignore := func(why string, keys ...string) {
		for _, key := range keys {
			table[key] = absence{why: why}
		}
	}
	refuse := func(why, key string) { table[key] = absence{why: why, refuse: true} }

	refuse("the audit log records only HTTP requests", "audit.rpc_enabled")
	refuse("Muster has no Sentinel policies", "sentinel")
	refuse("Muster has no network segments", "segment")
	refuse("Muster has no network segments", "segments")
	refuse("set acl.tokens.initial_management, which closes the bootstrap route", "acl.msp_disable_bootstrap")
	refuse(noEnterprise, "acl.tokens.managed_service_provider")
	for key, provider := range map[string]string{"retry_join_ec2": "aws", "retry_join_azure": "azure", "retry_join_gce": "gce"} {
		refuse(`write retry_join = ["provider=`+provider+` …"]`, key)
	}

	ignore(noMesh, "connect", "config_entries", "peering", "xds", "locality", "primary_gateways", "primary_gateways_interval",
		"enable_central_service_config", "enable_xds_load_balancing", "performance.enable_xds_load_balancing", "default_intention_policy",
		"ports.proxy_min_port", "ports.proxy_max_port", "ports.sidecar_min_port", "ports.sidecar_max_port",
		"ports.expose_min_port", "ports.expose_max_port")
	ignore("Muster opens no gRPC port", "ports.grpc", "ports.grpc_tls", "addresses.grpc", "addresses.grpc_tls", "tls.grpc",
		"limits.grpc_max_conns_per_client", "performance.grpc_keepalive_interval", "performance.grpc_keepalive_timeout")
	ignore("the servers save backups themselves: use the backup block, as docs/backup.md shows", "snapshot_agent")
	ignore(noEnterprise, "license_path", "reporting", "read_replica", "non_voting_server", "dns_config.prefer_namespace",
		"autopilot.redundancy_zone_tag", "autopilot.disable_upgrade_migration", "autopilot.upgrade_version_tag")
	ignore("Muster has no link to HCP", "cloud")
	ignore("Muster sends no usage data", "disable_anonymous_signature")
	ignore("node IDs are always random", "disable_host_node_id")
	ignore("Muster never runs commands sent by consul exec", "disable_remote_exec")
	ignore("Muster has its own protocol versions", "protocol", "raft_protocol")
	ignore("Muster chooses its own raft storage and options", "raft_boltdb", "raft_logstore", "raft_prevote_disabled")
	ignore("Go chooses the order of cipher suites", "tls_prefer_server_cipher_suites")
	ignore("every ACL rule is always enforced", "acl_enforce_version_8", "acl.disabled_ttl")
	ignore("changes to policies and roles apply at once", "acl.policy_ttl", "acl.role_ttl")
	ignore("global tokens, with their secrets, are always replicated", "acl.enable_token_replication", "enable_acl_replication")
	ignore("metrics are always served in Prometheus's format too", "telemetry.prometheus_retention_time")
	ignore("Muster sets these deadlines itself", "http_config.read_timeout", "http_config.write_timeout", "http_config.idle_timeout")
	ignore("use advertise_addr and advertise_addr_wan", "tagged_addresses",
		"advertise_addr_ipv4", "advertise_addr_ipv6", "advertise_addr_wan_ipv4", "advertise_addr_wan_ipv6")
	ignore("the built-in UI is served at /ui/ and has no settings", "ui_dir", "ui_content_path", "ui_config.dir",
		"ui_config.content_path", "ui_config.metrics_provider", "ui_config.metrics_provider_files",
		"ui_config.metrics_provider_options_json", "ui_config.metrics_proxy", "ui_config.dashboard_url_templates", "ui_config.hcp_enabled")
	ignore("Muster has no such setting", "advertise_reconnect_timeout", "cache", "discovery_max_stale",
		"disable_http_unprintable_char_filter", "disable_kv_key_validation", "experiments", "rpc", "server_rejoin_age_max",
		"use_streaming_backend", "limits.rpc_client_timeout", "http_config.use_cache",
		"dns_config.use_cache", "dns_config.cache_max_age", "dns_config.recursor_strategy")
	for _, key := range []string{
		"disable_compat_1.9", "disable_per_tenancy_usage_metrics", "enable_host_metrics", "retry_failed_connection", "certificate",
		"circonus_api_app", "circonus_api_token", "circonus_api_url", "circonus_broker_id", "circonus_broker_select_tag",
		"circonus_check_display_name", "circonus_check_force_metric_activation", "circonus_check_id", "circonus_check_instance_id",
		"circonus_check_search_tag", "circonus_check_tags", "circonus_submission_interval", "circonus_submission_url",
	} {
		ignore("Muster has no such setting; docs/metrics.md lists its metrics and sinks", "telemetry."+key)
	}
	return table
}
