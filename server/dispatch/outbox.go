package dispatch

import (
	"net/netip"
	"sync"

	"example.com/muster/internal/rpc"
)

const (
	// outboxBudget bounds the memory of large replies that are on their way. One agent may hold half of it.
	outboxBudget = 128 << 20
	// A reply of up to modestReply may also use modestReserve, so that one key or a snapshot can still be fetched.
	modestReply, modestReserve = 2 << 20, 32 << 20
)

// outbox counts what replies hold on to until they have been read.
type outbox struct {
	mu      sync.Mutex
	total   int
	byAgent map[netip.Addr]int
	shared  map[*content]*parcel
}

// parcel is memory that some replies share. It is charged to the agent that asked first.
type parcel struct {
	agent           netip.Addr
	weight, replies int
}

func newOutbox() *outbox {
	return &outbox{byAgent: map[netip.Addr]int{}, shared: map[*content]*parcel{}}
}

// hold makes room for a reply, unless others already hold the same content, which may be nil.
// The reply to a write cannot be refused, since the write has happened.
func (o *outbox) hold(req *rpc.Request, same *content, weight int) (release func(), err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	p := o.shared[same]
	if p == nil {
		p = &parcel{agent: agentOf(req), weight: weight}
		room := outboxBudget
		if weight <= modestReply {
			room += modestReserve
		}
		// One reply that is larger than an agent's share may go alone.
		if need := min(weight, room/2); !req.Write && (o.total+need > room || o.byAgent[p.agent]+need > room/2) {
			return nil, overloaded("large replies that have yet to be read")
		}
		o.charge(p, weight)
		if same != nil {
			o.shared[same] = p
		}
	}
	p.replies++
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if p.replies--; p.replies == 0 {
			o.charge(p, -p.weight)
			delete(o.shared, same)
		}
	}, nil
}

func (o *outbox) charge(p *parcel, weight int) {
	o.total += weight
	if o.byAgent[p.agent] += weight; o.byAgent[p.agent] == 0 {
		delete(o.byAgent, p.agent)
	}
}
