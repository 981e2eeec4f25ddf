package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Limits on the metadata of a node or a service.
const (
	MaxMetaPairs    = 64
	MaxMetaKeyLen   = 128
	MaxMetaValueLen = 512
)

const noMesh = "Muster has no service mesh; remove it"

// ServiceDefinition is a service as a config file or the agent API gives it.
type ServiceDefinition struct {
	ID                string                    `json:",omitempty"`
	Name              string                    `json:",omitempty"`
	Tags              []string                  `json:",omitempty"`
	Address           string                    `json:",omitempty"`
	TaggedAddresses   map[string]ServiceAddress `json:",omitempty"`
	Meta              map[string]string         `json:",omitempty"`
	Port              int                       `json:",omitempty"`
	SocketPath        string                    `json:",omitempty"`
	Weights           *Weights                  `json:",omitempty"`
	EnableTagOverride bool                      `json:",omitempty"`
	Check             *CheckDefinition          `json:",omitempty"`
	Checks            []*CheckDefinition        `json:",omitempty"`
	// Token is the ACL token with which the service is synced to the catalog.
	Token string `json:",omitempty"`
}

// UnmarshalJSON accepts keys in any case, with or without underscores.
func (s *ServiceDefinition) UnmarshalJSON(data []byte) error {
	type plain ServiceDefinition
	var in struct {
		plain
		tenancy
	}
	keys := looseKeys{absent: map[string]string{
		"kind": noMesh, "proxy": noMesh, "connect": noMesh, "locality": noMesh,
		"ports": "register one service for each port",
	}}
	if err := keys.decode(data, &in); err != nil {
		return err
	}
	*s = ServiceDefinition(in.plain)
	return in.check()
}

// tenancy holds the keys that clients of Consul Enterprise send.
type tenancy struct{ Namespace, Partition string }

func (t tenancy) check() error {
	if cmp.Or(t.Namespace, "default") != "default" || cmp.Or(t.Partition, "default") != "default" {
		return errors.New("namespaces and partitions are not supported: leave them empty")
	}
	return nil
}

// ServiceID returns the instance's ID, which defaults to its name.
func (s *ServiceDefinition) ServiceID() string { return cmp.Or(s.ID, s.Name) }

// Validate reports the first fault in the service or its checks. The texts
// begin as Consul's do, because clients match them.
//
//nolint:staticcheck // Capitalised as in Consul's API.
func (s *ServiceDefinition) Validate() error {
	switch {
	case s.Name == "":
		return errors.New("Missing service name")
	case s.Port < 0 || s.Port > 65535:
		return fmt.Errorf("Invalid service port %d: it must be between 0 and 65535", s.Port)
	case s.SocketPath != "" && (s.Port != 0 || s.Address != ""):
		return errors.New("Invalid service address: give either a socket path, or an address and a port")
	case unspecified(s.Address):
		return fmt.Errorf("Invalid service address: nobody can connect to %s; leave it out to use the node's address", s.Address)
	}
	for _, tag := range slices.Sorted(maps.Keys(s.TaggedAddresses)) {
		if a := s.TaggedAddresses[tag]; a.Port < 0 || a.Port > 65535 {
			return fmt.Errorf("Invalid service port %d in tagged address %q: it must be between 0 and 65535", a.Port, tag)
		}
	}
	if s.Weights != nil {
		if err := s.Weights.Validate(); err != nil {
			return fmt.Errorf("Invalid Weights: %w", err)
		}
	}
	if err := ValidateMeta(s.Meta, false); err != nil {
		return fmt.Errorf("Invalid Service Meta: %w", err)
	}
	seen := map[string]bool{}
	for _, c := range s.CheckDefinitions() {
		if err := c.Validate(); err != nil {
			return err
		}
		if seen[c.ID] {
			return fmt.Errorf("Invalid check: two checks have the ID %q", c.ID)
		}
		seen[c.ID] = true
	}
	return nil
}

func unspecified(address string) bool {
	ip, err := netip.ParseAddr(strings.Trim(address, "[]"))
	return err == nil && ip.IsUnspecified()
}

// CheckDefinitions returns copies of Check and Checks, bound to the service
// and with default IDs, names and tokens filled in. Empty checks are dropped.
func (s *ServiceDefinition) CheckDefinitions() []*CheckDefinition {
	var all []*CheckDefinition
	for _, c := range append([]*CheckDefinition{s.Check}, s.Checks...) {
		if c != nil && !c.empty() {
			bound := *c
			all = append(all, &bound)
		}
	}
	for i, c := range all {
		id := "service:" + s.ServiceID()
		if len(all) > 1 {
			id += ":" + strconv.Itoa(i+1)
		}
		c.ID = cmp.Or(c.ID, id)
		c.Name = cmp.Or(c.Name, "Service '"+s.Name+"' check")
		c.Token = cmp.Or(c.Token, s.Token)
		c.ServiceID = s.ServiceID()
	}
	return all
}

// NodeService returns the catalog's form of the service, with defaults filled
// in. It shares no memory with s.
func (s *ServiceDefinition) NodeService() *NodeService {
	weights := DefaultWeights()
	if s.Weights != nil {
		weights = *s.Weights
	}
	tagged := map[string]ServiceAddress{}
	if ip, err := netip.ParseAddr(s.Address); err == nil {
		family := "_ipv6"
		if ip.Unmap().Is4() {
			family = "_ipv4"
		}
		tagged["lan"+family] = ServiceAddress{s.Address, s.Port}
		tagged["wan"+family] = ServiceAddress{s.Address, s.Port}
	}
	maps.Copy(tagged, s.TaggedAddresses)
	if len(tagged) == 0 {
		tagged = nil
	}
	return &NodeService{
		ID:                s.ServiceID(),
		Service:           s.Name,
		Tags:              append([]string{}, s.Tags...),
		Address:           s.Address,
		TaggedAddresses:   tagged,
		Meta:              maps.Clone(s.Meta),
		Port:              s.Port,
		SocketPath:        s.SocketPath,
		Weights:           &weights,
		EnableTagOverride: s.EnableTagOverride,
	}
}

// Validate reports whether the weights fit an SRV record.
//
//nolint:staticcheck // The texts begin with field names.
func (w Weights) Validate() error {
	switch {
	case w.Passing < 1:
		return errors.New("Passing must be greater than 0")
	case w.Warning < 0:
		return errors.New("Warning must be 0 or more")
	case w.Passing > 65535 || w.Warning > 65535:
		return errors.New("Passing and Warning must be at most 65535")
	}
	return nil
}

// ValidateMeta checks the metadata of a node or a service. Keys that begin
// with "consul-" belong to the agent and pass only with allowReserved.
func ValidateMeta(meta map[string]string, allowReserved bool) error {
	if len(meta) > MaxMetaPairs {
		return fmt.Errorf("metadata has %d pairs; the limit is %d", len(meta), MaxMetaPairs)
	}
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		switch {
		case key == "":
			return errors.New("a metadata key is empty")
		case len(key) > MaxMetaKeyLen:
			return fmt.Errorf("metadata key %.40q... is longer than %d bytes", key, MaxMetaKeyLen)
		case strings.ContainsFunc(key, notMetaKeyRune):
			return fmt.Errorf("metadata key %q may hold only ASCII letters, digits, '-' and '_'", key)
		case !allowReserved && strings.HasPrefix(key, "consul-"):
			return fmt.Errorf("metadata key %q: the prefix 'consul-' is reserved for internal use", key)
		case len(meta[key]) > MaxMetaValueLen:
			return fmt.Errorf("the value of metadata key %q is longer than %d bytes", key, MaxMetaValueLen)
		}
	}
	return nil
}

func notMetaKeyRune(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}
