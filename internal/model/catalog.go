package model

import "slices"

// The states of a health check.
const (
	HealthPassing  = "passing"
	HealthWarning  = "warning"
	HealthCritical = "critical"
	// HealthMaint is only ever an aggregate: a maintenance check itself is critical.
	HealthMaint = "maintenance"
	// HealthAny is the wildcard of queries by state.
	HealthAny = "any"
)

// The check and the service that the leader keeps for each member.
const (
	SerfCheckID           = "serfHealth"
	SerfCheckName         = "Serf Health Status"
	SerfCheckAliveOutput  = "Agent alive and reachable"
	SerfCheckFailedOutput = "Agent not live or unreachable"

	ConsulServiceID   = "consul"
	ConsulServiceName = "consul"
)

// The IDs of the checks that stand for maintenance mode.
const (
	NodeMaintCheckID = "_node_maintenance"
	// ServiceMaintCheckPrefix is followed by the service's ID.
	ServiceMaintCheckPrefix = "_service_maintenance:"
)

// ValidStatus reports whether a check can be in the given state.
func ValidStatus(status string) bool {
	return status == HealthPassing || status == HealthWarning || status == HealthCritical
}

// Node is a machine in the catalog.
type Node struct {
	ID              string
	Node            string
	Address         string
	Datacenter      string
	TaggedAddresses map[string]string
	Meta            map[string]string
	RaftIndex       `bexpr:"-"`
}

// Weights are an instance's SRV weights in each state that still gets traffic.
type Weights struct {
	Passing int
	Warning int
}

// DefaultWeights returns the weights of an instance that sets none.
func DefaultWeights() Weights { return Weights{Passing: 1, Warning: 1} }

// ServiceAddress is one of an instance's tagged addresses.
type ServiceAddress struct {
	Address string
	Port    int
}

// NodeService is one instance of a service, without its node.
type NodeService struct {
	// Kind is empty for everything but service-mesh proxies, which are refused.
	// It exists because filters often test it.
	Kind            string `json:",omitempty"`
	ID              string
	Service         string
	Tags            []string
	Address         string
	TaggedAddresses map[string]ServiceAddress `json:",omitempty"`
	Meta            map[string]string
	Port            int
	SocketPath      string `json:",omitempty"`
	// Weights is nil only in a request, where it means DefaultWeights.
	Weights           *Weights
	EnableTagOverride bool
	RaftIndex         `bexpr:"-"`
}

// HealthCheck is the state of one check, of a node or of one of its services.
type HealthCheck struct {
	Node        string
	CheckID     string
	Name        string
	Status      string
	Notes       string
	Output      string
	ServiceID   string
	ServiceName string
	ServiceTags []string
	Type        string
	Definition  HealthCheckDefinition `bexpr:"-"`
	RaftIndex   `bexpr:"-"`
}

// HealthCheckDefinition tells an external monitor how to run a check that was
// registered straight into the catalog. Agents leave it empty.
type HealthCheckDefinition struct {
	Interval                       Duration            `json:",omitempty"`
	Timeout                        Duration            `json:",omitempty"`
	DeregisterCriticalServiceAfter Duration            `json:",omitempty"`
	TTL                            Duration            `json:",omitempty"`
	OutputMaxSize                  int                 `json:",omitempty"`
	HTTP                           string              `json:",omitempty"`
	Header                         map[string][]string `json:",omitempty"`
	Method                         string              `json:",omitempty"`
	Body                           string              `json:",omitempty"`
	DisableRedirects               bool                `json:",omitempty"`
	TLSServerName                  string              `json:",omitempty"`
	TLSSkipVerify                  bool                `json:",omitempty"`
	TCP                            string              `json:",omitempty"`
	TCPUseTLS                      bool                `json:",omitempty"`
	UDP                            string              `json:",omitempty"`
	GRPC                           string              `json:",omitempty"`
	GRPCUseTLS                     bool                `json:",omitempty"`
	ScriptArgs                     []string            `json:",omitempty"`
	AliasNode                      string              `json:",omitempty"`
	AliasService                   string              `json:",omitempty"`
}

// ServiceNode is an instance and its node, flattened as /v1/catalog/service gives them.
type ServiceNode struct {
	ID                       string
	Node                     string
	Address                  string
	Datacenter               string
	TaggedAddresses          map[string]string
	NodeMeta                 map[string]string
	ServiceKind              string
	ServiceID                string
	ServiceName              string
	ServiceTags              []string
	ServiceAddress           string
	ServiceTaggedAddresses   map[string]ServiceAddress `json:",omitempty"`
	ServiceWeights           Weights
	ServiceMeta              map[string]string
	ServicePort              int
	ServiceSocketPath        string `json:",omitempty"`
	ServiceEnableTagOverride bool
	RaftIndex                `bexpr:"-"`
}

// CheckServiceNode is an instance with its node and the checks of both.
type CheckServiceNode struct {
	Node    *Node
	Service *NodeService
	Checks  []*HealthCheck
}

// NodeServices is a node with its instances by ID.
type NodeServices struct {
	Node     *Node
	Services map[string]*NodeService
}

// RegisterRequest creates or updates a node and, with it, at most one service
// and any number of checks. What it does not name stays as it is.
type RegisterRequest struct {
	Datacenter      string
	ID              string
	Node            string
	Address         string
	TaggedAddresses map[string]string
	NodeMeta        map[string]string
	Service         *NodeService
	Check           *HealthCheck
	Checks          []*HealthCheck
	// SkipNodeUpdate leaves an existing node's own fields alone.
	SkipNodeUpdate bool
}

// DeregisterRequest removes a service with its checks, or else a check, or,
// when it names neither, the whole node.
type DeregisterRequest struct {
	Datacenter string
	Node       string
	ServiceID  string
	CheckID    string
}

// AsNode returns the node that the request describes.
func (r *RegisterRequest) AsNode() *Node {
	return &Node{ID: r.ID, Node: r.Node, Address: r.Address, Datacenter: r.Datacenter, TaggedAddresses: r.TaggedAddresses, Meta: r.NodeMeta}
}

// AllChecks returns Checks and Check as one list with no nil in it. As in Consul, Check is last, and so wins a clash of IDs.
func (r *RegisterRequest) AllChecks() []*HealthCheck {
	all := slices.Concat(r.Checks, []*HealthCheck{r.Check})
	return slices.DeleteFunc(all, func(c *HealthCheck) bool { return c == nil })
}

// Flatten joins an instance and its node. The result shares their maps and slices.
func Flatten(n *Node, s *NodeService) *ServiceNode {
	flat := &ServiceNode{
		ID: n.ID, Node: n.Node, Address: n.Address, Datacenter: n.Datacenter,
		TaggedAddresses: n.TaggedAddresses, NodeMeta: n.Meta,
		ServiceKind: s.Kind, ServiceID: s.ID, ServiceName: s.Service, ServiceTags: s.Tags,
		ServiceAddress: s.Address, ServiceTaggedAddresses: s.TaggedAddresses, ServiceWeights: DefaultWeights(),
		ServiceMeta: s.Meta, ServicePort: s.Port, ServiceSocketPath: s.SocketPath,
		ServiceEnableTagOverride: s.EnableTagOverride, RaftIndex: s.RaftIndex,
	}
	if s.Weights != nil {
		flat.ServiceWeights = *s.Weights
	}
	if s.Meta == nil {
		flat.ServiceMeta = map[string]string{}
	}
	return flat
}
