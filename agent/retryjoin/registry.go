package retryjoin

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"example.com/muster/internal/suggest"
)

const maxEntryBytes = 32 << 10

// ErrLocalOnly is wrapped by ParseRemote's refusal of an entry that Parse might accept.
var ErrLocalOnly = errors.New("not allowed through the HTTP API; put it in the agent's retry_join, or resolve it with `agent discover`")

// Registry turns join strings into sources. Addresses, host names and exec= are built in, so the
// zero value reads those.
type Registry struct {
	specs      map[string]Spec
	remoteExec bool
}

// NewRegistry returns a registry of the given providers. Of two with one name, the later wins.
func NewRegistry(specs ...Spec) Registry {
	r := Registry{specs: make(map[string]Spec, len(specs))}
	for _, spec := range specs {
		r.specs[spec.Name] = spec
	}
	return r
}

// WithRemoteExec returns a copy whose ParseRemote accepts exec=.
func (r Registry) WithRemoteExec() Registry {
	r.remoteExec = true
	return r
}

// Parse checks one retry_join entry, without using the network. Its errors hold no secret, and so
// do not quote the entry: the caller says where it came from.
func (r Registry) Parse(entry string) (*Source, error) { return r.parse(entry, false) }

// ParseRemote is Parse for an entry from the HTTP API. It refuses whatever would make the agent run
// a program, read a local file or variable, or contact an endpoint of the caller's choice.
func (r Registry) ParseRemote(entry string) (*Source, error) { return r.parse(entry, true) }

func (r Registry) parse(entry string, remote bool) (*Source, error) {
	if len(entry) > maxEntryBytes {
		return nil, fmt.Errorf("the entry has %d bytes, and the limit is %d", len(entry), maxEntryBytes)
	}
	entry, wrapped := unwrapQuotes(strings.TrimSpace(strings.TrimPrefix(entry, "\ufeff")))
	source := newSource()
	if wrapped {
		source.warnings = append(source.warnings,
			"the entry is wrapped in literal quotes, which were ignored; remove them, since no shell does")
	}
	var err error
	switch options, command, isExec := cutExec(entry); {
	case isExec && remote && !r.remoteExec:
		err = fmt.Errorf("exec= is %w", ErrLocalOnly)
	case isExec:
		err = source.initExec(options, command)
	case strings.Contains(entry, "="):
		err = r.initProvider(source, entry, remote)
	default:
		err = source.initAddress(entry)
	}
	if err != nil {
		return nil, err
	}
	return source, nil
}

func (r Registry) initProvider(source *Source, entry string, remote bool) error {
	pairs, err := splitPairs(entry)
	if err != nil {
		return err
	}
	spec, err := r.specFor(pairs)
	if err != nil {
		return err
	}
	if remote && spec.Local {
		return fmt.Errorf("provider=%s is %w", spec.Name, ErrLocalOnly)
	}
	if err := source.initSpec(spec, pairs, remote); err != nil {
		return fmt.Errorf("provider=%s: %w", spec.Name, err)
	}
	return nil
}

func (r Registry) specFor(pairs []keyValue) (Spec, error) {
	i := slices.IndexFunc(pairs, func(p keyValue) bool { return p.key == "provider" })
	if i < 0 {
		if near := nearestName(pairs[0].key, []string{"provider", "exec"}); near != "" {
			return Spec{}, fmt.Errorf("the entry has no provider=; did you mean to start it with %q?", near+"=")
		}
		return Spec{}, errors.New(`the entry holds "=" but is neither provider=… nor exec=…; ` +
			"if it continues the item before it, merge the items into one string")
	}
	name := pairs[i].value
	if spec, ok := r.specs[name]; ok {
		return spec, nil
	}
	if name == "exec" {
		return Spec{}, errors.New("a program is written as exec=PROGRAM ARGS…, without provider=")
	}
	if strings.Contains(name, "=") {
		return Spec{}, errors.New("unknown provider; separate the key=value pairs with spaces")
	}
	problem := "unknown provider"
	if isPlainName(name) {
		problem += fmt.Sprintf(" %q", name)
	}
	names := slices.Sorted(maps.Keys(r.specs))
	if meant := providerKnownAs(name); r.specs[strings.Split(meant, " ")[0]].New != nil {
		return Spec{}, fmt.Errorf("%s; did you mean %q?", problem, meant)
	}
	if near := nearestName(name, names); near != "" {
		return Spec{}, fmt.Errorf("%s; did you mean %q?", problem, near)
	}
	return Spec{}, fmt.Errorf("%s; use exec=PROGRAM or one of: %s", problem, strings.Join(names, ", "))
}

// providerKnownAs maps a platform's everyday name to what follows provider=, or to "".
func providerKnownAs(name string) string {
	return map[string]string{
		"ec2": "aws", "ecs": "aws service=ecs", "fargate": "aws service=ecs", "kubernetes": "k8s", "google": "gce", "gcp": "gce",
		"hetzner": "hcloud", "openstack": "os", "equinix": "packet", "alibaba": "aliyun", "vmware": "vsphere",
	}[strings.ToLower(name)]
}

// nearestName returns the name that word most likely misspells, or "".
func nearestName(word string, names []string) string {
	near, _ := suggest.Nearest(word, names)
	return near
}
