package agent

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/logging"
	"example.com/muster/agent/internal/telemetry"
	"example.com/muster/agent/internal/tokens"
	"example.com/muster/agent/retryjoin/provider/aws"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/internal/version"
)

func (a *Agent) openLog(context.Context) (err error) {
	c := a.config.Log
	a.log, err = logging.New(logging.Options{
		Level: c.Level.String(), JSON: c.JSON, Output: a.opts.LogOutput,
		File: c.File, RotateBytes: int64(c.RotateBytes), RotateDuration: c.RotateDuration, RotateMaxFiles: c.RotateMaxFiles,
		Syslog: logging.Syslog{Enabled: a.config.Syslog.Enabled, Facility: a.config.Syslog.Facility},
	})
	if err != nil {
		return err
	}
	a.onClose(func() error {
		if err := a.Err(); err != nil {
			a.log.Error("the agent cannot go on", "error", err)
		}
		return a.log.Close()
	})
	a.logWarnings(a.opts.Warnings)
	a.metrics = telemetry.New(a.config.Telemetry.MetricsPrefix)
	a.metrics.CaptureLibraries()
	return nil
}

func (a *Agent) logWarnings(warnings []config.Warning) {
	for _, w := range warnings {
		a.log.Warn(w.String())
	}
}

func (a *Agent) openDataDir(context.Context) (err error) {
	if a.config.DataDir == "" {
		a.dir = datadir.Memory()
	} else if a.dir, err = datadir.Open(a.config.DataDir); err != nil {
		return err
	}
	a.onClose(a.dir.Close)
	if a.nodeID, err = a.dir.NodeID(a.config.Node.ID, a.log); err != nil {
		return err
	}
	if file := a.config.PIDFile; file != "" {
		if err := os.WriteFile(file, []byte(strconv.Itoa(os.Getpid())), 0o644); err != nil {
			return fmt.Errorf("cannot write pid_file: %w", err)
		}
		a.onClose(func() error { return os.Remove(file) })
	}
	return nil
}

func (a *Agent) resolveAdvertise(ctx context.Context) (err error) {
	a.config, err = withAdvertise(ctx, a.config)
	return err
}

// withAdvertise fills in the addresses that advertise_from leaves to a metadata service.
func withAdvertise(ctx context.Context, c *config.Config) (*config.Config, error) {
	from := c.Network.AdvertiseFrom
	if from == "" {
		return c, nil
	}
	addr, mapped, err := aws.Advertise(ctx, from)
	if err != nil {
		return c, fmt.Errorf("advertise_from = %q: %w", from, withHint(err))
	}
	resolved := *c
	resolved.Network = c.Network.WithMetadata(addr, mapped)
	return &resolved, nil
}

func (a *Agent) loadCredentials(context.Context) (err error) {
	var dir *datadir.Dir
	if a.config.ACL.EnableTokenPersistence {
		dir = a.dir
	}
	a.tokens = tokens.New(tokenConfig(a.config), dir, a.log)
	a.grantOwnTokens()
	a.tls, err = tlsconf.New(tlsOptions(a.config))
	return err
}

func tokenConfig(c *config.Config) tokens.Config {
	t := c.ACL.Tokens
	return tokens.Config{
		tokens.Default: t.Default, tokens.Agent: t.Agent, tokens.DNS: t.DNS,
		tokens.Replication: t.Replication, tokens.Recovery: t.AgentRecovery, tokens.Registration: t.ConfigFileRegistration,
	}
}

func tlsOptions(c *config.Config) tlsconf.Options {
	return tlsconf.Options{
		InternalRPC: tlsconf.Protocol(c.TLS.InternalRPC), HTTPS: tlsconf.Protocol(c.TLS.HTTPS),
		ServerName: c.TLS.ServerName, Domain: c.DNS.Domain, Datacenter: c.Datacenter, AutoTLS: c.AutoEncrypt.TLS,
		Attested: c.AutoConfig.Enabled, Pins: c.AutoConfig.CAPins, SendCA: c.AutoConfig.Authorization.Enabled, Authority: authorityOf(c),
	}
}

func (a *Agent) announce() {
	c := a.config
	if c.Network.Choice != "" {
		a.log.Info(c.Network.Choice)
	}
	a.log.Info("Muster agent running", "version", version.Muster, "node", c.Node.Name, "id", a.nodeID, "datacenter", c.Datacenter,
		"server", c.Server, "gossip", a.node.LAN().Self().Addr.String(), "http", fmt.Sprint(c.Network.HTTP), "https", fmt.Sprint(c.Network.HTTPS),
		"dns", fmt.Sprint(c.Network.DNS), "encrypted", len(c.Gossip.Key) > 0 || keysAreGranted(c), "acl", a.aclInForce().Enabled)
}
