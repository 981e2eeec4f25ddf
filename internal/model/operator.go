package model

import "time"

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
}

// RaftConfiguration lists the servers in raft.
type RaftConfiguration struct {
	Servers []RaftServer
	Index   uint64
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
}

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
