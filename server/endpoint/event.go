package endpoint

import (
	"context"
	"fmt"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
)

// Broadcast gossips a user event to the local datacenter, this server included, without coalescing.
type Broadcast func(name string, payload []byte) error

// RegisterEvent adds the call that fires user events.
func RegisterEvent(d *dispatch.Dispatcher, broadcast Broadcast) {
	rule := dispatch.Needs(func(q calls.FireRequest) acl.Need { return acl.Write(acl.Event, q.Name) })
	dispatch.Live(d, calls.EventFire, rule, func(_ context.Context, _ *dispatch.Context, q calls.FireRequest) (rpc.None, error) {
		if q.Name == "" {
			return rpc.None{}, rpc.Errorf(rpc.Invalid, "User event missing name")
		}
		if size := len(q.Name) + len(q.Message); size > calls.MaxEventSize {
			return rpc.None{}, rpc.Errorf(rpc.TooLarge, "the event takes %d bytes, and gossip carries at most %d", size, calls.MaxEventSize)
		}
		if err := broadcast(q.Name, q.Message); err != nil {
			return rpc.None{}, fmt.Errorf("gossiping the event: %w", err)
		}
		return rpc.None{}, nil
	})
}
