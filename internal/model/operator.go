package model

import (
	"time"

	"example.com/muster/internal/capability"
)

// RaftServer is one member of the raft configuration.
type RaftServer struct {
	// ID is the raft ID, which is made with the server's raft data and is not its node ID.
	ID              string
	Node            string
	Address         string
	Leader          bool
	ProtocolVersion string
	Voter           bool
	LastIndex       uint64
	// Release and Capability are what the server last announced. They are empty for one that gossip does not know.
	Release    string           `since:"2" codec:",omitempty"`
	Capability capability.Level `since:"2" codec:",omitempty"`
}

// RaftConfiguration lists the servers in raft.
type RaftConfiguration struct {
	Servers []RaftServer
	Index   uint64
	// Capability is the level that the cluster may use. It rises once every server has a higher one.
	Capability capability.Level `since:"2" codec:",omitempty"`
}

// AutopilotConfig governs the promotion and removal of servers.
type AutopilotConfig struct {
	CleanupDeadServers      bool
	LastContactThreshold    Duration
	MaxTrailingLogs         uint64
	MinQuorum               uint
	ServerStabilizationTime Duration
	RaftIndex
}

// ServerHealth is autopilot's view of one server.
type ServerHealth struct {
	ID          string
	Name        string
	Address     string
	SerfStatus  string
	Version     string
	Leader      bool
	LastContact Duration
	LastTerm    uint64
	LastIndex   uint64
	Healthy     bool
	Voter       bool
	StableSince time.Time
}

// ClusterHealth is autopilot's view of all servers.
type ClusterHealth struct {
	Healthy          bool
	FailureTolerance int
	Servers          []ServerHealth
	Problems         []Problem `since:"2" codec:",omitempty" json:",omitempty"`
}

// Problem is a reason why the cluster is not healthy.
type Problem struct{ Reason, Detail, Hint string }

// Keyring is the state of one pool's gossip keys.
type Keyring struct {
	WAN        bool
	Datacenter string
	Segment    string
	// Messages holds each member's error, if it had one.
	Messages map[string]string `json:",omitempty"`
	// Keys and PrimaryKeys count the members that have, and that encrypt with, each key.
	Keys        map[string]int
	PrimaryKeys map[string]int
	NumNodes    int
}
