package model

import (
	"time"

	"example.com/muster/internal/capability"
)

// AutopilotState is the leader's view of the servers, in the form of Consul's later releases.
type AutopilotState struct {
	Healthy          bool
	FailureTolerance int
	// OptimisticFailureTolerance equals FailureTolerance, since Muster keeps no standby servers.
	OptimisticFailureTolerance int
	// Leader and Voters are raft IDs, and so are the keys of Servers.
	Leader  string
	Voters  []string
	Servers map[string]AutopilotServer

	Capability capability.Level
	Problems   []Problem `json:",omitempty"`
}

// AutopilotServer is one server of an AutopilotState.
type AutopilotServer struct {
	ID         string
	Name       string
	Address    string
	NodeStatus string
	// Version is the server's release.
	Version     string
	LastContact Duration
	LastTerm    uint64
	LastIndex   uint64
	Healthy     bool
	StableSince time.Time
	ReadReplica bool
	// Status is "leader", "voter" or "non-voter".
	Status   string
	Meta     map[string]string
	NodeType string

	// Lag is how many entries the server's log is behind the leader's. It is nil if the server did not answer.
	Lag  *uint64
	Disk DiskState
	// Troubles are the server's own problems and warnings.
	Troubles []Problem `json:",omitempty"`
}

// DiskState is what a server says of the disk under its raft data.
type DiskState string

// The states. That of a server which is silent, or of release 0.1.0, is unknown.
const (
	DiskUnknown    DiskState = "unknown"
	DiskOK         DiskState = "ok"
	DiskNearlyFull DiskState = "nearly_full"
	DiskFull       DiskState = "full"
	DiskStalled    DiskState = "stalled"
	DiskFailing    DiskState = "failing"
)
