package admission

import (
	"bytes"
	"net/netip"
	"strings"
	"time"

	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/server/state"
)

// mayTakeName keeps one identity from taking another's name. held and listed are the name's admission and its
// node in the catalog; either may be nil.
func mayTakeName(claim state.Admission, held *state.Admission, listed *model.Node, members []gossip.Member) error {
	const rename = "give this machine another node_name"
	var live *gossip.Member
	for i, m := range members {
		switch {
		case !strings.EqualFold(m.Name, claim.Node):
		case m.Server && (m.Status != gossip.Left || !sameAddress(m.Addr.Addr().String(), claim.Address)):
			return denied("%q is a server's name; %s", claim.Node, rename)
		case m.Status == gossip.Alive:
			live = &members[i]
		}
	}
	if held == nil || held.Key == nil {
		// An agent that was set up by hand may turn to auto_config, from its own address.
		switch {
		case live != nil && !sameAddress(live.Addr.Addr().String(), claim.Address):
			return denied("the name %q belongs to the live member at %s; %s", claim.Node, live.Addr, rename)
		case listed != nil && !sameAddress(listed.Address, claim.Address):
			return denied("the name %q belongs to the node at %s; %s, or deregister that node", claim.Node, listed.Address, rename)
		}
		return nil
	}
	sameMethod, sameHost := strings.EqualFold(held.Method, claim.Method), sameAddress(held.Address, claim.Address)
	sameSubject := sameMethod && held.Subject != "" && held.Subject == claim.Subject
	switch {
	case bytes.Equal(held.Key, claim.Key), sameSubject && sameHost:
		return nil
	case live != nil:
		return denied("the name %q belongs to the live member at %s; %s, or wait if this one replaces it", claim.Node, live.Addr, rename)
	case sameSubject, sameMethod && sameHost:
		// The second is a replacement that has been given the old machine's address, and so its host name.
		return nil
	}
	return denied("the name %q is held for another identity, until %s or for as long as its node is in the catalog; %s, or run 'agent admission revoke %[1]s'",
		claim.Node, held.ExpirationTime.UTC().Format(time.RFC3339), rename)
}

// mayTakeID keeps a machine from renaming another's node, which is what joining with its ID would do. held may be nil.
func mayTakeID(claim state.Admission, owner *model.Node, held *state.Admission) error {
	if strings.EqualFold(owner.Node, claim.Node) || sameAddress(owner.Address, claim.Address) || (held != nil && sameAddress(held.Address, claim.Address)) {
		return nil
	}
	return denied("the node ID %s belongs to %q at %s; stop this agent and remove its node-id file (and node_id from its config), or deregister that node",
		owner.ID, owner.Node, owner.Address)
}

func sameAddress(a, b string) bool {
	x, errX := netip.ParseAddr(a)
	y, errY := netip.ParseAddr(b)
	return errX == nil && errY == nil && x.Unmap().WithZone("") == y.Unmap().WithZone("")
}
