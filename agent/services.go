package agent

import (
	"context"
	"crypto/tls"
	"maps"
	"net/netip"
	"slices"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/coordinates"
	"example.com/muster/agent/local"
	"example.com/muster/internal/model"
)

// startLocal starts what keeps this node's own entries in the catalog.
func (a *Agent) startLocal(context.Context) (err error) {
	c, lan := a.config, a.node.LAN()
	var checkTLS func() *tls.Config
	if c.Health.AgentTLS {
		checkTLS = a.tls.OutgoingCheck
	}
	a.local, err = local.New(local.Options{
		CheckTLS: checkTLS,
		NodeID:   a.nodeID, NodeName: c.Node.Name, Datacenter: c.Datacenter, Address: c.Network.AdvertiseAddr.String(),
		Dir: a.dir, Catalog: local.NewCatalog(a.rpc), Logger: a.log.Named("services"), ClusterSize: lan.Size,
		Tokens: func() local.Tokens {
			return local.Tokens{Agent: a.tokens.Agent(), Default: a.tokens.Default(), ConfigFile: a.tokens.Registration()}
		},
	}, a.localConfig(c))
	if err != nil {
		return err
	}
	a.member.run(a.local.Run)
	a.member.run(a.events.Run)
	a.member.run(a.resyncOnChange)
	if a.autocert != nil {
		a.member.run(a.autocert.Run)
	}
	if a.attester != nil {
		a.member.run(a.attester.Run)
	}
	if len(c.ClusterSecrets) > 0 {
		a.keepSecretsFresh()
	}
	if !c.Gossip.DisableCoordinates {
		sender := &coordinates.Sender{RPC: a.rpc, Node: c.Node.Name, Token: a.tokens.Agent, Coordinate: lan.Serf().GetCoordinate, Members: lan.Size, Logger: a.log}
		a.member.run(sender.Run)
	}
	return nil
}

func (a *Agent) localConfig(c *config.Config) local.Config {
	tagged := map[string]string{}
	for name, addr := range map[string]netip.Addr{"lan": a.config.Network.AdvertiseAddr, "wan": a.config.Network.AdvertiseAddrWAN} {
		family := "_ipv6"
		if addr.Is4() {
			family = "_ipv4"
		}
		tagged[name], tagged[name+family] = addr.String(), addr.String()
	}
	// Whether scripts may run takes a restart to change, so it comes from the config at the start.
	health := a.config.Health
	return local.Config{
		Services: c.Services, Checks: c.Checks, NodeMeta: c.Node.Meta, TaggedAddresses: tagged,
		EnableScriptChecks: health.ScriptChecks, EnableLocalScriptChecks: health.LocalScriptChecks,
		CheckUpdateInterval: health.UpdateInterval, CheckOutputMaxSize: health.OutputMaxSize, DiscardCheckOutput: health.DiscardOutput,
	}
}

func (a *Agent) localServices() []*model.NodeService {
	return slices.Collect(maps.Values(a.local.Services()))
}

// resyncOnChange compares with the catalog whenever it may have become reachable or been replaced.
func (a *Agent) resyncOnChange(ctx context.Context) error {
	led, cluster := false, ""
	for {
		changed, token := a.node.Changed(), a.tokens.Changed()
		st := a.node.Standing()
		if st.Leader != "" && (!led || st.ClusterID != cluster) {
			a.local.Resync()
		}
		led, cluster = st.Leader != "", st.ClusterID
		select {
		case <-changed:
		case <-token:
			a.local.Resync()
		case <-ctx.Done():
			return nil
		}
	}
}
