package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestNeedsRestart(t *testing.T) {
	const base = `server = true cert_file = "c" key_file = "k" `
	old := mustLoad(t, "-hcl", base)
	for change, want := range map[string][]string{
		`retry_join = ["a"] retry_join_wan = ["b"] retry_interval = "1s" log_level = "warn" node_meta { a = "b" }`: nil,
		`service { name = "a" } check { id = "a" ttl = "1s" } watches { type = "nodes" args = ["x"] }`:             nil,
		`cert_file = "c2" key_file = "k2" ca_file = "ca" acl { tokens { agent = "t" } }`:                           nil,
		`limits { rpc_rate = 5 request_limits { mode = "enforcing" write_rate = 1 } }`:                             nil,

		`ports { http = 80 serf_lan = 9301 dns = 53 }`:  {"ports.dns", "ports.http", "ports.serf_lan"},
		`retry_max_wan = 3 node_name = "other"`:         {"node_name", "retry_max_wan"},
		`encrypt = "` + gossipKey + `"`:                 {"encrypt"},
		`domain = "x" dns_config { soa { retry = 1 } }`: {"domain"},
		`advertise_addr_wan = "10.0.0.5"`:               {"advertise_addr_wan"},
		`cert_file = "" key_file = ""`:                  {"tls.https.cert_file", "tls.internal_rpc.cert_file"},
	} {
		equal(t, NeedsRestart(old, mustLoad(t, "-hcl", base+change)), want)
	}
}

func TestRedacted(t *testing.T) {
	c := mustLoad(t, "-encrypt", gossipKey, "-hcl", strings.ReplaceAll(`
		retry_join = ["provider=aws tag_key=k secret_access_key=§"]
		acl { tokens {
			initial_management = "§" agent_recovery = "§" default = "§" agent = "§" dns = "§" replication = "§" config_file_service_registration = "§"
		} }
		service { name = "web" token = "§" check { http = "http://u:§@localhost/" interval = "1s" } }
		check { id = "c" token = "§" ttl = "1s" }
		watches { type = "nodes" token = "§" args = ["§"] }
		dns_config { service_ttl { "*" = "5s" } }`, "§", canary))
	view := c.Redacted()
	encoded, err := json.Marshal(view)
	if err != nil || strings.Contains(string(encoded), canary) || strings.Contains(string(encoded), gossipKey) {
		t.Errorf("got %s, %v", encoded, err)
	}
	for key, want := range map[string]string{
		"encrypt": "hidden", "acl.tokens.dns": "hidden", "services": "[web]", "retry_interval_wan": "30s", "log_level": "info",
		"dns_config.service_ttl": "map[*:5s]", "addresses.http": "[127.0.0.1:8500]", "advertise_addr": "192.168.1.7",
		"DNSAddrs": "[tcp://127.0.0.1:8600 udp://127.0.0.1:8600]",
	} {
		equal(t, fmt.Sprint(view[key]), want)
	}
}

// TestEveryKeyFillsItsField ties the table of keys to the struct tags, which
// catches a key that is bound to its neighbour's field.
func TestEveryKeyFillsItsField(t *testing.T) {
	readers := newOfflineLoader(Options{}).schema.readers
	for i, s := range Default().settings() {
		if _, ok := readers[s.key]; !ok {
			if s.key != "-dev" && s.key != "tls.https.verify_server_hostname" && !strings.HasPrefix(s.key, "audit.sink.") && s.key != "auto_config.authorization.static" {
				t.Errorf("the tag %q names no key", s.key)
			}
			continue
		}
		var text string
		switch {
		case s.value.Type().String() == "time.Duration":
			text = "47s"
		case s.value.Type().String() == "bool":
			text = fmt.Sprint(!s.value.Bool())
		case s.key == "log_level" || strings.HasSuffix(s.key, "tls_min_version"):
			continue
		case s.key == "syslog_facility":
			text = "local7"
		case strings.HasPrefix(s.key, "telemetry.") && strings.Contains(s.key, "_addr"):
			text = "host:7"
		case s.value.CanInt() || s.value.CanUint() || s.value.CanFloat() || s.value.Type().String() == "string":
			text = "7"
		default:
			continue
		}
		l := newOfflineLoader(Options{})
		l.schema.readKey(s.key, place("test", 1), value{&node{kind: kindString, text: text}, s.key, &l.report})
		if err := l.err(); err != nil {
			wantError(t, err, "must be one of")
			continue
		}
		equal(t, s.key+"="+fmt.Sprint(l.config.settings()[i].value), s.key+"="+text)
	}
}
