package calls

import (
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Calls on the catalog. Node and service names match in any letter case; the IDs of services and checks match exactly.
const (
	CatalogRegister   rpc.Write[model.RegisterRequest, rpc.None]   = "Catalog.Register"
	CatalogDeregister rpc.Write[model.DeregisterRequest, rpc.None] = "Catalog.Deregister"

	CatalogNodes rpc.Read[Selection, []*model.Node] = "Catalog.Nodes"
	// CatalogNode takes a name or a node ID, and gives nil if there is no such node. It ignores Filter.
	CatalogNode rpc.Read[NodeRequest, *model.Node] = "Catalog.Node"
	// CatalogNodeServices takes a name or a node ID, and gives nil if there is no such node.
	CatalogNodeServices rpc.Read[NodeRequest, *model.NodeServices] = "Catalog.NodeServices"
	// CatalogServices gives each service's name with the tags of all its instances.
	CatalogServices     rpc.Read[Selection, map[string][]string]       = "Catalog.Services"
	CatalogServiceNodes rpc.Read[ServiceRequest, []*model.ServiceNode] = "Catalog.ServiceNodes"
	// CatalogAddress takes an IP address in any spelling.
	CatalogAddress rpc.Read[string, AddressOwners] = "Catalog.Address"
)

// Selection narrows and orders a list. The zero value keeps all of it.
type Selection struct {
	// NodeMeta keeps the items whose node has all these pairs.
	NodeMeta map[string]string
	// Filter is an expression for package filter.
	Filter string
	Near   Near
}

// Near sorts a list by estimated round-trip time from a node, given by name or else by address.
type Near struct {
	Node string
	IP   string
}

// NodeRequest asks about one node.
type NodeRequest struct {
	Node   string
	Filter string
}

// ServiceRequest asks about the instances of one service.
type ServiceRequest struct {
	Service string
	// Tags keeps the instances that have all of them, in any letter case.
	Tags []string
	// Health applies only to HealthService.
	Health HealthFloor
	Selection
}

// AddressOwners lists what is registered at one IP address.
type AddressOwners struct {
	Nodes []*model.Node
	// Services holds the instances that give the address as their own, not those that inherit their node's.
	Services []*model.ServiceNode
}
