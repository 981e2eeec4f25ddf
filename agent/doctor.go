package agent

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sync/singleflight"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/doctor"
	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/checklist"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/internal/transport"
)

// sharedDoctor returns a function that examines the agent. Callers that overlap share one run, so
// that however many there are, the sources and peers see the work of one.
func (a *Agent) sharedDoctor() func(context.Context) (checklist.Report, error) {
	var runs singleflight.Group
	return func(ctx context.Context) (checklist.Report, error) {
		select {
		case run := <-runs.DoChan("", func() (any, error) { return a.examine(a.member.ctx), nil }):
			return run.Val.(checklist.Report), nil
		case <-ctx.Done():
			return checklist.Report{}, ctx.Err()
		}
	}
}

func (a *Agent) examine(ctx context.Context) checklist.Report {
	const witnesses = 3
	lan := a.node.LAN()
	pool := func(j *joiner, setting string) doctor.Pool {
		return doctor.Pool{
			Setting: setting, Self: j.pool.Self(), Sources: sourcesOf(j.settings(a.Config())), Port: j.port,
			Encrypted: len(j.pool.Keys()) > 0, Servers: j.pool.Servers(), Survey: j.pool.Surveyor().Survey,
		}
	}
	patient := doctor.Agent{
		Local: append(a.checkConfigFiles(), a.backupChecks()...),
		Ports: portsOf(a.config, a.aclInForce(), a.tokens.DNS() != "", a.tokens.Default() != ""), LAN: pool(a.lan, "retry_join"),
		Running: &doctor.Running{Status: a.lan.loop.Status, Witnesses: lan.Sample(witnesses), CallBack: lan.AskCallBack, Troubles: a.node.Troubles},
	}
	if a.attester != nil {
		patient.LAN.Attest = a.attester.Examine
	}
	if a.wan != nil {
		wan := pool(a.wan, "retry_join_wan")
		wan.Servers = slices.DeleteFunc(wan.Servers, func(m gossip.Member) bool { return m.Datacenter == a.config.Datacenter })
		if len(wan.Sources)+len(wan.Servers) > 0 {
			patient.WAN = &wan
		}
	}
	withTLS(&patient, a.tls, a.config.Network.SerfLAN.Bind.Addr())
	return doctor.Examine(ctx, patient)
}

// sourcesOf lists start_join too, since the next start depends on it.
func sourcesOf(j config.Join) []*retryjoin.Source { return slices.Concat(j.Retry, j.Start) }

// withTLS makes each ping a new connection: an open one would hide a certificate that has since expired.
func withTLS(patient *doctor.Agent, tls *tlsconf.Configurator, bind netip.Addr) {
	self := patient.LAN.Self
	dialer := &transport.Dialer{Bind: bind, TLS: tls, Self: func() transport.Identity {
		return transport.Identity{Datacenter: self.Datacenter, Cluster: self.Cluster, RaftID: self.RaftID}
	}}
	patient.Certificates, patient.TLS = tls.Certificates(), tls.OutgoingRPC("") != nil
	patient.Ping = func(ctx context.Context, server gossip.Member) (calls.Pong, error) {
		conns := transport.NewPool(dialer)
		defer conns.Close()
		return calls.Ping.Call(ctx, conns.To(reach.TargetOf(server)), rpc.None{})
	}
}

// checkConfigFiles reads the config as the next start would.
func (a *Agent) checkConfigFiles() []checklist.Check {
	if a.opts.Load == nil {
		return configChecks(a.opts.Config, a.opts.Warnings, nil)
	}
	next, warnings, err := a.opts.Load()
	checks := configChecks(next, warnings, err)
	if err != nil {
		return checks
	}
	if keys := a.needsRestart(next); len(keys) > 0 {
		checks = append(checks, checklist.Check{
			Name: "config", Status: checklist.Warning, Detail: "changed since the start, and not in force: " + strings.Join(keys, ", "), Fix: "restart the agent",
		})
	}
	if !slices.EqualFunc(a.Config().JoinLAN.Retry, next.JoinLAN.Retry, (*retryjoin.Source).Equal) {
		checks = append(checks, checklist.Check{Name: "config", Status: checklist.Warning, Detail: "retry_join has changed, and is not in force", Fix: "run 'agent reload'"})
	}
	return checks
}

func configChecks(c *config.Config, warnings []config.Warning, err error) (checks []checklist.Check) {
	if err == nil {
		checks = append(checks, checklist.Check{Name: "config", Status: checklist.OK, Detail: fmt.Sprintf("valid; files read: %d", len(c.Files))})
	} else {
		for problem := range strings.Lines(err.Error()) {
			checks = append(checks, checklist.Check{
				Name: "config", Status: checklist.Failed, Detail: strings.TrimSpace(problem), Fix: "correct it: the agent cannot start or reload until then",
			})
		}
	}
	for _, w := range warnings {
		checks = append(checks, checklist.Check{Name: "config", Status: checklist.Warning, Detail: w.String()})
	}
	return checks
}

// portsOf lists the ports with what guards each. The two flags say which tokens callers get for free.
func portsOf(c *config.Config, acls calls.AttestACL, dnsToken, defaultToken bool) (ports []doctor.Port) {
	const useACLs = `set acl.enabled with default_policy = "deny" and no default token`
	guard := func(on bool, what string) string {
		if on {
			return what
		}
		return ""
	}
	denies := acls.Enabled && acls.DefaultPolicy == "deny" && !defaultToken
	add := func(p doctor.Port, addr netip.AddrPort) {
		if p.Addr = addr; addr.IsValid() {
			ports = append(ports, p)
		}
	}

	p := doctor.Port{
		Use: "gossip", Setting: "ports.serf_lan", UDP: true, Guard: guard((len(c.Gossip.Key) > 0 || keysAreGranted(c)) && c.Gossip.VerifyIncoming, "the gossip key"),
		Risk: "anyone can join, list the members and fire events", Fix: "close the cluster (docs/closed-cluster.md), or set encrypt ('agent keygen' makes a key) on every agent, and leave encrypt_verify_incoming on",
	}
	add(p, c.Network.SerfLAN.Bind)
	p.Use, p.Setting = "WAN gossip", "ports.serf_wan"
	add(p, c.Network.SerfWAN.Bind)
	if c.Server {
		add(doctor.Port{
			Use: "RPC", Setting: "ports.server", Guard: guard(c.TLS.InternalRPC.VerifyIncoming, "client certificates"),
			Risk: "anyone can pose as a server, which ACLs do not prevent", Fix: "set verify_incoming and verify_server_hostname in the tls block; docs/security.md shows how",
		}, c.Network.RPC.Bind)
	}

	p = doctor.Port{Use: "HTTP", Setting: "ports.http", Guard: guard(denies, "ACLs"), Risk: "anyone can use the API with no token", Fix: "set client_addr to 127.0.0.1, or " + useACLs}
	if c.Health.ScriptChecks || c.EnableRemoteExecSources {
		p.Risk += ", and may be able to run programs on this host"
	}
	for _, l := range c.Network.HTTP {
		add(p, l.Addr)
	}
	p.Use, p.Setting, p.Fix = "HTTPS", "ports.https", p.Fix+", or set tls.https.verify_incoming"
	if c.TLS.HTTPS.VerifyIncoming {
		p.Guard = "client certificates"
	}
	for _, l := range c.Network.HTTPS {
		add(p, l.Addr)
	}
	for _, addr := range c.Network.DNS {
		add(doctor.Port{
			Use: "DNS", Setting: "ports.dns", UDP: true, Guard: guard(denies && !dnsToken && len(c.DNS.Recursors) == 0, "ACLs"),
			Risk: "anyone can look up nodes and services, and use any recursors", Fix: "set addresses.dns to 127.0.0.1, or let only your resolvers reach the port",
		}, addr)
	}
	return ports
}
