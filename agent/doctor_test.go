package agent

import (
	"strings"
	"testing"

	"example.com/muster/agent/config"
)

func TestDoctorKnowsWhichPortsAreUnauthenticated(t *testing.T) {
	const key, deny = `encrypt = "QUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUE="`, `acl { enabled = true, default_policy = "deny" }`
	for _, tc := range []struct {
		hcl                    []string
		dnsToken, defaultToken bool
		want                   string
	}{
		{nil, false, false, "gossip, WAN gossip, RPC, HTTP, DNS"},
		{[]string{key, deny}, false, false, "RPC"},
		{[]string{key, deny}, true, false, "RPC, DNS"},
		{[]string{key, deny}, false, true, "RPC, HTTP, DNS"},
		{[]string{key, deny, `recursors = ["127.0.0.1"]`}, false, false, "RPC, DNS"},
		{[]string{key, "encrypt_verify_incoming = false", "acl { enabled = true }"}, false, false, "gossip, WAN gossip, RPC, HTTP, DNS"},
		{[]string{key, `ports { http = -1, dns = -1, https = 8501 }`, `tls { defaults { verify_incoming = true, ca_file = "a", cert_file = "b", key_file = "c" } }`}, false, false, ""},
	} {
		c, _, err := config.Load(config.Flags{Dev: true, HCL: tc.hcl}, config.Options{Getenv: func(string) string { return "" }})
		if err != nil {
			t.Fatal(err)
		}
		var open []string
		for _, p := range portsOf(c, aclSettings(c), tc.dnsToken, tc.defaultToken) {
			if p.Guard == "" {
				open = append(open, p.Use)
			}
		}
		if got := strings.Join(open, ", "); got != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}
