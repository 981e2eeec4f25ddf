package agent

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/autoconfig"
	"example.com/muster/agent/internal/tokens"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/clustersecret"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/server"
)

// secretsOf returns a server's cluster secrets, or nil. The config has checked them.
func secretsOf(c *config.Config) clustersecret.Set {
	set, _ := clustersecret.Parse(c.ClusterSecrets)
	return set
}

// authorityOf returns the CA that a server issues its own certificate from, or nil.
func authorityOf(c *config.Config) *tlsconf.Authority {
	var a *tlsconf.Authority
	for _, s := range secretsOf(c) {
		ca, cert, err := s.CA()
		if err != nil {
			// With no CA, the TLS settings are refused.
			return nil
		}
		if a == nil {
			a = &tlsconf.Authority{CA: ca, IPs: slices.DeleteFunc([]netip.Addr{c.Network.AdvertiseAddr}, func(ip netip.Addr) bool { return !ip.IsValid() })}
		}
		a.Trusted = append(a.Trusted, cert)
	}
	return a
}

// grantOwnTokens gives a server with a cluster secret the tokens that the operator has not.
func (a *Agent) grantOwnTokens() {
	if set := secretsOf(a.config); set != nil && a.config.ACL.Enabled {
		a.tokens.Grant(tokens.Config{
			tokens.Agent: set[0].ServerToken(a.config.Node.Name), tokens.DNS: set[0].DNSToken(), tokens.Replication: set[0].ManagementToken(),
		})
	}
}

func derivedTokens(c *config.Config) func(secretID string) *model.ACLToken {
	if set := secretsOf(c); set != nil {
		return set.Tokens(c.Datacenter)
	}
	return nil
}

func (a *Agent) admission() server.Admission {
	c, z := a.config, a.config.AutoConfig.Authorization
	derivedDNS := ""
	if set := secretsOf(c); set != nil {
		derivedDNS = set[0].DNSToken()
	}
	o := server.Admission{Enabled: z.Enabled, Assertions: z.ClaimAssertions, AllowReuse: z.AllowReuse, Offer: func() calls.AttestOffer {
		offer := calls.AttestOffer{ServerCAs: pki.PEM(byPin(a.tls.ServerCAs())...), ACL: aclSettings(c)}
		// Never one that was set through the API, whose owner did not mean it for every client.
		if now := a.Config(); z.ShareDNSToken && now.AutoConfig.Authorization.ShareDNSToken {
			offer.DNSToken = cmp.Or(now.ACL.Tokens.DNS, derivedDNS)
		}
		return offer
	}}
	if z.Static.Type != "" {
		o.Static = &z.Static
	}
	return o
}

// byPin orders CAs alike on every server, so that a change of leader is no change of offer.
func byPin(cas []*x509.Certificate) []*x509.Certificate {
	return slices.SortedFunc(slices.Values(cas), func(a, b *x509.Certificate) int {
		return slices.Compare(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
	})
}

// dialer is how a pool's join loop dials, given what this agent can do about a key that it lacks.
func (a *Agent) dialer(pool *gossip.Pool) func(context.Context, netip.AddrPort, string) gossip.Contact {
	switch {
	case a.attester != nil:
		return a.attester.Join
	case a.lanKeys == nil:
		return pool.Join
	}
	keys := &autoconfig.ServerKeys{
		Finder: finderOf(a.config, a.tls), LAN: a.lanKeys, WAN: a.wanKeys, Pool: pool, Settled: a.server.SettledOnLAN, Logger: a.log.Named("gossip"),
	}
	if pool != a.node.LAN() {
		keys.LAN, keys.Finder.WAN, keys.Finder.Allowed = nil, true, a.config.Gossip.AllowedWAN
		keys.Settled, keys.Primary = a.server.SettledOnWAN, a.config.Datacenter == a.config.PrimaryDatacenter
	}
	return keys.Join
}

func (a *Agent) ownKeys() func() calls.Keyrings {
	if a.lanKeys == nil {
		return nil
	}
	return func() calls.Keyrings { return calls.Keyrings{LAN: a.lanKeys.Dated(), WAN: a.wanKeys.Dated()} }
}

// keepSecretsFresh starts the loops of a server with a cluster secret.
func (a *Agent) keepSecretsFresh() {
	a.member.run(a.reissueCertificate)
	for _, keys := range []*gossip.GrantedKeys{a.lanKeys, a.wanKeys} {
		if keys != nil {
			a.member.run(keys.KeepDating)
		}
	}
}

// reissueCertificate keeps a server's own certificate far from its end.
func (a *Agent) reissueCertificate(ctx context.Context) error {
	for notify.Sleep(ctx, 24*time.Hour, nil) {
		if err := a.tls.Reissue(); err != nil {
			return fmt.Errorf("renewing this server's certificate: %w", err)
		}
	}
	return nil
}
