package agent

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/filewatch"
	"example.com/muster/agent/internal/httpguard"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/tlsconf"
)

// reloads is what the last reload left behind.
type reloads struct {
	// lastLoaded is the last config that could be read, whether or not it could be applied.
	lastLoaded atomic.Pointer[config.Config]
	// failure outlasts the log line, since nobody sees the outcome of a signal or of a changed file.
	failure atomic.Pointer[fault.Fault]
	// atStart is the state of the watched files when the agent began to start.
	atStart filewatch.State
}

func (r *reloads) settle(err error) {
	var f *fault.Fault
	if err != nil {
		f = fault.New(fault.ReloadFailed, "the last reload failed, so the old config is still in force: %v", err).
			Fix("correct the files and reload; until then this agent may be unable to restart")
	}
	r.failure.Store(f)
}

// Reload reads the config again and applies what can change while the agent runs. It returns the
// changed settings that need a restart. After an error, the old config is still in force.
func (a *Agent) Reload() (needRestart []string, err error) {
	a.reloading.Lock()
	defer a.reloading.Unlock()
	if a.opts.Load == nil {
		return nil, errors.New("this agent has no config files to reload")
	}
	next, warnings, err := a.opts.Load()
	a.logWarnings(warnings)
	if err == nil {
		a.reloads.lastLoaded.Store(next)
		err = a.apply(next)
	}
	if a.reloads.settle(err); err != nil {
		a.log.Error("the reload failed, and the old config is still in force", "error", err)
		return nil, fmt.Errorf("the old config is still in force: %w", err)
	}
	a.latest.Store(next)
	if needRestart = a.needsRestart(next); len(needRestart) > 0 {
		a.log.Warn("reloaded, but some changes need a restart", "settings", strings.Join(needRestart, ", "))
	} else {
		a.log.Info("reloaded the config")
	}
	return needRestart, nil
}

// needsRestart lists the settings of next that are not in force. After a rotation, a new encrypt is.
func (a *Agent) needsRestart(next *config.Config) []string {
	keys := config.NeedsRestart(a.opts.Config, next)
	if a.keyring != nil && slices.ContainsFunc(a.keyring.GetKeys(), func(key []byte) bool { return bytes.Equal(key, next.Gossip.Key) }) {
		keys = slices.DeleteFunc(keys, func(key string) bool { return key == "encrypt" })
	}
	return keys
}

// apply does what can fail first, and undoes it if a later part fails.
func (a *Agent) apply(next *config.Config) error {
	old, certificates := a.Config(), a.reloadedTLS(next)
	if _, err := tlsconf.New(certificates); err != nil {
		return err
	}
	if err := a.watches.Reload(next.Watches); err != nil {
		return err
	}
	if err := a.local.Reload(a.localConfig(next)); err != nil {
		return errors.Join(err, a.watches.Reload(old.Watches))
	}
	if err := a.tls.Reload(certificates); err != nil {
		return errors.Join(err, a.watches.Reload(old.Watches), a.local.Reload(a.localConfig(old)))
	}
	if a.tls.OutgoingRPC("") != nil {
		a.node.Conns().Renew()
	}
	a.log.SetLevel(next.Log.Level)
	a.tokens.Reload(tokenConfig(next))
	a.guard.SetRates(httpguard.Rates(next.Limits.Requests))
	a.rpc.setRate(next)
	a.limitCalls(next)
	a.metrics.SetFilter(metricFilter(next))
	if dns := a.dns.Load(); dns != nil {
		dns.Reload(a.dnsOptions(next.DNS))
	}
	for _, j := range a.joiners() {
		s := j.settings(next)
		j.loop.Reload(s.Retry, s.RetryInterval)
	}
	return nil
}

// reloadedTLS takes the files from next. What is verified changes only at a restart.
func (a *Agent) reloadedTLS(next *config.Config) tlsconf.Options {
	o := tlsOptions(a.config)
	for to, from := range map[*tlsconf.Protocol]config.TLSProtocol{&o.InternalRPC: next.TLS.InternalRPC, &o.HTTPS: next.TLS.HTTPS} {
		to.CAFile, to.CAPath, to.CertFile, to.KeyFile = from.CAFile, from.CAPath, from.CertFile, from.KeyFile
	}
	return o
}
