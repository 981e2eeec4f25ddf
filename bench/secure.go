package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"example.com/muster/bench/internal/cluster"
	"example.com/muster/bench/internal/load"
	"example.com/muster/internal/pki"
)

// secureHCL turns everything on, with keys that both products read. Only the set-up goes by the default token.
const secureHCL = `
encrypt = "YmVuY2htYXJrIGdvc3NpcCBrZXksIDMyIGJ5dGVzLi4="
ca_file = "%[1]s/ca.pem"
cert_file = "%[1]s/cert.pem"
key_file = "%[1]s/key.pem"
verify_incoming_rpc = true
verify_outgoing = true
verify_server_hostname = true
primary_datacenter = "dc1"
acl {
  enabled = true
  default_policy = "deny"
  down_policy = "async-cache"
  tokens {
    master = "%[2]s"
    default = "%[2]s"
  }
}
`

// secured is p with TLS between agents, gossip encryption and ACLs.
func (b *bench) secured(p cluster.Product) (cluster.Product, error) {
	expiry := time.Now().AddDate(0, 0, 1)
	ca, err := pki.NewCA(pki.CAOptions{Name: "bench", NotAfter: expiry})
	if err != nil {
		return p, err
	}
	pair, err := ca.Issue(pki.Leaf{Name: "server.dc1.consul", DNSNames: []string{"server.dc1.consul"}, NotAfter: expiry})
	for file, text := range map[string]string{"ca.pem": ca.Cert, "cert.pem": pair.Cert, "key.pem": pair.Key} {
		if err == nil {
			err = os.WriteFile(filepath.Join(b.dir, file), []byte(text), 0o600)
		}
	}
	p.HCL += fmt.Sprintf(secureHCL, b.dir, tokenSecret(0, 0))
	return p, err
}

func tokenSecret(set, i int) string { return fmt.Sprintf("be0c0000-0000-4000-8%03d-%012d", set, i) }

// withTokens sends a workload's requests with so many tokens, which share one policy.
func withTokens(set, count int, w workload) workload {
	return func(ctx context.Context, c *cluster.Cluster) (load.Target, []load.Request, error) {
		target, list, err := w(ctx, c)
		if err != nil {
			return target, nil, err
		}
		const rules = `key_prefix "read/" { policy = "read" } key_prefix "write/" { policy = "write" } service "web" { policy = "read" } node_prefix "" { policy = "read" }`
		policy := load.HTTP("PUT", "/v1/acl/policy", fmt.Sprintf(`{"Name":"set-%d","Rules":%q}`, set, rules), load.Any)
		if _, err := c.Leader.HTTP().Once(ctx, policy, load.Patience); err != nil {
			return target, nil, err
		}
		if err := c.Leader.HTTP().Each(ctx, count, 64, func(i int) load.Request {
			return load.HTTP("PUT", "/v1/acl/token", fmt.Sprintf(`{"SecretID":%q,"Policies":[{"Name":"set-%d"}]}`, tokenSecret(set, i), set), load.Any)
		}); err != nil {
			return target, nil, err
		}
		with := requests(max(count, len(list)), func(i int) load.Request { return list[i%len(list)].WithToken(tokenSecret(set, i%count)) })
		// Each token is used once first, so that a product's cache of them is warm.
		return target, with, target.Each(ctx, count, 64, func(i int) load.Request { return with[i] })
	}
}
