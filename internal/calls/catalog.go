package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Calls on the catalog. Node and service names match in any letter case; the IDs of services and checks match exactly.
var (
	CatalogRegister   = rpc.NewWrite[model.RegisterRequest, rpc.None]("Catalog.Register", capability.V1)
	CatalogDeregister = rpc.NewWrite[model.DeregisterRequest, rpc.None]("Catalog.Deregister", capability.V1)

	CatalogNodes = rpc.NewRead[Selection, []*model.Node]("Catalog.Nodes", capability.V1)
	// CatalogNode takes a name or a node ID, and gives nil if there is no such node. It ignores Filter.
	CatalogNode = rpc.NewRead[NodeRequest, *model.Node]("Catalog.Node", capability.V1)
	// CatalogNodeServices takes a name or a node ID, and gives nil if there is no such node.
	CatalogNodeServices = rpc.NewRead[NodeRequest, *model.NodeServices]("Catalog.NodeServices", capability.V1)
	// CatalogServices gives each service's name with the tags of all its instances.
	CatalogServices     = rpc.NewRead[Selection, map[string][]string]("Catalog.Services", capability.V1)
	CatalogServiceNodes = rpc.NewRead[ServiceRequest, []*model.ServiceNode]("Catalog.ServiceNodes", capability.V1)
	// CatalogAddress takes an IP address in any spelling.
	CatalogAddress = rpc.NewRead[string, AddressOwners]("Catalog.Address", capability.V1)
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
