package state

import (
	"context"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// clusterLevel is the capability that every server in raft has. From when it is stored, none may go below it.
type clusterLevel struct {
	Level capability.Level `since:"2" codec:",omitempty"`
}

var levelTable = db.NewTable("capability", func(*clusterLevel) string { return "" })

// Level returns the capability that the state may use.
func Level(r db.Reader) capability.Level {
	if row := levelTable.Get(r, ""); row != nil {
		return row.Level
	}
	return capability.V1
}

var levelRaise = newCommand(61, capability.V2, func(tx *db.Tx, level capability.Level) (struct{}, error) {
	if Level(tx) < capability.V2 {
		beginMemory(tx)
	}
	if level > Level(tx) {
		levelTable.Put(tx, &clusterLevel{level})
	}
	return struct{}{}, nil
})

// RaiseLevel opens the gate. The caller must have heard every server in raft announce the level.
func RaiseLevel(ctx context.Context, log Log, level capability.Level) error {
	_, err := levelRaise.propose(ctx, log, level)
	return err
}

// Gate is a Log that knows what its servers can read. Any other Log takes only what the first release had.
type Gate interface {
	// Require returns nil if the cluster has reached the level, and otherwise names the servers to upgrade.
	Require(ctx context.Context, level capability.Level) error
}

// Require asks log's gate whether every server can read what came with the level.
func Require(ctx context.Context, log Log, level capability.Level) error {
	if level <= capability.V1 {
		return nil
	}
	if gate, ok := log.(Gate); ok {
		return gate.Require(ctx, level)
	}
	return rpc.Errorf(rpc.Unsupported, "this needs every server to run Muster %s or later", level.Release())
}
