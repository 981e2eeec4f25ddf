package calls

import (
	"time"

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
const (
	Ping         rpc.Direct[rpc.None, Pong]   = "Status.Ping"
	StatusLeader rpc.Read[rpc.None, string]   = "Status.Leader"
	StatusPeers  rpc.Read[rpc.None, []string] = "Status.Peers"
)
