package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
)

// EventFire has a server gossip an event. Sent Stale, it needs no leader. It is a Read because it
// may be repeated: agents keep one event for each ID.
var EventFire = rpc.NewRead[FireRequest, rpc.None]("Event.Fire", capability.V1)

// FireRequest is an event as it travels in gossip.
type FireRequest struct {
	Name string
	// Message is opaque to the server.
	Message []byte
}

// MaxEventSize bounds an event's name and message together. With gossip's own framing it makes 512 bytes.
const MaxEventSize = 512 - 40
