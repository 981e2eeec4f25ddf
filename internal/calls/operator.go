package calls

import (
	"example.com/muster/internal/capability"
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
var (
	RaftConfiguration  = rpc.NewRead[rpc.None, model.RaftConfiguration]("Operator.RaftConfiguration", capability.V1)
	RaftRemovePeer     = rpc.NewWrite[PeerRequest, rpc.None]("Operator.RaftRemovePeer", capability.V1)
	RaftTransferLeader = rpc.NewWrite[PeerRequest, rpc.None]("Operator.RaftTransferLeader", capability.V1)
	AutopilotGet       = rpc.NewRead[rpc.None, model.AutopilotConfig]("Operator.AutopilotGet", capability.V1)
	AutopilotSet       = rpc.NewWrite[AutopilotRequest, bool]("Operator.AutopilotSet", capability.V1)
	AutopilotHealth    = rpc.NewRead[rpc.None, model.ClusterHealth]("Operator.AutopilotHealth", capability.V1)
	// Keyring is a Read so that it needs no leader: keys are gossip's business, not raft's.
	Keyring = rpc.NewRead[KeyringRequest, []model.Keyring]("Operator.Keyring", capability.V1)
)
