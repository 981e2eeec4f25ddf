package calls

import (
	"crypto/sha256"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/snapshot"
)

// SnapshotChunkSize is the most state that one call carries.
const SnapshotChunkSize = 1 << 20

// SnapshotSaved is a copy of the state that a server holds for SnapshotFetch.
type SnapshotSaved struct {
	Transfer string
	Meta     snapshot.Meta
	Sum      [sha256.Size]byte
}

// SnapshotChunk is a place in a transfer and, for SnapshotSend, the bytes that belong there.
type SnapshotChunk struct {
	Transfer string
	Offset   int64
	Data     model.Bytes
}

// SnapshotSent closes an upload with the checksum of all that was sent.
type SnapshotSent struct {
	Transfer string
	Sum      [sha256.Size]byte
}

// The state travels in chunks and uncompressed; the agent packs and unpacks the archive.
// A transfer lives on one server, and ends when it has been idle for a while.
var (
	// SnapshotSave starts a download.
	SnapshotSave = rpc.NewRead[rpc.None, SnapshotSaved]("Snapshot.Save", capability.V1)
	// SnapshotFetch returns the next bytes of a download, or none at its end.
	SnapshotFetch = rpc.NewRead[SnapshotChunk, model.Bytes]("Snapshot.Fetch", capability.V1)
	// SnapshotBegin starts an upload, and returns its transfer ID.
	SnapshotBegin = rpc.NewWrite[rpc.None, string]("Snapshot.Begin", capability.V1)
	// SnapshotSend adds to an upload.
	SnapshotSend = rpc.NewWrite[SnapshotChunk, rpc.None]("Snapshot.Send", capability.V1)
	// SnapshotRestore ends an upload, and replaces the cluster's state with it if it is sound.
	SnapshotRestore = rpc.NewWrite[SnapshotSent, rpc.None]("Snapshot.Restore", capability.V1)
	// SnapshotClose drops a transfer, if it still exists.
	SnapshotClose = rpc.NewRead[string, rpc.None]("Snapshot.Close", capability.V1)
)
