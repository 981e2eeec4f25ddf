package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"example.com/muster/internal/model"
)

const hidden = "hidden"

// setting is one tagged field of a Config.
type setting struct {
	key            string
	reload, secret bool
	value          reflect.Value
}

func (c *Config) settings() []setting { return appendSettings(nil, reflect.ValueOf(*c), "", "") }

// appendSettings flattens a struct. A field with no key, or with one that ends in a dot, is a group.
func appendSettings(all []setting, group reflect.Value, prefix, suffix string) []setting {
	for i := range group.NumField() {
		tag := group.Type().Field(i).Tag
		key, options, _ := strings.Cut(tag.Get("key"), ",")
		switch {
		case key == "-":
		case key == "" || strings.HasSuffix(key, "."):
			all = appendSettings(all, group.Field(i), prefix+key, tag.Get("suffix"))
		default:
			all = append(all, setting{
				key:    prefix + key + suffix,
				reload: strings.Contains(options, "reload"),
				secret: strings.Contains(options, "secret"),
				value:  group.Field(i),
			})
		}
	}
	return all
}

// NeedsRestart names, in order, the keys that differ between two configs and that a reload cannot apply.
func NeedsRestart(old, updated *Config) []string {
	var keys []string
	before := old.withBareAddresses().settings()
	for i, after := range updated.withBareAddresses().settings() {
		// A reload replaces certificates; it does not switch TLS on or off.
		switchesTLS := strings.HasSuffix(after.key, ".cert_file") && before[i].value.IsZero() != after.value.IsZero()
		// Reloadable values are not compared: the join sources among them are in use, and change under a reader.
		if switchesTLS || (!after.reload && !reflect.DeepEqual(before[i].value.Interface(), after.value.Interface())) {
			keys = append(keys, after.key)
		}
	}
	if old.Raft.Multiplier == updated.Raft.Multiplier && old.Raft.MultiplierSet != updated.Raft.MultiplierSet {
		keys = append(keys, "performance.raft_multiplier")
	}
	slices.Sort(keys)
	return keys
}

// withBareAddresses drops what the addresses take from other keys, so that a changed port is named once.
func (c *Config) withBareAddresses() *Config {
	bare := *c
	n := &bare.Network
	for _, e := range []*Endpoint{&n.SerfLAN, &n.SerfWAN, &n.RPC} {
		*e = Endpoint{Bind: netip.AddrPortFrom(e.Bind.Addr(), 0)}
	}
	n.HTTP, n.HTTPS = onPort(n.HTTP, 1), onPort(n.HTTPS, 1)
	n.DNS = slices.Clone(n.DNS)
	for i, addr := range n.DNS {
		n.DNS[i] = netip.AddrPortFrom(addr.Addr(), 0)
	}
	return &bare
}

// Redacted returns every setting by its key, ready to encode as JSON. A secret
// that is set reads "hidden". Services, checks and watches are only named,
// since their URLs, headers and arguments may hold secrets.
func (c *Config) Redacted() map[string]any {
	view := map[string]any{}
	for _, s := range c.settings() {
		switch {
		case s.secret && s.value.Len() > 0:
			view[s.key] = hidden
		case s.secret:
			view[s.key] = ""
		default:
			view[s.key] = display(s.value)
		}
	}
	// Nomad reads these, by Consul's names.
	var dnsAddrs []string
	for _, addr := range c.Network.DNS {
		dnsAddrs = append(dnsAddrs, "tcp://"+addr.String(), "udp://"+addr.String())
	}
	view["DNSAddrs"], view["DNSPort"] = dnsAddrs, cmp.Or(int(c.Ports.DNS), -1)
	view["ConnectEnabled"], view["GRPCPort"], view["GRPCTLSPort"] = false, -1, -1
	return view
}

func display(v reflect.Value) any {
	switch t := v.Interface().(type) {
	case model.ServiceDefinition:
		return t.ServiceID()
	case model.CheckDefinition:
		return t.CheckID()
	case model.WatchDefinition:
		return t.Type
	case model.ACLMethodDefinition:
		return t.Method.Name
	case model.ACLAuthMethod:
		return t.Type
	case netip.Addr, Endpoint:
		return t
	case fmt.Stringer:
		return t.String()
	}
	switch v.Kind() {
	case reflect.Slice:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = display(v.Index(i))
		}
		return items
	case reflect.Map:
		entries := make(map[string]any, v.Len())
		for key, item := range v.Seq2() {
			entries[key.String()] = display(item)
		}
		return entries
	}
	return v.Interface()
}
