package calls

import (
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/rpc"
)

// Pong is a server's account of its place in the cluster.
type Pong struct {
	// Leader is the raft ID of the leader that the server follows.
	Leader string
	// Faults says why there is no leader, if the server knows.
	Faults []fault.Fault

	LastIndex   uint64
	LastTerm    uint64
	LastContact time.Duration

	// CommittedTerm and CommittedIndex name an entry that the server knows to be committed.
	CommittedTerm  uint64 `since:"2" codec:",omitempty"`
	CommittedIndex uint64 `since:"2" codec:",omitempty"`
	// Unfit says that the server's disk or data keeps it from leading.
	Unfit bool `since:"2" codec:",omitempty"`
	// Upgraded says that the server's cluster has left release 0.1.0 behind, which it knows even before it has a leader.
	Upgraded bool `since:"2" codec:",omitempty"`
	// Troubles are what is wrong with the server and, from a leader, with the cluster. Every agent shows them.
	Troubles []fault.Fault `since:"2" codec:",omitempty"`
}

// The calls about the cluster itself. None needs a leader.
var (
	Ping         = rpc.NewDirect[rpc.None, Pong]("Status.Ping", capability.V1)
	StatusLeader = rpc.NewRead[rpc.None, string]("Status.Leader", capability.V1)
	StatusPeers  = rpc.NewRead[rpc.None, []string]("Status.Peers", capability.V1)
)
