package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/go-uuid"
)

const noPeering = "Muster has no cluster peering; remove it"

// envelope holds the keys that some clients add to a catalog write. The token that counts is the request's.
type envelope struct {
	tenancy
	Token        string
	WriteRequest json.RawMessage
}

// UnmarshalJSON refuses unknown keys at the top, and service-mesh settings. The service and the
// checks may have unknown keys, since clients send back what other routes gave them.
func (r *RegisterRequest) UnmarshalJSON(data []byte) error {
	type plain RegisterRequest
	var in struct {
		plain
		envelope
		Service, Check, Checks json.RawMessage
	}
	keys := looseKeys{absent: map[string]string{"locality": noMesh, "peername": noPeering}}
	if err := keys.decode(data, &in); err != nil {
		return err
	}
	*r = RegisterRequest(in.plain)
	var extra struct {
		tenancy
		Proxy, Connect, Ports json.RawMessage
	}
	err := cmp.Or(
		decodePart("Service", in.Service, &r.Service), decodePart("Service", in.Service, &extra),
		decodePart("Check", in.Check, &r.Check), decodePart("Checks", in.Checks, &r.Checks),
		in.check())
	switch {
	case err != nil:
		return err
	case extra.Proxy != nil && !emptyJSON(extra.Proxy), extra.Connect != nil && !emptyJSON(extra.Connect):
		return errors.New("a service's Proxy or Connect is not supported: " + noMesh)
	case extra.Ports != nil && !emptyJSON(extra.Ports):
		return errors.New("a service's Ports is not supported: register one service for each port")
	}
	return extra.check()
}

func decodePart[T any](key string, data json.RawMessage, v *T) error {
	if data == nil {
		return nil
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

// UnmarshalJSON refuses unknown keys: with ServiceID misspelt, the request would remove the whole node.
func (r *DeregisterRequest) UnmarshalJSON(data []byte) error {
	type plain DeregisterRequest
	var in struct {
		plain
		envelope
		Address string
	}
	if err := (looseKeys{absent: map[string]string{"peername": noPeering}}).decode(data, &in); err != nil {
		return err
	}
	*r = DeregisterRequest(in.plain)
	return in.check()
}

// Prepare checks a node on its way into the catalog.
//
//nolint:staticcheck // Consul's texts.
func (n *Node) Prepare() error {
	if n.Node == "" {
		return errors.New("Must provide node")
	}
	if n.ID != "" {
		if _, err := uuid.ParseUUID(n.ID); err != nil {
			return fmt.Errorf("Bad node ID: %w", err)
		}
	}
	return nil
}

// Prepare checks an instance on its way into the catalog, and fills in its ID.
//
//nolint:staticcheck // Consul's texts.
func (s *NodeService) Prepare() error {
	s.ID = cmp.Or(s.ID, s.Service)
	switch {
	case s.Service == "":
		return errors.New("Must provide service name with ID")
	case s.Kind != "" && s.Kind != "typical":
		return fmt.Errorf("a service of Kind %.40q is not supported: %s", s.Kind, noMesh)
	case unspecified(s.Address):
		return errors.New("Invalid service address")
	case s.Port < 0 || s.Port > 65535:
		return fmt.Errorf("Invalid service port %d: it must be between 0 and 65535", s.Port)
	}
	s.Kind = ""
	// Clients that cannot leave the weights out send zeroes.
	if s.Weights != nil && s.Weights.Passing != 0 {
		if err := s.Weights.Validate(); err != nil {
			return fmt.Errorf("Invalid Weights: %w", err)
		}
	}
	if err := ValidateMeta(s.Meta, false); err != nil {
		return fmt.Errorf("Invalid Service Meta: %w", err)
	}
	return nil
}

// Prepare checks a check on its way into the catalog, and fills in its ID and type.
//
//nolint:staticcheck // Capitalised as in Consul's API.
func (c *HealthCheck) Prepare() error {
	c.CheckID = cmp.Or(c.CheckID, c.Name)
	switch {
	case c.Node == "":
		return errors.New("Must provide node")
	case c.CheckID == "":
		return errors.New("Must provide a CheckID or a Name for each check")
	case c.Status != "" && !ValidStatus(c.Status):
		return fmt.Errorf("Bad check status %.40q: use passing, warning or critical", c.Status)
	}
	if d := &c.Definition; c.Type == "" {
		c.Type = (&CheckDefinition{
			Args: d.ScriptArgs, HTTP: d.HTTP, TCP: d.TCP, UDP: d.UDP, GRPC: d.GRPC,
			TTL: d.TTL, AliasNode: d.AliasNode, AliasService: d.AliasService,
		}).Type()
	}
	return nil
}

// Prepare checks the whole request, and fills in the defaults of its parts.
//
//nolint:staticcheck // Consul's texts.
func (r *RegisterRequest) Prepare() error {
	if err := r.AsNode().Prepare(); err != nil {
		return err
	}
	if r.Address == "" && !r.SkipNodeUpdate {
		return errors.New("Must provide address if SkipNodeUpdate is not set")
	}
	if r.Service != nil {
		if err := r.Service.Prepare(); err != nil {
			return err
		}
	}
	for _, c := range r.AllChecks() {
		if c.Node = cmp.Or(c.Node, r.Node); !strings.EqualFold(c.Node, r.Node) {
			return fmt.Errorf("check node %q does not match node %q", c.Node, r.Node)
		}
		if err := c.Prepare(); err != nil {
			return err
		}
	}
	return nil
}
