package config

import (
	"flag"
	"strings"
)

// Flags holds an agent's command line. The zero value is an empty one.
type Flags struct {
	// Paths lists config files and directories, in order.
	Paths []string
	// Format, if set, is "hcl" or "json", whatever the files' extensions.
	Format string
	// HCL lists fragments of config that outrank everything else.
	HCL []string
	Dev bool

	settings []flagSetting
}

// flagSetting is one use of a flag. Its text is checked by Load, because the
// flag package would quote a bad value, which may be a secret.
type flagSetting struct {
	flagSpec
	text string
}

type flagKind int

const (
	flagValue flagKind = iota
	flagSwitch
	flagPath
	// flagList values, as in Consul, come before those of the files.
	flagList
	flagPair
)

// flagSpec ties a flag to the key that it sets.
type flagSpec struct {
	name, key string
	kind      flagKind
	usage     string
}

// Register defines the agent's flags on fs.
func (f *Flags) Register(fs *flag.FlagSet) {
	appendTo := func(to *[]string) func(string) error {
		return func(s string) error {
			*to = append(*to, s)
			return nil
		}
	}
	fs.Func("config-file", "Read this HCL or JSON `file`. May be repeated.", appendTo(&f.Paths))
	fs.Func("config-dir", "Read the .hcl and .json files in this `directory`, in order of name. May be repeated.", appendTo(&f.Paths))
	fs.StringVar(&f.Format, "config-format", "", "Read every config file in this `format`, hcl or json, whatever its extension.")
	fs.Func("hcl", "A `fragment` of HCL that outranks files and other flags. May be repeated.", appendTo(&f.HCL))
	fs.BoolVar(&f.Dev, "dev", false, "Run a single throwaway server on 127.0.0.1, in memory, with the UI.")

	for _, spec := range flagSpecs() {
		record := func(s string) error {
			f.settings = append(f.settings, flagSetting{spec, s})
			return nil
		}
		if spec.kind == flagSwitch {
			fs.BoolFunc(spec.name, spec.usage, record)
		} else {
			fs.Func(spec.name, spec.usage, record)
		}
	}
}

func flagSpecs() []flagSpec {
	const ignored, refused = "Accepted from Consul, and ignored.", "Accepted from Consul only when empty."
	return []flagSpec{
		{"server", "server", flagSwitch, "Run as a server."},
		{"bootstrap", "bootstrap", flagSwitch, "The same as -bootstrap-expect=1."},
		{"bootstrap-expect", "bootstrap_expect", flagValue, "Found a cluster once this `number` of servers have met."},
		{"cluster-id", "cluster_id", flagValue, "Belong only to the cluster with this `ID`."},
		{"datacenter", "datacenter", flagValue, "The datacenter's `name` (default dc1)."},
		{"data-dir", "data_dir", flagPath, "The `directory` that holds the agent's state."},
		{"pid-file", "pid_file", flagPath, "Write the process ID to this `file`."},
		{"node", "node_name", flagValue, "The node's `name`, unique in the cluster (default: the host name)."},
		{"node-id", "node_id", flagValue, "The node's `UUID` (default: random, kept in the data directory)."},
		{"node-meta", "node_meta", flagPair, "A `key:value` pair of node metadata. May be repeated."},

		{"bind", "bind_addr", flagValue, "The `address` to listen on for other agents (default 0.0.0.0)."},
		{"advertise", "advertise_addr", flagValue, "The `address` at which other agents reach this one."},
		{"advertise-wan", "advertise_addr_wan", flagValue, "The `address` at which other datacenters reach this agent."},
		{"advertise-from", "advertise_from", flagValue, "Take the advertised address from this metadata `service`: ec2 or ecs."},
		{"client", "client_addr", flagValue, "The `addresses` to listen on for HTTP and DNS (default 127.0.0.1)."},
		{"serf-lan-bind", "serf_lan", flagValue, "The `address` to listen on for LAN gossip (default: -bind)."},
		{"serf-wan-bind", "serf_wan", flagValue, "The `address` to listen on for WAN gossip (default: -bind)."},
		{"dns-port", "ports.dns", flagValue, "The DNS `port`, or -1 for none (default 8600)."},
		{"http-port", "ports.http", flagValue, "The HTTP `port`, or -1 for none (default 8500)."},
		{"https-port", "ports.https", flagValue, "The HTTPS `port` (default: none)."},
		{"serf-lan-port", "ports.serf_lan", flagValue, "The LAN gossip `port` (default 8301)."},
		{"serf-wan-port", "ports.serf_wan", flagValue, "The WAN gossip `port`, or -1 for none (default 8302)."},
		{"server-port", "ports.server", flagValue, "The server RPC `port` (default 8300)."},

		{"join", "start_join", flagList, "An address or other `source` to join once, at start. May be repeated."},
		{"join-wan", "start_join_wan", flagList, "A `source` of WAN servers to join once, at start. May be repeated."},
		{"retry-join", "retry_join", flagList, "An address, name, provider=... or exec=... `source` to keep trying. May be repeated."},
		{"retry-join-wan", "retry_join_wan", flagList, "A `source` of WAN servers to keep trying. May be repeated."},
		{"retry-interval", "retry_interval", flagValue, "The longest `duration` between look-ups (default 30s)."},
		{"retry-interval-wan", "retry_interval_wan", flagValue, "The longest `duration` between WAN look-ups (default 30s)."},
		{"retry-max", "retry_max", flagValue, "Exit if not joined after this `number` of retry intervals (default: never)."},
		{"retry-max-wan", "retry_max_wan", flagValue, "Exit if the WAN is not joined after this `number` of retry intervals (default: never)."},
		{"rejoin", "rejoin_after_leave", flagSwitch, "Rejoin the members last known, even after a leave."},

		{"encrypt", "encrypt", flagValue, "The gossip `key`. Others can see a command line: prefer -encrypt-file or MUSTER_ENCRYPT."},
		{"encrypt-file", "encrypt_file", flagPath, "Read the gossip key from this `file`."},
		{"cluster-secret-file", "cluster_secret_file", flagPath, "On a server: close the cluster with the secret in this `file`."},
		{"serf-lan-allowed-cidrs", "serf_lan_allowed_cidrs", flagValue, "The `networks` that may gossip, separated by commas (default: all)."},
		{"serf-wan-allowed-cidrs", "serf_wan_allowed_cidrs", flagValue, "The `networks` that may gossip in the WAN pool (default: all)."},
		{"disable-keyring-file", "disable_keyring_file", flagSwitch, "Do not save the gossip keyring to disk."},
		{"enable-script-checks", "enable_script_checks", flagSwitch, "Allow script checks from config files and from the API."},
		{"enable-local-script-checks", "enable_local_script_checks", flagSwitch, "Allow script checks from config files."},
		{"allow-write-http-from", "http_config.allow_write_http_from", flagList, "Take HTTP writes only from this `network`. May be repeated."},

		{"ui", "ui_config.enabled", flagSwitch, "Serve the web UI at /ui/."},
		{"domain", "domain", flagValue, "The DNS `domain` to answer for (default consul)."},
		{"alt-domain", "alt_domain", flagValue, "A second DNS `domain` to answer for."},
		{"recursor", "recursors", flagList, "The `address` of a DNS server for all other names. May be repeated."},
		{"check_output_max_size", "check_output_max_size", flagValue, "Keep this many `bytes` of a check's output (default 4096)."},
		{"default-query-time", "default_query_time", flagValue, "The `duration` of a blocking query that names none (default 5m)."},
		{"max-query-time", "max_query_time", flagValue, "The longest `duration` of a blocking query (default 10m)."},

		{"log-level", "log_level", flagValue, "The log `level`: trace, debug, info, warn or error (default info)."},
		{"log-json", "log_json", flagSwitch, "Log in JSON."},
		{"log-file", "log_file", flagPath, "Also log to this `file`."},
		{"log-rotate-bytes", "log_rotate_bytes", flagValue, "Start a new log file after this many `bytes`."},
		{"log-rotate-duration", "log_rotate_duration", flagValue, "Start a new log file after this `duration` (default 24h)."},
		{"log-rotate-max-files", "log_rotate_max_files", flagValue, "Keep this `number` of old log files: 0 for all, -1 for none."},
		{"syslog", "enable_syslog", flagSwitch, "Also log to the local syslog daemon."},
		{"auto-reload-config", "auto_reload_config", flagSwitch, "Reload when a config file or a certificate changes."},

		{"disable-host-node-id", "disable_host_node_id", flagSwitch, ignored},
		{"grpc-port", "ports.grpc", flagValue, ignored},
		{"grpc-tls-port", "ports.grpc_tls", flagValue, ignored},
		{"non-voting-server", "non_voting_server", flagSwitch, ignored},
		{"primary-gateway", "primary_gateways", flagValue, ignored},
		{"protocol", "protocol", flagValue, ignored},
		{"raft-protocol", "raft_protocol", flagValue, ignored},
		{"read-replica", "read_replica", flagSwitch, ignored},
		{"ui-content-path", "ui_content_path", flagValue, ignored},
		{"ui-dir", "ui_dir", flagValue, ignored},
		{"segment", "segment", flagValue, refused},
	}
}

// readFlags applies either the flags that add to lists, or all the others.
func (l *loader) readFlags(settings []flagSetting, lists bool) {
	counts := map[string]int{}
	for _, s := range settings {
		if lists != (s.kind == flagList) {
			continue
		}
		at := place("-"+s.name, 0)
		v := value{&node{kind: kindString, at: at, text: s.text}, s.key, &l.report}
		switch s.kind {
		case flagPath:
			v.text = l.repairPath(at, s.text)
		case flagList:
			counts[s.key]++
			v.name = itemName(s.key, counts[s.key])
		case flagPair:
			key, text, _ := strings.Cut(s.text, ":")
			v.node = &node{kind: kindBlock, at: at, members: []member{{key, at, &node{kind: kindString, at: at, text: text}}}}
		}
		l.schema.readKey(s.key, at, v)
	}
}
