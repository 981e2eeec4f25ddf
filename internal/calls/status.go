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
}

// The calls about the cluster itself. None needs a leader.
var (
	Ping         = rpc.NewDirect[rpc.None, Pong]("Status.Ping", capability.V1)
	StatusLeader = rpc.NewRead[rpc.None, string]("Status.Leader", capability.V1)
	StatusPeers  = rpc.NewRead[rpc.None, []string]("Status.Peers", capability.V1)
)
