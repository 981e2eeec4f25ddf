package calls

import (
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// PeerRequest names a server by raft ID, node ID, node name or RPC address.
type PeerRequest struct{ Peer string }

// AutopilotRequest replaces the autopilot settings; with CAS, only if their ModifyIndex is still Config's.
type AutopilotRequest struct {
	Config model.AutopilotConfig
	CAS    bool
}

// KeyringOp is what to do with a gossip key.
type KeyringOp string

// The operations, each of which may be repeated.
const (
	KeyringList    KeyringOp = "list"
	KeyringInstall KeyringOp = "install"
	KeyringUse     KeyringOp = "use"
	KeyringRemove  KeyringOp = "remove"
)

// KeyringRequest acts on every pool of every datacenter, or with LocalOnly on this LAN pool.
type KeyringRequest struct {
	Op          KeyringOp
	Key         string
	RelayFactor uint8
	LocalOnly   bool
}

// The operator's calls.
const (
	RaftConfiguration  rpc.Read[rpc.None, model.RaftConfiguration] = "Operator.RaftConfiguration"
	RaftRemovePeer     rpc.Write[PeerRequest, rpc.None]            = "Operator.RaftRemovePeer"
	RaftTransferLeader rpc.Write[PeerRequest, rpc.None]            = "Operator.RaftTransferLeader"
	AutopilotGet       rpc.Read[rpc.None, model.AutopilotConfig]   = "Operator.AutopilotGet"
	AutopilotSet       rpc.Write[AutopilotRequest, bool]           = "Operator.AutopilotSet"
	AutopilotHealth    rpc.Read[rpc.None, model.ClusterHealth]     = "Operator.AutopilotHealth"
	// Keyring is a Read so that it needs no leader: keys are gossip's business, not raft's.
	Keyring rpc.Read[KeyringRequest, []model.Keyring] = "Operator.Keyring"
)
