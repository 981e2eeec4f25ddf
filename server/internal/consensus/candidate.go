package consensus

import (
	"math"
	"time"

	"github.com/hashicorp/raft"
)

// Raft lets a candidate take a leader without becoming its follower: one that was told to stand and lost, or one that is sent a
// snapshot. Only a follower has a timer for its leader's silence. So if that leader then goes, the candidate names it for ever,
// and refuses every vote on its account.

// stranded reports whether this server is a candidate that names a leader which a follower would have given up.
func (n *Node) stranded() bool {
	r := n.Raft()
	return r.State() == raft.Candidate && n.Leader() != "" && time.Since(r.LastContact()) > n.timeout()
}

// standDown makes a candidate of that term forget its leader and, unless it was told to stand, become a follower.
// Only admit may call it.
//
// Raft has no call for this. It does both on any append of its term, here from nobody, before it looks for the previous entry.
// No log has that one, so the log and the time of the last contact stay as they are.
func (l *link) standDown(term uint64) {
	if n := l.node; n.Term() != term || n.Raft().State() != raft.Candidate || !n.opts.Trial.Has(GuardCandidate) {
		return
	}
	header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}
	l.pass(raft.RPC{
		Command:  &raft.AppendEntriesRequest{RPCHeader: header, Term: term, PrevLogEntry: math.MaxUint64},
		RespChan: make(chan raft.RPCResponse, 1),
	})
}
