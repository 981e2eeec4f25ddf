package config

import (
	"errors"
	"io/fs"
	"math"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"example.com/muster/agent/internal/logging"
)

// MetricSinks says where metrics are pushed, and which are given out at all.
type MetricSinks struct {
	// The addresses are host:port, or empty. DogStatsD may also be unix://PATH.
	Statsd        string   `key:"statsd_address"`
	Statsite      string   `key:"statsite_address"`
	DogStatsD     string   `key:"dogstatsd_addr"`
	DogStatsDTags []string `key:"dogstatsd_tags"`
	// DisableHostname keeps the host's name out of the gauges for statsd and statsite.
	DisableHostname bool `key:"disable_hostname"`
	// PrefixFilter holds starts of names, each after "+" to allow or "-" to block.
	PrefixFilter  []string `key:"prefix_filter,reload"`
	FilterDefault bool     `key:"filter_default,reload"`
}

// Syslog copies the log to the local syslog daemon.
type Syslog struct {
	Enabled bool `key:"enable_syslog"`
	// Facility is in lower case.
	Facility string `key:"syslog_facility"`
}

// Audit holds the settings of the audit log, and of its one sink.
type Audit struct {
	Enabled      bool        `key:"enabled"`
	IncludeReads bool        `key:"include_reads"`
	Path         string      `key:"sink.path"`
	Mode         fs.FileMode `key:"sink.mode"`
	// The rest mean what they do in Log.
	RotateBytes    int64         `key:"sink.rotate_bytes"`
	RotateDuration time.Duration `key:"sink.rotate_duration"`
	RotateMaxFiles int           `key:"sink.rotate_max_files"`
}

// AutoReload makes the agent reload when one of its Inputs changes.
type AutoReload struct {
	Enabled bool `key:"auto_reload_config"`
	// Paths and Format are as the config was loaded with. They are set only if Enabled is.
	Paths  []string `key:"-"`
	Format string   `key:"-"`
}

// Inputs lists the config files and certificates that a reload would read now, as far as AutoReload watches them.
func (c *Config) Inputs() (files []string) {
	add := func(path string, wanted func(name string) bool) {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			if path != "" {
				files = append(files, path)
			}
			return
		}
		entries, _ := os.ReadDir(path)
		for _, e := range entries {
			// Kubernetes keeps each version of a volume in a folder whose name begins with two dots.
			if name := e.Name(); !strings.HasPrefix(name, "..") && !isLitter(name) && wanted(name) {
				files = append(files, filepath.Join(path, name))
			}
		}
	}
	for _, path := range c.AutoReload.Paths {
		add(path, func(name string) bool { return c.AutoReload.Format != "" || formatOf(name) != "" })
	}
	for _, p := range []TLSProtocol{c.TLS.InternalRPC, c.TLS.HTTPS} {
		for _, path := range []string{p.CAFile, p.CAPath, p.CertFile, p.KeyFile} {
			add(path, func(string) bool { return true })
		}
	}
	return files
}

func (l *loader) observeKeys() map[string]reader {
	c, m := l.config, &l.config.MetricSinks
	return map[string]reader{
		"auto_reload_config": boolean(&c.AutoReload.Enabled),
		"enable_syslog":      boolean(&c.Syslog.Enabled),
		"syslog_facility":    orIgnored(oneOf(&c.Syslog.Facility, logging.Facilities()...)),

		"telemetry.statsd_address":   orIgnored(set(&m.Statsd, parsed(wantCollector, parseCollector))),
		"telemetry.statsite_address": orIgnored(set(&m.Statsite, parsed(wantCollector, parseCollector))),
		"telemetry.dogstatsd_addr":   orIgnored(set(&m.DogStatsD, parsed(wantCollector+", or unix://PATH", parseDogStatsD))),
		"telemetry.dogstatsd_tags":   each(orIgnored(list(&m.DogStatsDTags, parsed(`a tag such as "env:prod", with no comma or bar`, parseTag)))),
		"telemetry.prefix_filter":    each(orIgnored(list(&m.PrefixFilter, parsed(`the start of a name after + or -, such as "-consul.raft"`, parsePrefixRule)))),
		"telemetry.filter_default":   boolean(&m.FilterDefault),
		"telemetry.disable_hostname": boolean(&m.DisableHostname),

		"audit.enabled":       boolean(&c.Audit.Enabled),
		"audit.include_reads": boolean(&c.Audit.IncludeReads),
		"audit.sink":          l.readAuditSinks,
	}
}

// orIgnored warns of a bad value. It is for keys that release 0.1.0 took with any value.
func orIgnored(r reader) reader {
	return func(v value) error {
		if err := r(v); err != nil {
			v.report.warnf(v.at, "%s is ignored: it %v", v.name, err)
		}
		return nil
	}
}

const wantCollector = `a host and a port, such as "127.0.0.1:8125"`

func parseCollector(s string) (string, bool) {
	_, port, err := net.SplitHostPort(s)
	n, _ := strconv.ParseUint(port, 10, 32)
	return s, s == "" || (err == nil && n > 0 && n <= math.MaxUint16)
}

func parseDogStatsD(s string) (string, bool) {
	if path, unix := strings.CutPrefix(s, "unix://"); unix {
		return s, path != ""
	}
	return parseCollector(s)
}

func parseTag(s string) (string, bool) { return s, s != "" && !strings.ContainsAny(s, ",|\r\n") }

func parsePrefixRule(s string) (string, bool) {
	return s, strings.HasPrefix(s, "+") || strings.HasPrefix(s, "-")
}

func parseFileMode(s string) (fs.FileMode, bool) {
	mode, err := strconv.ParseUint(s, 8, 9)
	return fs.FileMode(mode), err == nil && mode&0o200 != 0
}

func (l *loader) auditSinkSchema() schema {
	a := &l.config.Audit
	return schema{readers: map[string]reader{
		"name":               text(new(string)),
		"type":               oneOf(new(string), "file"),
		"format":             oneOf(new(string), "json"),
		"delivery_guarantee": oneOf(new(string), "best-effort"),
		"path":               path(&a.Path),
		"mode":               set(&a.Mode, parsed(`permissions in octal that let the owner write, such as "0640"`, parseFileMode)),
		"rotate_bytes":       between(&a.RotateBytes, 0, math.MaxInt64),
		"rotate_duration":    interval(&a.RotateDuration),
		"rotate_max_files":   atLeast(&a.RotateMaxFiles, -1),
	}}
}

func (l *loader) readAuditSinks(v value) error {
	sinks, err := v.blockMembers()
	for _, sink := range sinks {
		switch {
		case sink.value.kind != kindBlock && sink.value.kind != kindList:
			return errors.New(`needs a name: write sink "main" { path = "…" }`)
		case l.auditSink != "" && l.auditSink != sink.key:
			return errors.New("names a second sink, and there can be only one; give both blocks the same name to merge them")
		}
		l.auditSink = sink.key
		value{sink.value, v.name, v.report}.read(l.auditSinkSchema().read)
	}
	return err
}

func (l *loader) resolveObserving() {
	c := l.config
	switch {
	case c.Audit.Enabled && c.Audit.Path == "":
		l.reject("audit.enabled", `needs a sink with a path, such as sink "main" { path = "/var/log/muster/audit.json" }`)
	case c.Audit.Path != "" && !l.isGiven("audit.enabled"):
		l.caution("audit.sink", "is not written to; set audit.enabled = true")
	}
	if c.Syslog.Enabled && runtime.GOOS == "windows" && !l.offline {
		l.caution("enable_syslog", "is ignored: Windows has no syslog; use log_file")
		c.Syslog.Enabled = false
	}
	if !c.AutoReload.Enabled {
		c.AutoReload = AutoReload{}
	}
}
