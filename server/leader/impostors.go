package leader

import (
	"strings"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// impostor reports whether a live member has the name or the ID of an admitted node, or a server's ID, and is not that
// node. Gossip cannot tell, since every client holds its key.
func impostor(v *db.View, m *Member) bool {
	if m.Server {
		return false
	}
	if a := state.AdmissionOf(v, m.Name); a != nil && a.Key != nil {
		return !strings.EqualFold(a.NodeID, m.ID) || a.Advertised != m.Address
	}
	owner := state.NodeByID(v, m.ID)
	if owner == nil || strings.EqualFold(owner.Node, m.Name) {
		return false
	}
	a := state.AdmissionOf(v, owner.Node)
	return (a != nil && a.Key != nil) || (state.AnyAdmission(v) && state.ServiceByID(v, owner.Node, model.ConsulServiceID) != nil)
}
