package config

import (
	"crypto/tls"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/internal/netaddr"
	"example.com/muster/internal/model"
)

func endpoint(bind, advertise string) Endpoint {
	return Endpoint{netip.MustParseAddrPort(bind), netip.MustParseAddrPort(advertise)}
}

func TestDefaults(t *testing.T) {
	got, warnings := mustLoadWith(t, testOptions())
	want := Default()
	want.DataDir, want.Node.Name = "data", "host"
	addr := netip.MustParseAddr("192.168.1.7")
	want.Network = Network{
		SerfLAN:       endpoint("0.0.0.0:8301", "192.168.1.7:8301"),
		RPC:           endpoint("0.0.0.0:8300", "192.168.1.7:8300"),
		HTTP:          []Listener{{Addr: netip.MustParseAddrPort("127.0.0.1:8500")}},
		DNS:           []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:8600")},
		AdvertiseAddr: addr, AdvertiseAddrWAN: addr,
		Choice: "chose 192.168.1.7 (eth1) because its interface carries the default route; passed over 10.0.0.5 (eth0); set advertise_addr to use another",
	}
	equal(t, got, want)
	equal(t, warnings, nil)
}

func TestRoles(t *testing.T) {
	server := mustLoad(t, "-server", "-bootstrap")
	equal(t, server.BootstrapExpect, 1)
	equal(t, server.Leave, Leave{SkipOnInterrupt: true, DrainTime: 5 * time.Second})
	equal(t, server.Network.SerfWAN, endpoint("0.0.0.0:8302", "192.168.1.7:8302"))
	equal(t, mustLoad(t, "-server", "-serf-wan-port=-1").Network.SerfWAN, Endpoint{})
	equal(t, mustLoad(t, "-server", "-hcl", "leave_on_terminate = true").Leave.OnTerminate, true)

	dev := mustLoad(t, "-dev")
	equal(t, []any{dev.Server, dev.BootstrapExpect, dev.HTTP.UI, dev.DataDir}, []any{true, 1, true, ""})
	equal(t, dev.Network.RPC, endpoint("127.0.0.1:8300", "127.0.0.1:8300"))
}

func TestECSCommand(t *testing.T) {
	options := testOptions("CONSUL_DATA_DIR", "", "XDG_STATE_HOME", "state", "LocalAppData", "state")
	c, warnings := mustLoadWith(t, options, "-server", "-client=0.0.0.0", "-bootstrap-expect=3", "-datacenter=eu-west-1",
		`-retry-join="provider=aws tag_key=aws:autoscaling:groupName tag_value=ecs_cluster"`, "-log-level=TRACE")
	equal(t, fmt.Sprint(c.JoinLAN.Retry), "[provider=aws tag_key=aws:autoscaling:groupName tag_value=ecs_cluster]")
	equal(t, []any{c.BootstrapExpect, c.Datacenter, c.PrimaryDatacenter, c.Log.Level}, []any{3, "eu-west-1", "eu-west-1", hclog.Trace})
	equal(t, c.DataDir, filepath.Join("state", "muster"))
	if len(warnings) != 2 {
		t.Fatalf("got warnings %q", warnings)
	}
	wantWarning(t, warnings[:1], "-retry-join: retry_join item 1:")
	wantWarning(t, warnings[1:], "data_dir is not set")

	_, _, err := Load(Flags{}, testOptions("CONSUL_DATA_DIR", ""))
	wantError(t, err, "data_dir is not set")
}

func TestPrecedenceAndMerging(t *testing.T) {
	inDir(t,
		"d/b.JSON", `{"node_name": "b", "datacenter": "B", "retry_join": ["10.0.0.2"], "ports": {"dns": 53}, "node_meta": {"x": "b"}, "domain": null}`,
		"d/a.hcl", `node_name = "a" datacenter = "a" domain = "a" retry_join = ["10.0.0.1"] ports { http = 80 } node_meta { x = "a" y = "a" } server = true`,
		"d/._a.hcl", "\x00\x05", "d/notes.md", "?", "d/sub.hcl/c.hcl", "?", "d/empty.json", "",
		"last", `retry_join = "10.0.0.3" log_level = "err"`)
	options := testOptions("CONSUL_LOCAL_CONFIG", `{"domain": "env", "alt_domain": "env", "retry_join": ["10.0.0.8"]}`)
	c, _ := mustLoadWith(t, options, "-hcl", `log_level = "warn"`, "-log-level=debug", "-node=flag", "-server=false",
		"-config-dir=d", "-config-file=last", "-retry-join=10.0.0.9", "-node-meta=y:flag", "-node-meta=z:a:b")

	equal(t, []any{c.Node.Name, c.Datacenter, c.DNS.Domain, c.DNS.AltDomain, c.Log.Level, c.Server}, []any{"flag", "b", "a.", "env.", hclog.Warn, false})
	equal(t, fmt.Sprint(c.JoinLAN.Retry), "[10.0.0.9 10.0.0.8 10.0.0.1 10.0.0.2 10.0.0.3]")
	equal(t, c.Node.Meta, map[string]string{"x": "b", "y": "flag", "z": "a:b"})
	equal(t, c.Ports, Ports{DNS: 53, HTTP: 80, SerfLAN: 8301, Server: 8300})
	equal(t, len(c.Files), 4)
}

func TestAddresses(t *testing.T) {
	n := mustLoad(t, "-server", `-bind={{ GetPrivateInterfaces | include "network" "10.0.0.0/8" | attr "address" }}`,
		`-client=127.0.0.1 [::1] {{ GetInterfaceIP "eth1" }} ::1`, "-serf-wan-bind=0.0.0.0", "-advertise-wan=203.0.113.4",
		"-hcl", `addresses { http = "unix:///run/api.sock 127.0.0.2" } advertise_ports { serf_lan = 9301 }`).Network
	equal(t, n.SerfLAN, endpoint("10.0.0.5:8301", "10.0.0.5:9301"))
	equal(t, n.SerfWAN, endpoint("0.0.0.0:8302", "203.0.113.4:8302"))
	equal(t, fmt.Sprint(n.DNS), "[127.0.0.1:8600 [::1]:8600 192.168.1.7:8600]")
	equal(t, fmt.Sprint(n.HTTP, n.HTTP[0].Network(), n.HTTP[1].Network()), "[/run/api.sock 127.0.0.2:8500]unixtcp")
	equal(t, n.Choice, "")

	c := mustLoad(t, "-http-port=-1", "-recursor=10.0.0.2", "-recursor=::1", "-recursor=dns.example:54", "-retry-join={{ GetPrivateIPs }}")
	equal(t, c.Network.HTTP, nil)
	equal(t, c.DNS.Recursors, []string{"10.0.0.2:53", "[::1]:53", "dns.example:54"})
	equal(t, fmt.Sprint(c.JoinLAN.Retry), "[10.0.0.5 192.168.1.7]")

	c, _ = mustLoadWith(t, testOptions("CONSUL_BIND_INTERFACE", "eth0"))
	equal(t, c.Network.SerfLAN, endpoint("10.0.0.5:8301", "10.0.0.5:8301"))

	public := testOptions()
	public.Machine = netaddr.Static("", iface("eth0", "8.8.4.4/32"))
	_, _, err := Load(Flags{}, public)
	wantError(t, err, "this machine has 8.8.4.4 (eth0). Name the one")
}

func TestAdvertiseFromMetadata(t *testing.T) {
	options := testOptions()
	options.Machine = netaddr.Static("")
	c, _ := mustLoadWith(t, options, "-server", "-advertise-from=ecs", "-hcl", "advertise_ports { server = 7000 }")
	equal(t, c.Network.AdvertiseAddr, netip.Addr{})

	n := c.Network.WithMetadata(netip.MustParseAddr("10.1.1.1"), map[uint16]uint16{8301: 32768, 8300: 32769})
	equal(t, []Endpoint{n.SerfLAN, n.SerfWAN, n.RPC}, []Endpoint{
		endpoint("0.0.0.0:8301", "10.1.1.1:32768"), endpoint("0.0.0.0:8302", "10.1.1.1:8302"), endpoint("0.0.0.0:8300", "10.1.1.1:7000"),
	})
}

func TestGossipKey(t *testing.T) {
	inDir(t, "key", "\uFEFF"+gossipKey+"\r\n", "empty", "")
	want := []byte("0123456789abcdef")
	for _, arg := range []string{"-encrypt=" + gossipKey, "-encrypt-file=key"} {
		c, _ := mustLoadWith(t, testOptions("MUSTER_ENCRYPT", canary), arg)
		equal(t, c.Gossip.Key, want)
	}
	c, _ := mustLoadWith(t, testOptions("MUSTER_ENCRYPT", gossipKey), "-encrypt=")
	equal(t, c.Gossip.Key, want)

	_, _, err := Load(Flags{}, testOptions("MUSTER_ENCRYPT", canary))
	wantError(t, err, "MUSTER_ENCRYPT: the gossip key has 9 bytes")
	_, _, err = Load(parseFlags(t, "-encrypt-file=empty"), testOptions())
	wantError(t, err, "the key in encrypt_file has 0 bytes")
}

func TestTLS(t *testing.T) {
	got := mustLoad(t, "-hcl", `
		tls {
			defaults { ca_file = "new" }
			https { verify_incoming = false cert_file = "web" key_file = "web-key" tls_min_version = "TLSv1_3" }
		}
		ca_file = "old" cert_file = "c" key_file = "k" verify_incoming = true verify_server_hostname = true tls_min_version = "tls11"
		tls_cipher_suites = "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305, TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"`).TLS
	suites := []uint16{tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}
	equal(t, got, TLS{
		InternalRPC: TLSProtocol{
			CAFile: "new", CertFile: "c", KeyFile: "k", MinVersion: tls.VersionTLS11, CipherSuites: suites,
			VerifyIncoming: true, VerifyOutgoing: true, VerifyServerHostname: true,
		},
		HTTPS: TLSProtocol{CAFile: "new", CertFile: "web", KeyFile: "web-key", MinVersion: tls.VersionTLS13, CipherSuites: suites},
	})
}

func TestOlderACLKeys(t *testing.T) {
	older := mustLoad(t, "-hcl", `acl_datacenter = "Main" acl_default_policy = "deny" acl_down_policy = "deny" acl_ttl = "1s" acl_master_token = "m"
		acl_agent_master_token = "r" acl_token = "d" acl_agent_token = "a" acl_replication_token = "p" acl_enable_key_list_policy = true`)
	current := mustLoad(t, "-hcl", `primary_datacenter = "main"
		acl {
			enabled = true default_policy = "deny" down_policy = "deny" token_ttl = "1s" enable_key_list_policy = true
			tokens { initial_management = "m" master = "outranked" agent_master = "r" default = "d" agent = "a" replication = "p" }
		}`)
	equal(t, older, current)
	equal(t, older.ACL.Tokens, Tokens{InitialManagement: "m", AgentRecovery: "r", Default: "d", Agent: "a", Replication: "p"})
}

func TestLimitsAndHTTP(t *testing.T) {
	c := mustLoad(t, "-allow-write-http-from=10.1.2.3/8", "-hcl", `
		limits { kv_max_value_size = 4000000 rpc_rate = -1 rpc_max_conns_per_client = -1 request_limits { mode = "Enforcing" read_rate = 2.5 } }
		http_config { response_headers { "x-frame-options" = "DENY" } allowed_origins = ["HTTPS://Example.com:443/"] }`)
	m := c.Limits
	equal(t, []any{m.HTTPMaxBodySize, m.RPCRate, m.RPCMaxConnsPerClient}, []any{int64(4000000), 0.0, 0})
	equal(t, m.Requests, RequestLimits{Mode: "enforcing", ReadRate: 2.5})
	equal(t, fmt.Sprint(c.HTTP.AllowWriteFrom, c.HTTP.AllowedOrigins, c.HTTP.ResponseHeaders), "[10.0.0.0/8] [https://example.com] map[X-Frame-Options:[DENY]]")
}

func TestDefinitions(t *testing.T) {
	inDir(t, "a.hcl", `
		service {
			name = "web" port = 80 tags = ["a"] enable_tag_override = true meta { Build_ID = 1.10 }
			tagged_addresses "wan" { address = "203.0.113.4" port = 443 }
			weights { passing = 5 }
			check { ttl = "1m" }
			checks = [{ http = "http://localhost/" interval = "5s" header { X_Id = ["1"] } tls_skip_verify = true }]
		}
		check { id = "disk" args = ["df"] interval = "1m" service_id = "web" }
		watches = [{ type = "service" service = "web" tag = "a" passingonly = true args = ["true"] }]`,
		"a.json", `{
		"Service": {
			"Name": "web", "Port": 80, "Tags": ["a"], "enableTagOverride": true, "Meta": {"Build_ID": "1.10"},
			"TaggedAddresses": {"wan": {"Address": "203.0.113.4", "Port": 443}}, "Weights": {"Passing": 5}, "Check": {"TTL": "1m"},
			"Checks": [{"HTTP": "http://localhost/", "Interval": "5s", "Header": {"X_Id": ["1"]}, "TLSSkipVerify": true}]
		},
		"checks": [{"CheckID": "disk", "ScriptArgs": ["df"], "Interval": "1m", "ServiceID": "web"}],
		"watches": [{"type": "service", "service": "web", "tag": ["a"], "passingonly": true, "args": ["true"]}]}`)
	services := []model.ServiceDefinition{{
		Name: "web", Port: 80, Tags: []string{"a"}, EnableTagOverride: true, Meta: map[string]string{"Build_ID": "1.10"},
		TaggedAddresses: map[string]model.ServiceAddress{"wan": {Address: "203.0.113.4", Port: 443}},
		Weights:         &model.Weights{Passing: 5, Warning: 1},
		Checks: []*model.CheckDefinition{
			{HTTP: "http://localhost/", Interval: model.Duration(5 * time.Second), Header: map[string][]string{"X_Id": {"1"}}, TLSSkipVerify: true},
			{TTL: model.Duration(time.Minute)},
		},
	}}
	for _, file := range []string{"a.hcl", "a.json"} {
		c := mustLoad(t, "-enable-local-script-checks", "-config-file", file)
		equal(t, c.Services, services)
		equal(t, c.Checks, []model.CheckDefinition{{ID: "disk", Name: "disk", Args: []string{"df"}, Interval: model.Duration(time.Minute), ServiceID: "web"}})
		equal(t, c.Watches, []model.WatchDefinition{{Type: "service", Service: "web", Tags: []string{"a"}, PassingOnly: true, Args: []string{"true"}}})

		got, warnings, err := LoadServices([]string{file})
		equal(t, err, nil)
		equal(t, got, services)
		wantWarning(t, warnings, "a check outside a service block")
	}

	c, warnings := mustLoadWith(t, testOptions(), "-hcl", "service { name = \"a\" port = 1 }\nservice { name = \"b\" }\nservices { name = \"a\" port = 2 }")
	equal(t, c.Services, []model.ServiceDefinition{{Name: "b"}, {Name: "a", Port: 2}})
	wantWarning(t, warnings, ":3: this service replaces the one at -hcl #1:1")

	_, _, err := LoadServices([]string{t.TempDir()})
	wantError(t, err, "found no service")
}

func TestValidateIgnoresThisMachine(t *testing.T) {
	inDir(t, "a.hcl", `data_dir = "d" bind_addr = "{{ GetInterfaceIP \"ens5\" }}" encrypt_file = "elsewhere" retry_join = ["{{ GetPrivateIP }}"]`,
		"any.hcl", `server = true`, "typo.hcl", `bind_addr = "{{ GetPrivateIp }}"`, "none/readme", "")
	options := testOptions("MUSTER_ENCRYPT", "bad", "CONSUL_LOCAL_CONFIG", "bad")
	options.Hostname = func() (string, error) { panic("asked for the host name") }
	options.Machine.Interfaces = func() ([]netaddr.Interface, error) { panic("asked for the interfaces") }

	warnings, err := Validate([]string{"a.hcl"}, options)
	equal(t, []any{warnings, err}, []any{[]Warning(nil), nil})
	warnings, err = Validate([]string{"any.hcl"}, options)
	equal(t, err, nil)
	wantWarning(t, warnings, "data_dir is not set")
	_, err = Validate([]string{"typo.hcl"}, options)
	wantError(t, err, `typo.hcl:1: bind_addr has a bad template: unknown template function "GetPrivateIp"`)
	_, err = Validate([]string{"none"}, options)
	wantError(t, err, "found no config file")
	_, err = ValidateFormat([]string{"any.hcl"}, "json", options)
	wantError(t, err, "invalid JSON")
}

func TestWindowsPathArguments(t *testing.T) {
	inDir(t, "conf/a.hcl", `node_name = "found"`, "txt/a.hcl.TXT", "")
	c, warnings := mustLoadWith(t, testOptions(), `-config-dir=conf"`)
	equal(t, c.Node.Name, "found")
	wantWarning(t, warnings, "trailing backslash")

	c, warnings = mustLoadWith(t, testOptions(), `-data-dir=C:\My Data"`)
	equal(t, c.DataDir, `C:\My Data`)
	wantWarning(t, warnings, "-data-dir: removed a stray quote")

	_, _, err := Load(parseFlags(t, `-config-dir=conf" -encrypt=`+canary), testOptions())
	wantError(t, err, "has swallowed the arguments after it")

	_, warnings = mustLoadWith(t, testOptions(), "-config-dir=txt")
	wantWarning(t, warnings, "remove the .TXT")
}

func TestWarnings(t *testing.T) {
	for args, want := range map[string]string{
		`-hcl=connect { enabled = true }`:                     ":1: connect is ignored: Muster has no service mesh",
		`-hcl=telemetry { statsd_address = "x" }`:             "telemetry.statsd_address is ignored",
		`-hcl=auto_config { auth_method = "m" }`:              "does nothing until auto_config.enabled",
		`-hcl=service { name = "a" connect { sidecar = 1 } }`: "service.connect is ignored",
		`-hcl=acl { default_policy = "deny" }`:                "protects nothing",
		`-hcl=acl { enable_token_replication = false }`:       "are always replicated",
		`-hcl=acl { policy_ttl = "1m" }`:                      "acl.policy_ttl is ignored",
		`-hcl=snapshot_agent { snapshot { retain = 3 } }`:     "snapshot_agent is ignored",
		`-hcl=performance { raft_multiplier = 0 }`:            "the default of 2 applies",
		`-hcl=partition = "default" segments = []`:            "segments is ignored",
		`-grpc-port=8502`:                                     "-grpc-port: ports.grpc is ignored",
		`-server|-bootstrap-expect=4`:                         "is even",
		`-retry-join-wan=10.0.0.1`:                            "only servers",
		`-retry-join=`:                                        "is empty",
		`-retry-interval=0s`:                                  "the default of 30s applies",
		`-node=a b`:                                           "cannot be looked up in DNS",
		`-enable-script-checks`:                               "without ACLs",
	} {
		_, warnings := mustLoadWith(t, testOptions(), strings.Split(args, "|")...)
		wantWarning(t, warnings, want)
	}
	_, warnings := mustLoadWith(t, testOptions(), "-hcl", "disable_update_check = true ui = true")
	equal(t, warnings, nil)
}
