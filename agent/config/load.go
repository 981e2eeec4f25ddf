package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/hashicorp/hcl/v2"

	"example.com/muster/agent/internal/netaddr"
	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/model"
)

// Options holds what loading needs from outside. The zero value asks the
// operating system, and knows only the built-in join sources.
type Options struct {
	// Registry parses join strings.
	Registry retryjoin.Registry
	Machine  netaddr.Machine
	Hostname func() (string, error)
	Getenv   func(string) string
	// Format, if set, is "hcl" or "json", whatever the files' extensions. Flags.Format wins over it.
	Format string
}

// Load reads flags, the files that they name and the environment. It changes
// nothing, so a reload is another call. The error lists every problem found,
// one on a line; warnings come with or without it.
func Load(flags Flags, options Options) (*Config, []Warning, error) {
	l := newLoader(flags.Dev, options)
	l.readEnvironment()
	l.readFlags(flags.settings, true)
	l.readInline("CONSUL_LOCAL_CONFIG", l.options.Getenv("CONSUL_LOCAL_CONFIG"))
	l.readPaths(flags.Paths, cmp.Or(flags.Format, options.Format))
	l.readFlags(flags.settings, false)
	for i, fragment := range flags.HCL {
		l.readInline(fmt.Sprintf("-hcl #%d", i+1), fragment)
	}
	if err := l.resolve(); err != nil {
		return nil, l.warnings, err
	}
	return l.config, l.warnings, nil
}

// Validate checks files and directories as one config meant for any machine. It
// does not consult the network interfaces, the host name or the environment.
func Validate(paths []string, options Options) ([]Warning, error) {
	l := newOfflineLoader(options)
	l.readPaths(paths, options.Format)
	if len(l.config.Files) == 0 && len(l.errors) == 0 {
		return l.warnings, errors.New("found no config file; a directory's files must end in .hcl or .json")
	}
	err := l.resolve()
	return l.warnings, err
}

// ValidateFormat is Validate with format as Options.Format.
func ValidateFormat(paths []string, format string, options Options) ([]Warning, error) {
	options.Format = format
	return Validate(paths, options)
}

// LoadServices returns the services that files and directories define, and fails if there are none.
func LoadServices(paths []string) ([]model.ServiceDefinition, []Warning, error) {
	l := newOfflineLoader(Options{})
	for key := range l.schema.readers {
		if key != "services" {
			l.schema.readers[key] = func(value) error { return nil }
		}
	}
	l.readPaths(paths, "")
	if at, ok := l.given["checks"]; ok {
		l.warnf(at, "a check outside a service block is not registered")
	}
	if len(l.config.Services) == 0 && len(l.errors) == 0 {
		l.errorf(hcl.Range{}, `found no service; define one as service { name = "web" port = 80 }`)
	}
	if err := l.err(); err != nil {
		return nil, l.warnings, err
	}
	return lastOfEach(l.config.Services, (*model.ServiceDefinition).ServiceID), l.warnings, nil
}

// loader builds one Config. Sources are read into it in order of rising
// precedence; resolve then settles what depends on several keys.
type loader struct {
	report
	options Options
	// offline leaves alone everything that depends on this machine.
	offline bool
	config  *Config
	schema  schema
	// given holds where each key was last set.
	given map[string]hcl.Range

	// The rest is input to resolve that Config does not keep.
	addresses            map[string]string
	bootstrap            bool
	encrypt, encryptFile string
	secretFile           string
	closed               bool
	autoConfig           autoConfigInput
	backupKeyFile        string
	tlsDefaults          TLSProtocol
	aclDatacenter        string
	auditSink            string
	scriptChecks         []hcl.Range
	definitions          map[definitionID]hcl.Range
}

func newLoader(dev bool, options Options) *loader {
	if options.Machine.Interfaces == nil {
		options.Machine = netaddr.System()
	}
	if options.Hostname == nil {
		options.Hostname = os.Hostname
	}
	if options.Getenv == nil {
		options.Getenv = os.Getenv
	}
	l := &loader{
		options:     options,
		config:      Default(),
		given:       map[string]hcl.Range{},
		addresses:   map[string]string{},
		definitions: map[definitionID]hcl.Range{},
	}
	if dev {
		l.config = devDefaults()
	}
	l.tlsDefaults = l.config.TLS.InternalRPC
	l.schema = schema{readers: l.readers(), aliases: aliases(), absent: absentKeys(), given: l.given}
	return l
}

func newOfflineLoader(options Options) *loader {
	options.Getenv = func(string) string { return "" }
	l := newLoader(false, options)
	l.offline = true
	return l
}

// readEnvironment takes defaults from the variables that Consul's container image knows.
func (l *loader) readEnvironment() {
	read := func(variable, key string, convert func(string) string) {
		if text := l.options.Getenv(variable); text != "" {
			at := place(variable, 0)
			l.schema.readKey(key, at, value{&node{kind: kindString, at: at, text: convert(text)}, key, &l.report})
		}
	}
	interfaceIP := func(name string) string {
		return fmt.Sprintf("{{ GetAllInterfaces | include \"name\" %q | include \"type\" \"ipv4\" | attr \"address\" }}",
			"^"+regexp.QuoteMeta(name)+"$")
	}
	read("CONSUL_DATA_DIR", "data_dir", filepath.Clean)
	read("CONSUL_BIND_INTERFACE", "bind_addr", interfaceIP)
	read("CONSUL_CLIENT_INTERFACE", "client_addr", interfaceIP)
}

func (l *loader) isGiven(key string) bool {
	_, ok := l.given[key]
	return ok
}

// reject reports a problem with a key, at the place that last set it.
func (l *loader) reject(key, format string, args ...any) {
	l.errorf(l.given[key], "%s %s", key, fmt.Sprintf(format, args...))
}

// caution is reject for a warning.
func (l *loader) caution(key, format string, args ...any) {
	l.warnf(l.given[key], "%s %s", key, fmt.Sprintf(format, args...))
}
