package dnsapi

import (
	"cmp"
	"encoding/hex"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
)

// maxName is the longest name in text form, without its last dot.
const maxName = 253

// records is all that can be said about one name, ready to be put into answers. It is immutable.
type records struct {
	exists bool
	// ttl is a prepared query's.
	ttl uint32
	// ordered forbids shuffling: a prepared query has put its nearest instances first.
	ordered bool
	// v4, v6 and hosts hold each address once. Hosts end in a dot.
	v4, v6    []net.IP
	hosts     []string
	instances []instance
	txt       [][]string
	// pointers are the answers to a reverse question, without the zone.
	pointers []string
}

// address is where a node or an instance is: at a host name, or else at an IP address of either family or both.
type address struct {
	v4, v6 net.IP
	host   string
}

// instance is one SRV record.
type instance struct {
	address
	port, weight uint16
	// target and node lack the zone. target is empty if host is set, and node if its name is not usable.
	target, node string
	txt          [][]string
}

// size estimates the memory that r holds.
func (r *records) size() int {
	size := 200 + 48*(len(r.v4)+len(r.v6)) + txtSize(r.txt)
	for _, name := range slices.Concat(r.hosts, r.pointers) {
		size += 16 + len(name)
	}
	for _, in := range r.instances {
		size += 160 + len(in.target) + len(in.node) + txtSize(in.txt)
	}
	return size
}

func txtSize(txt [][]string) (size int) {
	for _, parts := range txt {
		for _, part := range parts {
			size += 48 + len(part)
		}
	}
	return size
}

// builder turns the catalog of one datacenter into records.
type builder struct {
	shape
	datacenter string
	remote     bool
	out        *records
	seen       map[string]bool
}

// newBuilder takes an empty datacenter for the local one.
func newBuilder(s shape, local, datacenter string) *builder {
	datacenter = cmp.Or(datacenter, local)
	return &builder{shape: s, datacenter: datacenter, remote: datacenter != local, out: &records{}, seen: map[string]bool{}}
}

// network is the prefix of the tagged addresses that apply.
func (b *builder) network() string {
	if b.translateWAN && b.remote {
		return model.TagWAN
	}
	return "lan"
}

// nameUnder returns the relative name of a node or service, or "" if DNS cannot spell it.
func (b *builder) nameUnder(name, keyword string) string {
	relative := name + "." + keyword + "." + b.datacenter
	if !usable(relative, maxName-b.zoneLength) {
		return ""
	}
	return relative + "."
}

// addressOf reads an address, and then the tagged ones that take its place in their own families.
func addressOf(primary string, tagged ...string) (a address) {
	for _, text := range append([]string{primary}, tagged...) {
		switch ip, err := netip.ParseAddr(text); {
		case err != nil:
		case ip.Unmap().Is4():
			a.v4 = ip.Unmap().AsSlice()
		default:
			a.v6 = ip.AsSlice()
		}
	}
	if host := strings.TrimSuffix(primary, "."); a.v4 == nil && a.v6 == nil && usable(host, maxName) {
		a.host = host + "."
	}
	return a
}

func (b *builder) nodeAddress(n *model.Node) address {
	network, primary := b.network(), n.Address
	if network == model.TagWAN {
		primary = n.WANAddress()
	}
	return addressOf(primary, n.TaggedAddresses[network+"_ipv4"], n.TaggedAddresses[network+"_ipv6"])
}

func (b *builder) first(key string) bool {
	seen := b.seen[key]
	b.seen[key] = true
	return !seen
}

func (b *builder) addAddress(a address) {
	if a.v4 != nil && b.first("4"+string(a.v4)) {
		b.out.v4 = append(b.out.v4, a.v4)
	}
	if a.v6 != nil && b.first("6"+string(a.v6)) {
		b.out.v6 = append(b.out.v6, a.v6)
	}
	if a.host != "" && b.first("h"+a.host) {
		b.out.hosts = append(b.out.hosts, a.host)
	}
}

func (b *builder) node(n *model.Node) *records {
	if n != nil {
		b.out.exists, b.out.txt = true, metaTXT(n.Meta)
		b.addAddress(b.nodeAddress(n))
	}
	return b.out
}

func (b *builder) service(list []model.CheckServiceNode) *records {
	b.out.exists = len(list) > 0
	for _, entry := range list {
		if in := b.instance(entry); in.host != "" || in.target != "" {
			b.addAddress(in.address)
			if b.first("s" + string([]byte{byte(in.port >> 8), byte(in.port)}) + in.host + in.target) {
				b.out.instances = append(b.out.instances, in)
			}
		}
	}
	return b.out
}

func (b *builder) instance(entry model.CheckServiceNode) instance {
	network, svc := b.network(), entry.Service
	if network == model.TagWAN {
		svc = svc.ForWAN()
	}
	in := instance{port: clamp16(svc.Port), weight: weightOf(entry), node: b.nameUnder(entry.Node.Node, "node")}
	if b.metaTXT && in.node != "" {
		in.txt = metaTXT(entry.Node.Meta)
	}
	if svc.Address == "" {
		in.address, in.target = b.nodeAddress(entry.Node), in.node
	} else {
		in.address = addressOf(svc.Address, svc.TaggedAddresses[network+"_ipv4"].Address, svc.TaggedAddresses[network+"_ipv6"].Address)
	}
	switch {
	case in.v4 == nil && in.v6 == nil:
		in.target = ""
	case in.target != "":
	case in.v4 != nil:
		in.target = hex.EncodeToString(in.v4) + ".addr." + b.datacenter + "."
	default:
		in.target = hex.EncodeToString(in.v6) + ".addr." + b.datacenter + "."
	}
	return in
}

func weightOf(entry model.CheckServiceNode) uint16 {
	weights := model.DefaultWeights()
	if entry.Service.Weights != nil {
		weights = *entry.Service.Weights
	}
	if slices.ContainsFunc(entry.Checks, func(c *model.HealthCheck) bool { return c.Status == model.HealthWarning }) {
		return clamp16(weights.Warning)
	}
	return clamp16(weights.Passing)
}

func clamp16(n int) uint16 { return uint16(min(max(n, 0), math.MaxUint16)) }

// owners names the nodes at an address or, if there are none, the services.
func (b *builder) owners(o calls.AddressOwners) *records {
	add := func(name string) {
		if name != "" && b.first(name) {
			b.out.exists, b.out.pointers = true, append(b.out.pointers, name)
		}
	}
	for _, n := range o.Nodes {
		add(b.nameUnder(n.Node, "node"))
	}
	if !b.out.exists {
		for _, s := range o.Services {
			add(b.nameUnder(s.ServiceName, "service"))
		}
	}
	return b.out
}

var (
	// RFC 1464 quotes these in an attribute's name.
	keyQuoter = strings.NewReplacer("`", "``", "=", "`=")
	// miekg/dns takes TXT strings in their zone-file form.
	txtEscaper = strings.NewReplacer(`\`, `\\`)
)

// metaTXT gives a record for each pair, as key=value, or as the value alone if the key starts with "rfc1035-".
func metaTXT(meta map[string]string) (txt [][]string) {
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		text := meta[key]
		if !strings.HasPrefix(strings.ToLower(key), "rfc1035-") {
			text = keyQuoter.Replace(key) + "=" + strings.ReplaceAll(text, "`", "``")
		}
		var parts []string
		for ; len(text) > math.MaxUint8; text = text[math.MaxUint8:] {
			parts = append(parts, txtEscaper.Replace(text[:math.MaxUint8]))
		}
		txt = append(txt, append(parts, txtEscaper.Replace(text)))
	}
	return txt
}
