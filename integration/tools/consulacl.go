//go:build outside

package tools

import (
	"fmt"
	"net"
	"testing"

	"github.com/hashicorp/consul/api"
)

// ConsulWithACLs starts a lone Consul server that denies by default, and returns a client with its management token.
func ConsulWithACLs(t testing.TB) *api.Client {
	t.Helper()
	addrs := freeAddrs(t, 3)
	port := func(i int) string {
		_, p, _ := net.SplitHostPort(addrs[i])
		return p
	}
	client, err := api.NewClient(&api.Config{Address: addrs[0], Token: "root"})
	check(t, err)
	config := fmt.Sprintf(`disable_update_check = true
		ports { http = %s, serf_lan = %s, server = %s, serf_wan = -1, dns = -1, grpc = -1 }
		acl { enabled = true, default_policy = "deny", enable_key_list_policy = true, tokens { master = "root" } }`,
		port(0), port(1), port(2))
	start(t, []string{find(t, "consul", "consul"), "agent", "-dev", "-bind", "127.0.0.1", "-hcl", config}, func() error {
		_, _, err := client.ACL().PolicyList(nil)
		return err
	})
	return client
}
