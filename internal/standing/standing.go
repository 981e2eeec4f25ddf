// Package standing is an agent's place in its cluster, as servers and clients report it to the join loop.
package standing

import "example.com/muster/internal/fault"

// Phase is how far the agent has come.
type Phase uint8

// The phases, in order.
const (
	// Searching means that no server is in reach or, for a server with a cluster, no majority of its voters.
	Searching Phase = iota
	AwaitingQuorum
	Bootstrapping
	Joined
)

// Standing is a copied value.
type Standing struct {
	Phase  Phase
	Server bool
	// Others counts the other live members.
	Others int
	// ServersAlive includes this agent if it is a server.
	ServersAlive    int
	ServersExpected int
	ClusterID       string
	// Servers names the live servers of the datacenter.
	Servers []string
	// Following says that a client uses servers at new addresses, and so hears no gossip of the others.
	Following bool
	// Leader is the leader's name, if one is known.
	Leader string
	// Waiting says what the agent waits for, where that is no fault.
	Waiting string
	// Attesting says that a client has found a server and is not admitted yet. Proof describes what it last sent.
	Attesting bool
	Proof     string
	// Faults are this agent's problems; Notices are those of agents that called it.
	Faults  []fault.Fault
	Notices []fault.Fault
	// Warnings are the servers', about what is not wrong yet.
	Warnings []fault.Fault
}
