package retryjoin

import (
	"example.com/muster/internal/fault"
	"example.com/muster/internal/standing"
)

// What a Pool reports, named here so that an outside program can implement one.
type (
	// Standing is an agent's place in its cluster.
	Standing = standing.Standing
	// Phase is how far the agent has come.
	Phase = standing.Phase
	// Fault is a cause with its facts and its remedy.
	Fault = fault.Fault
	// FaultCode names a cause. It converts to the Reason of the same text.
	FaultCode = fault.Code
)

// The phases, in order.
const (
	PhaseSearching      = standing.Searching
	PhaseAwaitingQuorum = standing.AwaitingQuorum
	PhaseBootstrapping  = standing.Bootstrapping
	PhaseJoined         = standing.Joined
)
