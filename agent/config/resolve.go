package config

import (
	"path/filepath"
	"runtime"
	"strings"
	"unicode"

	"github.com/hashicorp/go-uuid"

	"example.com/muster/internal/model"
)

const (
	defaultSerfWANPort = 8302
	maxNodeNameLen     = 128
	maxDNSLabelLen     = 63
	nameCharacters     = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
)

func (l *loader) resolve() error {
	// A setting that could not be read would make the checks below mislead.
	if err := l.err(); err != nil {
		return err
	}
	l.resolveRole()
	l.resolveBootstrap()
	l.resolveNode()
	l.resolveDatacenters()
	l.resolveDataDir()
	l.resolveNetwork()
	l.resolveAllowedNetworks()
	l.resolveDomains()
	l.resolveLimits()
	l.resolveDefinitions()
	l.resolveGossipKey()
	l.resolveClusterSecret()
	l.resolveAutoConfig()
	l.resolveTLS()
	l.resolveACL()
	l.resolveAuthMethods()
	l.resolveObserving()
	l.resolveBackup()
	return l.err()
}

func (l *loader) resolveRole() {
	c := l.config
	if !l.isGiven("leave_on_terminate") {
		c.Leave.OnTerminate = !c.Server
	}
	if !l.isGiven("skip_leave_on_interrupt") {
		c.Leave.SkipOnInterrupt = c.Server
	}
	switch {
	case !c.Server:
		c.Ports.SerfWAN = 0
	case !l.isGiven("ports.serf_wan"):
		c.Ports.SerfWAN = defaultSerfWANPort
	}
	if c.Ports.SerfWAN != 0 || len(c.JoinWAN.Start)+len(c.JoinWAN.Retry) == 0 {
		return
	}
	key := "retry_join_wan"
	if len(c.JoinWAN.Retry) == 0 {
		key = "start_join_wan"
	}
	if c.Server {
		l.reject(key, "needs the WAN pool, which ports.serf_wan disables")
		return
	}
	l.caution(key, "is ignored: only servers join the WAN pool")
	c.JoinWAN.Start, c.JoinWAN.Retry = nil, nil
}

func (l *loader) resolveBootstrap() {
	c := l.config
	switch expect := c.BootstrapExpect; {
	case l.bootstrap && !c.Server:
		l.reject("bootstrap", "needs server = true")
	case expect > 0 && !c.Server:
		l.reject("bootstrap_expect", "needs server = true")
	case expect > 1 && l.bootstrap:
		l.reject("bootstrap", "founds a cluster alone, so it cannot be combined with bootstrap_expect = %d; remove it", expect)
	case expect > 1 && c.Dev:
		l.reject("bootstrap_expect", "cannot be combined with -dev, which is a single server")
	case l.bootstrap || c.Dev && c.Server:
		c.BootstrapExpect = 1
	case expect > 0 && expect%2 == 0:
		l.caution("bootstrap_expect", "is even: %d servers survive no more failures than %d", expect, expect-1)
	}
}

func (l *loader) resolveNode() {
	n := &l.config.Node
	if n.Name = strings.TrimSpace(n.Name); n.Name == "" && !l.offline {
		host, err := l.options.Hostname()
		if n.Name = strings.TrimSpace(host); err != nil || n.Name == "" {
			l.reject("node_name", "must be set, because this machine's host name is unknown")
		}
	}
	switch {
	case len(n.Name) > maxNodeNameLen || strings.ContainsFunc(n.Name, unicode.IsControl):
		l.reject("node_name", "must be at most %d bytes, with no control characters", maxNodeNameLen)
	case n.Name != "" && !isDomain(n.Name):
		l.caution("node_name", "%q cannot be looked up in DNS; use letters, digits and hyphens", n.Name)
	}
	if n.ID = strings.ToLower(strings.TrimSpace(n.ID)); n.ID != "" {
		if _, err := uuid.ParseUUID(n.ID); err != nil {
			l.reject("node_id", "must be a UUID such as adf4238a-882b-9ddc-4a9d-5b6758e4159e; leave it out for a random one")
		}
	}
	if err := model.ValidateMeta(n.Meta, false); err != nil {
		l.reject("node_meta", "is invalid: %v", err)
	}
}

func (l *loader) resolveDatacenters() {
	c := l.config
	clean := func(key, name string) string {
		if name = strings.ToLower(name); !isLabel(name) {
			l.reject(key, "must be 1 to %d letters, digits, hyphens or underscores", maxDNSLabelLen)
		}
		return name
	}
	c.Datacenter = clean("datacenter", c.Datacenter)
	switch {
	case l.isGiven("primary_datacenter") && c.PrimaryDatacenter != "":
		c.PrimaryDatacenter = clean("primary_datacenter", c.PrimaryDatacenter)
	case l.aclDatacenter != "":
		c.PrimaryDatacenter = clean("acl_datacenter", l.aclDatacenter)
	default:
		c.PrimaryDatacenter = c.Datacenter
	}
	c.ClusterID = strings.TrimSpace(c.ClusterID)
}

// resolveDataDir supplies a default because commands written for Consul's
// container image leave the directory to its entrypoint.
func (l *loader) resolveDataDir() {
	c := l.config
	switch {
	case c.Dev && c.DataDir != "":
		l.caution("data_dir", "is ignored: -dev keeps everything in memory")
		c.DataDir = ""
	case c.Dev || c.DataDir != "":
	case l.offline:
		l.caution("data_dir", "is not set; give it here or with -data-dir")
	default:
		base := l.stateDir()
		if base == "" {
			l.reject("data_dir", "is not set; give it in a file or with -data-dir, or use -dev for a throwaway agent")
			return
		}
		c.DataDir = filepath.Join(base, "muster")
		l.caution("data_dir", "is not set, so state is kept in %s; set it to a directory that lasts as long as this node", c.DataDir)
	}
}

func (l *loader) stateDir() string {
	getenv := l.options.Getenv
	switch {
	case runtime.GOOS == "windows":
		return getenv("LocalAppData")
	case getenv("XDG_STATE_HOME") != "":
		return getenv("XDG_STATE_HOME")
	case getenv("HOME") != "":
		return filepath.Join(getenv("HOME"), ".local", "state")
	}
	return ""
}

func (l *loader) resolveDomains() {
	d := &l.config.DNS
	clean := func(key, domain string) string {
		if domain = strings.ToLower(strings.Trim(domain, ". ")); !isDomain(domain) {
			l.reject(key, `must be a DNS name such as "consul"`)
		}
		return domain + "."
	}
	d.Domain = clean("domain", d.Domain)
	if d.AltDomain == "" {
		return
	}
	d.AltDomain = clean("alt_domain", d.AltDomain)
	for _, label := range []string{"service", "node", "query", "addr", "connect", l.config.Datacenter} {
		if d.AltDomain == label+"."+d.Domain {
			l.reject("alt_domain", "%q already has a meaning under %q; choose another", d.AltDomain, d.Domain)
		}
	}
}

func (l *loader) resolveLimits() {
	c := l.config
	// Raising a Consul limit must be enough, without knowing of Muster's own.
	if !l.isGiven("limits.http_max_body_size") {
		c.Limits.HTTPMaxBodySize = max(c.Limits.HTTPMaxBodySize, c.Limits.KVMaxValueSize, c.Limits.TxnMaxReqLen)
	}
	c.Query.DefaultTime = min(c.Query.DefaultTime, c.Query.MaxTime)
}

func (l *loader) resolveDefinitions() {
	c, h := l.config, &l.config.Health
	c.Services = lastOfEach(c.Services, (*model.ServiceDefinition).ServiceID)
	c.Checks = lastOfEach(c.Checks, (*model.CheckDefinition).CheckID)
	if h.LocalScriptChecks = h.LocalScriptChecks || h.ScriptChecks; h.LocalScriptChecks {
		return
	}
	for _, at := range l.scriptChecks {
		l.errorf(at, "script checks are disabled; set enable_local_script_checks = true to run this one")
	}
}

func isLabel(s string) bool {
	return s != "" && len(s) <= maxDNSLabelLen && strings.Trim(s, nameCharacters) == ""
}

func isDomain(s string) bool {
	for label := range strings.SplitSeq(s, ".") {
		if !isLabel(label) {
			return false
		}
	}
	return true
}
