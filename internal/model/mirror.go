package model

import "slices"

// MirrorMeta is the key of the node metadata that marks a copy of the other cluster's node, during a migration.
const MirrorMeta = "muster-mirror"

// The values of MirrorMeta.
const (
	MirrorOfAgent    = "agent"
	MirrorOfExternal = "external"
)

// WholeNode is a node with all that is registered on it.
type WholeNode struct {
	Node     Node
	Services []*NodeService
	Checks   []*HealthCheck
}

// AgentHealth returns the check that the leader keeps for the node's agent, or nil if it has no agent.
func (n *WholeNode) AgentHealth() *HealthCheck {
	if i := slices.IndexFunc(n.Checks, func(c *HealthCheck) bool { return c.CheckID == SerfCheckID }); i >= 0 {
		return n.Checks[i]
	}
	return nil
}

// IsMirror reports whether n is a copy. An agent that takes a copy over gives it an ID, and gets a check from the
// leader, in either order and before or after it replaces the metadata.
func (n *Node) IsMirror(hasAgent bool) bool {
	of := n.Meta[MirrorMeta]
	return !hasAgent && (of == MirrorOfExternal || (of == MirrorOfAgent && n.ID == ""))
}

// MirrorEdit is one write to a mirrored node. Exactly one field is set.
type MirrorEdit struct {
	Register   *RegisterRequest   `json:",omitempty"`
	Deregister *DeregisterRequest `json:",omitempty"`
}
