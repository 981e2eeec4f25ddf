package model

import "cmp"

// TagWAN names the tagged address that other datacenters use under translate_wan_addrs.
const TagWAN = "wan"

// WANAddress returns the address at which other datacenters reach the node.
func (n *Node) WANAddress() string { return cmp.Or(n.TaggedAddresses[TagWAN], n.Address) }

// ForWAN returns a copy of the node as other datacenters should see it.
func (n *Node) ForWAN() *Node {
	out := *n
	out.Address = n.WANAddress()
	return &out
}

// ForWAN returns a copy of the instance as other datacenters should see it.
func (s *NodeService) ForWAN() *NodeService {
	out, wan := *s, s.TaggedAddresses[TagWAN]
	out.Address, out.Port = cmp.Or(wan.Address, s.Address), cmp.Or(wan.Port, s.Port)
	return &out
}

// ForWAN returns a copy of the instance as other datacenters should see it.
func (s *ServiceNode) ForWAN() *ServiceNode {
	out, wan := *s, s.ServiceTaggedAddresses[TagWAN]
	out.Address = cmp.Or(s.TaggedAddresses[TagWAN], s.Address)
	out.ServiceAddress, out.ServicePort = cmp.Or(wan.Address, s.ServiceAddress), cmp.Or(wan.Port, s.ServicePort)
	return &out
}

// ForWAN returns a copy of the instance as other datacenters should see it.
func (c CheckServiceNode) ForWAN() CheckServiceNode {
	return CheckServiceNode{Node: c.Node.ForWAN(), Service: c.Service.ForWAN(), Checks: c.Checks}
}
