package agent

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/aclresolver"
	"example.com/muster/agent/internal/autoconfig"
	"example.com/muster/agent/internal/tokens"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/tlsconf"
)

func finderOf(c *config.Config, tls *tlsconf.Configurator) autoconfig.Finder {
	return autoconfig.Finder{Bind: c.Network.SerfLAN.Bind.Addr(), TLS: tls, Datacenter: c.Datacenter, ClusterID: c.ClusterID, Allowed: c.Gossip.AllowedLAN}
}

func openAttester(c *config.Config, nodeID string, dir *datadir.Dir, tls *tlsconf.Configurator, keys *gossip.GrantedKeys, log hclog.Logger, onGrant func(calls.AttestGrant)) (*autoconfig.Client, error) {
	auto, rpcTLS := c.AutoConfig, c.TLS.InternalRPC
	o := autoconfig.Options{
		Finder: finderOf(c, tls), Proofs: autoconfig.Proofs{AuthMethod: auto.AuthMethod, Token: auto.IntroToken, TokenFile: auto.IntroTokenFile},
		Node: c.Node.Name, NodeID: nodeID, Advertised: c.Network.SerfLAN.Advertise.Addr().Unmap().WithZone("").String(),
		DNSNames: auto.DNSSANs, Trust: fmt.Sprint(auto.CAPins, rpcTLS.CAFile, rpcTLS.CAPath), Dir: dir, Keys: keys,
		MaxPause: c.JoinLAN.RetryInterval, Hold: c.Query.RPCHoldTimeout, OnGrant: onGrant, Logger: log,
	}
	for _, ip := range auto.IPSANs {
		o.IPs = append(o.IPs, ip.String())
	}
	return autoconfig.Open(o)
}

func (a *Agent) takeGrant(g calls.AttestGrant) {
	a.grantedACL.Store(&g.Offer.ACL)
	a.tokens.Grant(tokens.Config{tokens.Agent: g.AgentToken, tokens.DNS: g.Offer.DNSToken})
}

func aclSettings(c *config.Config) calls.AttestACL {
	return calls.AttestACL{
		Enabled: c.ACL.Enabled, DefaultPolicy: c.ACL.DefaultPolicy, DownPolicy: c.ACL.DownPolicy, PrimaryDatacenter: c.PrimaryDatacenter, TokenTTL: c.ACL.TokenTTL,
	}
}

// aclInForce is the config's settings or, with auto_config, the servers'. Until those are known everything is denied,
// and they never loosen what the config asks for.
func (a *Agent) aclInForce() calls.AttestACL {
	own := aclSettings(a.config)
	if !a.config.AutoConfig.Enabled {
		return own
	}
	granted := a.grantedACL.Load()
	if granted == nil {
		own.Enabled, own.DefaultPolicy, own.DownPolicy = true, "deny", "deny"
		return own
	}
	s := *granted
	if s.Enabled = s.Enabled || own.Enabled; own.Enabled && own.DefaultPolicy == "deny" {
		s.DefaultPolicy = "deny"
	}
	if own.DownPolicy == "deny" {
		s.DownPolicy = "deny"
	}
	return s
}

// resolver follows aclInForce.
type resolver struct {
	agent   *Agent
	current atomic.Pointer[settledResolver]
}

type settledResolver struct {
	acl.Resolver
	settings calls.AttestACL
}

func (r *resolver) Resolve(ctx context.Context, token string) (acl.Authorizer, error) {
	a, s, current := r.agent, r.agent.aclInForce(), r.current.Load()
	if current == nil || current.settings != s {
		if current = (&settledResolver{acl.Fixed(true), s}); s.Enabled {
			current.Resolver = aclresolver.New(aclresolver.Options{
				RPC: a.node, Node: a.config.Node.Name, Datacenter: a.config.Datacenter, PrimaryDatacenter: s.PrimaryDatacenter,
				DefaultPolicy: s.DefaultPolicy, DownPolicy: s.DownPolicy, TokenTTL: s.TokenTTL, Recovery: a.tokens.Recovery,
			})
		}
		r.current.Store(current)
	}
	return current.Resolve(ctx, token)
}
